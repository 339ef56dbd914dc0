cc_library(
    name = "ops",
    srcs = glob(["*.cc"]) + ["support.h"],
    hdrs = glob(
        ["*.h"],
        exclude = ["support.h"],
    ),
    # These only build graphs, so small code that compiles quickly is worth more than fast code.
    copts = ["-Os"],
    visibility = [
        "//:__pkg__",
        "//backward:__pkg__",
        "//importers:__pkg__",
        "//inspect:__pkg__",
        "//nn:__pkg__",
        "//python:__pkg__",
        "//tests:__subpackages__",
        "//training:__pkg__",
    ],
    deps = ["//graph"],
)
