#include "graph/parser.h"

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <set>

#include "base/error.h"
#include "graph/op_table.h"
#include "graph/printer.h"
#include "program/builder.h"

namespace refluent::ir {
namespace {

using Catch::Matchers::StartsWith;

// What the released files do not hold: newer ops, and awkward names and numbers.
constexpr std::string_view kSample = R"ir(^(%x: f32[?,3], %"1": i64[2], %same~2: f32[2,3]):
  %same~3 = erfc(%x) : f32[?,3]
  %"a \"b\"\n\x1b α\u200b", %5 = sort(%x, axis=1, descending) : f32[?,3], i64[?,3]
  %6 = add_at(%x, %same~2, %"1", axis=0, batch=0) : f32[?,3]
  %7 = set_at(%6, %same~2, %"1") : f32[?,3]
  %8 = fused(%7, axis=1, name="softmax") : f32[?,3]
  %9 = constant([[-0, inf, nan], [1e-45, 3.4028235e+38, 0.1]]) : f32[2,3]
  %10 = constant([]) : bool[2,0]
  %11 = constant(-9223372036854775808) : i64[]
  %12 = data("unlabelled") : f64[?]
  %13 = all_reduce(%12) : f64[?]
  %14 = last_occurrence(%"1", sizes=[4]) : i64[4]
  %15 = size(sizes=[4]) : i64[]
  %16 = gammaln(%x) : f32[?,3]
  %17 = erfinv(%x) : f32[?,3]
  %18 = erfcinv(%x) : f32[?,3]
  %19 = polygamma(%x, %x) : f32[?,3]
  %20 = cholesky(%x) : f32[3,3]
  %21, %22, %23 = lu(%20) : f32[3,3], i64[3], i64[]
  %24, %25 = qr(%same~2, complete) : f32[2,2], f32[2,3]
  %26 = eigh(%20, values_only) : f32[3]
  %27, %28, %29 = svd(%x) : f32[?], f32[?,?], f32[?,3]
  %30 = solve_triangular(%20, %x, transpose, unit, upper) : f32[3,3]
  %31 = solve(%20, %21, %22, %x) : f32[3,3]
  %32 = bitcast(%"1", dtype=uint64) : u64[2]
  %33 = constant(18446744073709551615) : u64[]
  %34 = threefry(%32, %33) : u64[2]
  yield %8, %5
)ir";

Attributes without_false_flags(Attributes attributes) {
  std::erase_if(attributes.entries, [](const auto& entry) { return entry.second == Attribute(0); });
  return attributes;
}

std::vector<const Op*> ops_of(const Block& block) {
  std::vector<const Op*> ops;
  walk(block, [&](const Op& op) { ops.push_back(&op); });
  return ops;
}

TEST_CASE("every kind of op is read back as it was printed") {
  std::set<OpKind> seen;
  const auto round_trip = [&](const Block& block) {
    const std::string text = to_canonical_string(block);
    const auto parsed = parse(text);
    CHECK(to_canonical_string(*parsed->root()) == text);
    const auto before = ops_of(block);
    const auto after = ops_of(*parsed->root());
    REQUIRE(before.size() == after.size());
    for (size_t i = 0; i < before.size(); ++i) {
      seen.insert(after[i]->kind);
      if (after[i]->kind == OpKind::kParameter) continue;  // Only a whole program prints whether one is frozen.
      INFO(info(after[i]->kind).name);
      CHECK(without_false_flags(before[i]->attributes) == without_false_flags(after[i]->attributes));
    }
  };
  for (const char* name : {"program.pb", "attributes.pb"}) {
    round_trip(*Access::graph(Program::load(std::filesystem::path("tests/compatibility/version_1") / name))->root());
  }
  CHECK(to_canonical_string(*parse(kSample)->root()) == kSample);
  round_trip(*parse(kSample)->root());
  for (int kind = 0; kind < kOpKindCount; ++kind) {
    INFO(info(static_cast<OpKind>(kind)).name);
    CHECK(seen.contains(static_cast<OpKind>(kind)));
  }
}

TEST_CASE("types and captures are inferred, and numbers follow the order of the text") {
  const auto graph = parse(R"ir(
    ^(%7: f32[8], %xs: f32[?,8]):  # A comment.
      %n = shape_of(%xs, axis=0)
      %5, %4 = scan(carry %7, slice %xs, length=%n, reverse) {
        ^(%3: i64[], %2: f32[8], %1: f32[8]):
          %0 = add(%2, %7)
          yield %0, %1
      }
      yield %5)ir");
  CHECK(to_canonical_string(*graph->root()) == R"ir(^(%0: f32[8], %xs: f32[?,8]):
  %n = shape_of(%xs, axis=0) : i64[]
  %3, %4 = scan(carry %0, slice %xs, capture %0, reverse, length=%n) {
    ^(%5: i64[], %6: f32[8], %7: f32[8]):
      %8 = add(%6, %0) : f32[8]
      yield %8, %7
  } : f32[8], f32[?,8]
  yield %3
)ir");
}

TEST_CASE("an error gives the line and the cause") {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"%y = tan_h(%x)", "line 2: there is no op 'tan_h'"},
      {"\n%y = tanh(%z)", "line 3: %z is not defined here"},
      {"%x = tanh(%x)", "line 2: %x is defined twice"},
      {"%y = tanh(%x) : f32[3]", "line 2: %y is f32[2], not f32[3]"},
      {"%y = tanh(%x) : f31[2]", "line 2: expected a type, such as f32[8,?], not \"f31\""},
      {"%y = sort(%x, axis=0)", "line 2: sort has 2 result(s), not 1"},
      {"%y = tanh(%x, axis=0)", "line 2: tanh has no attribute 'axis'"},
      {"%y = sum(%x, axes=[0], axes=[0])", "line 2: 'axes' is given twice"},
      {"%y = tanh(%x", "line 2: expected ')', but the text ends"},
      {"%y = constant([1, 2])\nyield %y", "line 3: expected ':' and the type of the constant"},
      {"%y = constant([1, 2]) : f32[3]", "line 2: expected ',', not \"]\""},
      {"%y = constant(0.5) : i32[]", "line 2: expected an element of type int32, not \"0.5\""},
      {"%y = constant(<9 elements>) : f32[9]", "line 2: the array's elements were left out"},
      {"%y = check(%x, %b, message=\"open)", "line 2: a quoted string is not closed"},
      {"%y = cond(%b, capture %b) { yield %x } else { yield %x }", "line 2: the captures of cond are not"},
      {"%y = cond(%b) { %z = tanh(%x)\n yield %z } else {\n yield %z }", "line 4: %z is not defined here"},
      {"%y = scan(slice %x, carry %x, length=2) {}", "line 2: carries come before slices"},
      {"yield %x\n}", "line 3: expected the end of the text"},
  };
  for (const auto& [text, message] : cases) {
    CHECK_THROWS_WITH(parse("^(%x: f32[2], %b: bool[]):\n" + text), StartsWith(message));
  }
}

TEST_CASE("text that is cut short or too deep is read or refused") {
  for (size_t size = 0; size < kSample.size(); ++size) {
    try {
      parse(kSample.substr(0, size));
    } catch (const Error& error) {
      CHECK_THAT(error.what(), StartsWith("line "));
    }
  }
  std::string deep = "^(%b: bool[]):";
  for (int i = 0; i < 1000; ++i) deep += "cond(%b) {";
  CHECK_THROWS_WITH(parse(deep), "line 1: blocks nest at most 64 deep");
}

}  // namespace
}  // namespace refluent::ir
