cc_library(
    name = "harness",
    testonly = True,
    srcs = ["harness.cc"],
    hdrs = ["harness.h"],
    deps = [
        "//graph",
        "//kernels",
        "//kernels:plugin",
        "//kernels/cpu",
        "//kernels/reference",
        "@conda//:catch2",
        "@conda//:highway",
    ],
)

cc_test(
    name = "kernels_test",
    size = "medium",
    srcs = glob(["*_test.cc"]),
    data = ["//kernels/lapack:librefluent_lapack.so"],
    env = {"REFLUENT_LAPACK_PLUGIN": "$(rootpath //kernels/lapack:librefluent_lapack.so)"},
    deps = [
        ":harness",
        "//graph",
        "//kernels/cpu",
        "//kernels/cpu:thread_pool",
        "//kernels/reference",
        "@conda//:catch2",
    ],
)
