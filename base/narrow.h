// Converts many elements at once between float32 and a narrow type, to which it rounds as `NarrowFloat` does.
#pragma once

#include "base/type.h"

namespace refluent::ir {

template <int kExponentBits>
void convert_all(const float* from, NarrowFloat<kExponentBits>* to, int64_t count);

template <int kExponentBits>
void convert_all(const NarrowFloat<kExponentBits>* from, float* to, int64_t count);

}  // namespace refluent::ir
