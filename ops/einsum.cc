// Einstein summation, as diagonals, sums and batched matrix products.
#include <algorithm>
#include <map>

#include "ops/elementwise.h"
#include "ops/linear_algebra.h"
#include "ops/manipulation.h"
#include "ops/reduction.h"
#include "ops/support.h"

namespace refluent {

namespace {

/// An array with one character to label each axis.
struct Term {
  Variable array;
  std::string labels;
};

using LabelSizes = std::map<char, Size>;

constexpr std::string_view kEllipsisText = "...";
/// Labels for the axes that an ellipsis stands for. An equation has only letters, so they cannot clash.
constexpr std::string_view kEllipsisLabels = "0123456789:;";
static_assert(kEllipsisLabels.size() == kMaxRank);

bool has(std::string_view labels, char label) { return labels.find(label) != std::string_view::npos; }

std::string only(std::string labels, std::string_view wanted) {
  std::erase_if(labels, [&](char label) { return !has(wanted, label); });
  return labels;
}

std::string without(std::string labels, std::string_view unwanted) {
  std::erase_if(labels, [&](char label) { return has(unwanted, label); });
  return labels;
}

/// The subscripts of one array, with `ellipsis_rank` labels in place of an ellipsis.
std::string parse_labels(std::string subscripts, size_t ellipsis_rank) {
  const std::string given = subscripts;
  const size_t ellipsis = subscripts.find(kEllipsisText);
  if (ellipsis != std::string::npos) subscripts.erase(ellipsis, kEllipsisText.size());
  const auto is_letter = [](char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); };
  if (!std::ranges::all_of(subscripts, is_letter)) {
    refuse("subscripts are letters and at most one '...', but it got '" + given + "'");
  }
  if (ellipsis != std::string::npos) subscripts.insert(ellipsis, kEllipsisLabels.substr(kMaxRank - ellipsis_rank));
  return subscripts;
}

std::vector<Term> parse_inputs(const std::string& inputs, const Variables& operands) {
  const auto count = static_cast<size_t>(std::ranges::count(inputs, ',') + 1);
  if (count != operands.size()) {
    refuse("'" + inputs + "' has subscripts for " + std::to_string(count) + " arrays, but it got " +
           std::to_string(operands.size()));
  }
  std::vector<Term> terms;
  size_t start = 0;
  for (const Variable& array : operands) {
    const std::string subscripts = inputs.substr(start, inputs.find(',', start) - start);
    start += subscripts.size() + 1;
    const int64_t spare = array.rank() - std::ssize(parse_labels(subscripts, 0));
    if (spare < 0 || (spare > 0 && !has(subscripts, '.'))) {
      refuse("the subscripts '" + subscripts + "' do not fit the axes of " + type_text(array));
    }
    terms.push_back({array, parse_labels(subscripts, spare)});
  }
  return terms;
}

/// `used` is the labels of all the inputs. With no subscripts, the output has the letters used once, in order.
std::string parse_output(const std::optional<std::string>& subscripts, const std::string& used) {
  const std::string broadcast = only(std::string(kEllipsisLabels), used);
  if (!subscripts) {
    std::string letters = without(used, kEllipsisLabels);
    std::erase_if(letters, [&](char label) { return std::ranges::count(used, label) > 1; });
    std::ranges::sort(letters);
    return broadcast + letters;
  }
  const std::string labels = parse_labels(*subscripts, broadcast.size());
  for (const char label : labels) {
    if (!has(used, label)) refuse(std::string("the output's subscript '") + label + "' is in no input");
    if (std::ranges::count(labels, label) > 1)
      refuse(std::string("the output has the subscript '") + label + "' twice");
  }
  return labels;
}

Integers axes_of(const Term& term, std::string_view labels) {
  Integers axes;
  for (const char label : labels) axes.push_back(static_cast<int64_t>(term.labels.find(label)));
  return axes;
}

Sizes sizes_of(const LabelSizes& sizes, std::string_view labels) {
  Sizes result;
  for (const char label : labels) result.push_back(sizes.at(label));
  return result;
}

/// Takes diagonals until no label repeats.
Term with_distinct_labels(Term term) {
  for (int first = 0; first < term.array.rank();) {
    const char label = term.labels[first];
    const size_t repeat = term.labels.find(label, first + 1);
    if (repeat == std::string::npos) {
      ++first;
      continue;
    }
    const Size size = term.array.size(first);
    const Variable square = require_equal(moved(term.array, static_cast<int>(repeat), first + 1), size,
                                          term.array.size(static_cast<int>(repeat)),
                                          std::string("the axes '") + label + "' of one array must have one size");
    term.array = gathered(merged(square, first, first + 2), iota(square.program(), size) * to_operand(size + 1), first);
    term.labels.erase(repeat, 1);
  }
  return term;
}

Term summed_except(const Term& term, std::string_view kept) {
  const Integers axes = axes_of(term, without(term.labels, kept));
  if (axes.empty()) return term;
  return {sum(term.array, {.axis = axes, .dtype = term.array.dtype()}), only(term.labels, kept)};
}

/// The product of two terms, summed over every label that is not `needed`.
Term contract(const Term& first, const Term& second, const std::string& needed, const LabelSizes& sizes) {
  const Term a = summed_except(first, needed + second.labels);
  const Term b = summed_except(second, needed + first.labels);
  const std::string shared = only(a.labels, b.labels);
  const std::string batch = only(shared, needed);
  const std::string inner = without(shared, needed);
  const std::string rows = without(a.labels, shared);
  const std::string columns = without(b.labels, shared);

  const auto as_matrices = [&](const Term& term, const std::string& down, const std::string& across) {
    const Sizes matrix{product(sizes_of(sizes, down)), product(sizes_of(sizes, across))};
    return reshaped(permuted(term.array, axes_of(term, batch + down + across)), joined(sizes_of(sizes, batch), matrix));
  };
  const Variable left = as_matrices(a, rows, inner);
  const Variable right = as_matrices(b, inner, columns);
  const std::string labels = batch + rows + columns;
  return {reshaped(inner.empty() ? left * right : matmul(left, right), sizes_of(sizes, labels)), labels};
}

/// The labels that the output, or a term other than these two, still has.
std::string needed_beyond(const std::vector<Term>& terms, size_t i, size_t j, std::string output) {
  for (size_t other = 0; other < terms.size(); ++other) {
    if (other != i && other != j) output += terms[other].labels;
  }
  return output;
}

/// The two terms with the smallest product. Taking those first keeps a chain from making a huge intermediate.
std::pair<size_t, size_t> cheapest_pair(const std::vector<Term>& terms, const std::string& output,
                                        const LabelSizes& sizes) {
  constexpr int64_t kGuessForUnknownSize = 64;
  std::optional<double> least;
  std::pair<size_t, size_t> best;
  for (size_t j = 1; j < terms.size(); ++j) {
    for (size_t i = 0; i < j; ++i) {
      const std::string labels = terms[i].labels + without(terms[j].labels, terms[i].labels);
      double elements = 1;
      for (const Size& size : sizes_of(sizes, only(labels, needed_beyond(terms, i, j, output)))) {
        elements *= static_cast<double>(size.known().value_or(kGuessForUnknownSize));
      }
      if (least && *least <= elements) continue;
      least = elements;
      best = {i, j};
    }
  }
  return best;
}

/// The size of each label. An axis of size 1 broadcasts, as in NumPy.
LabelSizes measure(const std::vector<Term>& terms) {
  LabelSizes sizes;
  for (const Term& term : terms) {
    for (int axis = 0; axis < term.array.rank(); ++axis) {
      const char label = term.labels[axis];
      Size& size = sizes.try_emplace(label, 1).first->second;
      const int64_t before = size.known().value_or(1);
      const int64_t here = term.array.shape()[axis];
      if (before != 1 && here != 1 && here != kUnknown && here != before) {
        refuse("the subscript '" + (has(kEllipsisLabels, label) ? "..." : std::string(1, label)) + "' has size " +
               std::to_string(before) + " in one array, and " + std::to_string(here) + " in another");
      }
      size = broadcast_size(size, term.array.size(axis));
    }
  }
  return sizes;
}

}  // namespace

Variable einsum(const std::string& equation, const Variables& operands, Location location) {
  const Site site("einsum", location);
  const std::string text = without(equation, " ");
  const size_t arrow = text.find("->");
  std::vector<Term> terms = parse_inputs(text.substr(0, arrow), promoted(operands));
  numeric(terms.front().array.dtype());
  std::string used;
  for (const Term& term : terms) used += term.labels;
  const std::string output =
      parse_output(arrow == std::string::npos ? std::nullopt : std::optional(text.substr(arrow + 2)), used);

  std::ranges::transform(terms, terms.begin(), with_distinct_labels);
  const LabelSizes sizes = measure(terms);
  for (Term& term : terms) term.array = broadcast_to(term.array, sizes_of(sizes, term.labels));
  while (terms.size() > 1) {
    const auto [i, j] = cheapest_pair(terms, output, sizes);
    terms[i] = contract(terms[i], terms[j], needed_beyond(terms, i, j, output), sizes);
    terms.erase(terms.begin() + static_cast<std::ptrdiff_t>(j));
  }
  const Term result = summed_except(terms.front(), output);
  return permuted(result.array, axes_of(result, output));
}

}  // namespace refluent
