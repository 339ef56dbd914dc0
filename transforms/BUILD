load("//bazel:layers.bzl", "layers_above")

package(default_visibility = layers_above("transforms"))

cc_library(
    name = "transforms",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    # These only build graphs, so small code that compiles quickly is worth more than fast code.
    copts = ["-Os"],
    implementation_deps = ["//passes"],
    deps = [
        "//backward",
        "//distributed",
        "//executor",
    ],
)
