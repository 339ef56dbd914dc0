PUBLIC_LAYERS = [
    "//backward",
    "//control_flow",
    "//distributed",
    "//executor",
    "//graph",
    "//graph:printer",
    "//graph:serialization",
    "//importers",
    "//inspect",
    "//nn",
    "//ops",
]

cc_library(
    name = "refluent",
    hdrs = ["refluent.h"],
    visibility = ["//visibility:public"],
    deps = PUBLIC_LAYERS,
)

# What `./dev install` installs. It holds the whole of each direct dependency, and only what is used of the others.
cc_shared_library(
    name = "shared_library",
    additional_linker_inputs = ["exports.lds"],
    shared_lib_name = "librefluent.so",
    tags = ["manual"],
    user_link_flags = [
        "-Wl,--version-script=$(location exports.lds)",
        "-Wl,--no-undefined",
        "-Wl,-soname,librefluent.so",
    ],
    deps = PUBLIC_LAYERS,
)
