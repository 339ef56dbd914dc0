// The functions of refluent_c.h. They check what C cannot, and turn exceptions into codes.
#include <set>

#include "backward/backward.h"
#include "base/messages.h"
#include "c_api/handles.h"
#include "executor/bound_run.h"
#include "interop/importers.h"
#include "interop/state_file.h"
#include "program/builder.h"
#include "refluent_c.h"

namespace refluent::c_api {
namespace {

using execution::BoundRun;
using ir::fail;

static_assert(kMaxRank <= REFLUENT_MAX_RANK && kUnknown == REFLUENT_UNKNOWN);

constexpr auto kTypes = std::to_array<std::pair<refluent_type, DType>>({
    {REFLUENT_BOOL, DType::kBool},
    {REFLUENT_INT32, DType::kInt32},
    {REFLUENT_INT64, DType::kInt64},
    {REFLUENT_UINT32, DType::kUInt32},
    {REFLUENT_UINT64, DType::kUInt64},
    {REFLUENT_FLOAT32, DType::kFloat32},
    {REFLUENT_FLOAT64, DType::kFloat64},
    {REFLUENT_BFLOAT16, DType::kBFloat16},
    {REFLUENT_FLOAT16, DType::kFloat16},
});

DType dtype_for(refluent_type type) {
  for (const auto& [code, dtype] : kTypes) {
    if (code == type) return dtype;
  }
  fail("{} is no element type, such as REFLUENT_FLOAT32", type);
}

refluent_type code_for(DType wanted) {
  for (const auto& [code, dtype] : kTypes) {
    if (dtype == wanted) return code;
  }
  ir::refuse_dtype(wanted);
}

/// Makes descriptions, and keeps their names alive.
class Describer {
 public:
  refluent_description describe(const std::string& name, DType dtype, const Shape& shape) {
    refluent_description description{
        names_.insert(name).first->c_str(), code_for(dtype), static_cast<int>(shape.size()), {}};
    std::ranges::copy(shape, description.shape);
    return description;
  }

  refluent_description describe(const Variables& all, int index, std::string_view role) {
    if (index < 0 || index >= std::ssize(all)) fail("there is no {} {}: the model has {}", role, index, all.size());
    return describe(all[index].name(), all[index].dtype(), all[index].shape());
  }

 private:
  std::set<std::string> names_;
};

struct Model {
  Program program;
  Scope scope;
  Describer describer = {};
};

struct Call {
  Call(const Model& model, const ExecutorOptions& options) : run(model.program, model.scope, options) {}

  BoundRun run;
  Describer describer;
};

// Never destroyed, since the caller's own destructors may still free handles as the process ends.
Handles<Model>& models() {
  static auto* const handles = new Handles<Model>("model");
  return *handles;
}
Handles<Call>& calls() {
  static auto* const handles = new Handles<Call>("call");
  return *handles;
}

uintptr_t number_of(const void* handle) { return reinterpret_cast<uintptr_t>(handle); }

template <typename Handle>
Handle as_handle(uintptr_t number) {
  return reinterpret_cast<Handle>(number);  // NOLINT(performance-no-int-to-ptr): it is never followed.
}

template <typename Pointer>
Pointer* given(Pointer* pointer, std::string_view name) {
  if (pointer == nullptr) fail("'{}' is null", name);
  return pointer;
}

thread_local std::string last_message;
thread_local const char* message = "";

refluent_status failure(refluent_status status, const char* cause) noexcept {
  try {
    message = last_message.assign(cause).c_str();
  } catch (const std::bad_alloc&) {
    message = "out of memory";
  }
  return status;
}

refluent_status code_for(ErrorKind kind) {
  switch (kind) {
    case ErrorKind::kInvalid:
      return REFLUENT_ERROR_INVALID;
    case ErrorKind::kGradient:
      return REFLUENT_ERROR_GRADIENT;
    case ErrorKind::kCheck:
      return REFLUENT_ERROR_CHECK;
    case ErrorKind::kIndex:
      return REFLUENT_ERROR_INDEX;
    case ErrorKind::kMemory:
      return REFLUENT_ERROR_MEMORY;
  }
  return REFLUENT_ERROR_INTERNAL;
}

refluent_status current_failure() noexcept {
  try {
    throw;
  } catch (const HandleError& error) {
    return failure(REFLUENT_ERROR_HANDLE, error.what());
  } catch (const execution::SizeError& error) {
    return failure(REFLUENT_ERROR_SIZE, error.what());
  } catch (const Error& error) {
    return failure(code_for(error.kind()), error.what());
  } catch (const std::bad_alloc&) {
    return failure(REFLUENT_ERROR_MEMORY, "out of memory");
  } catch (const std::exception& error) {
    return failure(REFLUENT_ERROR_INTERNAL, error.what());
  } catch (...) {
    return failure(REFLUENT_ERROR_INTERNAL, "an exception of an unknown type");
  }
}

template <typename Work>
refluent_status guarded(const Work& work) noexcept {
  try {
    work();
    return REFLUENT_OK;
  } catch (...) {
    return current_failure();
  }
}

template <typename Work>
refluent_status with(refluent_model model, const Work& work) noexcept {
  return guarded([&] { models().use(number_of(model), work); });
}

template <typename Work>
refluent_status with(refluent_call call, const Work& work) noexcept {
  return guarded([&] { calls().use(number_of(call), work); });
}

void add_gradient(const Program& program, const std::string& of, const std::string& wrt, const std::string& name) {
  const ir::Site site("refluent_gradient", "", 0);
  // A label would silently hide the gradient or the value that such a name stands for.
  if (name.empty() || name.starts_with('%') || name.find("@GRAD") != std::string::npos) {
    fail("the gradient cannot be called '{}': a name cannot be empty, begin with % or hold @GRAD", name);
  }
  if (ir::Access::graph(program)->named.contains(name)) fail("the model has a value called '{}' already", name);
  Variables outputs = program.outputs();
  // A gradient may be a value that has a name already, which would be the one that is listed.
  const Variable gradient = gradients({program.var(of)}, {program.var(wrt)}).front();
  outputs.push_back(ir::emit(ir::OpKind::kIdentity, {gradient}).named(name));
  program.set_outputs(outputs);
}

}  // namespace

extern "C" {

const char* refluent_message(void) { return message; }  // NOLINT(modernize-redundant-void-arg)

refluent_status refluent_load(const char* path, const char* state, refluent_model* model) {
  return guarded([&] {
    *given(model, "model") = nullptr;
    const Scope scope;
    const Program program = load_model(given(path, "path"), scope);
    if (state != nullptr) formats::load_state(state, program, scope);
    *model = as_handle<refluent_model>(models().add(std::make_unique<Model>(program, scope)));
  });
}

refluent_status refluent_save_state(refluent_model model, const char* path) {
  return with(model, [&](const Model& self) { self.scope.save(given(path, "path")); });
}

refluent_status refluent_free_model(refluent_model model) {
  return guarded([&] { models().remove(number_of(model)); });
}

refluent_status refluent_count_inputs(refluent_model model, int* count) {
  return with(model, [&](const Model& self) { *given(count, "count") = std::ssize(self.program.inputs()); });
}

refluent_status refluent_count_outputs(refluent_model model, int* count) {
  return with(model, [&](const Model& self) { *given(count, "count") = std::ssize(self.program.outputs()); });
}

refluent_status refluent_describe_input(refluent_model model, int index, refluent_description* description) {
  return with(model, [&](Model& self) {
    *given(description, "description") = self.describer.describe(self.program.inputs(), index, "input");
  });
}

refluent_status refluent_describe_output(refluent_model model, int index, refluent_description* description) {
  return with(model, [&](Model& self) {
    *given(description, "description") = self.describer.describe(self.program.outputs(), index, "output");
  });
}

refluent_status refluent_gradient(refluent_model model, const char* of, const char* wrt, const char* name) {
  return with(model, [&](const Model& self) {
    add_gradient(self.program, given(of, "of"), given(wrt, "wrt"), given(name, "name"));
  });
}

refluent_status refluent_prepare(refluent_model model, const char* device, int threads, refluent_call* call) {
  if (call != nullptr) *call = nullptr;
  return with(model, [&](const Model& self) {
    given(call, "call");
    const ExecutorOptions options{.device = device != nullptr ? device : "cpu", .threads = threads};
    *call = as_handle<refluent_call>(calls().add(std::make_unique<Call>(self, options)));
  });
}

refluent_status refluent_free_call(refluent_call call) {
  return guarded([&] { calls().remove(number_of(call)); });
}

refluent_status refluent_feed(refluent_call call, const char* name, const void* elements, refluent_type type, int rank,
                              const int64_t* shape) {
  return with(call, [&](Call& self) {
    if (rank < 0 || rank > REFLUENT_MAX_RANK) throw execution::SizeError(fmt::format("a rank cannot be {}", rank));
    const Shape sizes = rank == 0 ? Shape() : Shape(given(shape, "shape"), given(shape, "shape") + rank);
    self.run.feed(given(name, "name"), dtype_for(type), sizes, elements);
  });
}

refluent_status refluent_fetch(refluent_call call, const char* name, void* elements, refluent_type type,
                               int64_t capacity) {
  return with(call, [&](Call& self) { self.run.fetch(given(name, "name"), dtype_for(type), capacity, elements); });
}

refluent_status refluent_run(refluent_call call) {
  return with(call, [](Call& self) { self.run.run(); });
}

refluent_status refluent_describe_result(refluent_call call, const char* name, refluent_description* description) {
  return with(call, [&](Call& self) {
    const ir::Type type = self.run.result_type(given(name, "name"));
    *given(description, "description") = self.describer.describe(name, type.dtype, type.shape);
  });
}

}  // extern "C"

}  // namespace refluent::c_api
