load("//bazel:layers.bzl", "layers_above")

package(default_visibility = layers_above("training"))

cc_library(
    name = "training",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    # A step's time is in the executor, so small code that compiles quickly is worth more than fast code.
    copts = ["-Os"],
    deps = [
        "//base:checksum",
        "//inspect",
        "//interop/arrays",
        "//kernels:communicator",
        "//nn",
        "@conda//:json",
    ],
)
