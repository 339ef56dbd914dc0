load("//bazel:layers.bzl", "layers_above")

package(default_visibility = layers_above("base"))

# GPU kernels are compiled from the same source.
exports_files([
    "random.h",
    "special_functions.h",
])

cc_library(
    name = "base",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    deps = ["@conda//:fmt"],
)
