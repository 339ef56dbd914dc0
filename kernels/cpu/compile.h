// The CPU's kernels, by the work that they do.
#pragma once

#include <optional>

#include "kernels/cpu/thread_pool.h"
#include "kernels/device.h"

namespace refluent::kernels::cpu {

/// Kernels may outlive their device, so they share its threads.
using Pool = std::shared_ptr<ThreadPool>;

/// Its arithmetic is interpreted unless the target has vectors.
Compiled compile_region(const Region& region, const Pool& pool, const native::Target& target = {});

// These take only requests whose inputs and output all have elements.

/// Floats only.
Compiled compile_matmul(const Request& request, const Pool& pool);
/// Any of the three. Gives nothing for a geometry that no fast kernel suits.
std::optional<Compiled> compile_convolution(const Request& request, const Pool& pool, const native::Target& target);
Compiled compile_gather(const Request& request, const Pool& pool);
Compiled compile_scatter_add(const Request& request, const Pool& pool);
Compiled compile_add_at(const Request& request, const Pool& pool);
Compiled compile_set_at(const Request& request, const Pool& pool);
Compiled compile_random(const Request& request, const Pool& pool);
/// Floats only. Gives nothing if a window is empty, or the windows are too many to list.
std::optional<Compiled> compile_window_arg_max(const Request& request, const Pool& pool);

/// For kFused.
bool has_row_kernel(const ir::Signature& call);
Compiled compile_rows(const Request& request, const Pool& pool);
Compiled compile_attention(const Request& request, const Pool& pool);

/// A kernel that calls a function with its pointers.
template <typename Function>
std::unique_ptr<Kernel> make_kernel(Function function) {
  struct Wrapper final : Kernel {
    explicit Wrapper(Function&& wrapped) : function(std::move(wrapped)) {}
    void run(std::byte* const* pointers) override { function(pointers); }
    Function function;
  };
  return std::make_unique<Wrapper>(std::move(function));
}

/// A kernel that reads and writes dense arrays only.
Compiled on_dense_arrays(const Request& request, Compiled compiled);
inline Compiled on_dense_arrays(const Request& request, std::unique_ptr<Kernel> kernel) {
  return on_dense_arrays(request, Compiled{std::move(kernel)});
}

}  // namespace refluent::kernels::cpu
