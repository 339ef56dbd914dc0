cc_library(
    name = "training",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    # A step's time is in the executor, so small code that compiles quickly is worth more than fast code.
    copts = ["-Os"],
    visibility = [
        "//cli:__pkg__",
        "//tests:__subpackages__",
    ],
    deps = [
        "//control_flow",
        "//distributed",
        "//executor",
        "//formats",
        "//graph",
        "//graph:edits",
        "//graph:file",
        "//inspect",
        "//kernels:communicator",
        "//nn",
        "//ops",
        "//passes",
        "@conda//:fmt",
        "@conda//:json",
    ],
)
