cc_library(
    name = "control_flow",
    srcs = [
        "block_builder.cc",
        "call.cc",
        "control_flow.cc",
        "copier.cc",
        "hoist.cc",
        "hoist.h",
        "static_rnn.cc",
    ],
    hdrs = [
        "block_builder.h",
        "call.h",
        "control_flow.h",
        "copier.h",
        "static_rnn.h",
    ],
    visibility = [
        "//:__pkg__",
        "//backward:__pkg__",
        "//importers:__pkg__",
        "//nn:__pkg__",
        "//tests:__subpackages__",
    ],
    deps = [
        "//graph",
        "//graph:edits",
        "@conda//:fmt",
    ],
)
