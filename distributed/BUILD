load("//bazel:layers.bzl", "layers_above")

package(default_visibility = layers_above("distributed"))

cc_library(
    name = "distributed",
    srcs = ["distributed.cc"],
    hdrs = ["distributed.h"],
    copts = ["-Os"],
    implementation_deps = ["//kernels:communicator"],
    deps = ["//program"],
)

# Nothing depends on the plug-in, and `//...` leaves it out, so the rest builds without MPI.
cc_binary(
    name = "librefluent_mpi.so",
    srcs = ["mpi_plugin.cc"],
    # Bazel would link libstdc++, which the plug-in does not use and a wheel has only under a private name.
    linkopts = ["-Wl,--as-needed"],
    linkshared = True,
    tags = ["manual"],
    deps = [
        "//kernels:mpi_plugin_interface",
        "@mpi",
    ],
)
