# libFuzzer supplies `main`, so these link only under --config=asan. run.sh runs them.

cc_library(
    name = "exercise",
    testonly = True,
    srcs = ["exercise.cc"],
    hdrs = ["exercise.h"],
    deps = ["//:refluent"],
)

[
    cc_binary(
        name = name,
        testonly = True,
        srcs = [name + ".cc"],
        linkopts = ["-fsanitize=fuzzer"],
        tags = ["manual"],
        deps = [
            ":exercise",
            "//interop/arrays",
            "//tests/support:scratch",
        ],
    )
    for name in [
        "arrays",
        "onnx",
        "paddle",
        "program",
    ]
]
