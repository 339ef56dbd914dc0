#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <random>

#include "graph/messages.h"
#include "graph/parser.h"
#include "lowering/arena.h"
#include "lowering/schedule.h"

namespace refluent::testing {
namespace {

TEST_CASE("buffers that are alive together never overlap, and others share memory") {
  std::mt19937 random(1);  // NOLINT(cert-msc51-cpp, bugprone-random-generator-seed): the test must repeat.
  std::vector<execution::Lifetime> buffers;
  size_t total = 0;
  // The larger are packed by size.
  const size_t most_bytes = GENERATE(5000, 5'000'000);
  for (int i = 0; i < 1300; ++i) {
    const int first = static_cast<int>(random() % 200);
    total += buffers.emplace_back(random() % most_bytes, first, first + static_cast<int>(random() % 10)).bytes;
  }
  const auto [offsets, bytes] = execution::lay_out_arena(buffers);
  int clashes = 0;
  for (size_t a = 0; a < buffers.size(); ++a) {
    REQUIRE(offsets[a] + buffers[a].bytes <= bytes);
    for (size_t b = 0; b < a; ++b) {
      const bool together = buffers[a].first <= buffers[b].last && buffers[b].first <= buffers[a].last;
      const bool overlap = offsets[a] < offsets[b] + buffers[b].bytes && offsets[b] < offsets[a] + buffers[a].bytes;
      clashes += together && overlap ? 1 : 0;
    }
  }
  CHECK(clashes == 0);
  CHECK(bytes < total / 5);
}

TEST_CASE("a large buffer that comes last lies over the small ones before it") {
  constexpr size_t kUnit = size_t{1} << 24U;
  const std::vector<execution::Lifetime> buffers = {
      {kUnit, 0, 3}, {kUnit, 1, 5}, {kUnit, 2, 3}, {(2 * kUnit) + 200, 4, 5}};
  CHECK(execution::lay_out_arena(buffers).bytes < (3 * kUnit) + 1000);
}

void list_reuse(const std::vector<execution::Task>& tasks, std::string& text) {
  for (const execution::Task& task : tasks) {
    for (const execution::Schedule& block : task.blocks) list_reuse(block.tasks, text);
    for (const auto& [output, base] : task.bases)
      text += name_of(task.op->outputs[output]) + " over " + name_of(base) + "; ";
    for (size_t i = 0; i < task.stays.size(); ++i) {
      if (task.stays[i]) text += name_of(ir::Loop(*task.op).carry(i)) + " stays; ";
    }
  }
}

// What is written over what, in a function of %w, %u and %i whose first result may be stored in %w.
std::string reuse_in(const std::string& body) {
  const auto function = ir::parse("^(%w: f32[9,2], %u: f32[1,2], %i: i64[1]):\n" + body);
  const passes::Fragment fragment = passes::fragment_of(*function, *function->root());
  const execution::Schedule schedule = execution::make_schedule(fragment, {{0, fragment.arguments[0]}}, true);
  std::string text;
  list_reuse(schedule.tasks, text);
  return text + (schedule.overwritten.empty() ? "" : "commit");
}

TEST_CASE("an update takes over a base that nothing needs afterwards") {
  const std::string update = "%a = sin(%w)\n%b = set_at(%a, %u, %i)\n";
  CHECK(reuse_in(update + "yield %b") == "b over a; ");
  CHECK(reuse_in(update + "%old = gather(%a, %i, axis=0, batch=0)\nyield %b, %old") == "b over a; ");
  CHECK(reuse_in(update + "%both = add(%a, %b)\nyield %u, %both").empty());
  CHECK(reuse_in(update + "%view = permute(%a, axes=[1, 0])\nyield %b, %view").empty());
}

TEST_CASE("only the commit writes over an argument, and only with indices that cannot fail") {
  CHECK(reuse_in("%b = set_at(%w, %u, %i)\nyield %b").empty());
  const std::string checked = "%n = constant(9) : i64[]\n%j = wrap_index(%i, %n)\n%b = set_at(%w, %u, %j)\n";
  CHECK(reuse_in(checked + "yield %b") == "commit");
  CHECK(reuse_in(checked + "yield %u, %b").empty());
  CHECK(reuse_in("%b = sin(%w)\nyield %b") == "commit");
  CHECK(reuse_in("%r = slice(%w, axis=0, step=-1, sizes=[8, 9])\n%b = add(%w, %r)\nyield %b").empty());
}

TEST_CASE("a carry keeps one buffer through a branch and an inner loop") {
  CHECK(reuse_in(R"(
    %last = scan(carry %w, length=4) {
      ^(%t: i64[], %outer: f32[9,2]):
        %again = scan(carry %outer, length=3) {
          ^(%s: i64[], %inner: f32[9,2]):
            %flag = less(%s, %t)
            %either = cond(%flag) {
              %set = set_at(%inner, %u, %i)
              yield %set
            } else {
              yield %inner
            }
            yield %either
        }
        yield %again
    }
    yield %last)") == "set over inner; either over inner; again over outer; inner stays; outer stays; ");
}

}  // namespace
}  // namespace refluent::testing
