cc_library(
    name = "passes",
    srcs = [
        "all_steps.cc",
        "all_steps.h",
        "emitter.cc",
        "emitter.h",
        "fragment.cc",
        "keep_residuals.cc",
        "loop_edits.cc",
        "loop_edits.h",
        "loop_motion.cc",
        "loop_passes.h",
        "merge_accumulations.cc",
        "op_set.cc",
        "op_set.h",
        "pipeline.cc",
        "simplify.cc",
        "simplify.h",
        "specialize.cc",
        "sum_in_loops.cc",
    ],
    hdrs = [
        "fragment.h",
        "pipeline.h",
        "specialize.h",
    ],
    visibility = [
        "//executor:__pkg__",
        "//tests:__subpackages__",
        "//training:__pkg__",
    ],
    deps = [
        "//graph",
        "//graph:edits",
        "//kernels/reference",
        "@conda//:fmt",
    ],
)

cc_library(
    name = "order_collectives",
    srcs = ["order_collectives.cc"],
    hdrs = ["order_collectives.h"],
    visibility = ["//executor:__pkg__"],
    deps = [
        ":passes",
        "//graph",
    ],
)
