// Functions of float32 or float64 that are within three units in the last place everywhere, denormals included. They
// give what the C library does at zeros, infinities and NaN, and a lane's result does not depend on the other lanes.
#pragma once

#include "kernels/native/builder.h"

namespace refluent::kernels::native {

Value exp(Value x);
Value expm1(Value x);
Value tanh(Value x);
Value sigmoid(Value x);
Value sinh(Value x);
Value cosh(Value x);
Value log(Value x);
Value log1p(Value x);
Value sin(Value x);
Value cos(Value x);
Value erf(Value x);
/// Within five units.
Value erfc(Value x);

}  // namespace refluent::kernels::native
