cc_library(
    name = "distributed",
    srcs = ["distributed.cc"],
    hdrs = ["distributed.h"],
    implementation_deps = ["//kernels:communicator"],
    visibility = [
        "//:__pkg__",
        "//training:__pkg__",
    ],
    deps = ["//graph"],
)

cc_library(
    name = "mpi_plugin_interface",
    hdrs = ["mpi_plugin.h"],
    visibility = [
        "//kernels:__pkg__",
        "//tests/gpu/emulator:__pkg__",
    ],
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
        ":mpi_plugin_interface",
        "@mpi",
    ],
)
