load("//bazel:layers.bzl", "layers_above")

package(default_visibility = layers_above("numerics"))

cc_library(
    name = "numerics",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    # These only build graphs, so small code that compiles quickly is worth more than fast code.
    copts = ["-Os"],
    deps = ["//control_flow"],
)
