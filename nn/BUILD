INTERNAL_HEADERS = [
    "arguments.h",
    "building.h",
    "masked_softmax.h",
]

cc_library(
    name = "nn",
    srcs = glob(["*.cc"]) + INTERNAL_HEADERS,
    hdrs = glob(
        ["*.h"],
        exclude = INTERNAL_HEADERS,
    ),
    # These only build graphs, so small code that compiles quickly is worth more than fast code.
    copts = ["-Os"],
    visibility = [
        "//:__pkg__",
        "//importers:__pkg__",
        "//python:__pkg__",
        "//tests:__subpackages__",
        "//training:__pkg__",
    ],
    deps = [
        "//backward",
        "//control_flow",
        "//graph",
        "//ops",
        "@conda//:fmt",
    ],
)
