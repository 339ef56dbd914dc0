load("@refluent//bazel:conda.bzl", "conda_library")

package(default_visibility = ["//visibility:public"])

PREFIX = "{prefix}"

ABSEIL = [path.removeprefix("lib/lib").removesuffix(".so") for path in glob(["lib/libabsl_*.so"])]

exports_files([
    "bin/protoc",
    "bin/python",
])

conda_library(
    name = "catch2",
    headers = ["catch2/**"],
    libraries = [
        "Catch2Main",
        "Catch2",
    ],
    prefix = PREFIX,
)

conda_library(
    name = "cli11",
    headers = ["CLI/**"],
    prefix = PREFIX,
)

conda_library(
    name = "fmt",
    headers = ["fmt/**"],
    libraries = ["fmt"],
    prefix = PREFIX,
)

conda_library(
    name = "highway",
    headers = ["hwy/**"],
    libraries = ["hwy"],
    prefix = PREFIX,
)

conda_library(
    name = "json",
    headers = ["nlohmann/**"],
    prefix = PREFIX,
)

conda_library(
    name = "miniz",
    headers = ["miniz/**"],
    libraries = ["miniz"],
    prefix = PREFIX,
)

conda_library(
    name = "onednn",
    headers = [
        "dnnl*",
        "oneapi/dnnl/**",
    ],
    libraries = ["dnnl"],
    prefix = PREFIX,
)

# Its package has no headers, and no name for the linker without a version.
conda_library(
    name = "openblas",
    headers = [],
    libraries = [":libopenblas.so.0"],
    prefix = PREFIX,
)

conda_library(
    name = "protobuf",
    # Under a sanitizer Abseil's headers would lay out their tables differently from the prebuilt library.
    defines = ["NDEBUG_SANITIZER"],
    headers = [
        "absl/**",
        "google/protobuf/**",
        "utf8_*.h",
    ],
    libraries = ["protobuf"] + ABSEIL,
    prefix = PREFIX,
)

# Built against Python's stable ABI, so one module serves 3.12 and everything after it.
cc_library(
    name = "nanobind",
    srcs = ["nanobind_package/src/nb_combined.cpp"],
    hdrs = glob([
        "include/python3.12/**",
        "nanobind_package/ext/**/*.h",
        "nanobind_package/include/**",
    ]),
    copts = [
        "-fno-strict-aliasing",
        "-fvisibility=hidden",
    ],
    defines = ["Py_LIMITED_API=0x030C0000"],
    includes = [
        "include/python3.12",
        "nanobind_package/ext/robin_map/include",
        "nanobind_package/include",
    ],
    textual_hdrs = glob(["nanobind_package/src/*"]),
)

conda_library(
    name = "xbyak",
    headers = ["xbyak/**"],
    prefix = PREFIX,
)
