cc_binary(
    name = "refluent",
    srcs = glob([
        "*.cc",
        "*.h",
    ]),
    copts = ["-Os"],
    visibility = ["//visibility:public"],
    deps = [
        "//backward",
        "//base",
        "//executor",
        "//graph",
        "//inspect",
        "//interop",
        "//interop/arrays",
        "//program",
        "//training",
        "@conda//:cli11",
        "@conda//:fmt",
    ],
)
