#include "base/messages.h"

#include <algorithm>
#include <cstdio>
#include <mutex>
#include <numeric>
#include <utility>

namespace refluent {
namespace {

struct Warnings {
  std::mutex mutex;
  WarningHandler handler = [](const std::string& message) { fmt::print(stderr, "warning: {}\n", message); };
};

Warnings& warnings() {
  static Warnings state;
  return state;
}

// Only the start of a name is compared, so that the cost stays linear in the names' lengths.
size_t edit_distance(std::string_view a, std::string_view b) {
  constexpr size_t kCompared = 100;
  a = a.substr(0, kCompared);
  b = b.substr(0, kCompared);
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j <= b.size(); ++j) {
      const size_t best = std::min({row[j] + 1, row[j - 1] + 1, diagonal + (letter == b[j - 1] ? 0 : 1)});
      diagonal = std::exchange(row[j], best);
    }
  }
  return row.back();
}

}  // namespace

Error::Error(ErrorKind kind, const std::string& message, std::shared_ptr<const ir::Source> source)
    : std::runtime_error(source ? describe(*source) + ": " + message : message),
      kind_(kind),
      source_(std::move(source)),
      message_start_(source_ ? describe(*source_).size() + 2 : 0) {}

WarningHandler set_warning_handler(WarningHandler handler) {
  const std::scoped_lock lock(warnings().mutex);
  return std::exchange(warnings().handler, std::move(handler));
}

namespace ir {

void warn(const std::string& message) {
  WarningHandler handler;
  {
    const std::scoped_lock lock(warnings().mutex);
    handler = warnings().handler;
  }
  if (handler) handler(message);
}

std::string place(const Source& source) {
  return source.file.empty() ? "an unknown line" : fmt::format("{}:{}", source.file, source.line);
}

std::string describe(const Source& source) {
  std::string text;
  const Source* call = &source;
  for (; call->forward; call = call->forward.get()) text += "the gradient of ";
  return text + call->function + (call->file.empty() ? "" : " at " + place(*call));
}

std::string quoted_list(const std::vector<std::string>& names, size_t limit) {
  std::string text;
  for (size_t i = 0; i < names.size(); ++i) {
    if (i == limit) return fmt::format("{} and {} more", text, names.size() - limit);
    if (i > 0) text += i + 1 == names.size() ? " and " : ", ";
    text += "'" + names[i] + "'";
  }
  return text;
}

std::string suggestion(const std::string& wrong, const std::vector<std::string>& candidates) {
  if (candidates.empty()) return "";
  const auto rank = [&](const std::string& name) { return std::pair(edit_distance(wrong, name), name); };
  return fmt::format(" Did you mean '{}'?", *std::ranges::min_element(candidates, {}, rank));
}

}  // namespace ir
}  // namespace refluent
