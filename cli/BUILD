cc_binary(
    name = "refluent",
    srcs = glob([
        "*.cc",
        "*.h",
    ]),
    visibility = ["//visibility:public"],
    deps = [
        "//backward",
        "//executor",
        "//formats",
        "//graph",
        "//graph:file",
        "//graph:printer",
        "//graph:serialization",
        "//importers",
        "//inspect",
        "//training",
        "@conda//:cli11",
        "@conda//:fmt",
    ],
)
