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
        "composer.h",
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
        "transfers.cc",
        "transfers.h",
    ],
    hdrs = [
        "communicator.h",
        "meeting.h",
    ],
    implementation_deps = ["//base:interruption"],
    linkopts = ["-ldl"],
    deps = [
        ":mpi_plugin_interface",
        "//graph",
    ],
)

cc_library(
    name = "exchange",
    hdrs = ["exchange.h"],
    deps = ["//base"],
)

cc_library(
    name = "plugin",
    srcs = ["plugin.cc"],
    hdrs = ["plugin.h"],
    linkopts = ["-ldl"],
    deps = [
        ":communicator",
        ":exchange",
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
