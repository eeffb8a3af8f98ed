"""Exposes the environment of environment.yml as the repository @env."""

def _conda_environment(ctx):
    prefix = ctx.os.environ.get("PEERMAP_DEV_ENV")
    if not prefix:
        fail("PEERMAP_DEV_ENV is not set: run Bazel as `./dev bazel ...`")
    ctx.symlink(prefix + "/include", "include")
    ctx.symlink(prefix + "/lib", "lib")
    ctx.symlink(prefix + "/bin", "bin")
    ctx.symlink(prefix + "/targets/x86_64-linux/include", "cuda")
    abseil = sorted([
        "-l" + entry.basename[len("lib"):-len(".so")]
        for entry in ctx.path(prefix + "/lib").readdir()
        if entry.basename.startswith("libabsl_") and entry.basename.endswith(".so")
    ])
    ctx.file("paths.bzl", "PREFIX = %r\nABSEIL = %r\n" % (prefix, abseil))
    ctx.symlink(ctx.attr.build_file, "BUILD")

conda_environment = repository_rule(
    implementation = _conda_environment,
    attrs = {"build_file": attr.label(mandatory = True)},
    environ = ["PEERMAP_DEV_ENV"],
)
