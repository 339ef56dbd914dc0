// How the prelude's searches, sorts, gathers and windows are launched.
#include <bit>

#include "graph/op_table.h"
#include "kernels/cuda/compile.h"
#include "kernels/window.h"

namespace refluent::kernels::cuda {
namespace {

using enum ir::OpKind;

// With this many lines, a thread for each keeps a GPU busy.
constexpr int64_t kManyLines = 1 << 14;

struct Lines {
  Lines(const Shape& shape, int64_t axis)
      : length(shape[axis]), step(extent(shape, axis + 1, std::ssize(shape))), count(extent(shape, 0, axis) * step) {}

  std::string text() const { return fmt::format("Lines{{{}, {}, {}}}", count, length, step); }

  int64_t length, step, count;
};

// kSetAt has no attributes: it picks along axis 0.
int64_t picking_attribute(const Request& request, std::string_view name) {
  return request.kind == kSetAt ? 0 : request.attributes.integer(name);
}

// Only for a table and indices that have elements.
struct Picking {
  Picking(const Request& request, const Shape& table) : size(table[picking_attribute(request, "axis")]) {
    const int64_t axis = picking_attribute(request, "axis");
    const int64_t batch = picking_attribute(request, "batch");
    const Shape& indices = request.inputs.back().shape;
    batches = extent(indices, 0, batch);
    picks = extent(indices, batch, std::ssize(indices));
    text = fmt::format("Picking{{{}, {}, {}, {}}}", extent(table, batch, axis), size,
                       extent(table, axis + 1, std::ssize(table)), picks);
  }

  /// Whether a thread had better look at each pick than have them sorted.
  bool has_few() const { return picks <= 32; }

  int64_t size, batches, picks;
  std::string text;
};

// Where nothing is picked, the indices must be in range all the same.
void add_index_check(Launches& launches, const Request& request, const Shape& table) {
  const int64_t size = table[picking_attribute(request, "axis")];
  launches.for_each(element_count(request.inputs.back().shape),
                    {"check_index", {launches.operands()[request.inputs.size() - 1]}, std::to_string(size), true});
}

/// The stable order of a dense array along an axis.
void add_order(Launches& launches, Pointer values, Pointer order, const Shape& shape, int64_t axis, bool descending) {
  constexpr int64_t kFirstWidth = 128;
  const Lines lines(shape, axis);
  const int64_t count = element_count(shape);
  const auto arguments = [&](int64_t width) { return fmt::format("{}, {}, {}", lines.text(), descending, width); };
  // The merges go back and forth, and must end in `order`.
  const auto merges = std::bit_width<uint64_t>((lines.length - 1) / kFirstWidth);
  Pointer other = merges > 0 ? launches.scratch(DType::kInt64, count) : order;
  if (merges % 2 == 1) std::swap(order, other);
  launches.for_each(count, {"sort_runs", {values, order}, arguments(kFirstWidth)});
  for (int64_t width = kFirstWidth; width < lines.length; width *= 2) {
    launches.for_each(count, {"merge_runs", {values, order, other}, arguments(width)});
    std::swap(order, other);
  }
}

/// Gives the places that the indices stand for, and the stable order of each batch's.
std::pair<Pointer, Pointer> add_sorted_places(Launches& launches, Pointer indices, const Picking& picking) {
  const int64_t count = picking.batches * picking.picks;
  const Pointer places = launches.scratch(DType::kInt64, count);
  const Pointer order = launches.scratch(DType::kInt64, count);
  launches.for_each(count, {"wrap_index", {indices, places}, std::to_string(picking.size), true});
  add_order(launches, places, order, {picking.batches, picking.picks}, 1, false);
  return {places, order};
}

std::string text_of(const WindowGeometry& window) {
  std::string text;
  for (const WindowGeometry::Axis& axis : window.axes) {
    text += fmt::format("{{{}, {}, {}, {}, {}, {}}},", axis.input, axis.output, axis.extent, axis.stride, axis.dilation,
                        axis.before);
  }
  return "WindowGeometry{" + text + "}";
}

}  // namespace

void add_arg_extreme(Launches& launches, const Request& request) {
  const Lines lines(request.inputs[0].shape, request.attributes.integer("axis"));
  const int most_lanes = lines.count < kManyLines ? kBlockThreads : lines.step == 1 ? kWarp : 1;
  const auto lanes = static_cast<int64_t>(std::bit_floor<uint64_t>(std::min<int64_t>(lines.length, most_lanes)));
  launches.for_each(ceil_divide(lines.count * lanes, kBlockThreads) * kBlockThreads,
                    {fmt::format("arg_extreme<{}, {}, {}>", kBlockThreads, lanes, request.kind == kArgMax),
                     launches.operands(), lines.text()});
}

void add_cumulative(Launches& launches, const Request& request) {
  const Lines lines(request.inputs[0].shape, request.attributes.integer("axis"));
  // Regrouped, a product may overflow where the running one does not.
  const bool shares_lines =
      request.kind == kCumulativeSum && lines.count < kManyLines && lines.length > 4 * kBlockThreads;
  const int lanes = shares_lines ? kBlockThreads : 1;
  launches.for_each(lines.count * lanes, {fmt::format("cumulate<{}, {}>", lanes, request.kind == kCumulativeProd),
                                          launches.operands(), lines.text()});
}

void add_sort(Launches& launches, const Request& request) {
  const Shape& shape = request.output().shape;
  const int64_t axis = request.attributes.integer("axis");
  const std::vector<Pointer>& operands = launches.operands();
  add_order(launches, operands[0], operands[2], shape, axis, request.attributes.flag("descending"));
  launches.for_each(element_count(shape), {"take_in_order", operands, Lines(shape, axis).text()});
}

void add_search_sorted(Launches& launches, const Request& request) {
  launches.for_each(element_count(request.output().shape),
                    {"search_sorted", launches.operands(),
                     fmt::format("{}, {}", request.inputs[0].shape[0], request.attributes.flag("right"))});
}

void add_iota(Launches& launches, const Request& request) {
  launches.for_each(element_count(request.output().shape), {"iota", launches.operands()});
}

void add_random(Launches& launches, const Request& request) {
  const int64_t count = element_count(request.output().shape);
  const int64_t each = count / element_count(request.inputs[0].shape);
  launches.for_each(count, {"draw", launches.operands(), fmt::format("{}", each)});
}

void add_check(Launches& launches, const Request& request) {
  const std::vector<Pointer>& operands = launches.operands();
  launches.for_each(element_count(request.inputs[1].shape),
                    {.function = "check",
                     .pointers = {operands[1]},
                     .error = Error(ErrorKind::kCheck, request.attributes.text("message"))});
  add_copy(launches, {element_count(request.output().shape)}, operands[0], {1}, operands[2], {1});
}

void add_gather(Launches& launches, const Request& request) {
  const Shape& table = request.inputs[0].shape;
  const int64_t count = element_count(request.output().shape);
  if (count == 0 || element_count(table) == 0) return add_index_check(launches, request, table);
  launches.for_each(count, {"gather", launches.operands(), Picking(request, table).text, true});
}

void add_scatter(Launches& launches, const Request& request) {
  const std::vector<Pointer>& operands = launches.operands();
  const int64_t count = element_count(request.output().shape);
  if (count == 0 || element_count(request.inputs[0].shape) == 0) {
    add_index_check(launches, request, request.output().shape);
    return add_fill(launches, operands[2], count, Array::scalar(0));
  }
  const Picking picking(request, request.output().shape);
  if (picking.has_few()) return launches.for_each(count, {"scatter_few", operands, picking.text, true});
  const auto [places, order] = add_sorted_places(launches, operands[1], picking);
  launches.for_each(count, {"scatter_sorted", {operands[0], places, order, operands[2]}, picking.text});
}

void add_update(Launches& launches, const Request& request) {
  const std::vector<Pointer>& operands = launches.operands();
  const Shape& table = request.output().shape;
  const int64_t count = element_count(request.inputs[1].shape);
  if (count == 0 || element_count(table) == 0) return add_index_check(launches, request, table);
  const Picking picking(request, table);
  const bool adds = request.kind == kAddAt;
  if (picking.has_few()) {
    return launches.for_each(
        count, {fmt::format("update_few<{}>", adds), {operands[1], operands[2], operands[3]}, picking.text, true});
  }
  const auto [places, order] = add_sorted_places(launches, operands[2], picking);
  launches.for_each(count,
                    {fmt::format("update_sorted<{}>", adds), {operands[1], places, order, operands[3]}, picking.text});
}

void add_wrap_index(Launches& launches, const Request& request) {
  launches.for_each(element_count(request.output().shape), {"wrap_index", launches.operands(), "", true});
}

void add_last_occurrence(Launches& launches, const Request& request) {
  const int64_t count = element_count(request.output().shape);
  add_fill(launches, launches.operands()[1], count, Array::scalar(-1));
  launches.for_each(request.inputs[0].shape[0], {"last_occurrence", launches.operands(), std::to_string(count), true});
}

void add_window_arg_max(Launches& launches, const Request& request) {
  const WindowGeometry window(request.attributes, request.inputs[0].shape, request.attributes.integers("extent"),
                              request.output().shape);
  launches.for_each(element_count(request.output().shape), {.function = "window_argmax",
                                                            .pointers = launches.operands(),
                                                            .arguments = text_of(window),
                                                            .error = Error(kWindowInPadding)});
}

void add_plain_convolution(Launches& launches, const Request& request) {
  const auto [x, filter, y] = convolution_shapes(request);
  const int64_t groups = request.attributes.integer("groups");
  const std::string arguments =
      fmt::format("{}, Channels{{{}, {}, {}, {}}}", text_of({request.attributes, x, filter, y}), x[0], groups,
                  filter[1], filter[0] / groups);
  launches.for_each(element_count(request.output().shape),
                    {std::string(ir::info(request.kind).name), launches.operands(), arguments});
}

}  // namespace refluent::kernels::cuda
