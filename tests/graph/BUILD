cc_test(
    name = "graph_test",
    size = "small",
    srcs = glob(["*.cc"]),
    data = ["//:released_programs"],
    deps = [
        "//graph",
        "//program",
        "@conda//:catch2",
    ],
)
