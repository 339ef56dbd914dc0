load("//bazel:proto.bzl", "cc_proto")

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
    name = "importers",
    srcs = glob(
        [
            "**/*.cc",
            "**/*.h",
        ],
        exclude = ["importers.h"],
    ),
    hdrs = ["importers.h"],
    # These only build graphs, so small code that compiles quickly is worth more than fast code.
    copts = ["-Os"],
    implementation_deps = [
        ":onnx_schema",
        ":paddle_schema",
        "//control_flow",
        "//formats",
        "//graph:file",
        "//graph:serialization",
        "//kernels/reference",
        "//nn",
        "//ops",
        "@conda//:fmt",
    ],
    visibility = [
        "//:__pkg__",
        "//cli:__pkg__",
        "//python:__pkg__",
    ],
    deps = [
        "//executor",
        "//graph",
    ],
)
