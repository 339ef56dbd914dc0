// Symbolic sizes, with which a function is planned once for many shapes.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <tuple>

#include "graph/ir.h"

namespace refluent::ir {

/// Arithmetic on sizes, each of which is a number or a symbol. A symbol is a very negative integer that stands for a
/// polynomial in the function's input sizes, so it fits in a `Shape`, and equal polynomials are equal integers.
///
/// Each input has an example. A comparison is answered from the examples, and kept as a guard. Whatever was built
/// from the answers is then right for any inputs that pass the guards, and is just what their own examples would have
/// built. An axis whose size is a symbol has at least two elements, so tests for 0 and 1 need no guard.
class Symbols {
 public:
  /// No number that is less may be mixed with symbols.
  static constexpr int64_t kLeastNumber = -(int64_t{1} << 62U);

  int64_t add_input(int64_t example);
  bool is_symbol(int64_t size) const { return size >= kFirst && size < kFirst + std::ssize(entries_); }
  bool has_symbol(std::span<const int64_t> sizes) const;
  int64_t example(int64_t size) const { return is_symbol(size) ? entries_[size - kFirst].example : size; }

  /// Numbers saturate. It is an error if a symbol's example overflows.
  int64_t sum(int64_t a, int64_t b);
  int64_t difference(int64_t a, int64_t b) { return sum(a, product(b, -1)); }
  int64_t product(int64_t a, int64_t b);
  /// Rounds down. `b` must be positive.
  int64_t quotient(int64_t a, int64_t b);
  /// `element_count`, for a shape with no unknown size.
  int64_t count(const Shape& shape);

  bool equal(int64_t a, int64_t b) { return a == b || decide(a, Relation::kEqual, b); }
  bool less(int64_t a, int64_t b) { return a != b && decide(a, Relation::kLess, b); }
  /// `ir::compatible`, in which sizes need only be equal, and not the same symbol.
  bool compatible(const Type& a, const Type& b);
  /// The size, fit for a shape: a symbol whose example is below 2 becomes that number.
  int64_t for_axis(int64_t size);

  /// Where a function has symbols, in its types and attributes, and which.
  using Places = std::vector<std::pair<int64_t*, int64_t>>;
  Places places_in(Graph& function) const;

  /// The number that each symbol stands for, given other inputs.
  class Binding {
   public:
    int64_t operator()(int64_t size) const { return size < kLeastNumber ? numbers_[size - kFirst] : size; }
    void write(const Places& places) const {
      for (const auto& [place, symbol] : places) *place = (*this)(symbol);
    }

   private:
    friend Symbols;
    Integers numbers_;
  };
  /// Nothing, if a guard fails.
  std::optional<Binding> bind(std::span<const int64_t> inputs) const;
  /// The same symbols with those numbers as their examples, and no guard yet.
  Symbols with_examples(const Binding& numbers) const;

 private:
  static constexpr int64_t kFirst = kFromOperand + 2;

  enum class Relation : uint8_t { kEqual, kLess };
  /// Coefficients by monomial. A monomial lists its factors in order: inputs and quotients, as symbols.
  using Polynomial = std::map<Integers, int64_t>;
  struct Entry {
    Polynomial polynomial;
    int64_t example = 0;
    std::optional<size_t> input = std::nullopt;
    std::optional<std::pair<int64_t, int64_t>> quotient = std::nullopt;
  };

  bool decide(int64_t a, Relation relation, int64_t b);
  Polynomial polynomial_of(int64_t size) const;
  int64_t intern(Polynomial polynomial);
  int64_t add_factor(Entry entry);

  std::vector<Entry> entries_;
  size_t inputs_ = 0;
  std::map<Polynomial, int64_t> by_polynomial_;
  std::map<std::pair<int64_t, int64_t>, int64_t> products_, quotients_;
  std::set<std::tuple<int64_t, Relation, int64_t, bool>> guards_;
};

/// The symbols or, for null, a table with none, which does arithmetic on numbers alone and which threads may share.
Symbols& or_numbers(Symbols* symbols);
inline Symbols& symbols_of(const Graph& graph) { return or_numbers(graph.symbols.get()); }

/// These need no guard.
inline bool has_no_elements(const Shape& shape) { return std::ranges::find(shape, 0) != shape.end(); }
inline bool has_one_element(const Shape& shape) { return std::ranges::count(shape, 1) == std::ssize(shape); }

}  // namespace refluent::ir
