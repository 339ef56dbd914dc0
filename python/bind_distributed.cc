#include "distributed/distributed.h"
#include "python/binding.h"
#include "transforms/distribute.h"

namespace refluent::python {

void bind_distributed(nb::module_& module) {
  define_op(module, "all_reduce", "x: refluent.Variable",
            "The sum of every rank's `x`, in a job that `mpirun` or `srun` started; and otherwise `x`.\n\n"
            "A gradient that passes through it is that of the sum of every rank's target.",
            [](const Variable& x) { return all_reduce(x); });
  define_function(module, "data_parallel",
                  "program: refluent.Program, split: collections.abc.Sequence[refluent.Variable], reduction: str | "
                  "None = None -> refluent.Program",
                  "A copy of a training program, in which each rank feeds its own rows to the inputs in `split`, and\n"
                  "every rank stores the update of the whole batch.\n\n"
                  "`reduction` is \"mean\" or \"sum\", if the program does not show how its loss combines the rows.",
                  [](const Argument& program, const Variables& split, const Argument& reduction) {
                    if (!nb::isinstance<Program>(program.value)) program.refuse("a Program");
                    DataParallelOptions options;
                    if (!reduction.value.is_none()) {
                      options.reduction =
                          choose(reduction, {"mean", "sum"}) == 0 ? RowReduction::kMean : RowReduction::kSum;
                    }
                    return data_parallel(nb::cast<Program>(program.value), split, options);
                  });
  module.def("process_index", process_index, "This process's rank, from 0.");
  module.def("process_count", process_count, "How many ranks the job has.");
}

}  // namespace refluent::python
