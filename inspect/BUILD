load("//bazel:layers.bzl", "layers_above")

package(default_visibility = layers_above("inspect"))

cc_library(
    name = "inspect",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    copts = ["-Os"],
    implementation_deps = ["//kernels:communicator"],
    deps = [
        "//transforms",
        "@conda//:json",
    ],
)
