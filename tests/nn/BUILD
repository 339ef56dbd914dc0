cc_test(
    name = "nn_test",
    size = "small",
    srcs = ["nn_test.cc"],
    deps = [
        "//backward",
        "//executor",
        "//nn",
        "//ops",
        "@conda//:catch2",
    ],
)
