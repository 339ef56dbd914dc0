#include "distributed/distributed.h"

#include "kernels/communicator.h"
#include "program/builder.h"

namespace refluent {

Variable all_reduce(const Input& x) {
  const ir::Site site("all_reduce", x.location);
  return ir::emit(ir::OpKind::kAllReduce, {x});
}

int process_index() { return kernels::communicator().rank(); }

int process_count() { return kernels::communicator().size(); }

}  // namespace refluent
