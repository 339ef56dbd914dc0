load("@refluent//bazel:conda.bzl", "conda_library")

package(default_visibility = ["//visibility:public"])

conda_library(
    name = "cuda",
    headers = [
        "*.h",
        "*.hpp",
        "crt/**",
        "nv/**",
    ],
    libraries = [
        "cudart",
        "nvrtc",
        "cublasLt",
    ],
    prefix = "{prefix}",
)
