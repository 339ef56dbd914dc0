cc_library(
    name = "ops",
    srcs = glob(["*.cc"]) + ["support.h"],
    hdrs = glob(
        ["*.h"],
        exclude = ["support.h"],
    ),
    # These only build graphs, so small code that compiles quickly is worth more than fast code.
    copts = ["-Os"],
    visibility = ["//:__subpackages__"],
    deps = ["//graph"],
)
