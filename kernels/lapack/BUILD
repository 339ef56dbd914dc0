load("//bazel:layers.bzl", "layers_above")

package(default_visibility = layers_above("kernels"))

# A plug-in, because OpenBLAS starts its threads as it is loaded, and most programs factor no matrix.
cc_binary(
    name = "librefluent_lapack.so",
    srcs = glob([
        "*.cc",
        "*.h",
    ]),
    additional_linker_inputs = ["exports.lds"],
    # The copies around each routine should be vector code.
    copts = ["-O3"],
    linkopts = [
        "-Wl,--version-script=$(location exports.lds)",
    ],
    linkshared = True,
    deps = [
        "//graph",
        "//kernels",
        "//kernels:plugin",
        "@conda//:openblas",
    ],
)
