cc_test(
    name = "formats_test",
    size = "small",
    srcs = ["formats_test.cc"],
    deps = [
        "//formats",
        "//graph",
        "//tests/files:scratch",
        "@conda//:catch2",
    ],
)
