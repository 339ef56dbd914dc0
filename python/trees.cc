#include "python/trees.h"

namespace refluent::python {
namespace {

bool is(nb::handle type, PyTypeObject& built_in) { return type.ptr() == reinterpret_cast<PyObject*>(&built_in); }

nb::handle registration_of(nb::handle type) { return PyDict_GetItem(registered_containers().ptr(), type.ptr()); }

bool is_plain_leaf(nb::handle node) {
  return PyObject_CheckBuffer(node.ptr()) != 0 || PyFloat_Check(node.ptr()) || PyLong_Check(node.ptr()) ||
         as_variable(node) != nullptr;
}

Container open_dictionary(nb::handle node) {
  const nb::list keys = nb::borrow<nb::dict>(node).keys();
  if (PyList_Sort(keys.ptr()) != 0) {
    PyErr_Clear();
    ir::refuse(std::string("a dictionary's keys must be of one kind that sorts, but they are ") +
               nb::repr(keys).c_str());
  }
  nb::list children;
  for (const nb::handle key : keys) children.append(node[key]);
  return {children, nb::tuple(keys)};
}

void flatten_at(nb::handle node, int depth, std::vector<nb::object>& leaves, nb::list& tokens) {
  constexpr int kDeepest = 200;
  const std::optional<Container> container = open_container(node);
  if (!container) {
    leaves.push_back(nb::borrow(node));
    tokens.append(nb::handle(Py_Ellipsis));
    return;
  }
  if (depth == kDeepest) ir::refuse("containers nest at most 200 deep, and none can hold itself");
  const nb::handle functions = registration_of(node.type());
  tokens.append(functions.is_valid() && nb::len(functions) > 2 ? nb::object(functions[2]) : nb::borrow(node.type()));
  tokens.append(container->details);
  tokens.append(nb::len(container->children));
  for (const nb::handle child : container->children) flatten_at(child, depth + 1, leaves, tokens);
}

nb::object unflatten_at(const nb::tuple& tokens, size_t& place, const std::function<nb::object()>& next_leaf) {
  const nb::object type = tokens[place++];
  if (type.is(nb::handle(Py_Ellipsis))) return next_leaf();
  const nb::object details = tokens[place++];
  nb::list children;
  for (auto left = nb::cast<size_t>(tokens[place++]); left > 0; --left) {
    children.append(unflatten_at(tokens, place, next_leaf));
  }
  if (is(type, PyList_Type)) return children;
  if (is(type, PyTuple_Type)) return nb::tuple(children);
  if (type.is(nb::none().type())) return nb::none();
  if (is(type, PyDict_Type)) {
    nb::dict items;
    for (size_t i = 0; i < children.size(); ++i) items[details[i]] = children[i];
    return items;
  }
  const nb::handle functions = registration_of(type);
  return functions.is_valid() ? functions[1](details, nb::tuple(children)) : type(*children);
}

}  // namespace

nb::dict& registered_containers() {
  // Never destroyed, since Python may have ended first.
  static auto* const containers = new nb::dict();
  return *containers;
}

std::optional<Container> open_container(nb::handle node) {
  const nb::handle type = node.type();
  if (is(type, PyTuple_Type) || is(type, PyList_Type)) return Container{nb::borrow(node), nb::none()};
  if (is(type, PyDict_Type)) return open_dictionary(node);
  if (node.is_none()) return Container{nb::tuple(), nb::none()};
  if (const nb::handle functions = registration_of(type); functions.is_valid()) {
    const nb::object parts = functions[0](node);
    if (!is_list_or_tuple(parts) || nb::len(parts) != 2) {
      ir::refuse(std::string("the flatten function of ") + nb::type_name(type).c_str() +
                 " must give a pair: (children, details)");
    }
    return Container{nb::tuple(nb::object(parts[0])), parts[1]};
  }
  if (PyTuple_Check(node.ptr()) && nb::hasattr(type, "_fields")) return Container{nb::borrow(node), nb::none()};
  const nb::handle adopt = registration_of(nb::none());
  if (!adopt.is_valid() || is_plain_leaf(node)) return std::nullopt;
  adopt(node);
  return registration_of(type).is_valid() ? open_container(node) : std::nullopt;
}

void flatten(nb::handle tree, std::vector<nb::object>& leaves, nb::list& tokens) {
  flatten_at(tree, 0, leaves, tokens);
}

nb::object unflatten(const nb::tuple& tokens, const std::function<nb::object()>& next_leaf) {
  size_t place = 0;
  return unflatten_at(tokens, place, next_leaf);
}

}  // namespace refluent::python
