#include "kernels/cuda/functions.h"

#include <nvrtc.h>

#include <array>
#include <deque>
#include <future>
#include <mutex>
#include <set>
#include <thread>

#include "base/file.h"
#include "kernels/cuda/runtime.h"

namespace refluent::kernels::cuda {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kPrelude =
#include "kernels/cuda/prelude.inc"
    ;

// NVRTC takes as long to start as to compile several small kernels.
constexpr size_t kFunctionsInProgram = 32;

struct Functions {
  std::mutex mutex;
  std::map<std::pair<int, std::string>, Function> by_text;
};

Functions& all_functions() {
  static auto* const functions = new Functions();
  return *functions;
}

void check(nvrtcResult status) {
  if (status != NVRTC_SUCCESS) ir::fail("NVRTC failed: {}", nvrtcGetErrorString(status));
}

void destroy(nvrtcProgram program) { nvrtcDestroyProgram(&program); }

std::string compile(const std::string& source, std::span<const char* const> options) {
  Owned<nvrtcProgram, destroy> program;
  check(nvrtcCreateProgram(program.place(), source.c_str(), "refluent.cu", 0, nullptr, nullptr));
  const nvrtcResult status = nvrtcCompileProgram(program, static_cast<int>(options.size()), options.data());
  size_t size = 0;
  if (status != NVRTC_SUCCESS) {
    check(nvrtcGetProgramLogSize(program, &size));
    std::string log(size, '\0');
    check(nvrtcGetProgramLog(program, log.data()));
    ir::fail("NVRTC cannot compile a kernel with {}: {}\n{}", options[0], nvrtcGetErrorString(status), log.c_str());
  }
  check(nvrtcGetCUBINSize(program, &size));
  std::string cubin(size, '\0');
  check(nvrtcGetCUBIN(program, cubin.data()));
  return cubin;
}

std::string digest(std::string_view bytes) { return fmt::format("{:016x}", std::hash<std::string_view>()(bytes)); }

fs::path cache_folder() {
  const char* caches = std::getenv("XDG_CACHE_HOME");
  if (caches != nullptr && *caches != '\0') return fs::path(caches) / "refluent/kernels";
  const char* home = std::getenv("HOME");
  return home != nullptr ? fs::path(home) / ".cache/refluent/kernels" : fs::path();
}

// A file holds all that went into a cubin, then the cubin's digest, then the cubin. So neither a clash of names nor a
// damaged file can give the wrong code. A cache that cannot be read or written only costs time.
std::string cubin_of(const std::string& source, int architecture) {
  const std::string target = fmt::format("--gpu-architecture=sm_{}", architecture);
  // Without fused multiply-adds, a product and a sum round alike whether or not they fall in one kernel.
  const std::array options = {target.c_str(), "--std=c++20", "--device-as-default-execution-space", "--fmad=false"};
  const fs::path folder = cache_folder();
  if (folder.empty()) return compile(source, options);

  int major = 0;
  int minor = 0;
  check(nvrtcVersion(&major, &minor));
  std::string key = fmt::format("// NVRTC {}.{}", major, minor);
  for (const char* option : options) key += fmt::format(" {}", option);
  key += '\n' + source;
  const fs::path file = folder / digest(key);

  std::string cubin;
  try {
    ir::read_file(file, [&](std::string_view stored) {
      const std::string_view code = stored.substr(std::min(stored.size(), key.size() + digest("").size()));
      if (stored.starts_with(key + digest(code))) cubin = code;
    });
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch)
  }
  if (!cubin.empty()) return cubin;

  cubin = compile(source, options);
  try {
    std::error_code ignored;
    fs::create_directories(folder, ignored);
    ir::write_file(file, {key, digest(cubin), cubin});
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch)
  }
  return cubin;
}

struct Program {
  std::string name_of(size_t i) const { return fmt::format("{}_{}", functions[i]->name, i); }

  std::string source() const {
    std::string text(kPrelude);
    for (size_t i = 0; i < functions.size(); ++i) {
      text += fmt::format("\nextern \"C\" __global__ void __launch_bounds__({}) {}{}", functions[i]->threads,
                          name_of(i), functions[i]->text);
    }
    return text;
  }

  void load() {
    // The driver may put off reading the code until a kernel's first launch.
    static auto* const loaded = new std::deque<std::string>();
    const std::string& code = loaded->emplace_back(cubin.get());
    cudaLibrary_t library = nullptr;
    cuda::check(cudaLibraryLoadData(&library, code.data(), nullptr, nullptr, 0, nullptr, nullptr, 0), "load a kernel");
    for (size_t i = 0; i < functions.size(); ++i)
      cuda::check(cudaLibraryGetKernel(&functions[i]->handle, library, name_of(i).c_str()), "load a kernel");
  }

  std::vector<Function*> functions;
  std::future<std::string> cubin;
};

}  // namespace

Function& declare(const Function& function) {
  Functions& all = all_functions();
  const std::scoped_lock lock(all.mutex);
  return all.by_text.try_emplace({function.threads, function.text}, function).first->second;
}

void load(std::span<Function* const> functions, int architecture) {
  const std::scoped_lock lock(all_functions().mutex);
  std::vector<Program> programs;
  std::set<const Function*> seen;
  for (Function* function : functions) {
    if (function->handle != nullptr || !seen.insert(function).second) continue;
    if (programs.empty() || programs.back().functions.size() == kFunctionsInProgram) programs.emplace_back();
    programs.back().functions.push_back(function);
  }
  const size_t at_once = std::max(1U, std::thread::hardware_concurrency());
  for (size_t loaded = 0, started = 0; loaded < programs.size(); ++loaded) {
    for (; started < std::min(loaded + at_once, programs.size()); ++started)
      programs[started].cubin = std::async(std::launch::async, cubin_of, programs[started].source(), architecture);
    programs[loaded].load();
  }
}

}  // namespace refluent::kernels::cuda
