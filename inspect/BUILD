cc_library(
    name = "inspect",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    copts = ["-Os"],
    implementation_deps = ["//kernels:communicator"],
    visibility = [
        "//:__pkg__",
        "//cli:__pkg__",
        "//tests:__subpackages__",
        "//training:__pkg__",
    ],
    deps = [
        "//backward",
        "//control_flow",
        "//executor",
        "//graph",
        "//graph:edits",
        "//graph:file",
        "//ops",
        "@conda//:fmt",
        "@conda//:json",
    ],
)
