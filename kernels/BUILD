cc_library(
    name = "kernels",
    srcs = ["device.cc"],
    hdrs = [
        "device.h",
        "stream.h",
    ],
    visibility = [
        "//executor:__pkg__",
        "//kernels:__subpackages__",
        "//tests:__subpackages__",
    ],
    deps = ["//graph"],
)

cc_library(
    name = "communicator",
    srcs = ["communicator.cc"],
    hdrs = ["communicator.h"],
    implementation_deps = ["//distributed:mpi_plugin_interface"],
    linkopts = ["-ldl"],
    visibility = [
        "//distributed:__pkg__",
        "//executor:__pkg__",
        "//inspect:__pkg__",
        "//kernels:__subpackages__",
        "//tests:__subpackages__",
        "//training:__pkg__",
    ],
    deps = ["//graph"],
)

cc_library(
    name = "plugin",
    srcs = ["plugin.cc"],
    hdrs = ["plugin.h"],
    linkopts = ["-ldl"],
    visibility = [
        "//executor:__pkg__",
        "//kernels:__subpackages__",
        "//tests:__subpackages__",
    ],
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
