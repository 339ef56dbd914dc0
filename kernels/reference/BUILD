cc_library(
    name = "reference",
    srcs = glob(["*.cc"]) + ["families.h"],
    hdrs = ["reference.h"],
    visibility = ["//:__subpackages__"],
    deps = [
        "//graph",
        "//kernels",
        "//kernels:window",
    ],
)
