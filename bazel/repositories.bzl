"""The external repositories. All of them are made from local files."""

def _conda_repository(context):
    prefix = context.getenv("CONDA_PREFIX")
    if not prefix or not context.path(prefix + "/include/dnnl.h").exists:
        fail("The environment of environment.yml is not active. Use `./dev bazel ...`, which makes and activates it.")

    # Conda appends to this file at every change, which makes Bazel list the headers again.
    context.watch(prefix + "/conda-meta/history")
    context.symlink(prefix + "/include", "include")
    context.symlink(prefix + "/lib", "lib")
    context.symlink(prefix + "/bin", "bin")
    context.symlink(prefix + "/lib/python3.12/site-packages/nanobind", "nanobind_package")
    context.template("BUILD", Label("//bazel:conda.BUILD"), {"{prefix}": prefix})

conda_repository = repository_rule(
    implementation = _conda_repository,
    doc = "The libraries and tools of the active conda environment.",
)

def _link_installation(context, variable, header, product):
    prefix = context.getenv(variable)
    if not prefix or not context.path(prefix + "/include/" + header).exists:
        fail("{} must name the folder that holds {} include/ and lib/. `./dev bazel ...` sets it.".format(variable, product))
    context.symlink(prefix + "/include", "include")
    context.template("BUILD", Label("//bazel:{}.BUILD".format(context.name)), {"{prefix}": prefix})

mpi_repository = repository_rule(
    implementation = lambda context: _link_installation(context, "REFLUENT_MPI", "mpi.h", "an MPI's"),
    doc = "The MPI that its plug-in is built for.",
)

cuda_repository = repository_rule(
    implementation = lambda context: _link_installation(context, "REFLUENT_CUDA", "cudnn.h", "CUDA's and cuDNN's"),
    doc = "The toolkit that the CUDA plug-in is built with.",
)

def _single_file_repository(context):
    folder, _, _ = context.attr.path.rpartition("/")
    context.file(folder + "/BUILD" if folder else "BUILD")
    context.file(context.attr.path, "\n".join(context.attr.lines))

single_file_repository = repository_rule(
    implementation = _single_file_repository,
    attrs = {"lines": attr.string_list(), "path": attr.string()},
    doc = "A repository that holds one Starlark file.",
)

def _native_aliases(*rules):
    return ["{0} = native.{0}".format(rule) for rule in rules]

# buildifier: disable=unnamed-macro
def offline_rule_sets():
    """Stands in for the rule sets that Bazel's own BUILD files load, and that it would otherwise download."""
    single_file_repository(
        name = "rules_cc",
        path = "cc/defs.bzl",
        lines = _native_aliases("cc_library", "cc_toolchain", "cc_toolchain_suite"),
    )
    single_file_repository(
        name = "rules_python",
        path = "python/defs.bzl",
        lines = _native_aliases("py_binary", "py_test"),
    )
    single_file_repository(
        name = "bazel_skylib",
        path = "bzl_library.bzl",
        lines = ["def bzl_library(**_): pass"],
    )
