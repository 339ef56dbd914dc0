// A `max_norm` is a positive number, or a float variable of one element.
#pragma once

#include "program/variable.h"

namespace refluent::nn {

/// Scales x down, if the Euclidean norm of all its elements is over `max_norm`, so that it has that norm.
Variable clip_by_norm(const Input& x, const Operand& max_norm);

/// The Euclidean norm of all the elements of all the values, in the widest of their types.
Variable global_norm(const Variables& values, Location location = Location::current());

/// Scales all the values down by one factor, if their global norm is over `max_norm`, so that they have that norm.
Variables clip_by_global_norm(const Variables& values, const Operand& max_norm);

}  // namespace refluent::nn
