cc_test(
    name = "backward_test",
    size = "small",
    srcs = ["backward_test.cc"],
    deps = [
        "//:refluent",
        "//graph",
        "@conda//:catch2",
    ],
)
