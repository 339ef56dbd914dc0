// The gradients of factorisations and solves. They are written with solves, so that every order follows.
#pragma once

#include "backward/rules.h"

namespace refluent::ir {

Variables cholesky_rule(const Vjp& v);
Variables lu_rule(const Vjp& v);
Variables qr_rule(const Vjp& v);
Variables eigh_rule(const Vjp& v);
Variables svd_rule(const Vjp& v);
/// For kSolve and kSolveTriangular.
Variables solve_rule(const Vjp& v);

}  // namespace refluent::ir
