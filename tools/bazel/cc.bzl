"""The C++ rules, compiling a target's sources in batches.

Parsing the standard headers takes most of the time that a small source needs, and a batch parses
them once. The sources of a target therefore share their anonymous namespaces and their macros.
Under --config=separate each source is compiled by itself.
"""

def _batch(ctx):
    # Clang's analyzer looks into the sources that a file includes only if the file has this name.
    batch = ctx.actions.declare_file("UnifiedSource_%s.cc" % ctx.label.name.replace("/", "_"))
    lines = ['#include "%s"  // NOLINT\n' % source.path for source in ctx.files.srcs]
    ctx.actions.write(batch, "".join(lines))
    return [DefaultInfo(files = depset([batch]))]

_batch_source = rule(
    implementation = _batch,
    attrs = {"srcs": attr.label_list(allow_files = [".cc"])},
)

def _batched(rule, name, srcs = [], apart = [], batch_size = 16, deps = [], **kwargs):
    """Calls `rule` with batches in the place of the C++ sources.

    Args:
      rule: A native rule.
      name: The target's name.
      srcs: Its sources and private headers.
      apart: More sources, which are compiled one by one. This may be a select().
      batch_size: The most sources in one batch.
      deps: For the rule.
      **kwargs: For the rule.
    """
    sources = [source for source in srcs if source.endswith(".cc")]
    if len(sources) < 2:
        rule(name = name, srcs = srcs + apart, deps = deps, **kwargs)
        return

    count = (len(sources) + batch_size - 1) // batch_size
    batches = ["%s_%d" % (name, index) for index in range(count)]
    private = {"tags": ["manual"], "visibility": ["//visibility:private"]}
    for index, batch in enumerate(batches):
        members = sources[index * len(sources) // count:(index + 1) * len(sources) // count]
        _batch_source(name = batch, srcs = members, **private)
    native.cc_library(name = name + "_sources", textual_hdrs = sources, **private)
    rule(
        name = name,
        srcs = [source for source in srcs if source not in sources] + apart + select({
            "//tools/bazel:separate": sources,
            "//conditions:default": batches,
        }),
        deps = deps + [name + "_sources"],
        **kwargs
    )

def cc_binary(name, **kwargs):
    _batched(native.cc_binary, name, **kwargs)

def cc_library(name, **kwargs):
    _batched(native.cc_library, name, **kwargs)

def cc_test(name, **kwargs):
    _batched(native.cc_test, name, **kwargs)
