cc_binary(
    name = "libcounter.so",
    testonly = True,
    srcs = ["counter.cc"],
    linkopts = [
        "-ldl",
        "-Wl,--as-needed",
    ],
    linkshared = True,
    tags = ["manual"],
    deps = ["@cuda"],
)
