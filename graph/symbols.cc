#include "graph/symbols.h"

#include <algorithm>

#include "base/messages.h"

namespace refluent::ir {
namespace {

constexpr int64_t kGreatestNumber = std::numeric_limits<int64_t>::max();

int64_t floor_quotient(int64_t a, int64_t b) { return (a / b) - (a % b < 0 ? 1 : 0); }

// The polynomial's value, unless it is out of range.
template <typename Polynomial, typename ValueOf>
std::optional<int64_t> evaluate(const Polynomial& polynomial, const ValueOf& value_of) {
  int64_t total = 0;
  for (const auto& [factors, coefficient] : polynomial) {
    int64_t term = coefficient;
    for (const int64_t factor : factors) {
      if (__builtin_mul_overflow(term, value_of(factor), &term)) return std::nullopt;
    }
    if (__builtin_add_overflow(total, term, &total)) return std::nullopt;
  }
  return total < Symbols::kLeastNumber ? std::nullopt : std::optional(total);
}

[[noreturn]] void overflow() { fail("a size is out of range"); }

void accumulate(int64_t& total, int64_t a, int64_t b) {
  if (__builtin_mul_overflow(a, b, &a) || __builtin_add_overflow(total, a, &total)) overflow();
}

}  // namespace

int64_t Symbols::add_factor(Entry entry) {
  const int64_t symbol = kFirst + std::ssize(entries_);
  entry.polynomial = {{{symbol}, 1}};
  by_polynomial_[entry.polynomial] = symbol;
  entries_.push_back(std::move(entry));
  return symbol;
}

int64_t Symbols::add_input(int64_t example) { return add_factor({.example = example, .input = inputs_++}); }

bool Symbols::has_symbol(std::span<const int64_t> sizes) const {
  return std::ranges::any_of(sizes, [&](int64_t size) { return is_symbol(size); });
}

Symbols::Polynomial Symbols::polynomial_of(int64_t size) const {
  return is_symbol(size) ? entries_[size - kFirst].polynomial : Polynomial{{{}, size}};
}

int64_t Symbols::intern(Polynomial polynomial) {
  std::erase_if(polynomial, [](const auto& term) { return term.second == 0; });
  if (const auto found = by_polynomial_.find(polynomial); found != by_polynomial_.end()) return found->second;
  const std::optional<int64_t> value = evaluate(polynomial, [&](int64_t factor) { return example(factor); });
  if (!value) overflow();
  if (polynomial.empty() || polynomial.rbegin()->first.empty()) return *value;
  entries_.push_back({polynomial, *value});
  return by_polynomial_[std::move(polynomial)] = kFirst + std::ssize(entries_) - 1;
}

int64_t Symbols::sum(int64_t a, int64_t b) {
  if (!is_symbol(a) && !is_symbol(b)) {
    int64_t total = 0;
    if (__builtin_add_overflow(a, b, &total)) return a < 0 ? kLeastNumber : kGreatestNumber;
    return std::max(total, kLeastNumber);
  }
  Polynomial total = polynomial_of(a);
  for (const auto& [factors, coefficient] : polynomial_of(b)) accumulate(total[factors], coefficient, 1);
  return intern(std::move(total));
}

int64_t Symbols::product(int64_t a, int64_t b) {
  if (!is_symbol(a) && !is_symbol(b)) {
    int64_t total = 0;
    if (__builtin_mul_overflow(a, b, &total)) return (a < 0) != (b < 0) ? kLeastNumber : kGreatestNumber;
    return std::max(total, kLeastNumber);
  }
  if (const auto found = products_.find({a, b}); found != products_.end()) return found->second;
  Polynomial total;
  for (const auto& [left, first] : polynomial_of(a)) {
    for (const auto& [right, second] : polynomial_of(b)) {
      Integers factors;
      std::ranges::merge(left, right, std::back_inserter(factors));
      accumulate(total[factors], first, second);
    }
  }
  // Squaring a sum again and again would fill the memory.
  constexpr size_t kMostTerms = 64;
  if (total.size() > kMostTerms) fail("a size has too many terms");
  const int64_t result = intern(std::move(total));
  return products_[{a, b}] = result;
}

int64_t Symbols::quotient(int64_t a, int64_t b) {
  if (!less(0, b)) fail("a size cannot be divided by {}", example(b));
  if (!is_symbol(a) && !is_symbol(b)) return floor_quotient(a, b);
  if (const Polynomial divisor = polynomial_of(b); divisor.size() == 1) {
    const auto& [below, coefficient_below] = *divisor.begin();
    const Polynomial dividend = polynomial_of(a);
    Polynomial exact;
    for (const auto& [factors, coefficient] : dividend) {
      if (coefficient_below < 1 || coefficient % coefficient_below != 0 || !std::ranges::includes(factors, below))
        break;
      Integers rest;
      std::ranges::set_difference(factors, below, std::back_inserter(rest));
      exact[rest] = coefficient / coefficient_below;
    }
    if (exact.size() == dividend.size()) return intern(std::move(exact));
  }
  const auto [entry, is_new] = quotients_.try_emplace({a, b});
  if (is_new) entry->second = add_factor({.example = floor_quotient(example(a), example(b)), .quotient = {{a, b}}});
  return entry->second;
}

int64_t Symbols::count(const Shape& shape) {
  if (!has_symbol(shape)) return element_count(shape);
  int64_t total = 1;
  for (const int64_t size : shape) total = product(total, size);
  return total;
}

bool Symbols::decide(int64_t a, Relation relation, int64_t b) {
  const bool holds = relation == Relation::kEqual ? example(a) == example(b) : example(a) < example(b);
  if (is_symbol(a) || is_symbol(b)) guards_.emplace(a, relation, b, holds);
  return holds;
}

bool Symbols::compatible(const Type& a, const Type& b) {
  return a.dtype == b.dtype && std::ranges::equal(a.shape, b.shape, [&](int64_t x, int64_t y) {
           return x == kUnknown || y == kUnknown || equal(x, y);
         });
}

int64_t Symbols::for_axis(int64_t size) {
  if (!is_symbol(size) || less(1, size)) return size;
  equal(size, example(size));
  return example(size);
}

Symbols::Places Symbols::places_in(Graph& function) const {
  Places places;
  const auto list = [&](Integers& sizes) {
    for (int64_t& size : sizes) {
      if (is_symbol(size)) places.emplace_back(&size, size);
    }
  };
  for (Value& value : function.values) list(value.type.shape);
  for (Op& op : function.ops) {
    if (op.attributes.has("sizes")) list(std::get<Integers>(op.attributes.entries.find("sizes")->second));
  }
  return places;
}

std::optional<Symbols::Binding> Symbols::bind(std::span<const int64_t> inputs) const {
  Binding binding;
  for (const Entry& entry : entries_) {
    std::optional<int64_t> number;
    if (entry.input) {
      number = inputs[*entry.input];
    } else if (!entry.quotient) {
      number = evaluate(entry.polynomial, binding);
    } else if (const int64_t divisor = binding(entry.quotient->second); divisor > 0) {
      number = floor_quotient(binding(entry.quotient->first), divisor);
    }
    if (!number) return std::nullopt;
    binding.numbers_.push_back(*number);
  }
  const auto value_of = [&](int64_t size) { return is_symbol(size) ? binding(size) : size; };
  for (const auto& [a, relation, b, holds] : guards_) {
    if ((relation == Relation::kEqual ? value_of(a) == value_of(b) : value_of(a) < value_of(b)) != holds) return {};
  }
  return binding;
}

Symbols Symbols::with_examples(const Binding& numbers) const {
  Symbols other = *this;
  other.guards_.clear();
  for (size_t i = 0; i < entries_.size(); ++i) other.entries_[i].example = numbers.numbers_[i];
  return other;
}

Symbols& or_numbers(Symbols* symbols) {
  static Symbols none;
  return symbols != nullptr ? *symbols : none;
}

}  // namespace refluent::ir
