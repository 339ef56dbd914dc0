load("//bazel:layers.bzl", "layers_above")

package(default_visibility = layers_above("graph"))

cc_library(
    name = "graph",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    implementation_deps = ["//base:interruption"],
    deps = ["//base"],
)
