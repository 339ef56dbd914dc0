load("//bazel:layers.bzl", "layers_above")

package(default_visibility = layers_above("base"))

# GPU kernels draw with the same source.
exports_files(["random.h"])

cc_library(
    name = "base",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    deps = ["@conda//:fmt"],
)
