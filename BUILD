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
        "//graph:printer",
        "//graph:serialization",
        "//importers",
        "//inspect",
        "//nn",
        "//ops",
    ],
)
