"""Lays the package out as it is installed, in links to the checkout's files."""

def _site(ctx):
    placed = {file: file.short_path.removeprefix(ctx.label.package + "/") for file in ctx.files.srcs}
    placed.update({target.files.to_list()[0]: path for target, path in ctx.attr.built.items()})
    links = []
    for file, path in placed.items():
        links.append(ctx.actions.declare_file(ctx.label.name + "/" + path))
        ctx.actions.symlink(output = links[-1], target_file = file)
    return [DefaultInfo(files = depset(links), runfiles = ctx.runfiles(links))]

site = rule(
    doc = "A folder for PYTHONPATH, named like the target.",
    implementation = _site,
    attrs = {
        "built": attr.label_keyed_string_dict(doc = "Where each goes.", allow_files = True),
        "srcs": attr.label_list(doc = "They keep their paths.", allow_files = True),
    },
)
