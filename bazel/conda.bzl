"""A macro for the BUILD file of the conda repository."""

def conda_library(name, prefix, headers, libraries = [], defines = []):
    """A prebuilt library of the environment.

    Args:
      name: The target's name.
      prefix: The environment's absolute path. Binaries find their shared libraries there.
      headers: Patterns under the environment's include folder.
      libraries: Names as the linker's -l takes them. A binary keeps only those that it uses.
      defines: Macros for all code that depends on the library.
    """
    native.cc_library(
        name = name,
        hdrs = native.glob(["include/" + pattern for pattern in headers], allow_empty = not headers),
        defines = defines,
        includes = ["include"],
        linkopts = [
            "-L{}/lib".format(prefix),
            "-Wl,-rpath,{}/lib".format(prefix),
            "-Wl,--push-state,--as-needed",
        ] + ["-l" + library for library in libraries] + ["-Wl,--pop-state"],
    )
