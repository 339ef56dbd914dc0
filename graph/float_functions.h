// The primitives that are smooth functions of one float. Each row makes the kind, its entry in the op table, its public
// op and its Python binding.
#pragma once

// clang-format off
/// Applies `ROW(kind, name, description)` to each.
#define REFLUENT_FLOAT_FUNCTIONS(ROW) \
  ROW(kExp, exp, "e to the power x.") \
  ROW(kExpm1, expm1, "exp(x) - 1, accurate near 0.") \
  ROW(kLog, log, "The natural logarithm.") \
  ROW(kLog1p, log1p, "log(1 + x), accurate near 0.") \
  ROW(kSqrt, sqrt, "The square root.") \
  ROW(kSin, sin, "The sine.") \
  ROW(kCos, cos, "The cosine.") \
  ROW(kTan, tan, "The tangent.") \
  ROW(kAsin, asin, "The inverse sine.") \
  ROW(kAcos, acos, "The inverse cosine.") \
  ROW(kAtan, atan, "The inverse tangent.") \
  ROW(kSinh, sinh, "The hyperbolic sine.") \
  ROW(kCosh, cosh, "The hyperbolic cosine.") \
  ROW(kTanh, tanh, "The hyperbolic tangent.") \
  ROW(kAsinh, asinh, "The inverse hyperbolic sine.") \
  ROW(kAcosh, acosh, "The inverse hyperbolic cosine.") \
  ROW(kAtanh, atanh, "The inverse hyperbolic tangent.") \
  ROW(kErf, erf, "The error function.") \
  ROW(kErfc, erfc, "1 - erf(x), accurate where that is small.") \
  ROW(kSigmoid, sigmoid, "1 / (1 + exp(-x)).")

/// Likewise, for those whose public ops are in `special`.
#define REFLUENT_SPECIAL_FUNCTIONS(ROW) \
  ROW(kGammaLn, gammaln, "The logarithm of the magnitude of the gamma function.") \
  ROW(kErfInv, erfinv, "The inverse of erf.") \
  ROW(kErfcInv, erfcinv, "The inverse of erfc, accurate where x is small.")
// clang-format on
