cc_library(
    name = "reference",
    srcs = glob(["*.cc"]) + ["families.h"],
    hdrs = ["reference.h"],
    implementation_deps = ["//kernels:communicator"],
    visibility = [
        "//executor:__pkg__",
        "//importers:__pkg__",
        "//kernels:__subpackages__",
        "//passes:__pkg__",
        "//tests:__subpackages__",
    ],
    deps = [
        "//graph",
        "//kernels",
        "//kernels:window",
    ],
)
