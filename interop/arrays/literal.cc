#include "interop/arrays/literal.h"

#include <charconv>
#include <optional>
#include <vector>

#include "base/array.h"
#include "base/messages.h"
#include "interop/arrays/cursor.h"

namespace refluent::formats {
namespace {

using ir::fail;

struct Element {
  DType dtype = DType::kInt64;
  int64_t integer = 0;
  double real = 0;
};

template <typename T>
bool parse_whole(std::string_view word, T& number) {
  const auto [end, error] = std::from_chars(word.begin(), word.end(), number);
  if (end != word.end()) return false;
  if (std::is_floating_point_v<T> && error == std::errc::result_out_of_range) fail("{} does not fit in float64", word);
  return error == std::errc();
}

std::optional<Element> parse_element(std::string_view word) {
  if (word == "true" || word == "True") return Element{DType::kBool, 1, 1};
  if (word == "false" || word == "False") return Element{DType::kBool, 0, 0};
  if (word.starts_with('+') && !word.starts_with("+-")) word.remove_prefix(1);
  Element element;
  if (!parse_whole(word, element.real)) return std::nullopt;
  if (!parse_whole(word, element.integer)) element.dtype = DType::kFloat64;
  return element;
}

Shape parse_nested(Cursor& cursor, size_t depth, std::vector<Element>& elements) {
  if (!cursor.accept('[')) {
    const std::string_view rest = cursor.rest();
    if (rest.empty()) fail("it ends too soon. If it holds spaces, put it in quotes.");
    const std::string_view word = cursor.word();
    const std::optional<Element> element = parse_element(word);
    if (!element) fail("expected a number, but found '{}'", word.empty() ? rest.substr(0, 1) : word);
    elements.push_back(*element);
    return {};
  }
  if (depth == kMaxRank) fail("it has more than {} axes", kMaxRank);
  int64_t count = 0;
  Shape shape;
  while (!cursor.accept(']')) {
    const Shape row = parse_nested(cursor, depth + 1, elements);
    if (count++ > 0 && row != shape) fail("its rows differ in shape: {} and {}", to_string(shape), to_string(row));
    shape = row;
    if (!cursor.accept(',') && !cursor.rest().starts_with(']') && !cursor.rest().empty()) {
      fail("expected ',' or ']' before '{}'", cursor.rest().substr(0, 20));
    }
  }
  shape.insert(shape.begin(), count);
  return shape;
}

}  // namespace

bool is_literal(std::string_view text) {
  Cursor cursor(text);
  return cursor.accept('[') || (parse_element(cursor.word()) && cursor.rest().empty());
}

Array parse_literal(std::string_view text) {
  Cursor cursor(text);
  std::vector<Element> elements;
  const Shape shape = parse_nested(cursor, 0, elements);
  if (!cursor.rest().empty()) fail("'{}' follows the value", cursor.rest().substr(0, 20));

  DType dtype = elements.empty() ? DType::kInt64 : DType::kBool;
  for (const Element& element : elements) dtype = std::max(dtype, element.dtype);
  Array array = Array::uninitialized(dtype, shape);
  dispatch(dtype, [&]<typename T>(T) {
    std::ranges::transform(elements, array.values<T>().begin(), [](const Element& element) {
      return std::is_floating_point_v<T> ? static_cast<T>(element.real) : static_cast<T>(element.integer);
    });
  });
  return array;
}

}  // namespace refluent::formats
