// The attributes of a foreign op, and the list of what a model has that cannot be imported.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/array.h"

namespace refluent::importers {

using Integers = std::vector<int64_t>;
using Names = std::vector<std::string>;

/// At most one field is filled. A single value is a list of one, and a flag is an integer.
struct Attribute {
  Integers integers;
  std::vector<double> reals;
  Names texts;
  Array array;
};

/// Without a fallback, asking for one value that is absent is an error. An absent list is empty.
class Attributes {
 public:
  bool has(std::string_view name) const { return entries.contains(name); }
  int64_t integer(std::string_view name, std::optional<int64_t> fallback = std::nullopt) const;
  bool flag(std::string_view name, bool fallback = false) const { return integer(name, fallback) != 0; }
  double real(std::string_view name, std::optional<double> fallback = std::nullopt) const;
  std::string text(std::string_view name, const char* fallback = nullptr) const;
  Integers integers(std::string_view name) const { return find(name).integers; }
  std::vector<double> reals(std::string_view name) const;
  Names texts(std::string_view name) const { return find(name).texts; }
  const Array& array(std::string_view name) const { return find(name).array; }

  std::map<std::string, Attribute, std::less<>> entries;

 private:
  const Attribute& find(std::string_view name) const;
};

/// The pieces of `text` between separators.
std::vector<std::string_view> pieces(std::string_view text, char separator);
/// Whether `word` is one of the words of `list`.
bool is_listed(std::string_view word, std::string_view list);

/// Collects everything in a model that is not supported, so that one error can list it all.
class Unsupported {
 public:
  void add(const std::string& what) { ++counts_[what]; }
  /// Adds each attribute that `accepted` does not allow. That lists names, each perhaps with its values: "axis
  /// mode=a|b".
  void check(const std::string& op, const Attributes& attributes, std::string_view accepted);
  bool empty() const { return counts_.empty(); }
  /// Throws, if there is anything.
  void refuse_any(const std::string& path) const;

 private:
  std::map<std::string, int64_t> counts_;
};

}  // namespace refluent::importers
