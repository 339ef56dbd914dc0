load("//bazel:layers.bzl", "layers_above")

package(default_visibility = layers_above("kernels"))

cc_library(
    name = "kernels",
    srcs = [
        "attention_call.cc",
        "device.cc",
        "row_calls.cc",
    ],
    hdrs = [
        "attention_call.h",
        "device.h",
        "matrix_errors.h",
        "row_calls.h",
        "stream.h",
    ],
    deps = [
        "//graph",
        "//kernels/native:routine",
    ],
)

cc_library(
    name = "communicator",
    srcs = [
        "communicator.cc",
        "launch.cc",
        "launch.h",
        "meeting.cc",
        "meeting.h",
        "transfers.cc",
        "transfers.h",
    ],
    hdrs = ["communicator.h"],
    implementation_deps = [
        "//base:interruption",
        "//kernels:mpi_plugin_interface",
    ],
    linkopts = ["-ldl"],
    deps = ["//graph"],
)

cc_library(
    name = "plugin",
    srcs = ["plugin.cc"],
    hdrs = ["plugin.h"],
    linkopts = ["-ldl"],
    deps = [
        ":communicator",
        ":kernels",
        "//graph",
    ],
)

cc_library(
    name = "window",
    srcs = ["window.cc"],
    hdrs = ["window.h"],
    deps = ["//graph"],
)

cc_library(
    name = "mpi_plugin_interface",
    hdrs = ["mpi_plugin.h"],
)
