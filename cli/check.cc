#include "base/random.h"
#include "cli/commands.h"
#include "cli/feeds.h"
#include "cli/results.h"
#include "cli/setup.h"
#include "graph/dependencies.h"
#include "graph/messages.h"
#include "inspect/gradient_check.h"
#include "inspect/lookup.h"
#include "program/builder.h"

namespace refluent::cli {
namespace {

constexpr int64_t kSizeForUnknown = 3;

// Numbers that are valid as probabilities and under a root or a logarithm, and far from the kink at zero.
Array random_input(Shape shape, int64_t key) {
  std::ranges::replace(shape, kUnknown, kSizeForUnknown);
  const Array array = Array::uninitialized(DType::kFloat64, shape);
  int64_t position = 0;
  for (double& element : array.values<double>()) element = 0.1 + (0.8 * ir::random_element<double>(key, position++));
  return array;
}

// Integers mean sizes, labels or lengths, and made-up ones could leave most of the program unchecked.
void make_up_float_inputs(ir::Graph& graph, const CheckArguments& arguments, Feed& feed) {
  const ir::Liveness live(graph, {inspect::find_outer_value(graph, arguments.of, "the target")});
  for (const ir::Value* input : graph.inputs) {
    const std::string name = ir::name_of(input);
    if (!live.contains(input) || !is_float(input->type.dtype) || feed.contains(name)) continue;
    feed[name] = random_input(input->type.shape, ir::fold_key(arguments.seed, input->id));
    print(fmt::format("'{}' is not fed, so it gets random numbers of shape {}\n", name, to_string(feed[name].shape())));
  }
}

}  // namespace

void check(const CheckArguments& arguments) {
  const auto [program, scope, files, state_files, report] = open_program(arguments, arguments.state);
  Feed feed = read_feeds(program, arguments.feeds).arrays;
  make_up_float_inputs(*ir::Access::graph(program), arguments, feed);
  const std::vector<double> differences =
      check_gradients(program, arguments.of, {arguments.wrt.begin(), arguments.wrt.end()}, feed,
                      {.order = arguments.order,
                       .tolerance = arguments.tolerance,
                       .scope = scope,
                       .device = arguments.device,
                       .seed = arguments.seed});
  for (size_t i = 0; i < differences.size(); ++i) {
    print(fmt::format("order {}: ok, within {:.2g} of what is allowed\n", i + 1, differences[i]));
  }
}

}  // namespace refluent::cli
