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
        "//interop/export",
        "//nn",
        "//numerics",
        "//ops",
        "//program",
        "//transforms",
    ],
)

cc_library(
    name = "c_header",
    hdrs = ["refluent_c.h"],
    visibility = ["//c_api:__pkg__"],
)

# The one copy of the core, which the module, the binary and users' programs all load. cc_shared_library would drop the
# link options of the environment's libraries.
cc_binary(
    name = "librefluent.so",
    additional_linker_inputs = ["exports.lds"],
    # Nothing in the library itself calls most of its functions.
    features = ["legacy_whole_archive"],
    linkopts = [
        "-Wl,--version-script=$(location exports.lds)",
        "-Wl,--no-undefined",
        "-Wl,-Bsymbolic-functions",
        "-Wl,-soname,librefluent.so",
    ],
    linkshared = True,
    visibility = ["//visibility:public"],
    deps = [
        ":refluent",
        "//c_api",
        "//training",
    ],
)

filegroup(
    name = "released_programs",
    srcs = glob(["tests/compatibility/version_1/*.pb"]),
    visibility = ["//tests:__subpackages__"],
)
