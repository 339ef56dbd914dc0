cc_test(
    name = "program_test",
    size = "small",
    srcs = [
        "printer_test.cc",
        "program_file_test.cc",
        "sample_program.cc",
        "sample_program.h",
    ],
    data = ["version_1.pbtxt"],
    deps = [
        "//base",
        "//graph",
        "//program",
        "//tests/support:scratch",
        "@conda//:catch2",
    ],
)
