"""Exposes the environment of environment.yml as @env, and those that only some targets need."""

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

def _provide(ctx, *arguments):
    # Reading the file makes Bazel come back when it changes.
    ctx.read(ctx.attr.file)
    provided = ctx.execute(
        ["tools/environment/provide.sh"] + list(arguments),
        timeout = 3600,
        working_directory = str(ctx.workspace_root),
    )
    if provided.return_code != 0:
        fail(provided.stderr)
    return provided.stdout.strip()

def _kernels_environment(ctx):
    ctx.symlink(_provide(ctx, "kernels", str(ctx.path(ctx.attr.file))) + "/lib", "lib")
    ctx.file("BUILD", 'exports_files(["lib/libnvrtc.so.12"])')

kernels_environment = repository_rule(
    doc = "The compiler of the library's kernels.",
    implementation = _kernels_environment,
    attrs = {"file": attr.label(mandatory = True)},
    environ = ["PEERMAP_DEV_ENV"],
)

def _headers_environment(ctx):
    ctx.symlink(_provide(ctx, ctx.name, str(ctx.path(ctx.attr.file))) + "/" + ctx.attr.folder, "include")
    ctx.file("BUILD", """cc_library(
    name = "%s",
    hdrs = glob(["include/**"]),
    includes = ["include"],
    visibility = ["//visibility:public"],
)""" % ctx.name)

headers_environment = repository_rule(
    doc = "A library that is only headers.",
    implementation = _headers_environment,
    attrs = {
        "file": attr.label(mandatory = True),
        "folder": attr.string(default = "include"),
    },
    environ = ["PEERMAP_DEV_ENV"],
)

def _mpi_environment(ctx):
    prefix = _provide(ctx, ctx.name, str(ctx.path(ctx.attr.file)))
    for folder in ("bin", "include"):
        ctx.symlink(prefix + "/" + folder, folder)
    ctx.template("BUILD", ctx.attr._build_file, {"PREFIX": prefix})

mpi_environment = repository_rule(
    doc = "An MPI to build the layer with, and to test it on.",
    implementation = _mpi_environment,
    attrs = {
        "file": attr.label(mandatory = True),
        "_build_file": attr.label(default = "//tools/bazel:mpi.BUILD"),
    },
    environ = ["PEERMAP_DEV_ENV"],
)

def _python_environment(ctx):
    prefix = _provide(ctx, ctx.attr.file.name.split("/")[-1].removesuffix(".yml"))
    ctx.symlink(prefix + "/bin", "bin")
    ctx.symlink(prefix + "/include", "include")
    ctx.symlink(prefix + "/lib/python%s/site-packages" % ctx.attr.version, "packages")
    ctx.template("BUILD", ctx.attr._build_file, {"VERSION": ctx.attr.version})

python_environment = repository_rule(
    doc = "An environment of python/environments/, created when a target first needs it.",
    implementation = _python_environment,
    attrs = {
        "file": attr.label(mandatory = True),
        "version": attr.string(default = "3.12"),
        "_build_file": attr.label(default = "//tools/bazel:python.BUILD"),
    },
    environ = ["PEERMAP_DEV_ENV"],
)
