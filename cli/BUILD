cc_binary(
    name = "refluent",
    srcs = glob([
        "*.cc",
        "*.h",
    ]),
    visibility = ["//visibility:public"],
    deps = [
        "//executor",
        "//formats",
        "//graph",
        "//graph:file",
        "//graph:printer",
        "//graph:serialization",
        "//importers",
        "//inspect",
        "@conda//:cli11",
        "@conda//:fmt",
    ],
)
