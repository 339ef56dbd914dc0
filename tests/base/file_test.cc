#include "base/file.h"

#include <sys/resource.h>

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <csignal>

#include "tests/support/scratch.h"

namespace refluent::testing {
namespace {

namespace fs = std::filesystem;
using Catch::Matchers::ContainsSubstring;

TEST_CASE("a write that fails part-way leaves the old file, and nothing else") {
  fs::create_directory(scratch("full"));
  const fs::path path = write_bytes("full/state", "old");
  std::signal(SIGXFSZ, SIG_IGN);
  rlimit before{};
  getrlimit(RLIMIT_FSIZE, &before);
  const rlimit small{.rlim_cur = 100, .rlim_max = before.rlim_max};
  setrlimit(RLIMIT_FSIZE, &small);
  const std::string message = refusal([&] { ir::write_file(path, {std::string(1000, 'x')}); });
  setrlimit(RLIMIT_FSIZE, &before);

  CHECK_THAT(message, ContainsSubstring("full/state") && ContainsSubstring("too large"));
  CHECK(read_bytes(path) == "old");
  CHECK(std::distance(fs::directory_iterator(scratch("full")), {}) == 1);
}

TEST_CASE("a write goes through a link, and keeps the file's permissions") {
  const fs::path target = write_bytes("private", "old");
  fs::permissions(target, fs::perms::owner_read | fs::perms::owner_write);
  fs::create_symlink("private", scratch("link"));
  ir::write_file(scratch("link"), {"n", "ew"});
  CHECK(fs::is_symlink(scratch("link")));
  CHECK(read_bytes(target) == "new");
  CHECK(fs::status(target).permissions() == (fs::perms::owner_read | fs::perms::owner_write));
}

TEST_CASE("a path that cannot be used is named, with the reason") {
  const auto read = [](const fs::path& path) { return refusal([&] { ir::read_file(path, [](std::string_view) {}); }); };
  const auto write = [](const fs::path& path) { return refusal([&] { ir::write_file(path, {"x"}); }); };
  CHECK_THAT(read(scratch("missing")), ContainsSubstring("missing': No such file"));
  CHECK_THAT(read(scratch("")), ContainsSubstring("Is a directory"));
  CHECK_THAT(write(scratch("")), ContainsSubstring("Is a directory"));
  CHECK_THAT(write(scratch("missing/file")), ContainsSubstring("there is no folder"));
  CHECK_THAT(write(scratch(std::string("a\0b", 3))), ContainsSubstring("null character"));
  CHECK_FALSE(fs::exists(scratch("a")));
}

}  // namespace
}  // namespace refluent::testing
