// bfloat16 and float16 are storage. An op on them is the same op on float32, whose results are rounded to the nearest.
// Each op rounds, whatever it is fused with, so that a value which is computed again is the same value.
//
// After this pass, a device meets a narrow type only in
// - a region's kAsType from float32 or to it, and the inputs and stored outputs of regions, which include plain copies;
// - kGather and kSetAt, which only move elements;
// - the kMatmul and convolutions for which it `has_narrow_product`.
#pragma once

#include "kernels/device.h"

namespace refluent::passes {

/// It must come last: it gives each region conversions of its own, which any other pass would merge.
void widen_narrow_floats(ir::Graph& function, const kernels::Device& device);

}  // namespace refluent::passes
