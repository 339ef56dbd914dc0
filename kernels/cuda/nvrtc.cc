#include "kernels/cuda/nvrtc.h"

#include <dlfcn.h>
#include <nvrtc.h>

#include <algorithm>
#include <array>
#include <span>

#include "base/file.h"
#include "kernels/cuda/runtime.h"

namespace refluent::kernels::cuda {
namespace {

namespace fs = std::filesystem;

void check(nvrtcResult status) {
  if (status != NVRTC_SUCCESS) ir::fail("NVRTC failed: {}", nvrtcGetErrorString(status));
}

std::pair<int, int> version() {
  std::pair<int, int> numbers;
  check(nvrtcVersion(&numbers.first, &numbers.second));
  return numbers;
}

// NVRTC opens this library by its bare name, and has no search path of its own. So it looks along that of whoever
// loaded it first, who may know nothing of its folder. A library that is loaded already needs no search.
void load_builtins() {
  const std::string name = fmt::format("libnvrtc-builtins.so.{}.{}", CUDART_VERSION / 1000, version().second);
  Dl_info nvrtc{};
  if (dladdr(reinterpret_cast<void*>(&nvrtcGetErrorString), &nvrtc) == 0) return;
  const fs::path beside = fs::path(nvrtc.dli_fname).replace_filename(name);
  // If neither is there, NVRTC says so when it compiles.
  if (dlopen(beside.c_str(), RTLD_NOW) == nullptr) dlopen(name.c_str(), RTLD_NOW);
}

void destroy(nvrtcProgram program) { nvrtcDestroyProgram(&program); }

std::string read(nvrtcProgram program, auto measure, auto get) {
  size_t size = 0;
  check(measure(program, &size));
  std::string bytes(size, '\0');
  check(get(program, bytes.data()));
  return bytes;
}

std::string compile(const std::string& source, std::span<const char* const> options, bool gives_ptx) {
  Owned<nvrtcProgram, destroy> program;
  check(nvrtcCreateProgram(program.place(), source.c_str(), "refluent.cu", 0, nullptr, nullptr));
  const nvrtcResult status = nvrtcCompileProgram(program, static_cast<int>(options.size()), options.data());
  if (status != NVRTC_SUCCESS) {
    ir::fail("NVRTC cannot compile a kernel with {}: {}\n{}", options[0], nvrtcGetErrorString(status),
             read(program, nvrtcGetProgramLogSize, nvrtcGetProgramLog).c_str());
  }
  return gives_ptx ? read(program, nvrtcGetPTXSize, nvrtcGetPTX) : read(program, nvrtcGetCUBINSize, nvrtcGetCUBIN);
}

std::string digest(std::string_view bytes) { return fmt::format("{:016x}", std::hash<std::string_view>()(bytes)); }

fs::path cache_folder() {
  const char* caches = std::getenv("XDG_CACHE_HOME");
  if (caches != nullptr && *caches != '\0') return fs::path(caches) / "refluent/kernels";
  const char* home = std::getenv("HOME");
  return home != nullptr ? fs::path(home) / ".cache/refluent/kernels" : fs::path();
}

}  // namespace

Compiler::Compiler(int architecture) {
  load_builtins();
  int count = 0;
  check(nvrtcGetNumSupportedArchs(&count));
  std::vector<int> known(count);  // In ascending order.
  check(nvrtcGetSupportedArchs(known.data()));
  const auto later = std::ranges::upper_bound(known, architecture);
  if (later == known.begin()) {
    ir::fail("the device 'cuda' needs a GPU of compute capability {}.{} or more, and this one has {}.{}", known[0] / 10,
             known[0] % 10, architecture / 10, architecture % 10);
  }
  // The driver compiles the PTX of any earlier architecture.
  gives_ptx_ = later[-1] != architecture;
  target_ = fmt::format("--gpu-architecture={}_{}", gives_ptx_ ? "compute" : "sm", later[-1]);
}

// A file holds all that went into the code, then the code's digest, then the code. So neither a clash of names nor a
// damaged file can give the wrong code. A cache that cannot be read or written only costs time.
std::string Compiler::code_of(const std::string& source) const {
  // Without fused multiply-adds, a product and a sum round alike whether or not they fall in one kernel.
  const std::array options = {target_.c_str(), "--std=c++20", "--device-as-default-execution-space", "--fmad=false"};
  const fs::path folder = cache_folder();
  if (folder.empty()) return compile(source, options, gives_ptx_);

  const auto [major, minor] = version();
  std::string key = fmt::format("// NVRTC {}.{}", major, minor);
  for (const char* option : options) key += fmt::format(" {}", option);
  key += '\n' + source;
  const fs::path file = folder / digest(key);

  std::string code;
  try {
    ir::read_file(file, [&](std::string_view stored) {
      const std::string_view rest = stored.substr(std::min(stored.size(), key.size() + digest("").size()));
      if (stored.starts_with(key + digest(rest))) code = rest;
    });
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch)
  }
  if (!code.empty()) return code;

  code = compile(source, options, gives_ptx_);
  try {
    std::error_code ignored;
    fs::create_directories(folder, ignored);
    ir::write_file(file, {key, digest(code), code});
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch)
  }
  return code;
}

}  // namespace refluent::kernels::cuda
