load("//bazel:layers.bzl", "layers_above")

package(default_visibility = layers_above("interop/arrays") + ["//examples:__subpackages__"])

cc_library(
    name = "arrays",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    deps = [
        "//base",
        "@conda//:json",
        "@conda//:miniz",
    ],
)
