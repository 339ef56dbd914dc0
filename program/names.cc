#include "program/names.h"

#include <algorithm>
#include <charconv>
#include <optional>
#include <unordered_set>
#include <utility>

#include "graph/messages.h"
#include "graph/op_table.h"

namespace refluent::ir {
namespace {

constexpr std::string_view kGradientSuffix = "@GRAD";

std::optional<size_t> parse_number(std::string_view digits) {
  size_t number = 0;
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), number);
  return error == std::errc() && end == digits.end() ? std::optional(number) : std::nullopt;
}

// False for what is left of a block whose building failed.
bool is_in_program(const Graph& graph, const Value* value) {
  const Block* block = value->block;
  while (block != nullptr && block->owner != nullptr) block = block->parent;
  return std::ranges::find(graph.open, block, &OpenBlock::block) != graph.open.end();
}

Value* find_label(const Graph& graph, const std::string& name) {
  Values values;
  if (const auto found = graph.named.find(name); found != graph.named.end()) values = found->second;
  if (const auto id = name.starts_with('%') ? parse_number(name.substr(1)) : std::nullopt; id && values.empty()) {
    // Names are resolved on a const graph, but the values that they give may be built on.
    if (*id < graph.values.size()) values.push_back(const_cast<Value*>(&graph.values[*id]));
  }
  std::erase_if(values, [&](const Value* value) { return !is_in_program(graph, value); });
  if (values.size() <= 1) return values.empty() ? nullptr : values.front();

  std::string list;
  for (const Value* value : values) {
    list += fmt::format("\n  %{}: {}", value->id, value->op != nullptr ? describe(*value->op->source) : "an argument");
  }
  fail("{} values are named '{}'. Ask for one by its number, or by its variable:{}", values.size(), name, list);
}

// The loops around `block` that are not also around `other`.
int loops_around(const Block* block, const Block* other = nullptr) {
  std::unordered_set<const Block*> shared;
  for (; other != nullptr; other = other->parent) shared.insert(other);
  int count = 0;
  for (; block != nullptr && !shared.contains(block); block = block->parent) {
    count += block->owner != nullptr && is_loop(block->owner->kind) ? 1 : 0;
  }
  return count;
}

// The parts of a gradient add up step by step, so each must lie in as many loops as the value and the pass itself.
Values checked_parts(Values parts, const Value* value, const std::string& stem, const Block* home) {
  const int loops = loops_around(home) + loops_around(value->block, home);
  if (std::ranges::any_of(parts, [&](const Value* part) { return loops_around(part->block) != loops; })) {
    fail(
        "'{0}@GRAD' cannot be fetched: the loss uses a gradient that recomputes '{0}' in other loops than its own, as "
        "that of a loop with recompute does, or one taken inside a loop. Build the program without those to see it.",
        stem);
  }
  return parts;
}

int id_of_subject(const NamedGradient& entry) { return entry.of->id; }

}  // namespace

void NameFinder::index_gradients() {
  for (const NamedGradient& entry : graph_.gradients) {
    if (!is_in_program(graph_, entry.gradient)) continue;
    gradients_.push_back(entry);
    const Op* maker = entry.gradient->op;
    if (maker != nullptr && maker->kind == OpKind::kGradient && graph_.parameter_places.contains(entry.of)) {
      homes_[entry.pass] = entry.gradient->block;
    }
  }
  std::ranges::stable_sort(gradients_, {}, id_of_subject);
}

Values NameFinder::gradient_parts(const Value* value, const std::string& stem, std::optional<size_t> number) {
  if (!std::exchange(is_indexed_, true)) index_gradients();
  std::map<int, Values> passes;
  for (const NamedGradient& entry : std::ranges::equal_range(gradients_, value->id, {}, id_of_subject)) {
    passes[entry.pass].push_back(entry.gradient);
  }
  if (passes.empty()) {
    fail("there is no '{}@GRAD': {}", stem,
         graph_.backward_passes == 0
             ? "the program has no backward pass. Call append_backward or minimize first."
             : "no backward pass reaches it. Ask `gradients` for it, which gives the reason if there is none.");
  }
  if (number ? *number >= 1 && *number <= passes.size() : passes.size() == 1) {
    const auto& [pass, parts] = *std::next(passes.begin(), static_cast<ptrdiff_t>(number.value_or(1) - 1));
    return checked_parts(parts, value, stem, homes_.contains(pass) ? homes_.at(pass) : graph_.root());
  }
  std::vector<std::string> names;
  for (size_t i = 1; i <= passes.size(); ++i) names.push_back(fmt::format("{}@GRAD@{}", stem, i));
  fail("{} backward pass(es) reach '{}'. Ask for one of {}.", passes.size(), stem, quoted_list(names, names.size()));
}

Values NameFinder::find(const std::string& name) {
  struct Suffix {
    std::string stem;
    std::optional<size_t> pass;
  };
  constexpr size_t kMaxSuffixes = 16;
  std::vector<Suffix> suffixes;
  std::string stem = name;
  Value* value = find_label(graph_, stem);
  while (value == nullptr) {
    const size_t at = stem.rfind(kGradientSuffix);
    const std::string tail = at == std::string::npos ? "" : stem.substr(at + kGradientSuffix.size());
    const auto pass = tail.starts_with('@') ? parse_number(tail.substr(1)) : std::nullopt;
    if (at == std::string::npos || (!tail.empty() && !pass) || suffixes.size() == kMaxSuffixes) {
      std::vector<std::string> candidates;
      for (const auto& entry : graph_.named) candidates.push_back(entry.first + name.substr(stem.size()));
      fail("the program has no value named '{}'.{}", name, suggestion(name, candidates));
    }
    stem.resize(at);
    suffixes.push_back({stem, pass});
    value = find_label(graph_, stem);
  }

  Values values = {value};
  for (auto suffix = suffixes.rbegin(); suffix != suffixes.rend(); ++suffix) {
    if (values.size() > 1) fail("there is no '{}': '{}' is a sum of several values", name, suffix->stem);
    values = gradient_parts(values.front(), suffix->stem, suffix->pass);
  }
  return values;
}

Value* counterpart(Graph& graph, const Graph& home, const Value* value) {
  if (&home != &graph) {
    const auto ancestor = graph.ancestors.find(home.identity);
    if (ancestor == graph.ancestors.end()) fail("{} belongs to another program", describe(value));
    if (static_cast<size_t>(value->id) >= ancestor->second)
      fail("{} was built after this clone was made", describe(value));
  }
  return &graph.values[value->id];
}

Value* find_declared(const Graph& graph, const std::string& name) {
  const auto found = graph.named.find(name);
  if (found == graph.named.end()) return nullptr;
  for (Value* value : found->second) {
    const bool declared =
        value->op != nullptr && (value->op->kind == OpKind::kData || value->op->kind == OpKind::kParameter);
    if (declared && value->op->attributes.text("name") == name) return value;
  }
  return nullptr;
}

}  // namespace refluent::ir
