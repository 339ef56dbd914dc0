// Arrays and element types, to and from NumPy. The buffer protocol does the work, so NumPy's headers are not needed.
#include <nanobind/ndarray.h>

#include <limits>
#include <memory>

#include "python/arguments.h"
#include "python/narrow.h"
#include "python/running.h"

namespace refluent::python {
namespace {

nb::module_ numpy() { return nb::module_::import_("numpy"); }

/// An exported buffer, which keeps its array alive and its size fixed.
struct Buffer {
  Buffer() = default;
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  ~Buffer() {
    if (view.obj == nullptr || !nb::is_alive()) return;
    const Locked lock;
    PyBuffer_Release(&view);
  }

  Py_buffer view{};
};

std::optional<DType> native_type(const Py_buffer& view) {
  const std::string_view format = view.format == nullptr ? "" : view.format;
  if (format == "f") return DType::kFloat32;
  if (format == "d") return DType::kFloat64;
  if (format == "?") return DType::kBool;
  if (format == "i" || format == "l" || format == "q") return view.itemsize == 4 ? DType::kInt32 : DType::kInt64;
  return std::nullopt;
}

/// NumPy takes any byte but 0 for true, as Pillow's are 255, but kernels count on 1.
Array with_plain_bools(const Array& array) {
  const std::span<const std::byte> bytes(array.bytes(), array.byte_size());
  std::byte all{};
  for (const std::byte byte : bytes) all |= byte;
  if (all <= std::byte{1}) return array;
  Array plain = Array::uninitialized(DType::kBool, array.shape());
  std::ranges::transform(bytes, plain.values<bool>().begin(), [](std::byte byte) { return byte != std::byte{}; });
  return plain;
}

/// The object's own elements, if they are dense, aligned and of a type that programs have. No buffer can spell
/// bfloat16, so those of a `narrow` type come as integers.
std::optional<Array> share(nb::handle object, std::optional<DType> narrow = std::nullopt) {
  if (PyObject_CheckBuffer(object.ptr()) == 0) return std::nullopt;
  auto buffer = std::make_shared<Buffer>();
  Py_buffer& view = buffer->view;
  if (PyObject_GetBuffer(object.ptr(), &view, PyBUF_C_CONTIGUOUS | PyBUF_FORMAT) != 0) {
    PyErr_Clear();
    return std::nullopt;
  }
  const std::optional<DType> dtype = narrow ? narrow : native_type(view);
  if (!dtype || reinterpret_cast<uintptr_t>(view.buf) % size_of(*dtype) != 0) return std::nullopt;
  Array array(*dtype, Shape(view.shape, view.shape + view.ndim), view.buf, std::move(buffer));
  return *dtype == DType::kBool ? with_plain_bools(array) : array;
}

bool hides_elements(nb::handle value) {
  static const nb::handle kArrayType = nb::object(numpy().attr("ndarray")).release();
  if (value.type().is(kArrayType) || !nb::isinstance(value, kArrayType)) return false;
  return nb::cast<bool>(numpy().attr("ma").attr("is_masked")(value));
}

/// Whether DLPack is the way to the object's elements. NumPy's own protocol comes first wherever it serves, because
/// only that refuses a PyTorch tensor whose negation is still to be done.
bool needs_dlpack(nb::handle value) {
  constexpr int kHost = 1;
  if (!nb::hasattr(value, "__dlpack__") || !nb::hasattr(value, "__dlpack_device__")) return false;
  return !nb::hasattr(value, "__array__") || !value.attr("__dlpack_device__")()[0].equal(nb::int_(kHost));
}

/// A NumPy array, which shares the object's elements if they lie on the host, and otherwise has a copy of them.
nb::object through_dlpack(const Argument& argument) {
  using nb::literals::operator""_a;
  try {
    try {
      return numpy().attr("from_dlpack")(argument.value);
    } catch (const nb::python_error& error) {
      if (!error.matches(PyExc_BufferError) && !error.matches(PyExc_RuntimeError)) throw;
    }
    return numpy().attr("from_dlpack")(argument.value, "device"_a = "cpu");
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_Exception) || error.matches(PyExc_MemoryError)) throw;
    ir::refuse(std::string(argument.name) + " cannot be read through DLPack: " + nb::str(error.value()).c_str());
  }
}

/// The smallest type of a program that holds the elements of a NumPy array.
DType holding_type(const Argument& argument, nb::handle array) {
  const nb::object dtype = array.attr("dtype");
  const auto kind = nb::cast<std::string>(dtype.attr("kind"));
  const auto bytes = nb::cast<int>(dtype.attr("itemsize"));
  if (kind == "b") return DType::kBool;
  if (kind == "f") return bytes <= 4 ? DType::kFloat32 : DType::kFloat64;
  if (kind == "i") return bytes <= 4 ? DType::kInt32 : DType::kInt64;
  // The types of other packages, such as bfloat16 and int4, are of no kind, but say what they convert to without loss.
  for (const DType wide : {DType::kInt32, DType::kFloat32}) {
    if (kind == "V" && nb::cast<bool>(numpy().attr("can_cast")(dtype, to_numpy(wide)))) return wide;
  }
  if (kind != "u") argument.refuse("an array of real numbers or bools");
  if (bytes == 8 && nb::bool_(numpy().attr("greater")(array, std::numeric_limits<int64_t>::max()).attr("any")())) {
    argument.refuse("within the range of int64");
  }
  return bytes < 4 ? DType::kInt32 : DType::kInt64;
}

}  // namespace

Array Converter<Array>::from(const Argument& argument) {
  if (hides_elements(argument.value)) {
    ir::refuse(std::string(argument.name) + " is a masked array. Fill it, and pass its mask as an array of its own");
  }
  if (std::optional<Array> shared = share(argument.value)) return *std::move(shared);
  if (as_variable(argument.value) != nullptr)
    argument.refuse("an array, whose elements are known before the program runs");
  if (needs_dlpack(argument.value)) return from(argument.with(through_dlpack(argument)));
  nb::object array;
  try {
    array = numpy().attr("asarray")(argument.value);
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_ValueError) && !error.matches(PyExc_TypeError)) throw;
    ir::refuse(std::string(argument.name) + " is not an array: " + nb::str(error.value()).c_str());
  }
  const nb::object dtype = to_numpy(holding_type(argument, array));
  if (std::optional<Array> shared = share(array)) return *std::move(shared);
  return share(array.attr("astype")(dtype, "C")).value();
}

Array keeping_unsigned(const Argument& argument) {
  if (std::optional<Array> shared = hides_elements(argument.value) ? std::nullopt : share(argument.value)) {
    return *std::move(shared);
  }
  if (needs_dlpack(argument.value)) return keeping_unsigned(argument.with(through_dlpack(argument)));
  const nb::object dtype = nb::getattr(argument.value, "dtype", nb::none());
  for (const DType type : {DType::kUInt32, DType::kUInt64}) {
    if (!nb::getattr(dtype, "name", nb::none()).equal(nb::str(to_string(type).c_str()))) continue;
    const nb::object bits = numpy().attr("asanyarray")(argument.value).attr("astype")(to_numpy(ir::signed_like(type)));
    return Converter<Array>::from(argument.with(bits)).bitcast(type);
  }
  return Converter<Array>::from(argument);
}

Array keeping_every_type(const Argument& argument) {
  if (hides_elements(argument.value)) return keeping_unsigned(argument);
  if (std::optional<Array> shared = share(argument.value)) return *std::move(shared);
  const nb::object name = nb::getattr(nb::getattr(argument.value, "dtype", nb::none()), "name", nb::none());
  for (const DType type : {DType::kBFloat16, DType::kFloat16}) {
    if (!name.equal(nb::str(to_string(type).c_str())) || as_variable(argument.value) != nullptr) continue;
    return share(numpy().attr("require")(argument.value, to_numpy(type), "CAE").attr("view")("uint16"), type).value();
  }
  return keeping_unsigned(argument);
}

DType Converter<DType>::from(const Argument& argument) {
  // The default, which Python's `float` also stands for, as a Python float does in an op.
  if (argument.value.is_none() || argument.value.is(nb::handle(&PyFloat_Type))) return argument.call.default_dtype();
  // NumPy knows that name only once ml_dtypes has been imported.
  if (nb::isinstance<nb::str>(argument.value) && argument.value.equal(nb::str("bfloat16"))) return DType::kBFloat16;
  try {
    const auto name = nb::cast<std::string>(numpy().attr("dtype")(argument.value).attr("name"));
    for (const ir::DTypeTraits& type : ir::kDTypes) {
      if (name == type.name) return type.dtype;
    }
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_Exception)) throw;
  }
  argument.refuse("float32, float64, bfloat16, float16, int32, int64, uint32, uint64 or bool");
}

nb::object to_numpy(DType dtype) {
  if (dtype == DType::kBFloat16) return numpy().attr("dtype")(nb::module_::import_("ml_dtypes").attr("bfloat16"));
  return numpy().attr("dtype")(to_string(dtype));
}

nb::object to_numpy(const Array& array) {
  const std::vector<size_t> shape(array.shape().begin(), array.shape().end());
  const nb::dlpack::dtype dtype = dispatch_any(
      array.dtype(), []<typename T>(T) { return nb::dtype<std::conditional_t<std::is_class_v<T>, uint16_t, T>>(); });
  auto kept = std::make_unique<Array>(array);
  const nb::capsule owner(kept.get(), [](void* pointer) noexcept { delete static_cast<Array*>(pointer); });
  std::byte* elements = kept.release()->bytes();
  nb::object result = nb::ndarray<nb::numpy>(elements, shape.size(), shape.data(), owner, nullptr, dtype).cast();
  return is_narrow(array.dtype()) ? result.attr("view")(to_numpy(array.dtype())) : result;
}

}  // namespace refluent::python
