cc_test(
    name = "base_test",
    size = "small",
    srcs = glob(["*.cc"]),
    deps = [
        "//base",
        "//tests/support:scratch",
        "@conda//:catch2",
    ],
)
