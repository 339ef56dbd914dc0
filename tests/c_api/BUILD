cc_test(
    name = "c_api_test",
    size = "small",
    srcs = [
        "c_api_test.cc",
        "//tests/executor:allocations.cc",
        "//tests/executor:allocations.h",
    ],
    deps = [
        "//:refluent",
        "//c_api",
        "//tests/support:scratch",
        "@conda//:catch2",
    ],
)
