cc_test(
    name = "passes_test",
    size = "small",
    srcs = ["passes_test.cc"],
    deps = [
        "//:refluent",
        "//graph",
        "//graph:printer",
        "//passes",
        "@conda//:catch2",
    ],
)
