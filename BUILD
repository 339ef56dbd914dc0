cc_library(
    name = "refluent",
    hdrs = ["refluent.h"],
    visibility = ["//visibility:public"],
    deps = [
        "//graph",
        "//graph:printer",
        "//graph:serialization",
    ],
)
