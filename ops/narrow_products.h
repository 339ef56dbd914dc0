// What autocast does to a product. Its conversions are ordinary ops, so every transform follows.
#pragma once

#include "program/builder.h"

namespace refluent::ir {

/// Sets what `Autocast::current` gives, and returns what it gave. It refuses a type that is not narrow.
std::optional<DType> exchange_autocast(std::optional<DType> dtype);

/// `emit`, for a matrix product or a convolution that follows autocast.
Variable emit_product(OpKind kind, const Variable& a, const Variable& b, Attributes attributes = {},
                      const Sizes& sizes = {});

/// Makes a finished program as if it had been built under autocast.
void narrow_products(const Program& program, DType dtype);

}  // namespace refluent::ir
