load("//bazel:layers.bzl", "layers_above")

package(default_visibility = layers_above("kernels"))

cc_library(
    name = "reference",
    srcs = glob(["*.cc"]) + ["families.h"],
    hdrs = ["reference.h"],
    implementation_deps = [
        "//kernels:communicator",
        "//kernels:plugin",
    ],
    deps = [
        "//graph",
        "//kernels",
        "//kernels:window",
    ],
)
