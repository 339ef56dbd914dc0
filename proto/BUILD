load("//bazel:proto.bzl", "cc_proto")

cc_proto(
    name = "program",
    schema = "program.proto",
    visibility = [
        "//graph:__pkg__",
        "//tests:__subpackages__",
    ],
)
