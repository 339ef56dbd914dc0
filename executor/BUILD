load("//bazel:layers.bzl", "layers_above")

package(default_visibility = layers_above("executor"))

cc_library(
    name = "executor",
    srcs = glob(["*.cc"]) + ["scope_lock.h"],
    hdrs = glob(
        ["*.h"],
        exclude = ["scope_lock.h"],
    ),
    implementation_deps = [
        "//base:interruption",
        "//interop/arrays",
        "//kernels:communicator",
        "//kernels:plugin",
        "//kernels/cpu",
    ],
    deps = [
        "//lowering",
        "//program",
    ],
)
