workspace(name = "refluent")

load("//bazel:repositories.bzl", "conda_repository", "offline_rule_sets")

offline_rule_sets()

conda_repository(name = "conda")
