load("//bazel:layers.bzl", "layers_above")

package(default_visibility = layers_above("kernels"))

# Each instruction set is another compilation of the vector code. These are the ones that add little to another.
UNUSED_TARGETS = [
    "HWY_SSSE3",
    "HWY_SSE4",
    "HWY_AVX3_DL",
    "HWY_AVX3_ZEN4",
    "HWY_AVX3_SPR",
    "HWY_AVX10_2",
    "HWY_ALL_SVE",
]

cc_library(
    name = "cpu",
    srcs = glob(
        [
            "**/*.cc",
            "**/*.h",
        ],
        exclude = [
            "cpu_device.h",
            "thread_pool.*",
        ],
    ),
    hdrs = ["cpu_device.h"],
    copts = [
        "-DHWY_DISABLED_TARGETS='({})'".format("|".join(UNUSED_TARGETS)),
        # A product and a sum round alike whether or not they fall in one step.
        "-ffp-contract=off",
    ],
    # Highway's files include themselves, once for each instruction set.
    textual_hdrs = [
        "attention/score_kernels.cc",
        "products/narrow_vectors.cc",
        "products/product_kernels.cc",
        "regions/tile_arithmetic.cc",
        "regions/tile_copies.cc",
        "regions/tile_reductions.cc",
        "rows/row_kernels.cc",
        "windows/channel_kernels.cc",
    ],
    deps = [
        ":thread_pool",
        "//graph",
        "//kernels",
        "//kernels:plugin",
        "//kernels:window",
        "//kernels/native",
        "//kernels/reference",
        "@conda//:highway",
        "@conda//:onednn",
        "@conda//:xbyak",
    ],
)

cc_library(
    name = "thread_pool",
    srcs = ["thread_pool.cc"],
    hdrs = ["thread_pool.h"],
    deps = ["@conda//:highway"],
)
