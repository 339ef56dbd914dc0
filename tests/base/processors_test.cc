#include <catch2/catch_test_macros.hpp>
#include <fstream>
#include <map>

#include "base/memory.h"
#include "tests/support/scratch.h"

namespace refluent::testing {
namespace {

int of_eight(const std::string& name, const std::string& groups, const std::map<std::string, std::string>& files) {
  const auto put = [&](const std::string& path, const std::string& text) {
    std::filesystem::create_directories((scratch(name) / path).parent_path());
    std::ofstream(scratch(name) / path) << text << '\n';
  };
  put("proc/self/cgroup", groups);
  for (const auto& [path, text] : files) put("sys/fs/cgroup/" + path, text);
  return ir::processor_limit(8, scratch(name));
}

TEST_CASE("a control group's quota limits the processors") {
  CHECK(of_eight("unlimited", "0::/", {{"cpu.max", "max 100000"}}) == 8);
  CHECK(of_eight("ample", "0::/", {{"cpu.max", "6400000 100000"}}) == 8);
  CHECK(of_eight("container", "0::/a/b", {{"cpu.max", "250000 100000"}}) == 3);
  CHECK(of_eight("ancestor", "0::/a/b", {{"a/cpu.max", "10000 100000"}, {"a/b/cpu.max", "400000 100000"}}) == 1);
  CHECK(of_eight("version 1", "5:cpuset:/other\n4:cpu,cpuacct:/job",
                 {{"cpu/job/cpu.cfs_quota_us", "100000"},
                  {"cpu/job/cpu.cfs_period_us", "50000"},
                  {"cpu/cpu.cfs_quota_us", "-1"},
                  {"cpu/cpu.cfs_period_us", "100000"}}) == 2);
}

}  // namespace
}  // namespace refluent::testing
