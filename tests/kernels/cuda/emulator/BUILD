load("//bazel:embed.bzl", "embedded_text")

embedded_text(
    name = "shim",
    srcs = ["shim.cuh"],
)

cc_binary(
    name = "libemulator.so",
    testonly = True,
    srcs = glob([
        "*.cc",
        "*.h",
    ]) + [":shim"],
    linkopts = ["-ldl"],
    linkshared = True,
    tags = ["manual"],
    deps = [
        "//kernels:mpi_plugin_interface",
        "@cuda",
    ],
)
