#include "interop/arrays/elements.h"

#include <array>
#include <bit>
#include <cstring>
#include <limits>

#include "base/array.h"
#include "base/messages.h"

namespace refluent::formats {
namespace {

using ir::fail;
using Kind = Encoding::Kind;

static_assert(std::endian::native == std::endian::little, "files are written straight from memory");

int64_t from_unsigned(uint64_t number) {
  if (number > static_cast<uint64_t>(std::numeric_limits<int64_t>::max())) {
    fail("it holds {}, which does not fit in int64. Save it as float64 if it need not be exact.", number);
  }
  return static_cast<int64_t>(number);
}

template <typename Stored, typename Wide>
Wide cast(Stored element) {
  return static_cast<Wide>(element);
}

template <typename Stored, typename Wide, Wide (*kWiden)(Stored) = cast<Stored, Wide>>
Array convert(const Shape& shape, std::string_view bytes, bool swap) {
  Array array = Array::uninitialized(dtype_of<Wide>(), shape);
  const char* next = bytes.data();
  for (Wide& element : array.values<Wide>()) {
    std::array<char, sizeof(Stored)> raw{};
    std::memcpy(raw.data(), next, raw.size());
    if (swap) std::ranges::reverse(raw);
    element = kWiden(std::bit_cast<Stored>(raw));
    next += raw.size();
  }
  return array;
}

using Converter = Array (*)(const Shape&, std::string_view, bool);

Converter find_converter(const Encoding& encoding) {
  struct Row {
    Kind kind;
    size_t width;
    Converter converter;
  };
  static constexpr auto kRows = std::to_array<Row>({
      {Kind::kBool, 1, convert<uint8_t, bool>},
      {Kind::kSigned, 1, convert<int8_t, int32_t>},
      {Kind::kSigned, 2, convert<int16_t, int32_t>},
      {Kind::kSigned, 4, convert<int32_t, int32_t>},
      {Kind::kSigned, 8, convert<int64_t, int64_t>},
      {Kind::kUnsigned, 1, convert<uint8_t, int32_t>},
      {Kind::kUnsigned, 2, convert<uint16_t, int32_t>},
      {Kind::kUnsigned, 4, convert<uint32_t, int64_t>},
      {Kind::kUnsigned, 8, convert<uint64_t, int64_t, from_unsigned>},
      {Kind::kBrainFloat, 2, convert<BFloat16, BFloat16>},
      {Kind::kFloat, 2, convert<Float16, Float16>},
      {Kind::kFloat, 4, convert<float, float>},
      {Kind::kFloat, 8, convert<double, double>},
      {Kind::kFloat, sizeof(long double), convert<long double, double>},
  });
  for (const Row& row : kRows) {
    if (row.kind == encoding.kind && row.width == encoding.width) return row.converter;
  }
  return nullptr;
}

// `stored` has the right shape, but its first axis varies fastest.
Array to_row_major(const Array& stored) {
  const Shape& shape = stored.shape();
  Shape strides(shape.size(), 1);
  for (size_t axis = 1; axis < shape.size(); ++axis) strides[axis] = strides[axis - 1] * shape[axis - 1];

  Array array = Array::uninitialized(stored.dtype(), shape);
  dispatch_any(stored.dtype(), [&]<typename T>(T) {
    const std::span<T> from = stored.values<T>();
    Shape index(shape.size(), 0);
    int64_t offset = 0;
    for (T& element : array.values<T>()) {
      element = from[offset];
      for (size_t axis = shape.size(); axis-- > 0;) {
        offset += strides[axis];
        if (++index[axis] < shape[axis]) break;
        offset -= strides[axis] * shape[axis];
        index[axis] = 0;
      }
    }
  });
  return array;
}

}  // namespace

Encoding encoding_of(DType dtype) {
  if (dtype == DType::kBool) return {Kind::kBool, 1};
  if (dtype == DType::kBFloat16) return {Kind::kBrainFloat, 2};
  if (is_unsigned(dtype)) return {Kind::kUnsigned, size_of(dtype)};
  return {is_float(dtype) ? Kind::kFloat : Kind::kSigned, size_of(dtype)};
}

bool is_known(const Encoding& encoding) { return find_converter(encoding) != nullptr; }

Array decode(const Encoding& encoding, const Shape& shape, std::string_view bytes) {
  return StoredArray(encoding, shape, bytes).decode();
}

StoredArray::StoredArray(const Encoding& encoding, Shape sizes, std::string_view bytes, bool fortran_order)
    : encoding(encoding), shape(std::move(sizes)), bytes(bytes), fortran_order(fortran_order) {
  if (!is_known(encoding)) fail("elements of {} bytes are not supported", encoding.width);
  if (shape.size() > kMaxRank) fail("it has {} axes, and the limit is {}", shape.size(), kMaxRank);
  const auto count = static_cast<size_t>(element_count(shape));
  if (bytes.size() % encoding.width != 0 || bytes.size() / encoding.width != count) {
    fail("the shape {} needs {} elements of {} bytes, but {} bytes are stored. The file is {}.", to_string(shape),
         count, encoding.width, bytes.size(),
         bytes.size() / encoding.width < count ? "cut off" : "damaged, or holds several arrays in a row");
  }
}

StoredArray::StoredArray(const Array& array) : StoredArray(encoding_of(array.dtype()), array.shape(), bytes_of(array)) {
  owner = std::make_shared<Array>(array);
}

Array StoredArray::decode(bool keeps_narrow) const {
  Array array = find_converter(encoding)(shape, bytes, encoding.big_endian);
  if (!keeps_narrow) array = array.astype(ir::widened(array.dtype()));
  return fortran_order && array.size() > 1 ? to_row_major(array) : array;
}

Array StoredArray::rows(std::span<const int64_t> places) const {
  Shape part = shape;
  part[0] = std::ssize(places);
  // A row is one piece or, in Fortran order, an element of each of many columns.
  const size_t row_bytes = places.empty() ? 0 : bytes.size() / shape[0];
  const size_t piece = fortran_order ? encoding.width : row_bytes;
  std::string gathered;
  gathered.reserve(row_bytes * places.size());
  for (size_t done = 0; done < row_bytes; done += piece) {
    for (const int64_t place : places) gathered += bytes.substr((done * shape[0]) + (place * piece), piece);
  }
  return StoredArray(encoding, part, gathered, fortran_order).decode();
}

std::map<std::string, Array> decode(StoredArrays arrays, bool keeps_narrow) {
  std::map<std::string, Array> decoded;
  // Each is let go of at once, so that an archive is never in memory twice.
  for (auto next = arrays.begin(); next != arrays.end(); next = arrays.erase(next)) {
    try {
      decoded[next->first] = next->second.decode(keeps_narrow);
    } catch (const Error& error) {
      fail("array '{}': {}", next->first, error.what());
    }
  }
  return decoded;
}

std::string_view bytes_of(const Array& array) {
  if (!array.valid()) fail("an array holds no value");
  return {reinterpret_cast<const char*>(array.bytes()), array.byte_size()};
}

uint64_t little_endian(std::string_view bytes) {
  uint64_t number = 0;
  bytes.copy(reinterpret_cast<char*>(&number), sizeof(number));
  return number;
}

std::string to_little_endian(uint64_t number, size_t width) { return {reinterpret_cast<const char*>(&number), width}; }

}  // namespace refluent::formats
