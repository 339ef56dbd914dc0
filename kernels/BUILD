cc_library(
    name = "kernels",
    srcs = ["device.cc"],
    hdrs = [
        "device.h",
        "stream.h",
    ],
    visibility = ["//:__subpackages__"],
    deps = ["//graph"],
)

cc_library(
    name = "communicator",
    srcs = ["communicator.cc"],
    hdrs = ["communicator.h"],
    implementation_deps = ["//distributed:mpi_plugin_interface"],
    linkopts = ["-ldl"],
    visibility = ["//:__subpackages__"],
    deps = ["//graph"],
)

cc_library(
    name = "plugin",
    srcs = ["plugin.cc"],
    hdrs = ["plugin.h"],
    linkopts = ["-ldl"],
    visibility = ["//:__subpackages__"],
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
    visibility = ["//kernels:__subpackages__"],
    deps = ["//graph"],
)
