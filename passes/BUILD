load("//bazel:layers.bzl", "layers_above")

package(default_visibility = layers_above("passes"))

cc_library(
    name = "passes",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    deps = ["//kernels/reference"],
)
