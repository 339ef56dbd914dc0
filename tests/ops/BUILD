cc_test(
    name = "ops_test",
    size = "small",
    srcs = ["ops_test.cc"],
    deps = [
        "//executor",
        "//graph",
        "//ops",
        "@conda//:catch2",
    ],
)
