cc_test(
    name = "memory_test",
    size = "small",
    srcs = ["memory_test.cc"],
    deps = [
        "//:refluent",
        "//executor",
        "@conda//:catch2",
    ],
)
