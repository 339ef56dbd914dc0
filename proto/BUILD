load("//bazel:layers.bzl", "layers_above")
load("//bazel:proto.bzl", "cc_proto")

package(default_visibility = layers_above("proto"))

cc_proto(
    name = "program",
    schema = "program.proto",
)
