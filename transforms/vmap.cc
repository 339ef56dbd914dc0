#include "transforms/vmap.h"

#include "graph/messages.h"
#include "ops/elementwise.h"
#include "ops/support.h"
#include "transforms/members.h"

namespace refluent {
namespace {

std::vector<std::optional<int>> axes_for(size_t count, const std::vector<std::optional<int>>& given,
                                         std::string_view name) {
  std::vector<std::optional<int>> axes = given;
  if (axes.empty()) axes.assign(count, 0);
  if (axes.size() != count) refuse(fmt::format("{} needs {} entries, but has {}", name, count, given.size()));
  return axes;
}

}  // namespace

Variables ir::map_members(const Program& program, const Function& function, const Variables& arguments,
                          const VmapOptions& options) {
  const std::vector<std::optional<int>> in_axes = axes_for(arguments.size(), options.in_axes, "in_axes");
  Variables given = arguments;
  std::optional<Size> count = options.axis_size;
  if (count) count = non_negative(*count, "axis_size");
  for (size_t i = 0; i < given.size(); ++i) {
    if (!in_axes[i]) continue;
    const Value* value = Access::value(given[i]);
    const int rank = given[i].rank();
    if (*in_axes[i] < -rank || *in_axes[i] >= rank) {
      refuse(fmt::format("{} is {}, so it has no axis {} to map. Give None in in_axes for what the members share.",
                         describe(value), type_text(given[i]), *in_axes[i]));
    }
    given[i] = moved(given[i], normalize_axis(*in_axes[i], rank), 0);
    if (!count || (!count->known() && !options.axis_size && given[i].size(0).known())) count = given[i].size(0);
  }
  if (!count) refuse("nothing says how many members there are: map an argument, or give axis_size");
  for (size_t i = 0; i < given.size(); ++i) {
    if (!in_axes[i]) continue;
    const Size own = given[i].size(0);
    const std::string sizes =
        own.known() && count->known() ? fmt::format(": {} and {}", *count->known(), *own.known()) : "";
    given[i] = require_equal(given[i], own, *count, "the mapped axes differ in size" + sizes);
  }

  Members members(program);
  for (size_t i = 0; i < given.size(); ++i) {
    if (in_axes[i]) given[i] = members.member_of(given[i]);
  }
  const Variables returned = call_user(function, given);
  const std::vector<std::optional<int>> out_axes = axes_for(returned.size(), options.out_axes, "out_axes");
  auto [results, shared] = members.finish(returned, *count);
  for (size_t i = 0; i < results.size(); ++i) {
    if (!out_axes[i] && !shared[i].valid()) {
      refuse(fmt::format("result {} depends on the member, so its entry in out_axes cannot be None", i));
    }
    results[i] =
        identity(out_axes[i] ? moved(results[i], 0, normalize_axis(*out_axes[i], results[i].rank())) : shared[i]);
  }
  return results;
}

Variables vmap(const Program& program, const Function& function, const Variables& arguments, const VmapOptions& options,
               Location location) {
  const ir::Site site("vmap", location);
  return ir::map_members(program, function, arguments, options);
}

}  // namespace refluent
