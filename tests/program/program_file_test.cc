#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <limits>
#include <random>

#include "graph/printer.h"
#include "graph/verifier.h"
#include "program/builder.h"
#include "tests/program/sample_program.h"
#include "tests/support/scratch.h"

namespace refluent::testing {
namespace {

using Catch::Matchers::ContainsSubstring;
using ir::Access;

std::string saved(const Program& program, const std::string& name) {
  program.save(scratch(name));
  return read_bytes(scratch(name));
}

std::string load_error(const std::string& name, const std::string& bytes) {
  return refusal([&] { Program::load(write_bytes(name, bytes)); });
}

std::string replaced(std::string text, const std::string& from, const std::string& to) {
  const size_t at = text.find(from);
  REQUIRE(at != std::string::npos);
  return text.replace(at, from.size(), to);
}

TEST_CASE("everything that a program holds survives its file") {
  const std::string name = GENERATE("sample.pb", "sample.pbtxt");
  const Program original = sample_program();
  const std::string bytes = saved(original, name);
  const Program loaded = Program::load(scratch(name));
  const ir::Graph& before = *Access::graph(original);
  const ir::Graph& after = *Access::graph(loaded);

  CHECK(to_string(*after.root()) == to_string(*before.root()));
  CHECK(saved(loaded, name) == bytes);
  CHECK(loaded.name() == "sample");
  CHECK(loaded.seed() == -7);
  CHECK(after.random_streams == 5);
  CHECK(after.backward_passes == 1);
  CHECK(after.optimizer_counts == before.optimizer_counts);
  REQUIRE(after.parameters.size() == 3);
  for (size_t i = 0; i < 3; ++i) {
    CHECK(after.parameters[i].initial_value == before.parameters[i].initial_value);
    CHECK(after.parameters[i].latest->id == before.parameters[i].latest->id);
    CHECK(after.parameters[i].trainable == before.parameters[i].trainable);
    CHECK(after.parameters[i].optimizer_state == before.parameters[i].optimizer_state);
  }
  CHECK(loaded.var("state \"α\"\n").is(loaded.var("h")));
  CHECK(loaded.outputs().at(0).is(loaded.var("loss")));
  CHECK(loaded.var("w").is_parameter());
  CHECK(after.values.at(17).repeats == Access::value(loaded.var("h")));
  const ir::Source& source = *Access::value(loaded.var("w@GRAD"))->op->source;
  CHECK(source.line == 20);
  CHECK(source.forward == Access::value(loaded.var("loss"))->op->source);
  CHECK_THROWS_AS(loaded.var("abandoned"), Error);
  CHECK_THROWS_AS(loaded.var("%6"), Error);

  original.clone({.for_test = true}).save(scratch(name));
  const Program clone = Program::load(scratch(name));
  CHECK(Access::graph(clone)->for_test);
  CHECK_FALSE(Access::graph(clone)->initializes);
}

TEST_CASE("constants keep their bits, and names their bytes") {
  const std::string name = GENERATE("exact.pb", "exact.pbtxt");
  using Floats = std::numeric_limits<float>;
  using Doubles = std::numeric_limits<double>;
  using Integers = std::numeric_limits<int64_t>;
  const std::vector<Array> arrays = {
      Array::of<float>({-0.0F, 0.1F, Floats::denorm_min(), Floats::max(), -Floats::infinity(), Floats::quiet_NaN()}),
      Array::of<double>({-0.0, 1.0 / 3, Doubles::denorm_min(), Doubles::max()}, {2, 2}),
      Array::of<int64_t>({Integers::min(), Integers::max()}),
      Array::of<int32_t>({-1, 7}),
      Array::of<bool>({true, false}),
      Array::zeros(DType::kFloat32, {0, 3}),
  };
  const auto label = [](size_t i) { return std::string("../中\0\xff#\\", 10) + std::to_string(i); };
  const Program program;
  for (size_t i = 0; i < arrays.size(); ++i) program.constant(arrays[i]).named(label(i));
  program.save(scratch(name));
  const Program loaded = Program::load(scratch(name));
  for (size_t i = 0; i < arrays.size(); ++i) CHECK(*constant_of(Access::value(loaded.var(label(i)))) == arrays[i]);
}

TEST_CASE("a file of version 1 still loads") {
  const Program loaded = Program::load("tests/program/version_1.pbtxt");
  CHECK(saved(loaded, "old.pbtxt") == saved(sample_program(), "new.pbtxt"));
}

TEST_CASE("a file that is cut off anywhere is refused by name") {
  const std::string name = GENERATE("cut.pb", "cut.pbtxt");
  const std::string whole = saved(sample_program(), name);
  for (size_t size = 0; size < whole.size(); ++size) {
    REQUIRE_THAT(load_error(name, whole.substr(0, size)), ContainsSubstring(name));
  }
}

TEST_CASE("a file with changed bytes is refused, or else can be printed, cloned and saved") {
  const std::string name = GENERATE("changed.pb", "changed.pbtxt");
  const std::string whole = saved(sample_program(), name);
  std::mt19937 random(1);
  int refused = 0;
  int accepted = 0;
  for (int trial = 0; trial < 5000; ++trial) {
    std::string bytes = whole;
    char& byte = bytes[random() % bytes.size()];
    byte = static_cast<char>(trial % 2 == 0 ? random() : byte ^ (1U << (random() % 4)));
    Program program;
    if (const std::string error = refusal([&] { program = Program::load(write_bytes(name, bytes)); }); !error.empty()) {
      REQUIRE_THAT(error, ContainsSubstring(name));
      ++refused;
      continue;
    }
    REQUIRE_FALSE(to_string(program).empty());
    ir::verify(*Access::graph(program.clone()));
    if (++accepted % 50 == 0) program.save(scratch("again.pb"));
  }
  CHECK(refused > 1000);
  CHECK(accepted > 100);
}

TEST_CASE("text may have a byte-order mark, CRLF line ends and comments") {
  const std::string text = saved(sample_program(), "plain.pbtxt");
  std::string edited = "\xef\xbb\xbf# Made by hand.\r\n";
  for (const char letter : text) edited += letter == '\n' ? std::string(" # a note\r\n") : std::string(1, letter);
  CHECK(saved(Program::load(write_bytes("edited.pbtxt", edited + "\r\n")), "plain.pbtxt") == text);
}

TEST_CASE("the content decides how a file is read, not its name") {
  const std::string binary = saved(sample_program(), "named.pb");
  CHECK(saved(Program::load(write_bytes("binary.pbtxt", binary)), "named.pb") == binary);
  CHECK(saved(Program::load(write_bytes("text.pb", saved(sample_program(), "named.pbtxt"))), "named.pb") == binary);
  CHECK_THAT(load_error("model.onnx", "\x08\x09\x12\x07pytorch"), ContainsSubstring("not a Refluent program"));
}

TEST_CASE("a newer version is refused with both numbers") {
  const auto both = ContainsSubstring("format version 3, and this Refluent reads up to version 2");
  const std::string text = replaced(saved(sample_program(), "new.pbtxt"), "version: 2", "version: 3\nnovelty: 1");
  CHECK_THAT(load_error("new.pbtxt", text), both);
  CHECK_THAT(load_error("new.pb", replaced(saved(sample_program(), "new.pb"), "t\x10\x02", "t\x10\x03")), both);
}

TEST_CASE("each fault in an edited file is named") {
  struct Edit {
    std::string from, to, complaint;
  };
  const std::vector<Edit> edits = {
      {"\"tanh\"", "\"tanhh\"", "\"tanhh\""},
      {"seed: -7", "seed: seven", "line 4"},
      {"\"tanh\" inputs: [11]", "\"tanh\" inputs: [12]", "%12 before it is defined"},
      {"\"tanh\" inputs: [11]", "\"tanh\" inputs: [10]", "%10 outside the block"},
      {"\"tanh\" inputs: [11]", "\"tanh\" inputs: [6]", "%6 is used, but never defined"},
      {"\"tanh\" inputs: [11]", "\"tanh\" inputs: [-1]", "never defined"},
      {"\"tanh\" inputs: [11]", "\"tanh\" inputs: [7]", "floats"},
      {"id: 17", "id: 2000000000", "ids must be"},
      {"id: 17", "id: 16", "%16 is defined twice"},
      {"id: 17 dtype: \"float32\"", "id: 17 dtype: \"float64\"", "declared as f64[2], but identity gives f32[2]"},
      {"id: 9 dtype: \"float32\" shape: [2]", "id: 9 dtype: \"float32\" shape: [-2]", "[-2]"},
      {"repeats: 13", "repeats: 17", "repeats itself"},
      {"blocks: [2, 3]", "blocks: [2, 1]", "block 1 is already in use"},
      {"blocks: [2, 3]", "blocks: [2, 9]", "no block 9"},
      {"blocks: [2, 3]", "blocks: [2]", "no op owns block 3"},
      {"shape: [2] floats", "shape: [2000000000000] floats", "needs 2000000000000 elements"},
      {"integers: [3]", "integers: [3000000000]", "do not fit in int32"},
      {"forward: 0", "forward: 1", "source 1"},
      {"\ninputs: [0]", "", "'x' is missing"},
      {"\ninputs: [0]", "\ninputs: [0, 5]", "no data op"},
      {"\noutputs: [14]", "\noutputs: [12]", "not in the root block"},
      {"latest: 19", "latest: 14", "last version is f32[1]"},
      {"gradient: 16", "gradient: 5", "its gradient %5"},
  };
  const std::string text = saved(sample_program(), "edit.pbtxt");
  for (const Edit& edit : edits) {
    CAPTURE(edit.from, edit.to);
    CHECK_THAT(load_error("edit.pbtxt", replaced(text, edit.from, edit.to)), ContainsSubstring(edit.complaint));
  }
}

TEST_CASE("blocks may nest to the limit, and no further") {
  const auto nested = [](int depth) {
    std::string text = "format: 'refluent' version: 1 end: 'end of program'";
    for (int i = 0; i < depth; ++i) {
      text += " blocks { ops { kind: 'call' attributes { name: 'name' text: 'f' } blocks: " + std::to_string(i + 1) +
              " } }";
    }
    return text + " blocks {}";
  };
  CHECK(load_error("deep.pbtxt", nested(ir::kMaxBlockDepth)).empty());
  CHECK_THAT(load_error("deep.pbtxt", nested(ir::kMaxBlockDepth + 1)), ContainsSubstring("at most 64"));
  CHECK_THAT(load_error("deep.pbtxt", nested(20'000)), ContainsSubstring("at most 64"));
}

TEST_CASE("a program that has lost most of its values still loads") {
  const Program program;
  ir::Graph& graph = *Access::graph(program);
  ir::Block* abandoned = graph.new_block(graph.root());
  for (int i = 0; i < 100'000; ++i) graph.add_argument(abandoned, {});
  program.data("x", {3});
  program.save(scratch("sparse.pb"));
  CHECK(Program::load(scratch("sparse.pb")).var("x").shape() == Shape{3});
}

TEST_CASE("a graph that breaks a rule is not saved over a good file") {
  const Program program = sample_program();
  const std::string good = saved(program, "kept.pb");
  Access::value(program.var("h"))->op->captures.pop_back();
  CHECK_THAT(refusal([&] { program.save(scratch("kept.pb")); }), ContainsSubstring("captures"));
  CHECK(read_bytes(scratch("kept.pb")) == good);
}

}  // namespace
}  // namespace refluent::testing
