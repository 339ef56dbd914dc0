load("//bazel:layers.bzl", "layers_above")

package(default_visibility = layers_above("lowering"))

cc_library(
    name = "lowering",
    srcs = glob(["**/*.cc"]),
    hdrs = glob(["**/*.h"]),
    deps = [
        "//kernels",
        "//kernels/native",
        "//passes",
    ],
)
