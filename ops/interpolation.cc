#include "ops/interpolation.h"

#include <limits>

#include "ops/elementwise.h"
#include "ops/reduction.h"
#include "ops/searching.h"
#include "ops/support.h"

namespace refluent {

Variable interp(const Operand& x, const Input& xp, const Input& fp, const InterpOptions& options) {
  const Site site("interp", xp.location);
  const std::string mismatch =
      "xp and fp must be vectors of one length, not " + type_text(xp) + " and " + type_text(fp);
  if (xp.rank() != 1 || fp.rank() != 1) refuse(mismatch);
  if (xp.shape()[0] == 0) refuse("it needs at least one point");
  const Program program = xp.program();
  const Promotion type = float_promotion(program, {x, xp, fp});
  // Large integers, such as times, keep their digits until they have been subtracted.
  const bool has_integers = !is_float(xp.dtype()) || (!x.number && !is_float(x.variable.dtype()));
  const Promotion exact = has_integers ? Promotion{DType::kFloat64} : type;
  const Variable at = cast(program, x, exact);
  const Variable given = cast(program, xp, exact);
  const Variable points = check(given, !(diff(given) < 0), "xp must ascend");
  const Variable values = require_equal(cast(program, fp, type), fp.size(0), xp.size(0), mismatch);

  const Variable last = (xp.size(0) - 1).in(program);
  const Variable after = minimum(maximum(searchsorted(points, at, {.side = Side::kRight}), 1), last);
  const Variable before = maximum(after - 1, 0);
  const Variable start = gathered(points, before, 0);
  const Variable end = gathered(points, after, 0);
  const Variable low = gathered(values, before, 0);
  const Variable high = gathered(values, after, 0);
  const Variable share =
      cast(program, where((end == start) | isinf(start), 1, (at - start) / where(end == start, 1, end - start)), type);
  // Measuring from the nearer end gives each point its own value exactly.
  const Variable rise = high - low;
  const Variable line = where(share <= 0.5, low + (share * rise), high - ((1 - share) * rise));
  const Variable flat = where(at == start, low, where((at == end) | (low == high), high, line));
  const Variable inside = where(isnan(at), std::numeric_limits<double>::quiet_NaN(), where(isfinite(rise), line, flat));
  return where(at < start, options.left.value_or(low), where(at > end, options.right.value_or(high), inside));
}

}  // namespace refluent
