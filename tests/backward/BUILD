cc_test(
    name = "backward_test",
    size = "small",
    srcs = ["backward_test.cc"],
    data = ["//kernels/lapack:librefluent_lapack.so"],
    env = {"REFLUENT_LAPACK_PLUGIN": "$(rootpath //kernels/lapack:librefluent_lapack.so)"},
    deps = [
        "//:refluent",
        "//graph",
        "@conda//:catch2",
    ],
)
