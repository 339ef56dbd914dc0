cc_test(
    name = "passes_test",
    size = "small",
    srcs = ["passes_test.cc"],
    deps = [
        "//:refluent",
        "//graph",
        "//passes",
        "@conda//:catch2",
    ],
)
