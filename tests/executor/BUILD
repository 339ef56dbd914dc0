exports_files([
    "allocations.cc",
    "allocations.h",
])

cc_test(
    name = "memory_test",
    size = "small",
    srcs = [
        "allocations.cc",
        "allocations.h",
        "failure_test.cc",
        "memory_test.cc",
        "training.h",
    ],
    deps = [
        "//:refluent",
        "//base",
        "//executor",
        "//tests/support:scratch",
        "@conda//:catch2",
    ],
)

# Apart from the above, because ThreadSanitizer allows no other `operator new` than its own.
cc_test(
    name = "threads_test",
    size = "small",
    srcs = [
        "threads_test.cc",
        "training.h",
    ],
    deps = [
        "//:refluent",
        "@conda//:catch2",
    ],
)

cc_test(
    name = "prepared_run_test",
    size = "small",
    srcs = ["prepared_run_test.cc"],
    deps = [
        "//:refluent",
        "@conda//:catch2",
    ],
)
