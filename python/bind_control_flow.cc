#include "control_flow/control_flow.h"
#include "control_flow/static_rnn.h"
#include "ops/creation.h"
#include "ops/elementwise.h"
#include "ops/support.h"
#include "python/binding.h"

namespace refluent::python {
namespace {

nb::object as_list(nb::handle value) { return is_list_or_tuple(value) ? nb::borrow(value) : nb::make_tuple(value); }

/// A function that the user passed in, which builds part of the call's program.
class Callback {
 public:
  explicit Callback(const Argument& function) : function_(function), source_(ir::Site::current()) {
    if (PyCallable_Check(function.value.ptr()) == 0) function.refuse("a function");
  }

  template <typename... Arguments>
  nb::object operator()(const Arguments&... arguments) const {
    return spread(nb::make_tuple(arguments...));
  }

  /// Calls it with each item as an argument.
  nb::object spread(nb::handle arguments) const {
    struct Reopened {
      explicit Reopened(const Program& opened) : program(opened) { enter_program(program); }
      ~Reopened() { leave_program(program); }
      Program program;
    } const reopened(function_.call.program());
    return function_.value(*arguments);
  }

  /// Calls it with the list or, if it cannot take just one argument, with the items.
  nb::object with_list(const Variables& arguments) const {
    const nb::object list = nb::cast(arguments);
    try {
      nb::module_::import_("inspect").attr("signature")(function_.value).attr("bind")(list);
    } catch (const nb::python_error& error) {
      if (error.matches(PyExc_TypeError)) return spread(list);
      if (!error.matches(PyExc_ValueError)) throw;  // That one only says that it has no signature.
    }
    return (*this)(list);
  }

  /// One result, a list of them or None. A number takes the type of its counterpart in `like`, if it has one.
  Variables results(nb::handle returned, const Variables& like = {}) const {
    const ir::Site site(source_);
    if (returned.is_none()) return {};
    Variables variables;
    for (const nb::handle item : as_list(returned)) {
      const Argument result{item, "each result", function_.call};
      const std::optional<Number> number = as_number(result);
      if (number && variables.size() < like.size()) {
        const DType dtype = like[variables.size()].dtype();
        variables.push_back(cast(function_.call.program(), *number, Promotion{dtype, is_float(dtype)}));
      } else {
        variables.push_back(Converter<Variable>::from(result));
      }
    }
    return variables;
  }

  /// One gradient for each argument. None stands for zeros.
  Variables gradients(nb::handle returned, const Variables& arguments) const {
    const ir::Site site(source_);
    nb::list filled;
    for (const nb::handle item : as_list(returned)) {
      const bool is_zero = item.is_none() && filled.size() < arguments.size();
      filled.append(is_zero ? to_python(zeros_like(arguments[filled.size()])) : nb::borrow(item));
    }
    return results(filled, arguments);
  }

  /// The result of a loop's step.
  LoopValues loop_values(nb::handle returned, const Variables& carries) const {
    if (!is_list_or_tuple(returned) || nb::len(returned) != 2) refuse(returned, "a pair of lists: (carries, outputs)");
    return {results(returned[0], carries), results(returned[1])};
  }

  [[noreturn]] void refuse(nb::handle returned, std::string_view expected) const {
    const ir::Site site(source_);
    Argument{returned, "the result of " + std::string(function_.name), function_.call}.refuse(expected);
  }

 private:
  Argument function_;
  std::shared_ptr<const ir::Source> source_;
};

/// Lists, tuples and dictionaries, nested around variables.
class Structure {
 public:
  explicit Structure(nb::object value) : value_(std::move(value)) {
    outline_ = rebuild(
        value_, 0,
        [&](nb::handle leaf) {
          leaves_.append(leaf);
          return nb::ellipsis();
        },
        true);
  }

  nb::handle value() const { return value_; }
  const nb::list& leaves() const { return leaves_; }
  /// Whether both nest alike. A list matches a tuple.
  bool matches(const Structure& other) const { return nb::repr(outline_).equal(nb::repr(other.outline_)); }
  std::string outline() const { return nb::str(nb::repr(outline_).attr("replace")("Ellipsis", "a value")).c_str(); }

  /// The same nesting around other variables.
  nb::object around(const Variables& variables) const {
    auto next = variables.begin();
    return rebuild(value_, 0, [&](nb::handle /*leaf*/) { return to_python(*next++); }, false);
  }

 private:
  static nb::object rebuild(nb::handle value, int depth, const std::function<nb::object(nb::handle)>& replace,
                            bool as_lists) {
    constexpr int kDeepest = 32;
    if (depth > kDeepest) ir::refuse("the results nest too deeply");
    if (value.is_none()) return nb::none();
    if (nb::isinstance<nb::dict>(value)) {
      nb::dict items;
      for (const auto [key, item] : nb::borrow<nb::dict>(value))
        items[key] = rebuild(item, depth + 1, replace, as_lists);
      return items;
    }
    if (!is_list_or_tuple(value)) return replace(value);
    nb::list items;
    for (const nb::handle item : value) items.append(rebuild(item, depth + 1, replace, as_lists));
    return as_lists || nb::isinstance<nb::list>(value) ? nb::object(items) : nb::tuple(items);
  }

  nb::object value_;
  nb::list leaves_;
  nb::object outline_;
};

/// A number that one branch returns is built before the other shows which type it should have. A float beside a float
/// needs nothing, since it is weak.
void retype_number(const Variable& constant, Number number, DType dtype) {
  if (is_float(dtype) && std::holds_alternative<double>(number)) return;
  const Array converted = *ir::constant_of(ir::Access::value(ir::scalar(constant.program(), number, dtype)));
  ir::Value* value = ir::Access::value(constant);
  value->op->kind = OpKind::kConstant;
  value->op->inputs.clear();
  value->op->attributes = {{"value", converted}};
  value->type.dtype = dtype;
  value->weak = is_float(dtype);
}

nb::object build_cond(const Call& call, const Variable& flag, const Callback& if_true, const Callback& if_false) {
  std::optional<Structure> first;
  Variables first_results;
  const auto build_true = [&] {
    first.emplace(if_true());
    return first_results = if_true.results(first->leaves());
  };
  const auto site = ir::Site::current();
  const auto build_false = [&] {
    const Structure second(if_false());
    const ir::Site resumed(site);
    if (!second.matches(*first)) if_false.refuse(second.value(), "nested like that of true_fn, " + first->outline());
    Variables results = if_false.results(second.leaves());
    for (size_t i = 0; i < results.size(); ++i) {
      const auto number_in = [&](const Structure& branch) {
        return as_number({branch.leaves()[i], "each result", call});
      };
      const std::optional<Number> a = number_in(*first);
      const std::optional<Number> b = number_in(second);
      const DType dtype =
          a && b ? result_type({first_results[i], results[i]}) : (a ? results : first_results)[i].dtype();
      if (a) retype_number(first_results[i], *a, dtype);
      if (b) retype_number(results[i], *b, dtype);
    }
    return results;
  };
  const Variables results = cond(flag, build_true, build_false);
  return first->around(results);
}

/// Runs `build` on a function that calls `function`, and gives the results in the structure that it returned.
nb::object build_call(const Callback& function, const Argument& arguments,
                      const std::function<Variables(const Function&, const Variables&)>& build) {
  std::optional<Structure> returned;
  const auto body = [&](const Variables& values) {
    returned.emplace(is_list_or_tuple(arguments.value) ? function.with_list(values)
                                                       : function.spread(nb::cast(values)));
    return function.results(returned->leaves());
  };
  const Variables results = build(body, Converter<Variables>::from(arguments));
  return returned->around(results);
}

/// The class of the lists that a scan's body is given. In JAX those are values, and `2 * carry` is arithmetic, so here
/// it warns. With `warns_of_sums`, so does `carry + x`.
nb::object make_scan_list(bool warns_of_sums) {
  const nb::handle list(reinterpret_cast<PyObject*>(&PyList_Type));
  nb::object type = nb::handle(&PyType_Type)("ScanList", nb::make_tuple(list), nb::dict());
  const auto override_with_warning = [&](const char* method, const char* effect, bool only_with_its_kind) {
    const auto apply = [=](nb::handle self, nb::handle other) -> nb::object {
      if (as_variable(other) != nullptr) return nb::not_implemented();
      nb::object result = list.attr(method)(self, other);
      if (only_with_its_kind && !other.type().is(self.type())) return result;
      const Call call("scan");
      ir::caution(std::string("the body's carries and slices are Python lists, so this ") + effect +
                  ". For arithmetic take a value out first, as in `[h] = carries`.");
      return result;
    };
    type.attr(method) = nb::cpp_function(apply, nb::is_method());
  };
  for (const char* method : {"__mul__", "__rmul__", "__imul__"}) override_with_warning(method, "repeats a list", false);
  if (warns_of_sums) override_with_warning("__add__", "joins two lists", true);
  return type;
}

/// What `StaticRNN.step()` gives to `with`.
struct StepBlock {
  StaticRNN* rnn;
  nb::object owner;
};

void bind_static_rnn(nb::module_& module) {
  using nb::literals::operator""_a;
  nb::class_<StaticRNN> type(module, "StaticRNN",
                             "A `scan` that is declared piece by piece, within `with rnn.step():`.");
  nb::class_<StepBlock>(type, "Step", "The block in which one step is built.")
      .def("__enter__",
           [](const StepBlock& self) {
             const Call call("StaticRNN");
             self.rnn->begin(call.program());
           })
      .def(
          "__exit__",
          [](const StepBlock& self, const nb::args& exception) {
            const Call call("StaticRNN");
            if (!exception.empty() && !nb::handle(exception[0]).is_none()) {
              self.rnn->abandon();
            } else {
              self.rnn->end();
            }
          },
          nb::sig("def __exit__(self, *exception: object) -> None"));
  type.def(
          "__init__", [](StaticRNN* self, bool recompute) { new (self) StaticRNN({.recompute = recompute}); },
          nb::kw_only(), "recompute"_a = false,
          "With `recompute`, the gradient keeps about the square root of the steps' memories, and recomputes the rest.")
      .def(
          "step", [](nb::pointer_and_handle<StaticRNN> self) { return StepBlock{self.p, nb::borrow(self.h)}; },
          "Opens the step, for `with`.")
      .def(
          "step_input",
          [](StaticRNN& self, nb::handle sequence) {
            const Call call("step_input", {sequence});
            return self.step().input(call.get<Variable>(sequence, "sequence"));
          },
          "sequence"_a, nb::sig("def step_input(self, sequence: refluent.typing.Operand) -> refluent.Variable"),
          "This step's slice along axis 0 of the sequence.")
      .def(
          "memory",
          [](StaticRNN& self, nb::handle init) {
            const Call call("memory", {init});
            return self.step().memory(call.get<Variable>(init, "init"));
          },
          "init"_a, nb::sig("def memory(self, init: refluent.typing.Operand) -> refluent.Variable"),
          "A value that passes from step to step, starting as `init`.")
      .def(
          "update_memory",
          [](StaticRNN& self, nb::handle memory, nb::handle value) {
            const Call call("update_memory", {memory, value});
            self.step().update(call.get<Variable>(memory, "memory"), call.get<Variable>(value, "value"));
          },
          "memory"_a, "value"_a,
          nb::sig("def update_memory(self, memory: refluent.Variable, value: refluent.typing.Operand) -> None"),
          "Sets what a memory holds at the next step. Each memory needs this once.")
      .def(
          "step_output",
          [](StaticRNN& self, nb::handle value) {
            const Call call("step_output", {value});
            self.step().output(call.get<Variable>(value, "value"));
          },
          "value"_a, nb::sig("def step_output(self, value: refluent.typing.Operand) -> None"),
          "Adds an output, which is stacked over the steps.")
      .def(
          "__call__",
          [](const StaticRNN& self) {
            const Call call("StaticRNN");
            return self.outputs().size() == 1 ? nb::cast(self.output()) : nb::cast(self.outputs());
          },
          nb::sig("def __call__(self) -> typing.Any"), "The stacked output, or a list if there is not just one.");
}

}  // namespace

void bind_control_flow(nb::module_& module) {
  using OptionalVariables = std::optional<Variables>;
  bind_static_rnn(module);

  define_op(
      module, "scan",
      "body: refluent.typing.Function, init: refluent.typing.Operands | None, "
      "xs: refluent.typing.Operands | None = None, length=None, reverse=False, recompute=False",
      "Runs `body(carries, slices) -> (carries, outputs)`, all lists, along axis 0 of the sequences `xs`.\n\n"
      "It gives the last carries, and the outputs stacked in the sequences' order. With `recompute`, the gradient\n"
      "keeps about the square root of the steps' carries, and recomputes the rest.",
      [](const Call& call, const Argument& function, const Argument& init, const Argument& xs,
         const std::optional<Size>& length, bool reverse, bool recompute) {
        const Callback body(function);
        const OptionalVariables initial = Converter<OptionalVariables>::from(init);
        const OptionalVariables sequences = Converter<OptionalVariables>::from(xs);
        // Joining the two lists is a fair thing to do, unless the caller gave no lists, and so expects none.
        const auto is_bare = [](const Argument& given) {
          return !given.value.is_none() && !is_list_or_tuple(given.value);
        };
        const nb::object list = make_scan_list(is_bare(init) && is_bare(xs));
        const auto step = [&](const Variables& carries, const Variables& slices) {
          return body.loop_values(body(list(carries), list(slices)), carries);
        };
        const LoopValues result =
            scan(call.program(), step, initial.value_or(Variables()), sequences.value_or(Variables()),
                 {.length = length, .reverse = reverse, .recompute = recompute});
        return std::pair(result.carries, result.outputs);
      });

  define_op(module, "while_loop",
            "cond_fn: refluent.typing.Function, body_fn: refluent.typing.Function, loop_vars, max_iterations=None, "
            "collect=False, recompute=False, strict=False",
            "Replaces `loop_vars` by `body_fn(*loop_vars)` for as long as `cond_fn(*loop_vars)` holds, and gives the "
            "last.\n\n"
            "With `collect`, the body and the loop give `(loop_vars, outputs)`, stacked as in `scan`. Reaching\n"
            "`max_iterations` ends the loop. With `strict`, that is an error if the condition still holds.",
            [](const Call& call, const Argument& cond_fn, const Argument& body_fn, const Variables& initial,
               const std::optional<Size>& max_iterations, bool collect, bool recompute, bool strict) {
              const Callback condition(cond_fn);
              const Callback body(body_fn);
              const auto test = [&](const Variables& carries) {
                const nb::object returned = condition.spread(nb::cast(carries));
                const Variables flags = condition.results(returned);
                if (flags.size() != 1) condition.refuse(returned, "a one-element bool");
                return flags.front();
              };
              const auto step = [&](const Variables& carries) {
                const nb::object returned = body.spread(nb::cast(carries));
                return collect ? body.loop_values(returned, carries) : LoopValues{body.results(returned, carries)};
              };
              const LoopValues result =
                  while_loop(call.program(), test, step, initial,
                             {.max_iterations = max_iterations, .recompute = recompute, .strict = strict});
              return collect ? nb::cast(std::pair(result.carries, result.outputs)) : nb::cast(result.carries);
            });

  define_op(module, "cond", "flag, true_fn: refluent.typing.Function, false_fn: refluent.typing.Function",
            "Runs one branch, chosen by a one-element bool.\n\n"
            "Each takes no arguments and returns a variable, None, or lists, tuples and dictionaries of those. Their\n"
            "results agree in structure, type and rank, and may differ in size.",
            [](const Call& call, const Variable& flag, const Argument& true_fn, const Argument& false_fn) {
              return build_cond(call, flag, Callback(true_fn), Callback(false_fn));
            });

  define_op(module, "recompute", "fn: refluent.typing.Function, args: refluent.typing.Operands",
            "`fn(args)`, whose gradient recomputes the values inside it rather than keeping them.\n\n"
            "A function that needs several arguments is called as `fn(*args)`.",
            [](const Call& call, const Argument& function, const Argument& arguments) {
              return build_call(Callback(function), arguments, [&](const Function& body, const Variables& values) {
                return recompute(call.program(), body, values);
              });
            });

  define_op(module, "custom_gradient",
            "forward: refluent.typing.Function, backward: refluent.typing.Function, args: refluent.typing.Operands, *, "
            "once=False",
            "`forward(args)`, whose gradient is `backward(args, outputs, output_gradients)`.\n\n"
            "Those are all lists, and `backward` gives one gradient for each argument. A value that needs a gradient\n"
            "must be among `args`, and not captured. With `once`, a derivative of what was computed from a derivative\n"
            "goes through `forward`, as in JAX.",
            [](const Call& call, const Argument& forward, const Argument& backward_function, const Argument& arguments,
               bool once) {
              const Callback backward(backward_function);
              const auto gradient = [&](const Variables& values, const Variables& outputs, const Variables& gradients) {
                return backward.gradients(backward(values, outputs, gradients), values);
              };
              return build_call(Callback(forward), arguments, [&](const Function& body, const Variables& values) {
                return custom_gradient(call.program(), body, gradient, values, {.once = once});
              });
            });
}

}  // namespace refluent::python
