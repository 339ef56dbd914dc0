// Special functions, with SciPy's names. They keep their digits in the tails, and have derivatives of every order.
#pragma once

#include "ops/reduction.h"

namespace refluent::special {

/// The logarithm of the magnitude of the gamma function, its derivative, and the derivatives of that, up to order 170.
Variable gammaln(const Input& x);
Variable digamma(const Input& x);
Variable polygamma(int order, const Input& x);
/// For orders that broadcast with `x`, and have no gradient. One that is not such a number gives NaN.
Variable polygamma(const Input& orders, const Input& x);
/// The logarithm of the magnitude of the beta function.
Variable betaln(const Operand& a, const Operand& b);

/// The inverses of `erf` and `erfc`.
Variable erfinv(const Input& x);
Variable erfcinv(const Input& x);

/// The cumulative distribution of a standard normal variable, its logarithm and its inverse.
Variable ndtr(const Input& x);
Variable log_ndtr(const Input& x);
Variable ndtri(const Input& p);

/// log(p / (1 - p)), the inverse of `sigmoid`.
Variable logit(const Input& p);

/// x log(y) and x log(1 + y), which are 0 where x is 0 and y is a number.
Variable xlogy(const Operand& x, const Operand& y);
Variable xlog1py(const Operand& x, const Operand& y);

/// log(sum(exp(x))), which overflows only if its result does. Minus infinity has no say, in the gradient too.
Variable logsumexp(const Input& x, const ReduceOptions& options = {});

/// The modified Bessel functions of the first kind, of orders 0 and 1, times exp(-|x|).
Variable i0e(const Input& x);
Variable i1e(const Input& x);

}  // namespace refluent::special
