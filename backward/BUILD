load("//bazel:layers.bzl", "layers_above")

package(default_visibility = layers_above("backward"))

cc_library(
    name = "backward",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    deps = ["//control_flow"],
)
