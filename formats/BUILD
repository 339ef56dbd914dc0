cc_library(
    name = "formats",
    srcs = [
        "cursor.h",
        "elements.cc",
        "elements.h",
        "foreign.cc",
        "literal.cc",
        "npy.cc",
        "npz.cc",
        "safetensors.cc",
    ],
    hdrs = [
        "foreign.h",
        "literal.h",
        "npy.h",
        "npz.h",
        "safetensors.h",
    ],
    visibility = [
        "//:__pkg__",
        "//cli:__pkg__",
        "//examples:__subpackages__",
        "//executor:__pkg__",
        "//tests:__subpackages__",
    ],
    deps = [
        "//graph",
        "//graph:file",
        "@conda//:fmt",
        "@conda//:json",
        "@conda//:miniz",
    ],
)
