workspace(name = "refluent")

load("//bazel:repositories.bzl", "conda_repository", "mpi_repository", "offline_rule_sets")

offline_rule_sets()

conda_repository(name = "conda")

mpi_repository(name = "mpi")
