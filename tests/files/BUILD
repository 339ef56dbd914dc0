cc_library(
    name = "scratch",
    testonly = True,
    hdrs = ["scratch.h"],
    visibility = ["//tests:__subpackages__"],
    deps = ["//graph"],
)

cc_test(
    name = "files_test",
    size = "small",
    srcs = [
        "file_test.cc",
        "printer_test.cc",
        "program_file_test.cc",
        "sample_program.cc",
        "sample_program.h",
    ],
    data = ["version_1.pbtxt"],
    deps = [
        ":scratch",
        "//base",
        "//graph",
        "//program",
        "@conda//:catch2",
    ],
)
