load("//bazel:layers.bzl", "layers_above")
load("//bazel:proto.bzl", "cc_proto")

package(default_visibility = layers_above("interop"))

cc_proto(
    name = "onnx_schema",
    copts = ["-Os"],
    schema = "onnx/schema.proto",
)

cc_proto(
    name = "paddle_schema",
    copts = ["-Os"],
    schema = "paddle/schema.proto",
)

cc_library(
    name = "state_file",
    srcs = ["state_file.cc"],
    hdrs = ["state_file.h"],
    copts = ["-Os"],
    implementation_deps = ["//interop/arrays"],
    deps = ["//executor"],
)

cc_library(
    name = "interop",
    srcs = glob(
        [
            "**/*.cc",
            "**/*.h",
        ],
        exclude = [
            "importers.h",
            "state_file.*",
        ],
    ),
    hdrs = ["importers.h"],
    # These only build graphs, so small code that compiles quickly is worth more than fast code.
    copts = ["-Os"],
    implementation_deps = [
        ":onnx_schema",
        ":paddle_schema",
        "//base",
        "//control_flow",
        "//interop/arrays",
        "//kernels/reference",
        "//nn",
        "//ops",
        "//program",
        "@conda//:fmt",
    ],
    deps = [
        "//executor",
        "//graph",
    ],
)
