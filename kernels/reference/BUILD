cc_library(
    name = "reference",
    srcs = glob(["*.cc"]) + ["families.h"],
    hdrs = ["reference.h"],
    implementation_deps = ["//kernels:communicator"],
    visibility = ["//:__subpackages__"],
    deps = [
        "//graph",
        "//kernels",
        "//kernels:window",
    ],
)
