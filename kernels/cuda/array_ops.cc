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

  std::string text(const Launches& launches) const {
    return fmt::format("Lines{{{}, {}, {}}}", launches.number(count), launches.size(length), launches.size(step));
  }

  /// Into how many parts to cut each, for a block each.
  int64_t parts(const Launches& launches) const {
    constexpr int64_t kLeastPart = int64_t{16} * kBlockThreads;
    return launches.is_in_loop() ? 1 : std::max<int64_t>(1, std::min(length / kLeastPart, 2 * kTickets / count));
  }

  int64_t length, step, count;
};

// kSetAt has no attributes: it picks along axis 0.
int64_t picking_attribute(const Request& request, std::string_view name) {
  return request.kind == kSetAt ? 0 : request.attributes.integer(name);
}

// Only for a table and indices that have elements.
struct Picking {
  Picking(const Launches& launches, const Request& request, const Shape& table)
      : size(table[picking_attribute(request, "axis")]) {
    const int64_t axis = picking_attribute(request, "axis");
    const int64_t batch = picking_attribute(request, "batch");
    const Shape& indices = request.inputs.back().shape;
    batches = extent(indices, 0, batch);
    picks = extent(indices, batch, std::ssize(indices));
    columns = element_count(table) / size;
    text = fmt::format("Picking{{{}, {}, {}, {}}}", launches.size(extent(table, batch, axis)), launches.size(size),
                       launches.size(extent(table, axis + 1, std::ssize(table))), launches.size(picks));
  }

  /// Whether a thread had better look at each pick than have them sorted.
  bool has_few() const { return picks <= 32; }

  int64_t size, batches, picks, columns;
  std::string text;
};

// Where nothing is picked, the indices must be in range all the same.
void add_index_check(Launches& launches, const Request& request, const Shape& table) {
  const int64_t size = table[picking_attribute(request, "axis")];
  launches.for_each(element_count(request.inputs.back().shape),
                    {"check_index", {launches.operands()[request.inputs.size() - 1]}, launches.number(size), true});
}

/// The stable order of a dense array along an axis.
void add_order(Launches& launches, Pointer values, Pointer order, const Shape& shape, int64_t axis, bool descending) {
  constexpr int64_t kFirstWidth = 128;
  const Lines lines(shape, axis);
  const int64_t count = element_count(shape);
  const auto step = [&](Pointer runs, Pointer into, int64_t width, bool merges) {
    launches.for_each(count, {.function = "sort_step",
                              .pointers = {values, runs, into},
                              .arguments = fmt::format("{}, {}, {}, {}", lines.text(launches), descending,
                                                       launches.size(width), launches.number(merges ? 1 : 0)),
                              .steps = merges ? std::bit_width<uint64_t>(width) : std::min(width, lines.length)});
  };
  // The merges go back and forth, and must end in `order`.
  const auto merges = std::bit_width<uint64_t>((lines.length - 1) / kFirstWidth);
  Pointer other = merges > 0 ? launches.scratch(DType::kInt64, count) : order;
  if (merges % 2 == 1) std::swap(order, other);
  step(order, order, kFirstWidth, false);
  for (int64_t width = kFirstWidth; width < lines.length; width *= 2) {
    step(order, other, width, true);
    std::swap(order, other);
  }
}

/// Gives the places that the indices stand for, and the stable order of each batch's.
std::pair<Pointer, Pointer> add_sorted_places(Launches& launches, Pointer indices, const Picking& picking) {
  const int64_t count = picking.batches * picking.picks;
  const Pointer places = launches.scratch(DType::kInt64, count);
  const Pointer order = launches.scratch(DType::kInt64, count);
  launches.for_each(count, {"wrap_index", {indices, places}, launches.number(picking.size), true});
  add_order(launches, places, order, {picking.batches, picking.picks}, 1, false);
  return {places, order};
}

/// Calls `function` of the prelude on so many threads, with the updates in the order of their rows, and the sums of
/// their chunks. Both levels go through about the square root of the picks at most.
void add_sums_by_row(Launches& launches, const std::string& function, int64_t count, Pointer updates, Pointer indices,
                     Pointer table, const Picking& picking) {
  const auto [places, order] = add_sorted_places(launches, indices, picking);
  const int64_t width = int64_t{1} << ((std::bit_width<uint64_t>(picking.picks) + 1U) / 2U);
  const int64_t chunks = picking.picks / width;
  const Pointer sums = launches.scratch(DType::kInt64, chunks * picking.columns);
  const std::string arguments =
      fmt::format("{}, Chunks{{{}, {}}}", picking.text, launches.size(chunks), launches.size(width));
  launches.for_each(chunks * picking.columns, {"sum_chunk", {updates, places, order, sums}, arguments});
  launches.for_each(count, {.function = function,
                            .pointers = {updates, places, order, sums, table},
                            .arguments = arguments,
                            .steps = std::bit_width<uint64_t>(picking.picks)});
}

// A window that covers a whole axis has that axis's size. Any other's is the layer's own, and worth unrolling.
std::string text_of(const Launches& launches, const WindowGeometry& window) {
  std::string text;
  for (const WindowGeometry::Axis& axis : window.axes) {
    const bool is_whole = axis.extent == axis.input && axis.input > 1;
    text += fmt::format("{{{}, {}, {}, {}, {}, {}}},", launches.size(axis.input), launches.size(axis.output),
                        is_whole ? launches.number(axis.extent) : integer_literal(axis.extent),
                        is_whole ? launches.number(axis.stride) : integer_literal(axis.stride), axis.dilation,
                        launches.number(axis.before));
  }
  return "WindowGeometry{" + text + "}";
}

}  // namespace

void add_arg_extreme(Launches& launches, const Request& request) {
  const Lines lines(request.inputs[0].shape, request.attributes.integer("axis"));
  const int64_t most_lanes = launches.is_in_loop()      ? std::max<int64_t>(kBlockThreads / lines.count, 1)
                             : lines.count < kManyLines ? kBlockThreads
                             : lines.step == 1          ? kWarp
                                                        : 1;
  const auto lanes = static_cast<int64_t>(std::bit_floor<uint64_t>(std::min(lines.length, most_lanes)));
  const int64_t parts = lines.parts(launches);
  std::vector<Pointer> pointers = launches.operands();
  pointers.push_back(launches.scratch(DType::kInt64, parts > 1 ? lines.count * parts : 1));
  pointers.push_back(launches.tickets());
  launches.for_each(
      ceil_divide(lines.count * parts * lanes, kBlockThreads) * kBlockThreads,
      {.function = fmt::format("arg_extreme<{}>", request.kind == kArgMax),
       .pointers = pointers,
       .arguments = fmt::format("{}, {}, {}", lines.text(launches), launches.size(lanes), launches.size(parts)),
       .steps = lines.length / lanes});
}

void add_cumulative(Launches& launches, const Request& request) {
  const Lines lines(request.inputs[0].shape, request.attributes.integer("axis"));
  // Regrouped, a product may overflow where the running one does not.
  if (request.kind == kCumulativeProd || lines.count >= kManyLines || lines.length <= 4 * kBlockThreads) {
    return launches.for_each(lines.count, {.function = fmt::format("cumulate<{}>", request.kind == kCumulativeProd),
                                           .pointers = launches.operands(),
                                           .arguments = lines.text(launches),
                                           .steps = lines.length});
  }
  const int64_t pieces = lines.parts(launches);
  std::vector<Pointer> pointers = launches.operands();
  pointers.push_back(launches.scratch(DType::kInt64, lines.count * pieces));
  for (const int gives_totals : {1, 0}) {
    if (gives_totals == 1 && pieces == 1) continue;
    launches.for_each(
        lines.count * pieces * kBlockThreads,
        {.function = "cumulate_pieces",
         .pointers = pointers,
         .arguments = fmt::format("{}, {}, {}, {}", lines.text(launches), launches.size(pieces),
                                  launches.number(ceil_divide(lines.length, pieces)), launches.number(gives_totals)),
         .steps = 4 * lines.length / kBlockThreads});
  }
}

void add_sort(Launches& launches, const Request& request) {
  const Shape& shape = request.output().shape;
  const int64_t axis = request.attributes.integer("axis");
  const std::vector<Pointer>& operands = launches.operands();
  add_order(launches, operands[0], operands[2], shape, axis, request.attributes.flag("descending"));
  launches.for_each(element_count(shape), {"take_in_order", operands, Lines(shape, axis).text(launches)});
}

void add_search_sorted(Launches& launches, const Request& request) {
  launches.for_each(
      element_count(request.output().shape),
      {"search_sorted", launches.operands(),
       fmt::format("{}, {}", launches.number(request.inputs[0].shape[0]), request.attributes.flag("right"))});
}

void add_iota(Launches& launches, const Request& request) {
  launches.for_each(element_count(request.output().shape), {"iota", launches.operands()});
}

void add_random(Launches& launches, const Request& request) {
  const int64_t count = element_count(request.output().shape);
  const int64_t each = count / element_count(request.inputs[0].shape);
  launches.for_each(count, {"draw", launches.operands(), launches.size(each)});
}

void add_check(Launches& launches, const Request& request) {
  const std::vector<Pointer>& operands = launches.operands();
  const int64_t conditions = element_count(request.inputs[1].shape);
  const int64_t count = element_count(request.output().shape);
  // An empty array may have no address.
  const auto condition_if_empty = [&](size_t operand) { return operands[count > 0 ? operand : 1]; };
  if (conditions == 0) return add_copy(launches, {count}, operands[0], {1}, operands[2], {1});
  launches.for_each(std::max(conditions, count),
                    {.function = "check",
                     .pointers = {condition_if_empty(0), operands[1], condition_if_empty(2)},
                     .arguments = fmt::format("{}, {}", launches.number(count), launches.number(conditions)),
                     .error = Error(ErrorKind::kCheck, request.attributes.text("message"))});
}

void add_gather(Launches& launches, const Request& request) {
  const Shape& table = request.inputs[0].shape;
  const int64_t count = element_count(request.output().shape);
  if (count == 0 || element_count(table) == 0) return add_index_check(launches, request, table);
  launches.for_each(count, {"gather", launches.operands(), Picking(launches, request, table).text, true});
}

void add_scatter(Launches& launches, const Request& request) {
  const std::vector<Pointer>& operands = launches.operands();
  const int64_t count = element_count(request.output().shape);
  if (count == 0 || element_count(request.inputs[0].shape) == 0) {
    add_index_check(launches, request, request.output().shape);
    return add_fill(launches, operands[2], count, Array::scalar(0));
  }
  const Picking picking(launches, request, request.output().shape);
  if (!picking.has_few())
    return add_sums_by_row(launches, "scatter_sorted", count, operands[0], operands[1], operands[2], picking);
  launches.for_each(count, {"scatter_few", operands, picking.text, true, {}, picking.picks});
}

void add_update(Launches& launches, const Request& request) {
  const std::vector<Pointer>& operands = launches.operands();
  const Shape& table = request.output().shape;
  const int64_t count = element_count(request.inputs[1].shape);
  if (count == 0 || element_count(table) == 0) return add_index_check(launches, request, table);
  const Picking picking(launches, request, table);
  const bool adds = request.kind == kAddAt;
  if (picking.has_few()) {
    return launches.for_each(count, {fmt::format("update_few<{}>", adds),
                                     {operands[1], operands[2], operands[3]},
                                     picking.text,
                                     true,
                                     {},
                                     picking.picks});
  }
  if (adds) return add_sums_by_row(launches, "add_sorted", count, operands[1], operands[2], operands[3], picking);
  const auto [places, order] = add_sorted_places(launches, operands[2], picking);
  launches.for_each(count, {"set_sorted", {operands[1], places, order, operands[3]}, picking.text});
}

void add_wrap_index(Launches& launches, const Request& request) {
  launches.for_each(element_count(request.output().shape), {"wrap_index", launches.operands(), "", true});
}

void add_last_occurrence(Launches& launches, const Request& request) {
  const int64_t count = element_count(request.output().shape);
  add_fill(launches, launches.operands()[1], count, Array::scalar(-1));
  launches.for_each(request.inputs[0].shape[0], {"last_occurrence", launches.operands(), launches.number(count), true});
}

void add_window_arg_max(Launches& launches, const Request& request) {
  const WindowGeometry window(request.attributes, request.inputs[0].shape, request.attributes.integers("extent"),
                              request.output().shape);
  launches.for_each(element_count(request.output().shape),
                    {.function = "window_argmax",
                     .pointers = launches.operands(),
                     .arguments = text_of(launches, window),
                     .error = Error(kWindowInPadding),
                     .steps = element_count(request.attributes.integers("extent"))});
}

void add_plain_convolution(Launches& launches, const Request& request) {
  const auto [x, filter, y] = convolution_shapes(request);
  const int64_t groups = request.attributes.integer("groups");
  const std::string arguments =
      fmt::format("{}, Channels{{{}, {}, {}, {}}}", text_of(launches, {request.attributes, x, filter, y}),
                  launches.number(x[0]), groups, filter[1], filter[0] / groups);
  launches.for_each(element_count(request.output().shape),
                    {std::string(ir::info(request.kind).name), launches.operands(), arguments});
}

}  // namespace refluent::kernels::cuda
