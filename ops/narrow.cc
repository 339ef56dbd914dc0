#include "ops/narrow.h"

#include "ops/elementwise.h"
#include "ops/support.h"

namespace refluent::inline ops {

Variable at_least_float32(const Variable& x) { return x.valid() ? cast(x, ir::widened(x.dtype())) : x; }

Variables rounded_once(const Variables& operands, const std::function<Variables(const Variables&)>& compute) {
  std::vector<Operand> floats;
  Variables wide;
  for (const Variable& x : operands) {
    if (x.valid() && is_float(x.dtype())) floats.emplace_back(x);
    wide.push_back(at_least_float32(x));
  }
  const DType dtype = result_type(floats);
  Variables results = compute(wide);
  for (Variable& result : results) {
    if (is_narrow(dtype) && is_float(result.dtype())) result = cast(result, dtype);
  }
  return results;
}

}  // namespace refluent::inline ops
