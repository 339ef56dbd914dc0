cc_test(
    name = "formats_test",
    size = "small",
    srcs = ["formats_test.cc"],
    deps = [
        "//graph",
        "//interop/arrays",
        "//tests/files:scratch",
        "@conda//:catch2",
    ],
)
