# Stands in for GDRCopy, over the fake GPU, once a test has loaded it.
cc_binary(
    name = "libgdrapi.so.2",
    testonly = True,
    srcs = ["gdrapi.cc"],
    linkopts = [
        "-Wl,-soname,libgdrapi.so.2",
        "-ldl",
    ],
    linkshared = True,
    visibility = ["//visibility:public"],
)
