#pragma once

#include <memory>
#include <string_view>

#include "graph/ir.h"

namespace refluent::ir {

/// Reads a block as graph/printer.h writes it, into the root of a new graph:
///
///     ^(%h0: f32[8], %xs: f32[?,8]):
///       %n = shape_of(%xs, axis=0)
///       %last = scan(carry %h0, slice %xs, length=%n) {  # A comment.
///         ^(%i: i64[], %h: f32[8], %x: f32[8]):
///           %next = add(%h, %x) : f32[8]
///           yield %next
///       }
///       yield %last
///
/// Captures and result types are inferred, and checked where they are written. Only a constant, an input and a
/// parameter need their type. Errors give the line, where the text's first is `first_line`.
std::unique_ptr<Graph> parse(std::string_view text, int first_line = 1);

}  // namespace refluent::ir
