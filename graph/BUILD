package(default_visibility = ["//:__subpackages__"])

# GPU kernels draw with the same source.
exports_files(["random.h"])

cc_library(
    name = "graph",
    srcs = [
        "array.cc",
        "builder.cc",
        "clone.cc",
        "control_flow_type_rules.cc",
        "dependencies.cc",
        "ir.cc",
        "messages.cc",
        "names.cc",
        "op_table.cc",
        "product_type_rules.cc",
        "program.cc",
        "type.cc",
        "type_rules.cc",
        "type_rules.h",
        "variable.cc",
        "versions.cc",
    ],
    hdrs = [
        "array.h",
        "builder.h",
        "convert.h",
        "dependencies.h",
        "error.h",
        "initializer.h",
        "ir.h",
        "messages.h",
        "names.h",
        "op_kind.h",
        "op_table.h",
        "program.h",
        "random.h",
        "type.h",
        "variable.h",
        "versions.h",
    ],
    implementation_deps = [":memory"],
    deps = ["@conda//:fmt"],
)

cc_library(
    name = "memory",
    srcs = ["memory.cc"],
    hdrs = ["memory.h"],
)

cc_library(
    name = "file",
    srcs = ["file.cc"],
    hdrs = ["file.h"],
    deps = [":graph"],
)

cc_library(
    name = "verifier",
    srcs = ["verifier.cc"],
    hdrs = ["verifier.h"],
    deps = [":graph"],
)

# Defines to_string(const Program&).
cc_library(
    name = "printer",
    srcs = ["printer.cc"],
    hdrs = ["printer.h"],
    deps = [":graph"],
)

# Defines Program::save and Program::load. No other target sees protobuf's headers.
cc_library(
    name = "serialization",
    srcs = [
        "deserialize.cc",
        "program_file.cc",
        "serialization.h",
        "serialize.cc",
    ],
    implementation_deps = ["//proto:program"],
    deps = [
        ":file",
        ":graph",
        ":verifier",
    ],
)

cc_library(
    name = "edits",
    srcs = ["edits.cc"],
    hdrs = ["edits.h"],
    deps = [":graph"],
)
