load("//bazel:layers.bzl", "layers_above")

package(default_visibility = layers_above("executor"))

# Apart from its code, so that a change to planning or to kernels recompiles nothing above it.
cc_library(
    name = "interface",
    hdrs = [
        "executor.h",
        "scope.h",
    ],
    deps = ["//program"],
)

cc_library(
    name = "executor",
    implementation_deps = [":code"],
    deps = [":interface"],
)

[
    cc_library(
        name = name,
        hdrs = [name + ".h"],
        deps = [":executor"],
    )
    for name in [
        "bound_run",
        "scope_contents",
    ]
]

cc_library(
    name = "device_arrays",
    hdrs = ["device_arrays.h"],
    deps = [
        ":executor",
        "//kernels:exchange",
    ],
)

cc_library(
    name = "code",
    srcs = glob(
        [
            "*.cc",
            "*.h",
        ],
        exclude = [
            "executor.h",
            "scope.h",
        ],
    ),
    visibility = ["//visibility:private"],
    deps = [
        ":interface",
        "//base:interruption",
        "//interop/arrays",
        "//kernels:communicator",
        "//kernels:plugin",
        "//kernels/cpu",
        "//lowering",
    ],
)
