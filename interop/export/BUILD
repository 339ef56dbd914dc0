load("//bazel:layers.bzl", "layers_above")

package(default_visibility = layers_above("interop/export"))

# Apart from its code, so that a change to a rule recompiles nothing above it.
cc_library(
    name = "export",
    hdrs = ["exporters.h"],
    implementation_deps = [":code"],
    deps = ["//executor"],
)

cc_library(
    name = "code",
    srcs = glob([
        "*.cc",
        "*.h",
    ]),
    # These only build graphs, so small code that compiles quickly is worth more than fast code.
    copts = ["-Os"],
    visibility = ["//visibility:private"],
    deps = [
        "//executor",
        "//executor:scope_contents",
        "//interop:onnx_schema",
        "//passes",
    ],
)
