cc_test(
    name = "passes_test",
    size = "small",
    srcs = glob(["*.cc"]),
    data = glob(["*.ir"]),
    deps = [
        "//:refluent",
        "//graph",
        "//passes",
        "@conda//:catch2",
    ],
)
