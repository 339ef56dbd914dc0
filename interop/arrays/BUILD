load("//bazel:layers.bzl", "layers_above")

package(default_visibility = layers_above("interop/arrays") + ["//examples:__subpackages__"])

cc_library(
    name = "arrays",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    implementation_deps = ["//base:checksum"],
    deps = [
        "//base",
        "@conda//:json",
        "@conda//:miniz",
    ],
)
