#include "interop/attributes.h"

#include <fmt/format.h>

#include "base/error.h"
#include "program/builder.h"

namespace refluent::importers {
namespace {

[[noreturn]] void refuse_attribute(std::string_view name, std::string_view expected) {
  ir::refuse(fmt::format("the attribute '{}' must be {}", name, expected));
}

Names spelled(const Attribute& attribute) {
  Names values = attribute.texts;
  for (const int64_t number : attribute.integers) values.push_back(std::to_string(number));
  for (const double number : attribute.reals) values.push_back(fmt::format("{}", static_cast<float>(number)));
  return values;
}

}  // namespace

const Attribute& Attributes::find(std::string_view name) const {
  static const Attribute kAbsent;
  const auto found = entries.find(name);
  return found == entries.end() ? kAbsent : found->second;
}

int64_t Attributes::integer(std::string_view name, std::optional<int64_t> fallback) const {
  if (!has(name) && fallback) return *fallback;
  if (find(name).integers.size() != 1) refuse_attribute(name, "an integer");
  return find(name).integers[0];
}

double Attributes::real(std::string_view name, std::optional<double> fallback) const {
  if (!has(name) && fallback) return *fallback;
  const std::vector<double> values = reals(name);
  if (values.size() != 1) refuse_attribute(name, "a number");
  return values[0];
}

std::string Attributes::text(std::string_view name, const char* fallback) const {
  if (!has(name) && fallback != nullptr) return fallback;
  if (find(name).texts.size() != 1) refuse_attribute(name, "a string");
  return find(name).texts[0];
}

std::vector<double> Attributes::reals(std::string_view name) const {
  const Attribute& attribute = find(name);
  if (attribute.integers.empty()) return attribute.reals;
  return {attribute.integers.begin(), attribute.integers.end()};
}

std::vector<std::string_view> pieces(std::string_view text, char separator) {
  std::vector<std::string_view> all;
  for (size_t end = 0; end != std::string_view::npos; text.remove_prefix(std::min(end, text.size() - 1) + 1)) {
    end = text.find(separator);
    all.push_back(text.substr(0, end));
  }
  return all;
}

bool is_listed(std::string_view word, std::string_view list) { return std::ranges::count(pieces(list, ' '), word) > 0; }

void Unsupported::check(const std::string& op, const Attributes& attributes, std::string_view accepted) {
  const std::vector<std::string_view> rules = pieces(accepted, ' ');
  for (const auto& [name, attribute] : attributes.entries) {
    if (std::ranges::count(rules, name) > 0) continue;
    const std::string start = name + "=";
    const auto rule = std::ranges::find_if(rules, [&](std::string_view text) { return text.starts_with(start); });
    if (rule == rules.end()) {
      add(fmt::format("{} with the attribute {}", op, name));
      continue;
    }
    const std::vector<std::string_view> choices = pieces(rule->substr(start.size()), '|');
    for (const std::string& value : spelled(attribute)) {
      if (std::ranges::count(choices, value) == 0) add(fmt::format("{} with {}={}", op, name, value));
    }
  }
}

void Unsupported::refuse_any(const std::string& path) const {
  if (counts_.empty()) return;
  std::string text = "cannot import '" + path + "': it uses what Refluent does not support:";
  for (const auto& [what, count] : counts_)
    text += fmt::format("\n  {} ({} time{})", what, count, count == 1 ? "" : "s");
  throw Error(text);
}

}  // namespace refluent::importers
