// Generated programs. NVRTC compiles each to an sm_90 cubin, as it would for a GPU. Then the host's compiler makes a
// shared library of the same source, which takes the cubin's place.
#include <dlfcn.h>
#include <elf.h>
#include <nvrtc.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cstring>
#include <sstream>
#include <utility>
#include <vector>

#include "tests/kernels/cuda/emulator/machine.h"
#include "tests/kernels/cuda/emulator/threads.h"

/// What `with_entries` defines for each kernel.
struct CUkern_st {
  unsigned most_threads;
  const char* parameters;  // Each has eight bytes: 'p' for a pointer, and 'i' for an integer.
  bool are_joined;         // As the members of one parameter.
  void (*call)(void* const* arguments);
  char *shared, *shared_end;  // Of the whole program, whose only variables without a value those are.
  mutable unsigned launches;  // Each goes through the threads in the opposite order from the last.
};

namespace emulator {
namespace {

constexpr const char* kNvrtc = "libnvrtc.so.13";
constexpr std::string_view kShim =
#include "tests/kernels/cuda/emulator/shim.inc"
    ;

// A program is compiled and read by the thread that made it.
thread_local std::string source;
thread_local std::string image;  // The size of the shared library, and its bytes.

std::string with_entries(const std::string& program) {
  const std::string opening = "extern \"C\" __global__ void __launch_bounds__(";
  std::string text = std::string(kShim) + program;
  text +=
      "extern \"C\" char __bss_start[], _end[];\n"
      "struct Entry { unsigned threads; const char* kinds; bool joined; void (*call)(void* const*); char *shared, *end;"
      " unsigned runs; };\n";
  for (size_t at = program.find(opening); at != std::string::npos; at = program.find(opening, at)) {
    at += opening.size();
    std::istringstream line(program.substr(at, program.find('\n', at) - at));
    std::string threads, name, list, kinds, arguments;
    std::getline(std::getline(std::getline(line, threads, ')') >> std::ws, name, '('), list, ')');
    const size_t joined = list.find("Given<");
    if (joined != std::string::npos) {
      const std::string type = list.substr(joined, list.find('>') + 1 - joined);
      kinds.assign(std::stoul(type.substr(type.find('<') + 1)), 'p');
      kinds.append(std::stoul(type.substr(type.find(',') + 1)), 'i');
      // By reference, since a copy for each thread would be most of a small kernel's time.
      text.replace(text.find(name + "(" + list), name.size() + 1 + list.size(), name + "(const " + type + "& given");
      arguments = "*(const " + type + "*)a";
    }
    std::istringstream parameters(joined != std::string::npos ? "" : list);
    for (std::string type, variable; parameters >> type >> variable; kinds += type.ends_with('*') ? 'p' : 'i') {
      require(type.ends_with('*') || type == "int64_t", "a kernel's parameters must have eight bytes each");
      arguments += (kinds.empty() ? "(" : ", (") + type + ")a[" + std::to_string(kinds.size()) + "]";
    }
    text += "void call_" + name + "(void* const* a) { " + name + "(" + arguments + "); }\n";
    text += "Entry entry_" + name + " = {" + threads + ", \"" + kinds + "\", " +
            (joined != std::string::npos ? "true" : "false") + ", call_" + name + ", __bss_start, _end};\n";
  }
  return text;
}

/// A file in memory, which a child process can open by its path too.
class MemoryFile {
 public:
  explicit MemoryFile(std::string_view bytes = {}) {
    require(write(descriptor_, bytes.data(), bytes.size()) == std::ssize(bytes), "a file must fit in memory");
  }
  MemoryFile(const MemoryFile&) = delete;
  ~MemoryFile() { close(descriptor_); }

  std::string path() const { return "/proc/" + std::to_string(getpid()) + "/fd/" + std::to_string(descriptor_); }

  std::string read() const {
    std::string bytes(lseek(descriptor_, 0, SEEK_END), '\0');
    require(pread(descriptor_, bytes.data(), bytes.size(), 0) == std::ssize(bytes), "a file must be readable");
    return bytes;
  }

 private:
  int descriptor_ = memfd_create("program", MFD_CLOEXEC);
};

std::string compile_for_host(const std::string& program) {
  const char* compiler = std::getenv("REFLUENT_EMULATOR_COMPILER");
  require(compiler != nullptr, "REFLUENT_EMULATOR_COMPILER must name a C++ compiler");
  const MemoryFile input(with_entries(program));
  const MemoryFile output;
  std::vector<std::string> words = {compiler,
                                    "-xc++",
                                    input.path(),
                                    "-o",
                                    output.path(),
                                    "-std=c++20",
                                    "-pipe",
                                    "-shared",
                                    "-fPIC",
                                    "-nostdlib",
                                    "-Wl,-Bsymbolic",
                                    "-fno-exceptions",
                                    "-fno-gnu-unique",
                                    "-fsanitize=signed-integer-overflow,alignment",
                                    "-fsanitize-undefined-trap-on-error"};
  std::vector<char*> arguments;
  for (std::string& word : words) arguments.push_back(word.data());
  arguments.push_back(nullptr);
  std::string path = std::string("PATH=") + std::getenv("PATH");
  const std::array<char*, 2> environment = {path.data(), nullptr};
  pid_t child = 0;
  int status = -1;
  if (posix_spawn(&child, compiler, nullptr, nullptr, arguments.data(), environment.data()) == 0)
    TEMP_FAILURE_RETRY(waitpid(child, &status, 0));
  require(status == 0, "a generated program must compile for the host");
  return output.read();
}

void require_cubin(nvrtcProgram program) {
  size_t size = 0;
  ORIGINAL(kNvrtc, nvrtcGetCUBINSize)(program, &size);
  require(size > sizeof(Elf64_Ehdr), "NVRTC must give a cubin");
  std::vector<char> cubin(size);
  ORIGINAL(kNvrtc, nvrtcGetCUBIN)(program, cubin.data());
  Elf64_Ehdr header;
  std::memcpy(&header, cubin.data(), sizeof(header));
  require(header.e_machine == EM_CUDA && std::cmp_equal(header.e_flags >> 8U & 0xffU, architecture()),
          "a cubin must be for the GPU's architecture");
}

void require_ptx(nvrtcProgram program) {
  size_t size = 0;
  ORIGINAL(kNvrtc, nvrtcGetPTXSize)(program, &size);
  std::string ptx(size, '\0');
  ORIGINAL(kNvrtc, nvrtcGetPTX)(program, ptx.data());
  const std::string target = ".target sm_";
  const size_t at = ptx.find(target);
  require(at != std::string::npos && std::stoi(ptx.substr(at + target.size())) <= architecture(),
          "PTX must be for an architecture no later than the GPU's");
}

nvrtcResult make_image(size_t* size) {
  count("programs compiled");
  const std::string library = compile_for_host(source);
  const size_t bytes = library.size();
  image = std::string(reinterpret_cast<const char*>(&bytes), sizeof(bytes)) + library;
  *size = image.size();
  return NVRTC_SUCCESS;
}

}  // namespace

extern "C" {

// The version is part of the disk cache's key, so what is kept here never reaches a GPU, or outlives the shim.
nvrtcResult nvrtcVersion(int* major, int* minor) {
  const nvrtcResult status = ORIGINAL(kNvrtc, nvrtcVersion)(major, minor);
  *major = -*major - (static_cast<int>(std::hash<std::string>()(with_entries("")) % 1'000'000) * 100);
  return status;
}

nvrtcResult nvrtcCreateProgram(nvrtcProgram* program, const char* text, const char* name, int header_count,
                               const char* const* headers, const char* const* header_names) {
  source = text;
  return ORIGINAL(kNvrtc, nvrtcCreateProgram)(program, text, name, header_count, headers, header_names);
}

nvrtcResult nvrtcGetCUBINSize(nvrtcProgram program, size_t* size) {
  require_cubin(program);
  return make_image(size);
}

nvrtcResult nvrtcGetPTXSize(nvrtcProgram program, size_t* size) {
  require_ptx(program);
  return make_image(size);
}

nvrtcResult nvrtcGetPTX(nvrtcProgram program, char* ptx) { return nvrtcGetCUBIN(program, ptx); }

nvrtcResult nvrtcGetCUBIN(nvrtcProgram /*program*/, char* cubin) {
  image.copy(cubin, image.size());
  return NVRTC_SUCCESS;
}

cudaError_t cudaLibraryLoadData(cudaLibrary_t* library, const void* code, cudaJitOption* /*options*/, void** /*values*/,
                                unsigned /*count*/, cudaLibraryOption* /*library_options*/, void** /*library_values*/,
                                unsigned /*library_count*/) {
  require_no_capture();
  size_t bytes = 0;
  std::memcpy(&bytes, code, sizeof(bytes));
  const MemoryFile file({static_cast<const char*>(code) + sizeof(bytes), bytes});
  // The linker knows a library by its path, and descriptors are used again. So a count is spelt into the path.
  static size_t loaded = 0;
  std::string path = file.path();
  for (size_t rest = ++loaded; rest > 0; rest /= 2) path.insert(0, rest % 2 == 0 ? "/" : "/.");
  *library = static_cast<cudaLibrary_t>(dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL));
  require(*library != nullptr, dlerror());
  count("programs loaded");
  return cudaSuccess;
}

// Work that is still queued then faults.
cudaError_t cudaLibraryUnload(cudaLibrary_t library) {
  require_no_capture();
  count("programs loaded", -1);
  dlclose(library);
  return cudaSuccess;
}

cudaError_t cudaLibraryGetKernel(cudaKernel_t* kernel, cudaLibrary_t library, const char* name) {
  *kernel = static_cast<cudaKernel_t>(dlsym(library, (std::string("entry_") + name).c_str()));
  count("kernels loaded");
  return *kernel != nullptr ? cudaSuccess : cudaErrorSymbolNotFound;
}

cudaError_t cudaLaunchKernel(const void* function, dim3 grid, dim3 block, void** given, size_t /*shared_bytes*/,
                             cudaStream_t stream) {
  const auto* kernel = static_cast<const CUkern_st*>(function);
  require(kernel != nullptr, "a kernel must be loaded before it is launched");
  require(grid.x > 0 && block.x > 0 && block.x <= kernel->most_threads,
          "a launch must have threads, within its bounds");
  std::vector<void*> arguments;
  for (size_t i = 0; kernel->parameters[i] != '\0'; ++i)
    arguments.push_back(kernel->are_joined ? static_cast<void**>(given[0])[i] : *static_cast<void**>(given[i]));
  count("kernels launched");
  return queue(stream, [=] {
    std::vector<void*> located = arguments;
    for (size_t i = 0; i < located.size(); ++i) {
      if (kernel->parameters[i] == 'p') located[i] = locate(located[i], 0);
    }
    // Shared memory keeps nothing from an earlier launch.
    std::fill(kernel->shared, kernel->shared_end, -1);
    run_grid(grid.x, block.x, kernel->launches++ % 2 == 1, [kernel, words = located.data()] { kernel->call(words); });
  });
}

}  // extern "C"

}  // namespace emulator
