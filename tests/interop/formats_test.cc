// tests/interop/test_array_files.py checks the same readers and writers against NumPy.
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cmath>
#include <random>

#include "interop/arrays/literal.h"
#include "interop/arrays/npy.h"
#include "interop/arrays/npz.h"
#include "interop/arrays/state.h"
#include "tests/support/scratch.h"

namespace refluent::formats {
namespace {

using namespace std::string_literals;
using Arrays = std::map<std::string, Array>;
using Catch::Matchers::ContainsSubstring;
using testing::read_bytes;
using testing::refusal;
using testing::scratch;

Arrays samples() {
  return {{"flags", Array::of<bool>({true, false, true})},
          {"/rooted/../name", Array::scalar<int32_t>(-5)},
          {"\"中文\"\n<b>", Array::of<int64_t>({1, -2, 3, int64_t{1} << 60}, {2, 2})},
          {"x.npy", Array::of<float>({0.5F, NAN, -0.0F})},
          {std::string(600, 'n'), Array::zeros(DType::kFloat64, {0, 3})}};
}

std::string npy(const std::string& type, const std::string& shape, const std::string& data, bool fortran = false) {
  const std::string header =
      "{'descr': " + type + ", 'fortran_order': " + (fortran ? "True" : "False") + ", 'shape': " + shape + "}";
  return "\x93NUMPY\1\0"s + static_cast<char>(header.size()) + '\0' + header + data;
}

std::string safetensors(const std::string& header, const std::string& data) {
  return static_cast<char>(header.size()) + std::string(7, '\0') + header + data;
}

TEST_CASE("every type, and any name, survives each format") {
  write_npz(scratch("a.npz"), samples());
  CHECK(read_npz(scratch("a.npz")) == samples());
  write_safetensors(scratch("a.safetensors"), samples());
  CHECK(read_state(scratch("a.safetensors")).arrays == samples());
  for (const auto& [name, array] : samples()) {
    write_npy(scratch("a.npy"), array);
    CHECK(read_npy(scratch("a.npy")) == array);
  }
  write_npz(scratch("none.npz"), {});
  CHECK(read_npz(scratch("none.npz")).empty());
  write_safetensors(scratch("none.safetensors"), {});
  CHECK(read_state(scratch("none.safetensors")).arrays.empty());
}

TEST_CASE("a name that a format cannot hold is refused, and no file is made") {
  const Array one = Array::scalar(1.0);
  CHECK_THAT(refusal([&] { write_npz(scratch("no"), {{"a\0b"s, one}}); }), ContainsSubstring("cannot hold the name"));
  CHECK_THAT(refusal([&] { write_safetensors(scratch("no"), {{"\xff", one}}); }), ContainsSubstring("UTF-8"));
  CHECK_THAT(refusal([&] { write_safetensors(scratch("no"), {{"__metadata__", one}}); }),
             ContainsSubstring("reserves"));
  CHECK_FALSE(std::filesystem::exists(scratch("no")));
}

TEST_CASE("a cut-off file is refused, and a changed one never crashes") {
  const auto damage = [](const std::string& whole, const std::function<void(std::string_view)>& parse) {
    for (size_t size = 0; size < whole.size(); ++size) REQUIRE_THROWS_AS(parse(whole.substr(0, size)), Error);
    std::mt19937 random(1);
    int refused = 0;
    for (int trial = 0; trial < 3000; ++trial) {
      std::string bytes = whole;
      bytes[random() % bytes.size()] = static_cast<char>(random());
      refused += refusal([&] { parse(bytes); }).empty() ? 0 : 1;
    }
    CHECK(refused > 300);
  };
  write_npy(scratch("cut.npy"), Array::of<float>({1, 2, 3, 4}, {2, 2}));
  damage(read_bytes(scratch("cut.npy")), parse_npy);
  write_npz(scratch("cut.npz"), samples());
  damage(read_bytes(scratch("cut.npz")), [](std::string_view bytes) { parse_npz(bytes); });
  write_safetensors(scratch("cut.safetensors"), samples());
  damage(read_bytes(scratch("cut.safetensors")), [](std::string_view bytes) { parse_safetensors(bytes); });
}

TEST_CASE("npy elements are reordered and widened") {
  CHECK(parse_npy(npy("'|u1'", "(2L, 3L)", "\1\4\2\5\3\xff", true)) ==
        Array::of<int32_t>({1, 2, 3, 4, 5, 255}, {2, 3}));
  CHECK(parse_npy(npy("'>i2'", "(2,)", "\xff\xfe\1\0"s)) == Array::of<int32_t>({-2, 256}));
  CHECK(parse_npy(npy("'<f2'", "(3,)", "\0\xc1\1\0\0\x7c"s)) == Array::of<float>({-2.5F, 0x1p-24F, INFINITY}));
  CHECK(parse_npy(npy("'|b1'", "()", "\7")) == Array::scalar(true));
}

TEST_CASE("what is not an array of numbers is refused with its cause") {
  const auto error = [](const std::string& bytes) { return refusal([&] { parse_npy(bytes); }); };
  CHECK_THAT(error(npy("'|O'", "(1,)", "\x80\4")), ContainsSubstring("pickled"));
  CHECK_THAT(error(npy("'<c8'", "(0,)", "")), ContainsSubstring("complex"));
  CHECK_THAT(error(npy("'<U3'", "(0,)", "")), ContainsSubstring("strings"));
  CHECK_THAT(error(npy("[('a', '<f4')]", "(0,)", "")), ContainsSubstring("named fields"));
  CHECK_THAT(error(npy("'<u8'", "()", std::string(8, '\xff'))), ContainsSubstring("18446744073709551615"));
  CHECK_THAT(error("\x80\4\x95"), ContainsSubstring("pickle"));
  CHECK_THAT(error("a,b\r\n1,2\r\n"), ContainsSubstring("CSV"));
}

TEST_CASE("sizes are checked before anything is allocated") {
  CHECK_THAT(refusal([] { parse_npy(npy("'<f8'", "(1000000000000,)", "")); }), ContainsSubstring("cut off"));
  CHECK_THAT(refusal([] { parse_npy(npy("'<f8'", "(4294967296, 4294967296)", "")); }), ContainsSubstring("too many"));
  CHECK_THAT(refusal([] { parse_npy(npy("'|u1'", "(1,1,1,1,1,1,1,1,1,1,1,1,1)", "a")); }),
             ContainsSubstring("13 axes"));

  const std::string entry = R"({"dtype":"U8","shape":[1],"data_offsets":[0,1]})";
  CHECK_THAT(refusal([&] { parse_safetensors(safetensors("{\"a\":" + entry + ",\"b\":" + entry + "}", "x")); }),
             ContainsSubstring("starts at byte 0"));
  CHECK_THAT(refusal([&] { parse_safetensors(safetensors("{\"a\":" + entry + ",\"a\":" + entry + "}", "x")); }),
             ContainsSubstring("two arrays named 'a'"));

  write_npz(scratch("claim.npz"), {{"a", Array::scalar(1.0)}});
  std::string archive = read_bytes(scratch("claim.npz"));
  const size_t entry_start = archive.find("PK\1\2");
  archive[entry_start + 10] = 8;     // Deflate.
  archive[entry_start + 27] = 0x7f;  // The top byte of the unpacked size.
  CHECK_THAT(refusal([&] { parse_npz(archive); }), ContainsSubstring("more than it can hold"));
}

TEST_CASE("safetensors metadata is skipped, and bfloat16 is widened") {
  const std::string header = R"({"__metadata__":{"k":"v"},"a":{"dtype":"BF16","shape":[],"data_offsets":[0,2]}})";
  CHECK(parse_safetensors(safetensors(header, "\xc0\xbf")) == Arrays{{"a", Array::scalar(-1.5F)}});
}

TEST_CASE("literals are read as people type them") {
  CHECK(parse_literal("-3") == Array::scalar<int64_t>(-3));
  CHECK(parse_literal("010") == Array::scalar<int64_t>(10));
  CHECK(parse_literal("9007199254740993") == Array::scalar<int64_t>(9007199254740993));
  CHECK(parse_literal("[True, false]") == Array::of<bool>({true, false}));
  CHECK(parse_literal(" [[+1, .5], [1e-3, -inf,]]\n") == Array::of<double>({1, 0.5, 1e-3, -INFINITY}, {2, 2}));
  CHECK(parse_literal("[[], []]").shape() == Shape{2, 0});
  for (const char* text : {"", "[1", "[1,", "[1 2]", "[1,[2]]", "[[1],[2,3]]", "[,]", "1]", "1,5", "[x]", "1e999"}) {
    CAPTURE(text);
    CHECK_THROWS_AS(parse_literal(text), Error);
  }
  CHECK_THAT(refusal([] { parse_literal(std::string(1'000'000, '[')); }), ContainsSubstring("12 axes"));
  CHECK(is_literal("1e-3"));
  CHECK_FALSE(is_literal("1.npy"));
}

}  // namespace
}  // namespace refluent::formats
