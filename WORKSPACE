workspace(name = "refluent")

load("//bazel:repositories.bzl", "conda_repository", "cuda_repository", "mpi_repository", "offline_rule_sets")

offline_rule_sets()

conda_repository(name = "conda")

cuda_repository(name = "cuda")

mpi_repository(name = "mpi")
