load("//bazel:layers.bzl", "layers_above")

package(default_visibility = layers_above("program"))

cc_library(
    name = "program_bytes",
    hdrs = ["program_bytes.h"],
)

cc_library(
    name = "program",
    srcs = glob(["*.cc"]) + ["serialization.h"],
    # No other target sees protobuf's headers.
    hdrs = glob(
        ["*.h"],
        exclude = [
            "program_bytes.h",
            "serialization.h",
        ],
    ),
    implementation_deps = [
        ":program_bytes",
        "//base:checksum",
        "//proto:program",
    ],
    deps = ["//graph"],
)
