load("//bazel:layers.bzl", "layers_above")

package(default_visibility = layers_above("c_api"))

cc_library(
    name = "c_api",
    srcs = glob([
        "*.cc",
        "*.h",
    ]),
    implementation_deps = [
        "//backward",
        "//executor:bound_run",
        "//interop",
        "//interop:state_file",
    ],
    deps = ["//:c_header"],
)
