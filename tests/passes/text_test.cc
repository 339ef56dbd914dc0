// IR text in, IR text out. Each .ir file in this folder is named for a pass, and holds its cases:
//
//     == What the case shows
//     The function, as graph/parser.h reads it.
//     --
//     What it becomes, or "error: " and a message.
//
// An op whose result's name ends in "@GRAD" counts as one that a backward pass built.
//
// To add a case, write it down to the "--". The test then fails, and prints the text that it got. With
// REFLUENT_ACCEPT=1, and run from the root of the checkout, it writes that text into the file instead.
#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <set>

#include "base/error.h"
#include "graph/messages.h"
#include "graph/parser.h"
#include "graph/printer.h"
#include "graph/symbols.h"
#include "passes/counters.h"
#include "passes/expose.h"
#include "passes/order_collectives.h"
#include "passes/pipeline.h"

namespace refluent::passes {
namespace {

constexpr std::string_view kFolder = "tests/passes";

struct Case {
  std::string title;
  int line = 0;  // Of the title.
  std::string input = {};
  std::string expected = {};
};

std::vector<Case> read_cases(const std::filesystem::path& path) {
  std::vector<Case> cases;
  std::ifstream file(path);
  std::string Case::* part = nullptr;
  int number = 1;
  for (std::string line; std::getline(file, line); ++number) {
    if (line.starts_with("== ")) {
      cases.push_back({line.substr(3), number});
      part = &Case::input;
    } else if (cases.empty()) {
      FAIL(path.string() << " must start with a title");
    } else if (line == "--") {
      part = &Case::expected;
    } else if (!line.empty() || part == &Case::input) {
      cases.back().*part += line + "\n";
    }
  }
  return cases;
}

void write_cases(const std::filesystem::path& path, const std::vector<Case>& cases) {
  std::ofstream file(path);
  for (const Case& one : cases) {
    file << (&one == cases.data() ? "" : "\n") << "== " << one.title << "\n" << one.input << "--\n" << one.expected;
  }
}

// Passes only ask a device which calls it has kernels for.
struct WithEveryKernel : kernels::Device {
  kernels::Compiled compile(const kernels::Region& /*region*/) override { throw Error("a pass compiled a region"); }
  kernels::Compiled compile(const kernels::Request& /*request*/) override { throw Error("a pass compiled an op"); }
  bool has_kernel(const ir::Signature& /*call*/) const override { return true; }
};

// Plans with one symbol for every unknown size, and 5 as its example. The result is then bound to 7.
Function plan_for_other_size(const Fragment& fragment) {
  const auto symbols = std::make_shared<ir::Symbols>();
  const int64_t size = symbols->add_input(5);
  std::vector<Fact> facts;
  for (const ir::Value* argument : fragment.arguments) {
    std::ranges::replace(facts.emplace_back(argument->type).type.shape, kUnknown, size);
  }
  Function function = optimize(fragment, facts, {}, nullptr, symbols);
  const auto numbers = symbols->bind(ir::Integers{7});
  if (!numbers) throw Error("a guard fails");
  numbers->write(symbols->places_in(*function));
  return function;
}

// Each argument is advanced to the result in its place, and all that move as the first does start equal to it.
Function share_counters(Fragment fragment) {
  const std::optional<Course> first = course_of(fragment.arguments[0], fragment.results[0]);
  REQUIRE(first);
  for (size_t i = 1; i < fragment.results.size(); ++i) {
    const std::optional<Course> course = course_of(fragment.arguments[i], fragment.results[i]);
    if (!first || !course || course->moves != first->moves) continue;
    for (size_t stop = 0; stop < course->stops.size(); ++stop) fragment.twins[course->stops[stop]] = first->stops[stop];
  }
  std::vector<Fact> facts;
  for (const ir::Value* argument : fragment.arguments) facts.push_back({argument->type});
  return optimize(fragment, facts);
}

// "specialize" runs no pass, and "pipeline" all. Any other runs with "simplify", which tidies up after it.
// "expose" is asked for the values that are named "fetched".
Function run_pass(const std::string& pass, const ir::Graph& function) {
  Fragment fragment = fragment_of(function, *function.root());
  if (pass == "expose") {
    fragment.results = function.named.at("fetched");
    return expose(fragment).function;
  }
  if (pass == "share_counters") return share_counters(fragment);
  if (pass == "symbolic_sizes") return plan_for_other_size(fragment);
  if (pass == "order_collectives") return order_collectives(fragment, true);
  std::set<std::string> disabled;
  if (pass != "pipeline") disabled.insert(pass_names().begin(), pass_names().end());
  if (pass != "pipeline" && pass != "specialize") {
    REQUIRE(disabled.erase(pass) == 1);
    disabled.erase("simplify");
    if (pass == "chunk_logits") disabled.erase("fuse");  // It starts from a call that is whole.
  }
  std::vector<Fact> facts;
  for (const ir::Value* argument : fragment.arguments) facts.push_back({argument->type});
  const WithEveryKernel device;
  return optimize(fragment, facts, disabled, &device);
}

std::string outcome(const std::string& pass, const Case& one) {
  const Function function = ir::parse(one.input, one.line + 1);
  for (ir::Op& op : function->ops) {
    if (op.outputs.empty() || !ir::name_of(op.output()).ends_with("@GRAD")) continue;
    op.source = std::make_shared<ir::Source>(ir::Source{.forward = op.source});
  }
  try {
    return to_canonical_string(*run_pass(pass, *function)->root());
  } catch (const Error& error) {
    return std::string("error: ") + error.message() + "\n";
  }
}

TEST_CASE("each pass gives the text that its file expects") {
  const bool accepts = std::getenv("REFLUENT_ACCEPT") != nullptr;
  for (const auto& entry : std::filesystem::directory_iterator(kFolder)) {
    const std::filesystem::path& path = entry.path();
    if (path.extension() != ".ir") continue;
    std::vector<Case> cases = read_cases(path);
    for (Case& one : cases) {
      INFO(path.string() << ":" << one.line << ": " << one.title);
      const std::string actual = outcome(path.stem(), one);
      if (accepts) one.expected = actual;
      if (actual != one.expected) FAIL_CHECK("Expected:\n" << one.expected << "\nActual:\n" << actual);
    }
    if (accepts) write_cases(path, cases);
  }
}

TEST_CASE("every pass has a case") {
  for (const std::string& pass : pass_names()) {
    INFO(pass);
    // Those change a plan's memory and its code, and not its ops.
    if (pass != "update_in_place" && pass != "native")
      CHECK_FALSE(read_cases(std::filesystem::path(kFolder) / (pass + ".ir")).empty());
  }
}

}  // namespace
}  // namespace refluent::passes
