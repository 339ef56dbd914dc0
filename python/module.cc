#include <string>

#include "base/error.h"
#include "python/bind_inspect.h"
#include "python/bind_stages.h"
#include "python/binding.h"
#include "python/running.h"

namespace refluent::python {
namespace {

/// The package's exception classes. Its module keeps them alive.
struct Exceptions {
  nb::handle error;
  nb::handle gradient_error;
};

nb::object add_exception(nb::module_& module, const std::string& name, const char* doc, nb::handle base) {
  nb::object type = nb::steal(PyErr_NewExceptionWithDoc(("refluent." + name).c_str(), doc, base.ptr(), nullptr));
  if (!type.is_valid()) throw nb::python_error();
  module.attr(name.c_str()) = type;
  return type;
}

/// A message may quote a damaged file, so it need not be valid UTF-8.
nb::object decoded(const std::string& message) {
  return nb::steal(PyUnicode_DecodeUTF8(message.data(), std::ssize(message), "backslashreplace"));
}

void bind_errors(nb::module_& module) {
  static Exceptions exceptions;
  exceptions.error =
      add_exception(module, "Error", "Anything that Refluent refuses. The message names the cause.", PyExc_Exception);
  exceptions.gradient_error =
      add_exception(module, "GradientError", "A gradient that does not exist, or would be wrong.", exceptions.error);
  nb::register_exception_translator([](const std::exception_ptr& thrown, void* /*payload*/) {
    try {
      std::rethrow_exception(thrown);
    } catch (const GradientError& error) {
      PyErr_SetObject(exceptions.gradient_error.ptr(), decoded(error.what()).ptr());
    } catch (const Error& error) {
      PyErr_SetObject(exceptions.error.ptr(), decoded(error.what()).ptr());
    }
  });

  const nb::handle category =
      add_exception(module, "GradientWarning", "A parameter that a backward pass skipped.", PyExc_UserWarning);
  set_warning_handler([category](const std::string& message) {
    const Locked lock;
    if (PyErr_WarnFormat(category.ptr(), 1, "%U", decoded(message).ptr()) != 0) throw nb::python_error();
  });
  ir::set_caution_handler([](const std::string& message) {
    const Locked lock;
    if (PyErr_WarnFormat(PyExc_UserWarning, 1, "%U", decoded(message).ptr()) != 0) throw nb::python_error();
  });
}

void bind_package(nb::module_& module) {
  // Classes and submodules take their names from this, and users know them as `refluent.Program` and `refluent.nn`.
  module.attr("__name__") = "refluent";

  watch_interpreter();
  bind_errors(module);
  bind_variable(module);
  bind_program(module);
  bind_elementwise(module);
  bind_arrays(module);
  bind_reductions(module);
  bind_linalg(module);
  bind_special(module);
  bind_methods(module);
  bind_control_flow(module);
  bind_backward(module);
  bind_distributed(module);
  bind_executor(module);
  bind_func(module);
  bind_gradient_check(module);
  bind_inspect(module);
  bind_stages(module);
  bind_importers(module);
  bind_nn(module);
  bind_optim(module);
  bind_exporters(module);
  bind_copies(module);
}

}  // namespace
}  // namespace refluent::python

NB_MODULE(_core, module) { refluent::python::bind_package(module); }
