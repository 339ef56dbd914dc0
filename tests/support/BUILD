cc_library(
    name = "scratch",
    testonly = True,
    hdrs = ["scratch.h"],
    visibility = ["//tests:__subpackages__"],
    deps = ["//base"],
)
