// Runs a device's kernels on guarded memory, to compare them with the reference.
#pragma once

#include <functional>
#include <random>

#include "kernels/device.h"

namespace refluent::kernels::testing {

inline constexpr std::array kDTypes = {DType::kBool, DType::kInt32, DType::kInt64, DType::kFloat32, DType::kFloat64};

/// Seeded test data.
class Draw {
 public:
  explicit Draw(uint64_t seed) : engine_(seed) {}

  /// From `least` to `most`, both included.
  int64_t integer(int64_t least, int64_t most) { return least + static_cast<int64_t>(engine_() % (most - least + 1)); }
  bool chance(double probability) { return real() < probability; }
  template <typename T>
  T pick(const std::vector<T>& choices) {
    return choices[integer(0, std::ssize(choices) - 1)];
  }

  /// Small values. A share of them are replaced by the type's limits, zeros, infinities, denormals and NaN.
  Array array(DType dtype, const Shape& shape, double special_share = 0);
  Array indices(const Shape& shape, int64_t size);

  /// Strides with no two elements at one place: dense, permuted, with gaps, or reversed.
  Strides strides(const Shape& shape, bool may_reverse);

 private:
  double real() { return static_cast<double>(engine_() >> 11U) * 0x1p-53; }

  std::mt19937_64 engine_;
};

/// Calls `test` with the CPU device on each instruction set that this processor has, with one thread and with three.
/// With REFLUENT_DEVICE=cuda it is given the GPU instead, for which the tests that are tagged [cpu] are not meant.
void for_each_device(const std::function<void(Device&)>& test);

/// How many of `count` random cases to try: all, or one in REFLUENT_THINNING. A GPU compiles a program for each.
int thinned(int count);

/// Each of these fails the test if the kernel changes any byte but its outputs' and its own memory's, or if a second
/// run gives other results. On a stream, the second is a recording.

/// `in_place` maps an output to the input whose memory it takes, or to -1. An output has size 1 where it is reduced.
std::vector<Array> run(Device& device, const Region& region, const std::vector<Array>& inputs,
                       const std::vector<int>& in_place = {});

/// Lays the inputs out as the kernel asks. An update is given its base as its output.
std::vector<Array> run(Device& device, const Request& request, const std::vector<Array>& inputs);

/// A request for an op on `inputs`, with random strides and random invariants.
Request make_request(Draw& draw, ir::OpKind kind, const std::vector<Array>& inputs, const ir::Attributes& attributes);

/// The elements must be equal, or both NaN.
void require_equal(const Array& actual, const Array& expected);

/// For float sums. `magnitude` is the sum of the terms' absolute values, which bounds what rounding can do.
void require_close(const Array& actual, const Array& expected, const Array& magnitude);

/// Compares the device with the reference on a product, a convolution or a scatter: a sum of terms.
void check_sum_of_terms(Device& device, const Request& request, const std::vector<Array>& inputs);

}  // namespace refluent::kernels::testing
