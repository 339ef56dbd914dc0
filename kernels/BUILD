cc_library(
    name = "kernels",
    srcs = ["device.cc"],
    hdrs = ["device.h"],
    visibility = ["//:__subpackages__"],
    deps = ["//graph"],
)

cc_library(
    name = "window",
    srcs = ["window.cc"],
    hdrs = ["window.h"],
    visibility = ["//kernels:__subpackages__"],
    deps = ["//graph"],
)
