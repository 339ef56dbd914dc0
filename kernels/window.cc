#include "kernels/window.h"

namespace refluent::kernels {

WindowGeometry::WindowGeometry(const ir::Attributes& attributes, const Shape& input, const Shape& extent,
                               const Shape& output) {
  const ir::Integers& strides = attributes.integers("strides");
  const ir::Integers& padding = attributes.integers("padding");
  const size_t rank = strides.size();
  for (size_t i = 0; i < rank; ++i) {
    axes[axes.size() - rank + i] = {.input = input[input.size() - rank + i],
                                    .output = output[output.size() - rank + i],
                                    .extent = extent[extent.size() - rank + i],
                                    .stride = strides[i],
                                    .dilation = attributes.integers("dilations")[i],
                                    .before = padding[i],
                                    .after = padding[rank + i]};
  }
}

}  // namespace refluent::kernels
