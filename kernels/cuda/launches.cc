#include "kernels/cuda/launches.h"

#include <array>
#include <limits>

namespace refluent::kernels::cuda {
namespace {

class LaunchSequence final : public Kernel {
 public:
  LaunchSequence(std::shared_ptr<GpuStream> stream, std::vector<std::function<void(std::byte* const*)>> steps)
      : stream_(std::move(stream)), steps_(std::move(steps)) {}
  // The steps own code that the stream may still be running.
  ~LaunchSequence() override { cudaStreamSynchronize(stream_->handle()); }

  void run(std::byte* const* pointers) override {
    for (const auto& step : steps_) step(pointers);
  }

 private:
  std::shared_ptr<GpuStream> stream_;  // The steps point to it.
  std::vector<std::function<void(std::byte* const*)>> steps_;
};

struct Launch {
  void operator()(std::byte* const* given) {
    addresses.resize(pointers.size());
    arguments.clear();
    for (size_t i = 0; i < pointers.size(); ++i) {
      addresses[i] = pointers[i].in(given);
      arguments.push_back(static_cast<void*>(&addresses[i]));
    }
    if (failure) {
      arguments.insert(arguments.end(),
                       {static_cast<void*>(&failure->claimed), static_cast<void*>(&failure->report), &failure->site});
    }
    stream->launch(*function, blocks, arguments.data());
  }

  const GpuStream* stream;
  std::shared_ptr<const Function> function;
  int64_t blocks;
  std::vector<Pointer> pointers;
  std::optional<GpuStream::Failure> failure;
  // Kept only so that a launch allocates nothing.
  std::vector<std::byte*> addresses = {};
  std::vector<void*> arguments = {};
};

}  // namespace

std::byte* Pointer::in(std::byte* const* pointers) const {
  const auto address = reinterpret_cast<intptr_t>(pointers[slot]);
  return pointers[slot] + (is_scratch ? aligned(address) - address : 0) + bytes;
}

Pointer Pointer::operator+(int64_t elements) const {
  return {slot, dtype, is_scratch, bytes + (elements * static_cast<int64_t>(size_of(dtype)))};
}

const char* type_name(DType dtype) {
  constexpr std::array kNames = {"bool", "int32_t", "int64_t", "float", "double"};
  return kNames.at(static_cast<size_t>(dtype));
}

Launches::Launches(std::shared_ptr<GpuStream> stream, const std::vector<Layout>& operands,
                   std::shared_ptr<const ir::Source> source)
    : stream_(std::move(stream)), source_(std::move(source)) {
  for (const Layout& operand : operands) operands_.push_back({operands_.size(), operand.dtype});
}

Pointer Launches::scratch(DType dtype, int64_t count) {
  const Pointer pointer{operands_.size(), dtype, true, scratch_bytes_};
  scratch_bytes_ += aligned(count * static_cast<int64_t>(size_of(dtype)));
  return pointer;
}

void Launches::for_each(int64_t count, const Call& call) {
  if (count == 0) return;
  std::string arguments = "i";
  for (size_t i = 0; i < call.pointers.size(); ++i) arguments += fmt::format(", p{}", i);
  if (!call.arguments.empty()) arguments += ", " + call.arguments;
  std::optional<GpuStream::Failure> failure;
  if (call.checks_indices || call.error) {
    failure = stream_->failure(call.error.value_or(Error(ErrorKind::kIndex, "")).at(source_));
    arguments += ", Failure{claimed, report, site}";
  }
  const int64_t threads = std::min<int64_t>(kBlockThreads, ceil_divide(count, kWarp) * kWarp);
  generated(
      call.function.substr(0, call.function.find('<')), ceil_divide(count, threads), static_cast<int>(threads),
      call.pointers,
      fmt::format("  const int64_t i = thread_number();\n  if (i < {}) {}({});\n", count, call.function, arguments),
      failure);
}

void Launches::generated(const std::string& name, int64_t blocks, int threads, const std::vector<Pointer>& pointers,
                         const std::string& body, std::optional<GpuStream::Failure> failure) {
  if (blocks > std::numeric_limits<int32_t>::max()) {
    fail(true, fmt::format("a kernel would need {} threads, which is more than a GPU can start", blocks * threads));
  }
  std::string parameters;
  for (size_t i = 0; i < pointers.size(); ++i)
    parameters += fmt::format("{}{}* p{}", i > 0 ? ", " : "", type_name(pointers[i].dtype), i);
  if (failure) parameters += ", int32_t* claimed, int64_t* report, int64_t site";
  const auto function = stream_->add({name, threads, fmt::format("({}) {{\n{}}}\n", parameters, body)});
  steps_.emplace_back(Launch{stream_.get(), function, blocks, pointers, failure});
}

Compiled Launches::finish() {
  return {.kernel = std::make_unique<LaunchSequence>(stream_, std::move(steps_)),
          .scratch_bytes = static_cast<size_t>(scratch_bytes_ > 0 ? scratch_bytes_ + kAlignment : 0),
          .fallback = std::move(fallback_)};
}

}  // namespace refluent::kernels::cuda
