load("//bazel:layers.bzl", "layers_above")

package(default_visibility = layers_above("kernels"))

cc_library(
    name = "native",
    srcs = glob(["*.cc"]),
    hdrs = glob(
        ["*.h"],
        exclude = ["routine.h"],
    ),
    deps = [
        ":routine",
        "//graph",
        "//kernels/reference",
    ],
)

cc_library(
    name = "routine",
    hdrs = ["routine.h"],
)
