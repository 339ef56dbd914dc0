load("//bazel:headers.bzl", "cc_headers")

cc_headers(
    name = "library_headers",
    deps = [
        "//backward",
        "//base",
        "//executor",
        "//graph",
        "//inspect",
        "//interop",
        "//interop:state_file",
        "//interop/arrays",
        "//interop/export",
        "//program",
        "//training",
    ],
)

cc_binary(
    name = "refluent",
    srcs = glob([
        "*.cc",
        "*.h",
    ]) + ["//:librefluent.so"],
    copts = ["-Os"],
    linkopts = [
        "-ldl",
        # The linker would look for the library's own dependencies under its sysroot. Its own link checked them.
        "-Wl,--allow-shlib-undefined",
    ],
    visibility = ["//visibility:public"],
    deps = [
        ":library_headers",
        "@conda//:cli11",
        "@conda//:fmt",
    ],
)
