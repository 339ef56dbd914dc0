load("//bazel:layers.bzl", "layers_above")

package(default_visibility = layers_above("executor"))

cc_library(
    name = "executor",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    implementation_deps = [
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
