#include "python/device_arrays.h"

#include <nanobind/ndarray.h>

#include "base/error.h"
#include "executor/device_arrays.h"
#include "python/binding.h"
#include "python/running.h"

namespace refluent::python {
namespace {

using nb::literals::operator""_a;
using nb::dlpack::dtype_code;

constexpr int kHost = nb::device::cpu::value;
constexpr int kCuda = nb::device::cuda::value;
// Two of DLPack's numbers for streams.
constexpr intptr_t kDefaultStream = 1;
constexpr intptr_t kNoStream = -1;

struct DeviceArray {
  Array array;
};

nb::dlpack::dtype dlpack_type(DType dtype) {
  const dtype_code of_float = dtype == DType::kBFloat16 ? dtype_code::Bfloat : dtype_code::Float;
  const dtype_code of_integer = is_unsigned(dtype) ? dtype_code::UInt : dtype_code::Int;
  const dtype_code code = is_float(dtype) ? of_float : is_integer(dtype) ? of_integer : dtype_code::Bool;
  return {static_cast<uint8_t>(code), static_cast<uint8_t>(8 * size_of(dtype)), 1};
}

bool is_on_our_gpu(nb::handle value) {
  // Most are NumPy's arrays.
  if (PyObject_CheckBuffer(value.ptr()) != 0 && !nb::hasattr(value, "__cuda_array_interface__")) return false;
  if (!nb::hasattr(value, "__dlpack__") || !nb::hasattr(value, "__dlpack_device__")) return false;
  const nb::object device = value.attr("__dlpack_device__")();
  if (!device[0].equal(nb::int_(kCuda))) return false;
  try {
    return device[1].equal(nb::int_(kernels::cuda_exchange().device_number()));
  } catch (const Error&) {
    return false;  // With no plug-in, its own library can still copy it to the host.
  }
}

std::optional<Array> share(const nb::ndarray<nb::ro>& given) {
  const auto* type =
      std::ranges::find(ir::kDTypes, given.dtype(), [](const auto& each) { return dlpack_type(each.dtype); });
  if (type == ir::kDTypes.end() || reinterpret_cast<uintptr_t>(given.data()) % type->bytes != 0) return std::nullopt;
  const Shape shape(given.shape_ptr(), given.shape_ptr() + given.ndim());
  if (element_count(shape) == 0) return Array::zeros(type->dtype, shape);
  int64_t stride = 1;
  for (size_t axis = shape.size(); axis-- > 0; stride *= shape[axis]) {
    if (shape[axis] > 1 && given.stride(axis) != stride) return std::nullopt;
  }
  return Array(type->dtype, shape, const_cast<void*>(given.data()), std::make_shared<nb::ndarray<nb::ro>>(given));
}

nb::object on_host(const DeviceArray& self) {
  return to_numpy(unlocked([&] { return kernels::cuda_exchange().copy_to_host(self.array); }));
}

nb::tuple device_of(const DeviceArray& /*self*/) {
  return nb::make_tuple(kCuda, kernels::cuda_exchange().device_number());
}

// The run has ended, so the elements are ready for any stream. What needs care is their end: the consumer lets go as
// soon as it has queued its last read.
nb::object lend(const DeviceArray& self, std::optional<intptr_t> stream, nb::handle version, nb::handle device,
                std::optional<bool> copies) {
  if (!device.is_none() && !device.equal(device_of(self))) {
    if (!device[0].equal(nb::int_(kHost)) || copies == false)
      throw nb::buffer_error("a DeviceArray can be lent only on its own GPU, or copied to the host");
    return on_host(self).attr("__dlpack__")("max_version"_a = version);
  }
  struct Loan {
    Array array;
    intptr_t reader;
  };
  kernels::Exchange& exchange = kernels::cuda_exchange();
  auto loan = std::make_unique<Loan>(
      copies == true ? unlocked([&] { return exchange.copy_to_device(self.array); }) : self.array,
      stream.value_or(0) == 0 ? kDefaultStream : *stream);
  const nb::capsule owner(loan.get(), [](void* pointer) noexcept {
    const std::unique_ptr<Loan> ended(static_cast<Loan*>(pointer));
    if (ended->reader != kNoStream) kernels::cuda_exchange().take_back(std::move(ended->array), ended->reader);
  });
  const Array& array = loan.release()->array;
  const std::vector<size_t> shape(array.shape().begin(), array.shape().end());
  return nb::ndarray<>(array.bytes(), shape.size(), shape.data(), owner, nullptr, dlpack_type(array.dtype()), kCuda,
                       exchange.device_number())
      .cast(nb::rv_policy::reference);
}

}  // namespace

std::optional<Array> borrow_from_gpu(const Argument& argument) {
  if (!is_on_our_gpu(argument.value)) return std::nullopt;
  kernels::Exchange& exchange = kernels::cuda_exchange();
  nb::object value = nb::borrow(argument.value);
  nb::ndarray<nb::ro> given;
  try {
    // PyTorch's DLPack would drop a negation that is still to be done. It also makes a view dense, on the GPU.
    for (const char* method : {"resolve_neg", "contiguous"}) {
      if (nb::hasattr(value, method)) value = value.attr(method)();
    }
    const nb::object capsule = value.attr("__dlpack__")("stream"_a = exchange.stream());
    if (!nb::try_cast(capsule, given, false)) return std::nullopt;
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_Exception) || error.matches(PyExc_MemoryError)) throw;
    ir::refuse(std::string(argument.name) + " cannot be read through DLPack: " + nb::str(error.value()).c_str());
  }
  const std::optional<Array> shared = share(given);
  return shared && (shared->size() == 0 || exchange.holds(*shared)) ? shared : std::nullopt;
}

nb::object to_device_array(const Array& array) {
  kernels::Exchange& exchange = kernels::cuda_exchange();
  return nb::cast(
      DeviceArray{exchange.holds(array) ? array : unlocked([&] { return exchange.copy_to_device(array); })});
}

void bind_device_arrays(nb::module_& module) {
  nb::class_<DeviceArray>(
      module, "DeviceArray",
      "An array on the GPU. `torch.from_dlpack` shares its elements, and `numpy.asarray` copies them to the host.")
      .def_prop_ro(
          "shape",
          [](const DeviceArray& self) {
            nb::list sizes;
            for (const int64_t size : self.array.shape()) sizes.append(size);
            return nb::tuple(sizes);
          },
          nb::sig("def shape(self, /) -> tuple[int, ...]"))
      .def_prop_ro(
          "dtype", [](const DeviceArray& self) { return to_numpy(self.array.dtype()); },
          nb::sig("def dtype(self, /) -> numpy.dtype[typing.Any]"))
      .def("__dlpack_device__", device_of, nb::sig("def __dlpack_device__(self, /) -> tuple[int, int]"))
      .def("__dlpack__", lend, nb::kw_only(), "stream"_a = nb::none(), "max_version"_a = nb::none(),
           "dl_device"_a = nb::none(), "copy"_a = nb::none())
      .def(
          "__array__",
          [](const DeviceArray& self, nb::handle dtype, std::optional<bool> copies) {
            if (copies == false) throw nb::value_error("a DeviceArray reaches the host only by a copy");
            return dtype.is_none() ? on_host(self) : on_host(self).attr("astype")(dtype);
          },
          "dtype"_a = nb::none(), "copy"_a = nb::none())
      .def("__repr__", [](const DeviceArray& self) {
        return "DeviceArray(" + to_string(self.array.dtype()) + " " + to_string(self.array.shape()) + ")";
      });
}

}  // namespace refluent::python
