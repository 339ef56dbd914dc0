// How arrays pass between a device and other libraries that use it, such as PyTorch, without leaving it.
#pragma once

#include <cstdint>

#include "base/array.h"

namespace refluent::kernels {

class Memory;

/// It lasts as long as the process, and any thread may use it. Streams are named as DLPack names them.
class Exchange {
 public:
  virtual Memory& memory() const = 0;
  virtual int device_number() const = 0;
  /// Whether the array lies on this device, whoever allocated it.
  virtual bool holds(const Array& array) const = 0;

  /// A library that lends an array makes this stream wait for the work that fills it.
  virtual intptr_t stream() const = 0;
  /// Takes back an array that was lent to a library, whose stream may have work left that reads it.
  virtual void take_back(Array array, intptr_t reader) noexcept = 0;
  /// Waits until what was lent to us is filled and what was taken back is read, and then lets go of the latter.
  virtual void settle() = 0;

  /// From either side to the device, and to the host.
  virtual Array copy_to_device(const Array& array) = 0;
  virtual Array copy_to_host(const Array& array) = 0;

 protected:
  ~Exchange() = default;
};

/// That of the GPU which the device "cuda" uses. It loads the plug-in, and its errors say what is missing.
Exchange& cuda_exchange();

}  // namespace refluent::kernels
