load("@refluent//bazel:conda.bzl", "conda_library")

package(default_visibility = ["//visibility:public"])

conda_library(
    name = "mpi",
    headers = ["mpi*.h"],
    libraries = ["mpi"],
    prefix = "{prefix}",
)
