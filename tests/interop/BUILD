cc_test(
    name = "interop_test",
    size = "small",
    srcs = ["formats_test.cc"],
    deps = [
        "//graph",
        "//interop/arrays",
        "//tests/support:scratch",
        "@conda//:catch2",
    ],
)
