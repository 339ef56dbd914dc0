load("//bazel:embed.bzl", "embedded_text")

embedded_text(
    name = "prelude",
    # do not sort: each uses those before it.
    srcs = [
        "prelude/types.cuh",
        "//base:random.h",
        "//base:special_functions.h",
        "prelude/elementwise.cuh",
        "prelude/narrow.cuh",
        "prelude/along_axes.cuh",
        "prelude/rows.cuh",
        "prelude/indexing.cuh",
        "prelude/windows.cuh",
        "prelude/attention.cuh",
        "matrix_fault.h",
        "prelude/matrices.cuh",
        "prelude/elimination.cuh",
        "prelude/orthogonal.cuh",
        "prelude/loops.cuh",
    ],
)

# Nothing depends on the plug-in, and `//...` leaves it out, so the rest builds without a toolkit.
cc_binary(
    name = "librefluent_cuda.so",
    srcs = glob([
        "*.cc",
        "*.h",
    ]) + [":prelude"],
    additional_linker_inputs = ["exports.lds"],
    linkopts = [
        "-Wl,--version-script=$(location exports.lds)",
        "-Wl,--no-undefined",
        "-ldl",
    ],
    linkshared = True,
    tags = ["manual"],
    deps = [
        "//base",
        "//graph",
        "//kernels",
        "//kernels:plugin",
        "//kernels:window",
        "@cuda",
    ],
)
