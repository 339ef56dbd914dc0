// Small solves and factorisations, as scalar code with no branch. They pivot and fail as LAPACK's do.
#include <limits>

#include "kernels/matrix_errors.h"
#include "lowering/native/ops.h"

namespace refluent::execution {
namespace {

using native::Value;
using native::Values;
using Rows = std::vector<Values>;
using enum ir::OpKind;

constexpr int64_t kMostTerms = 600;

/// One matrix of a stack.
class Member {
 public:
  Member(const UnrolledOp& op, const std::vector<Elements>& operands, int64_t number, int64_t members)
      : op_(op), operands_(operands), number_(number), members_(members) {}

  std::vector<Rows> results() const {
    const ir::Attributes& attributes = op_.op.attributes;
    if (op_.op.kind == kCholesky) return {cholesky(matrix(0))};
    if (op_.op.kind == kLu) return lu(matrix(0));
    if (op_.op.kind == kSolve) return {solve(matrix(1), matrix(2)[0], matrix(3), attributes.flag("transpose"))};
    return {substitute(matrix(0), matrix(1), attributes.flag("upper"), attributes.flag("transpose"),
                       attributes.flag("unit"))};
  }

 private:
  Rows matrix(size_t operand) const {
    const Elements& all = operands_[operand];
    const int64_t count = all.size() / members_;
    const int64_t columns = op_.operands[operand].shape().back();
    Rows rows(count / columns);
    for (int64_t i = 0; i < count; ++i)
      rows[i / columns].push_back(op_.unroller.scalar(all.dtype, all.lanes[(number_ * count) + i]));
    return rows;
  }

  Value integer(size_t number) const { return op_.builder().splat({native::Element::kInt64}, number); }

  void fail_if(Value mask, const Error& error) const {
    op_.fail_if(op_.builder().any(mask), kernels::in_stack(error, number_, members_));
  }

  Rows cholesky(const Rows& a) const {
    const Value zero = like(a[0][0], 0);
    Rows lower(a.size(), Values(a.size(), zero));
    Value is_sound;
    const auto fail_unless = [&](Value holds, const Error& error) {
      if (!op_.op.attributes.flag("lenient")) return fail_if(~holds, error);
      is_sound = is_sound.valid() ? is_sound & holds : holds;
    };
    for (size_t j = 0; j < a.size(); ++j) {
      for (size_t i = j; i < a.size(); ++i) {
        Value rest = i == j ? a[i][j] : a[i][j] + ((a[j][i] - a[i][j]) * like(zero, 0.5));
        for (size_t k = 0; k < j; ++k) rest = multiply_subtract(lower[i][k], lower[j][k], rest);
        if (i == j) {
          fail_unless(magnitude(rest) < like(zero, std::numeric_limits<double>::infinity()),
                      kernels::matrix_not_finite());
          fail_unless(zero < rest, kernels::indefinite_matrix(static_cast<int64_t>(j) + 1));
        }
        lower[i][j] = i == j ? op_.builder().emit(native::Operation::kSquareRoot, {rest}) : rest / lower[j][j];
      }
    }
    if (!is_sound.valid()) return lower;
    for (Values& row : lower) {
      for (Value& element : row)
        element = select(is_sound, element, like(zero, std::numeric_limits<double>::quiet_NaN()));
    }
    return lower;
  }

  std::vector<Rows> lu(Rows a) const {
    const size_t columns = a[0].size();
    // Each row carries its number as a further column.
    for (size_t i = 0; i < a.size(); ++i) a[i].push_back(integer(i));
    Value sign = integer(1);
    for (size_t k = 0; k < std::min(a.size() - 1, columns); ++k) {
      Value greatest = magnitude(a[k][k]);
      Value pivot = integer(k);
      for (size_t i = k + 1; i < a.size(); ++i) {
        const Value wins = greatest < magnitude(a[i][k]);
        pivot = select(wins, integer(i), pivot);
        greatest = select(wins, magnitude(a[i][k]), greatest);
      }
      sign = select(equal(pivot, integer(k)), sign, negated(sign));
      const Values displaced = a[k];
      for (size_t i = k + 1; i < a.size(); ++i) {
        const Value is_pivot = equal(pivot, integer(i));
        for (size_t j = 0; j <= columns; ++j) {
          a[k][j] = select(is_pivot, a[i][j], a[k][j]);
          a[i][j] = select(is_pivot, displaced[j], a[i][j]);
        }
      }
      // Beneath a pivot of zero there are only zeros.
      const Value divisor = select(equal(a[k][k], like(greatest, 0)), like(greatest, 1), a[k][k]);
      for (size_t i = k + 1; i < a.size(); ++i) {
        a[i][k] = a[i][k] / divisor;
        for (size_t j = k + 1; j < columns; ++j) a[i][j] = multiply_subtract(a[i][k], a[k][j], a[i][j]);
      }
    }
    Values order;
    for (Values& row : a) {
      order.push_back(row.back());
      row.pop_back();
    }
    return {a, {order}, {{sign}}};
  }

  Rows substitute(const Rows& a, Rows x, bool upper, bool transposed, bool unit) const {
    const size_t side = a.size();
    for (size_t i = 0; i < side && !unit; ++i)
      fail_if(equal(a[i][i], like(a[i][i], 0)), kernels::singular_matrix(static_cast<int64_t>(i)));
    const auto place = [&](size_t step) { return upper == transposed ? step : side - 1 - step; };
    for (size_t step = 0; step < side; ++step) {
      const size_t i = place(step);
      for (size_t column = 0; column < x[i].size(); ++column) {
        Value& own = x[i][column];
        for (size_t earlier = 0; earlier < step; ++earlier) {
          const size_t j = place(earlier);
          own = multiply_subtract(transposed ? a[j][i] : a[i][j], x[j][column], own);
        }
        if (!unit) own = own / a[i][i];
      }
    }
    return x;
  }

  // An order that is no permutation can pick wrong rows, but no wrong address.
  Rows reordered(const Rows& rows, const Values& order, bool back) const {
    Rows moved(rows.size(), rows[0]);
    for (size_t i = 0; i < rows.size(); ++i) {
      for (size_t from = 1; from < rows.size(); ++from) {
        const Value picks = back ? equal(order[from], integer(i)) : equal(order[i], integer(from));
        for (size_t j = 0; j < rows[i].size(); ++j) moved[i][j] = select(picks, rows[from][j], moved[i][j]);
      }
    }
    return moved;
  }

  Rows solve(const Rows& factors, const Values& order, const Rows& b, bool transposed) const {
    const auto with = [&](bool upper, const Rows& x) { return substitute(factors, x, upper, transposed, !upper); };
    if (transposed) return reordered(with(false, with(true, b)), order, true);
    return with(true, with(false, reordered(b, order, false)));
  }

  const UnrolledOp& op_;
  const std::vector<Elements>& operands_;
  int64_t number_, members_;
};

}  // namespace

Tensors unroll_matrices(const UnrolledOp& op) {
  const ir::OpKind kind = op.op.kind;
  if (kind != kCholesky && kind != kLu && kind != kSolve && kind != kSolveTriangular) return {};
  const Shape& shape = op.operands[0].shape();
  const int64_t count = element_count(op.type().shape);
  if (count == 0 || count > kMostTerms / shape.back()) return {};
  std::vector<Elements> operands(op.operands.size());
  for (size_t i = kind == kSolve ? 1 : 0; i < operands.size(); ++i) operands[i] = op.elements(i);
  const int64_t members = element_count({shape.begin(), shape.end() - 2});
  std::vector<Lanes> lanes(op.op.outputs.size());
  for (int64_t member = 0; member < members; ++member) {
    const std::vector<Rows> results = Member(op, operands, member, members).results();
    for (size_t i = 0; i < lanes.size(); ++i) {
      for (const Values& row : results[i]) {
        for (const Value element : row) lanes[i].push_back({element.node});
      }
    }
  }
  Tensors results;
  for (const ir::Value* output : op.op.outputs)
    results.push_back(Unroller::tensor({output->type.dtype, std::move(lanes[output->index])}, output->type.shape));
  return results;
}

}  // namespace refluent::execution
