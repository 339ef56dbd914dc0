#include <dlfcn.h>

#include <filesystem>

#include "base/file.h"
#include "base/messages.h"
#include "cli/commands.h"

namespace refluent::cli {
namespace {

namespace fs = std::filesystem;

// The headers and the build files lie around the library that this very command runs on.
fs::path library_folder() {
  Dl_info library{};
  if (dladdr(dlsym(RTLD_DEFAULT, "refluent_run"), &library) == 0) ir::fail("cannot tell where librefluent.so lies");
  fs::path folder = fs::canonical(fs::path(library.dli_fname).parent_path());
  if (!fs::exists(folder.parent_path() / "include/refluent_c.h")) {
    ir::fail("this build of Refluent has no headers beside it. Install the wheel, or use ./dev install.");
  }
  return folder;
}

// As pkg-config does it, so that make and `eval` read a path with spaces as one word.
std::string escaped(const fs::path& path) {
  std::string word;
  for (const char letter : path.string()) {
    if (std::string_view(" \t\"'\\$&()*;<>?[]`{}|#!").find(letter) != std::string_view::npos) word += '\\';
    word += letter;
  }
  return word;
}

}  // namespace

void config(const ConfigArguments& arguments) {
  const fs::path libraries = library_folder();
  const fs::path headers = libraries.parent_path() / "include";
  std::string flags;
  if (arguments.cflags) flags += "-I" + escaped(headers);
  if (arguments.cflags && arguments.libs) flags += ' ';
  if (arguments.libs) flags += fmt::format("-L{0} -Wl,-rpath,{0} -lrefluent", escaped(libraries));
  if (!flags.empty()) ir::print(flags + '\n');
  if (arguments.include_dir) ir::print(headers.string() + '\n');
  if (arguments.cmake_dir) ir::print((libraries / "cmake/Refluent").string() + '\n');
  if (arguments.pkg_config_dir) ir::print((libraries / "pkgconfig").string() + '\n');
}

}  // namespace refluent::cli
