#include "distributed/distributed.h"
#include "python/binding.h"

namespace refluent::python {

void bind_distributed(nb::module_& module) {
  define_op(module, "all_reduce", "x: refluent.Variable",
            "The sum of every rank's `x`, in a job that `mpirun` or `srun` started; and otherwise `x`.\n\n"
            "A gradient that passes through it is that of the sum of every rank's target.",
            [](const Variable& x) { return all_reduce(x); });
  module.def("process_index", process_index, "This process's rank, from 0.");
  module.def("process_count", process_count, "How many ranks the job has.");
}

}  // namespace refluent::python
