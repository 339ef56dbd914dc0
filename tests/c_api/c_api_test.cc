#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <thread>

#include "refluent.h"
#include "refluent_c.h"
#include "tests/executor/allocations.h"
#include "tests/support/scratch.h"

namespace refluent::testing {
namespace {

using Catch::Matchers::ContainsSubstring;
using Floats = std::vector<float>;

/// A program, loaded through the C interface, and a call of it.
struct Loaded {
  explicit Loaded(const Program& program, const char* device = "cpu") {
    program.save(scratch("program.pb"));
    REQUIRE(refluent_load(scratch("program.pb").c_str(), nullptr, &model) == REFLUENT_OK);
    REQUIRE(refluent_prepare(model, device, 1, &call) == REFLUENT_OK);
  }
  Loaded(const Loaded&) = delete;
  Loaded& operator=(const Loaded&) = delete;
  ~Loaded() {
    refluent_free_call(call);
    refluent_free_model(model);
  }

  refluent_status feed(const char* name, const Floats& values) const {
    const int64_t size = std::ssize(values);
    return refluent_feed(call, name, values.data(), REFLUENT_FLOAT32, 1, &size);
  }
  refluent_status fetch(const char* name, Floats& values) const {
    return refluent_fetch(call, name, values.data(), REFLUENT_FLOAT32, std::ssize(values));
  }
  int64_t length_of(const char* name) const {
    refluent_description description{};
    REQUIRE(refluent_describe_result(call, name, &description) == REFLUENT_OK);
    return description.shape[0];
  }
  int64_t allocations_of_run() const {
    const int64_t before = allocations;
    const refluent_status status = refluent_run(call);
    const int64_t count = allocations - before;
    REQUIRE(status == REFLUENT_OK);
    return count;
  }

  refluent_model model = nullptr;
  refluent_call call = nullptr;
};

// y = w x^2 and its sum, with w = 3.
Program squares(int64_t size = kUnknown) {
  const Program program;
  const Variable x = program.data("x", {size});
  const Variable y = (program.parameter("w", {}, {.init = init::constant(3)}) * x * x).named("y");
  program.set_outputs({y, sum(y).named("total")});
  return program;
}

TEST_CASE("a model lists its inputs and outputs, and gains gradients of any order") {
  Loaded loaded(squares());
  REQUIRE(refluent_gradient(loaded.model, "total", "x", "slope") == REFLUENT_OK);
  REQUIRE(refluent_gradient(loaded.model, "slope", "w", "mixed") == REFLUENT_OK);
  int count = 0;
  refluent_description description{};
  CHECK((refluent_count_inputs(loaded.model, &count) == REFLUENT_OK && count == 1));
  CHECK((refluent_count_outputs(loaded.model, &count) == REFLUENT_OK && count == 4));
  REQUIRE(refluent_describe_input(loaded.model, 0, &description) == REFLUENT_OK);
  CHECK((description.type == REFLUENT_FLOAT32 && description.rank == 1 && description.shape[0] == REFLUENT_UNKNOWN));
  REQUIRE(refluent_describe_output(loaded.model, 2, &description) == REFLUENT_OK);
  CHECK(std::string(description.name) == "slope");

  const Floats x = {1, 2};
  Floats slope(2);
  Floats mixed(1);
  CHECK(loaded.fetch("slope", slope) == REFLUENT_ERROR_INVALID);  // This call is older than the gradient.
  for (const char* device : {"cpu", "reference"}) {
    refluent_free_call(loaded.call);
    REQUIRE(refluent_prepare(loaded.model, device, 0, &loaded.call) == REFLUENT_OK);
    REQUIRE(loaded.feed("x", x) + loaded.fetch("slope", slope) + loaded.fetch("mixed", mixed) == REFLUENT_OK);
    slope[0] = mixed[0] = 0;
    REQUIRE(refluent_run(loaded.call) == REFLUENT_OK);
    CHECK((slope == Floats{6, 12} && mixed == Floats{6}));
  }
}

TEST_CASE("buffers may hold narrow floats") {
  const Program program;
  program.set_outputs({astype(program.data("x", {1}, DType::kBFloat16) * 2, DType::kFloat16).named("y")});
  const Loaded loaded(program);
  const int64_t size = 1;
  const BFloat16 x(1.5);
  Float16 y(0);
  REQUIRE(refluent_feed(loaded.call, "x", &x, REFLUENT_BFLOAT16, 1, &size) == REFLUENT_OK);
  REQUIRE(refluent_fetch(loaded.call, "y", &y, REFLUENT_FLOAT16, 1) == REFLUENT_OK);
  REQUIRE(refluent_run(loaded.call) == REFLUENT_OK);
  CHECK(static_cast<float>(y) == 3);
}

TEST_CASE("a run reads the buffers as they are now, and allocates nothing") {
  const Loaded loaded(squares());
  Floats y(5);
  REQUIRE(loaded.fetch("y", y) == REFLUENT_OK);
  for (const size_t size : {3, 5, 0, 1, 3}) {
    Floats x(size, 1);
    REQUIRE(loaded.feed("x", x) == REFLUENT_OK);
    loaded.allocations_of_run();
    std::ranges::fill(x, 2);
    std::ranges::fill(y, -1);
    CHECK(loaded.allocations_of_run() == 0);
    CHECK(loaded.length_of("y") == std::ssize(x));
    CHECK(std::ranges::count(y, 12) == std::ssize(x));
    CHECK(std::ranges::count(y, -1) == std::ssize(y) - std::ssize(x));
  }
}

TEST_CASE("a result may go over a feed, but not over another result") {
  const Program program;
  const Variable x = program.data("x", {3});
  flip(x).named("flipped");
  (x + 1).named("next");
  const Loaded loaded(program);
  Floats values = {1, 2, 3};
  Floats next(3);
  REQUIRE(loaded.feed("x", values) + loaded.fetch("flipped", values) + loaded.fetch("next", values) == REFLUENT_OK);
  CHECK(refluent_run(loaded.call) == REFLUENT_ERROR_INVALID);
  CHECK_THAT(refluent_message(), ContainsSubstring("'flipped' and 'next' overlap"));
  REQUIRE(loaded.fetch("next", next) + refluent_run(loaded.call) == REFLUENT_OK);
  CHECK((values == Floats{3, 2, 1} && next == Floats{2, 3, 4}));
  CHECK(loaded.allocations_of_run() == 0);
  CHECK(values == Floats{1, 2, 3});
}

TEST_CASE("updates and draws are the executor's, are shared between calls, and allocate nothing") {
  const Program program({.seed = 5});
  const Variable w = program.parameter("w", {4}, {.init = init::constant(1)});
  const Variable loss = sum(square(w * random::uniform(program, {4}) - program.data("x", {4}))).named("loss");
  optim::Adam({.lr = 0.1}).minimize(loss);
  const Loaded loaded(program);
  refluent_call other = nullptr;
  REQUIRE(refluent_prepare(loaded.model, "reference", 0, &other) == REFLUENT_OK);
  const Floats x = {1, 2, 3, 4};
  const int64_t size = 4;
  Floats got(1);
  REQUIRE(loaded.feed("x", x) + loaded.fetch("loss", got) == REFLUENT_OK);
  REQUIRE(refluent_feed(other, "x", x.data(), REFLUENT_FLOAT32, 1, &size) == REFLUENT_OK);
  REQUIRE(refluent_fetch(other, "loss", got.data(), REFLUENT_FLOAT32, 1) == REFLUENT_OK);

  const Scope scope;
  for (int step = 0; step < 8; ++step) {
    if (step == 4) {
      REQUIRE(refluent_run(other) == REFLUENT_OK);
    } else {
      CHECK((loaded.allocations_of_run() == 0) == (step != 0 && step != 5));
    }
    const float expected = Executor().run(program, {{"x", Array::of(x)}}, {loss}, scope)[0].item<float>();
    CHECK(std::abs(got[0] - expected) < 1e-5 * expected);
  }
  refluent_free_call(other);

  REQUIRE(refluent_save_state(loaded.model, scratch("state.safetensors").c_str()) == REFLUENT_OK);
  const Scope saved;
  saved.load(scratch("state.safetensors"));
  CHECK(saved.names() == scope.names());
  CHECK(saved.get("main@draws") == scope.get("main@draws"));
}

TEST_CASE("a size that a run decides is reported, and a buffer that is too small loses no update") {
  const Program program;
  const Variable limit = program.data("limit", {}, DType::kInt64);
  const Variable runs = program.parameter("runs", {});
  assign(runs, runs + 1);
  astype(arange(program, Size(limit)), DType::kFloat32).named("by_feed");
  const auto goes_on = [&](const Variables& state) { return state[0] < limit; };
  const auto step = [](const Variables& state) -> LoopValues { return {{state[0] + 1}, {state[0]}}; };
  const Variable steps =
      while_loop(program, goes_on, step, {program.zeros({}, DType::kFloat32)}).outputs[0].named("by_loop");
  (steps + 0.0).named("after_loop");

  for (const char* name : {"by_feed", "by_loop", "after_loop"}) {
    const Loaded loaded(program);
    Floats values(40);
    Floats count(1);
    int64_t length = 0;
    REQUIRE(refluent_feed(loaded.call, "limit", &length, REFLUENT_INT64, 0, nullptr) == REFLUENT_OK);
    REQUIRE(loaded.fetch(name, values) + loaded.fetch("runs", count) == REFLUENT_OK);
    for (const int64_t next : {3, 0, 41, 40, 2}) {
      length = next;
      CHECK(refluent_run(loaded.call) == (next > 40 ? REFLUENT_ERROR_SIZE : REFLUENT_OK));
      CHECK(loaded.length_of(name) == next);
      if (next > 0 && next <= 40) CHECK(values[next - 1] == next - 1);
    }
    CHECK(count[0] == 4);
    if (name != std::string("after_loop")) CHECK(loaded.allocations_of_run() == 0);
  }
}

TEST_CASE("null, stale and made-up handles are errors") {
  refluent_model freed_model = nullptr;
  refluent_call freed_call = nullptr;
  {
    const Loaded first(squares());
    freed_model = first.model;
    freed_call = first.call;
  }
  const Loaded loaded(squares());  // It takes their slots.
  int count = 0;
  float number = 0;
  refluent_description description{};
  for (auto* const model : {refluent_model{}, freed_model, reinterpret_cast<refluent_model>(loaded.call),
                            reinterpret_cast<refluent_model>(&count)}) {
    refluent_call call = loaded.call;
    for (const refluent_status status :
         {refluent_count_inputs(model, &count), refluent_count_outputs(model, &count),
          refluent_describe_input(model, 0, &description), refluent_describe_output(model, 0, &description),
          refluent_gradient(model, "total", "x", "slope"), refluent_prepare(model, nullptr, 0, &call),
          refluent_save_state(model, scratch("never").c_str()), refluent_free_model(model)}) {
      CHECK(status == REFLUENT_ERROR_HANDLE);
    }
    CHECK(call == nullptr);
  }
  for (auto* const call : {refluent_call{}, freed_call, reinterpret_cast<refluent_call>(loaded.model),
                           reinterpret_cast<refluent_call>(&count)}) {
    for (const refluent_status status :
         {refluent_feed(call, "x", &number, REFLUENT_FLOAT32, 0, nullptr),
          refluent_fetch(call, "total", &number, REFLUENT_FLOAT32, 1), refluent_run(call),
          refluent_describe_result(call, "total", &description), refluent_free_call(call)}) {
      CHECK(status == REFLUENT_ERROR_HANDLE);
    }
  }
}

TEST_CASE("wrong arguments are errors that change nothing") {
  const Loaded loaded(squares(2));
  auto* const call = loaded.call;
  Floats x = {1, 2};
  Floats y(2);
  CHECK(refluent_run(call) == REFLUENT_ERROR_INVALID);
  REQUIRE(loaded.fetch("y", y) == REFLUENT_OK);
  CHECK(refluent_run(call) == REFLUENT_ERROR_INVALID);
  CHECK_THAT(refluent_message(), ContainsSubstring("the input 'x'"));
  REQUIRE(loaded.feed("x", x) == REFLUENT_OK);

  const Shape two = {2, 1};
  const Shape others = {3, -1, -2, INT64_MAX};
  refluent_description description{};
  refluent_model model = nullptr;
  refluent_call unmade = nullptr;
  for (const refluent_status status : {
           refluent_feed(call, "x", x.data(), REFLUENT_FLOAT32, 0, nullptr),
           refluent_feed(call, "x", x.data(), REFLUENT_FLOAT32, 2, two.data()),
           refluent_feed(call, "x", x.data(), REFLUENT_FLOAT32, -1, two.data()),
           refluent_feed(call, "x", x.data(), REFLUENT_FLOAT32, 1 << 30, two.data()),
       }) {
    CHECK(status == REFLUENT_ERROR_SIZE);
  }
  for (const int64_t size : others) {
    CHECK(refluent_feed(call, "x", x.data(), REFLUENT_FLOAT32, 1, &size) == REFLUENT_ERROR_SIZE);
    CHECK(refluent_fetch(call, "y", y.data(), REFLUENT_FLOAT32, size) == REFLUENT_ERROR_SIZE);
  }
  for (const refluent_status status : {
           refluent_load(nullptr, nullptr, &model),
           refluent_load(scratch("program.pb").c_str(), nullptr, nullptr),
           refluent_load(scratch("missing.pb").c_str(), nullptr, &model),
           refluent_load(write_bytes("damaged.onnx", "\xff\xff").c_str(), nullptr, &model),
           refluent_load(scratch("program.pb").c_str(), scratch("missing.safetensors").c_str(), &model),
           refluent_save_state(loaded.model, nullptr),
           refluent_count_inputs(loaded.model, nullptr),
           refluent_count_outputs(loaded.model, nullptr),
           refluent_describe_input(loaded.model, 1, &description),
           refluent_describe_input(loaded.model, 0, nullptr),
           refluent_describe_output(loaded.model, -1, &description),
           refluent_gradient(loaded.model, nullptr, "x", "slope"),
           refluent_gradient(loaded.model, "total", "z", "slope"),
           refluent_gradient(loaded.model, "total", "x", nullptr),
           refluent_gradient(loaded.model, "total", "x", "y"),
           refluent_gradient(loaded.model, "total", "x", "x@GRAD"),
           refluent_prepare(loaded.model, "abacus", 0, &unmade),
           refluent_prepare(loaded.model, "cpu", -1, &unmade),
           refluent_prepare(loaded.model, "cpu", 0, nullptr),
           refluent_feed(call, nullptr, x.data(), REFLUENT_FLOAT32, 1, two.data()),
           refluent_feed(call, "w", x.data(), REFLUENT_FLOAT32, 0, nullptr),
           refluent_feed(call, "z", x.data(), REFLUENT_FLOAT32, 1, two.data()),
           refluent_feed(call, "x", nullptr, REFLUENT_FLOAT32, 1, two.data()),
           refluent_feed(call, "x", reinterpret_cast<char*>(x.data()) + 1, REFLUENT_FLOAT32, 1, two.data()),
           refluent_feed(call, "x", x.data(), REFLUENT_FLOAT64, 1, two.data()),
           refluent_feed(call, "x", x.data(), 99, 1, two.data()),
           refluent_feed(call, "x", x.data(), REFLUENT_FLOAT32, 1, nullptr),
           refluent_fetch(call, nullptr, y.data(), REFLUENT_FLOAT32, 2),
           refluent_fetch(call, "z", y.data(), REFLUENT_FLOAT32, 2),
           refluent_fetch(call, "y", nullptr, REFLUENT_FLOAT32, 2),
           refluent_fetch(call, "y", y.data(), REFLUENT_INT32, 2),
           refluent_describe_result(call, "y", &description),
           refluent_describe_result(call, "total", &description),
           refluent_describe_result(call, nullptr, &description),
       }) {
    CHECK(status == REFLUENT_ERROR_INVALID);
  }
  CHECK((model == nullptr && unmade == nullptr));
  REQUIRE(refluent_run(call) == REFLUENT_OK);
  CHECK(y == Floats{3, 12});
  CHECK(refluent_describe_result(call, "y", nullptr) == REFLUENT_ERROR_INVALID);
}

TEST_CASE("a program's own failures have their codes, and the call goes on") {
  const Program program;
  const Variable x = program.data("x", {2});
  check(take(x, program.data("i", {}, DType::kInt64)), sum(x) > 0, "x must be positive").named("y");
  const Loaded loaded(program);
  CHECK(refluent_gradient(loaded.model, "y", "i", "slope") == REFLUENT_ERROR_GRADIENT);
  Floats values = {1, 2};
  Floats y(1);
  int64_t i = 2;
  REQUIRE(loaded.feed("x", values) + loaded.fetch("y", y) == REFLUENT_OK);
  REQUIRE(refluent_feed(loaded.call, "i", &i, REFLUENT_INT64, 0, nullptr) == REFLUENT_OK);
  CHECK(refluent_run(loaded.call) == REFLUENT_ERROR_INDEX);
  i = 1;
  values[0] = -5;
  CHECK(refluent_run(loaded.call) == REFLUENT_ERROR_CHECK);
  CHECK_THAT(refluent_message(), ContainsSubstring("x must be positive"));
  values[0] = 5;
  CHECK((refluent_run(loaded.call) == REFLUENT_OK && y[0] == 2));
}

TEST_CASE("running out of memory is a code") {
  const Floats x = {1, 2};
  Floats y(2);
  for (int64_t number = 0; number < 2000; number += 97) {
    const Loaded loaded(squares());
    REQUIRE(loaded.feed("x", x) + loaded.fetch("y", y) == REFLUENT_OK);
    const refluent_status status = [&] {
      const FailingAllocation failing(number);
      return refluent_run(loaded.call);
    }();
    CHECK((status == REFLUENT_ERROR_MEMORY || (status == REFLUENT_OK && number > 0)));
    y[1] = 0;
    CHECK((refluent_run(loaded.call) == REFLUENT_OK && y[1] == 12));
  }
}

TEST_CASE("a call outlives its model, and may be freed while another thread runs it") {
  const Loaded loaded(squares());
  const Floats x = {1, 2};
  Floats y(2);
  REQUIRE(loaded.feed("x", x) + loaded.fetch("y", y) + refluent_free_model(loaded.model) == REFLUENT_OK);
  REQUIRE(refluent_run(loaded.call) == REFLUENT_OK);
  refluent_status last = REFLUENT_OK;
  std::thread runner([&] {
    while (last == REFLUENT_OK) last = refluent_run(loaded.call);
  });
  CHECK(refluent_free_call(loaded.call) == REFLUENT_OK);
  runner.join();
  CHECK((last == REFLUENT_ERROR_HANDLE && y == Floats{3, 12}));
}

}  // namespace
}  // namespace refluent::testing
