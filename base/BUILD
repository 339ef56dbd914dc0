load("//bazel:layers.bzl", "layers_above")

package(default_visibility = layers_above("base"))

# GPU kernels are compiled from the same source.
exports_files([
    "random.h",
    "special_functions.h",
])

cc_library(
    name = "base",
    srcs = glob(
        ["*.cc"],
        exclude = [
            "checksum.cc",
            "interruption.cc",
        ],
    ),
    hdrs = glob(
        ["*.h"],
        exclude = [
            "checksum.h",
            "interruption.h",
        ],
    ),
    deps = ["@conda//:fmt"],
)

cc_library(
    name = "checksum",
    srcs = ["checksum.cc"],
    hdrs = ["checksum.h"],
    implementation_deps = ["@conda//:miniz"],
    deps = [":base"],
)

cc_library(
    name = "interruption",
    srcs = ["interruption.cc"],
    hdrs = ["interruption.h"],
)
