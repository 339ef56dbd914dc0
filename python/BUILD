load("//bazel:headers.bzl", "cc_headers")

cc_headers(
    name = "library_headers",
    deps = [
        "//:refluent",
        "//base:interruption",
        "//executor:device_arrays",
        "//executor:scope_contents",
        "//graph",
        "//interop",
        "//nn",
        "//numerics",
        "//ops",
        "//program:program_bytes",
        "//transforms",
    ],
)

cc_binary(
    name = "_core.abi3.so",
    srcs = glob([
        "*.cc",
        "*.h",
    ]) + ["//:librefluent.so"],
    additional_linker_inputs = ["exports.lds"],
    # The bindings only convert arguments, so small code that compiles quickly is worth more than fast code.
    copts = [
        "-Os",
        "-fno-strict-aliasing",
        "-fvisibility=hidden",
    ],
    linkopts = [
        "-Wl,--version-script=$(location exports.lds)",
        "-Wl,-rpath,$$ORIGIN/lib",
    ],
    linkshared = True,
    deps = [
        ":library_headers",
        "@conda//:fmt",
        "@conda//:nanobind",
    ],
)

# The package's type stubs, written from the module itself so that the two cannot differ.
genrule(
    name = "stubs",
    srcs = glob([
        "refluent/*.py",
        "refluent/*/__init__.py",
    ]) + [
        "write_stubs.py",
        ":_core.abi3.so",
        "//:librefluent.so",
    ],
    outs = ["stubs/{}.pyi".format(module) for module in [
        "__init__",
        "init",
        "linalg",
        "nn",
        "optim",
        "random",
        "special",
    ]],
    cmd = "$(location @conda//:bin/python) -B $(location write_stubs.py) $(location :_core.abi3.so) $(location //:librefluent.so) $(OUTS)",
    tools = ["@conda//:bin/python"],
)
