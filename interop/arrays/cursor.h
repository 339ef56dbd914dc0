#pragma once

#include <algorithm>
#include <string_view>

namespace refluent::formats {

/// Walks over the tokens of a Python literal. Every call skips white space first.
class Cursor {
 public:
  explicit Cursor(std::string_view text) : text_(text) {}

  /// What has not been taken yet.
  std::string_view rest() {
    text_.remove_prefix(std::min(text_.find_first_not_of(" \t\r\n"), text_.size()));
    return text_;
  }

  /// Takes `symbol` if it comes next.
  bool accept(char symbol) {
    if (!rest().starts_with(symbol)) return false;
    text_.remove_prefix(1);
    return true;
  }

  /// Takes everything before the first of `stops`, or before the end.
  std::string_view until(std::string_view stops) {
    const std::string_view taken = rest().substr(0, rest().find_first_of(stops));
    text_.remove_prefix(taken.size());
    return taken;
  }

  /// Takes a number or a name, which is empty if punctuation comes next.
  std::string_view word() { return until(" \t\r\n,:()[]{}"); }

 private:
  std::string_view text_;
};

}  // namespace refluent::formats
