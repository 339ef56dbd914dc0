cc_binary(
    name = "build_program",
    srcs = ["build_program.cc"],
    deps = ["//:refluent"],
)
