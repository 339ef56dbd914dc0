cc_test(
    name = "lowering_test",
    size = "small",
    srcs = glob(["*.cc"]),
    deps = [
        "//lowering",
        "@conda//:catch2",
    ],
)
