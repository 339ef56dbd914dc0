cc_test(
    name = "transforms_test",
    size = "small",
    srcs = ["transforms_test.cc"],
    data = ["//kernels/lapack:librefluent_lapack.so"],
    env = {"REFLUENT_LAPACK_PLUGIN": "$(rootpath //kernels/lapack:librefluent_lapack.so)"},
    deps = [
        "//:refluent",
        "@conda//:catch2",
    ],
)
