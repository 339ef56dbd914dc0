cc_library(
    name = "refluent",
    hdrs = ["refluent.h"],
    visibility = ["//visibility:public"],
    deps = [
        "//backward",
        "//control_flow",
        "//distributed",
        "//executor",
        "//graph",
        "//inspect",
        "//interop",
        "//nn",
        "//numerics",
        "//ops",
        "//program",
        "//transforms",
    ],
)

# What `./dev install` installs. cc_shared_library would drop the link options of the environment's libraries.
cc_binary(
    name = "librefluent.so",
    additional_linker_inputs = ["exports.lds"],
    # Nothing in the library itself calls most of its functions.
    features = ["legacy_whole_archive"],
    linkopts = [
        "-Wl,--version-script=$(location exports.lds)",
        "-Wl,--no-undefined",
        "-Wl,-soname,librefluent.so",
    ],
    linkshared = True,
    tags = ["manual"],
    deps = [":refluent"],
)

filegroup(
    name = "released_programs",
    srcs = glob(["tests/compatibility/version_1/*.pb"]),
    visibility = ["//tests:__subpackages__"],
)
