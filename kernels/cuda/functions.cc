#include "kernels/cuda/functions.h"

#include <deque>
#include <future>
#include <map>
#include <mutex>
#include <set>
#include <thread>

#include "kernels/cuda/runtime.h"

namespace refluent::kernels::cuda {
namespace {

constexpr std::string_view kPrelude =
#include "kernels/cuda/prelude.inc"
    ;

// NVRTC takes as long to start as to compile several small kernels.
constexpr size_t kFunctionsInProgram = 32;
// So many stay loaded with no plan that uses them, since the next plan often has much in common with the last.
constexpr size_t kKeptPrograms = 32;

struct Functions {
  std::mutex mutex;
  std::map<std::pair<int, std::string>, std::weak_ptr<Function>> by_text;
  std::deque<std::vector<std::shared_ptr<Function>>> latest;
};

Functions& all_functions() {
  static auto* const functions = new Functions();
  return *functions;
}

struct Loaded {
  std::string code;  // The driver may put off reading it until a kernel's first launch.
  Owned<cudaLibrary_t, cudaLibraryUnload> library;
};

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
    const auto loaded = std::make_shared<Loaded>(code.get());
    check(cudaLibraryLoadData(loaded->library.place(), loaded->code.data(), nullptr, nullptr, 0, nullptr, nullptr, 0),
          "load a kernel");
    for (size_t i = 0; i < functions.size(); ++i) {
      check(cudaLibraryGetKernel(&functions[i]->handle, loaded->library, name_of(i).c_str()), "load a kernel");
      functions[i]->program = loaded;
    }
  }

  std::vector<std::shared_ptr<Function>> functions;
  std::future<std::string> code;
};

}  // namespace

std::shared_ptr<Function> declare(const Function& function) {
  Functions& all = all_functions();
  const std::scoped_lock lock(all.mutex);
  std::weak_ptr<Function>& known = all.by_text[{function.threads, function.text}];
  std::shared_ptr<Function> shared = known.lock();
  if (!shared) known = shared = std::make_shared<Function>(function);
  return shared;
}

void load(std::span<const std::shared_ptr<Function>> functions, const Compiler& compiler) {
  Functions& all = all_functions();
  const std::scoped_lock lock(all.mutex);
  std::vector<Program> programs;
  std::set<const Function*> seen;
  for (const std::shared_ptr<Function>& function : functions) {
    if (function->program || !seen.insert(function.get()).second) continue;
    if (programs.empty() || programs.back().functions.size() == kFunctionsInProgram) programs.emplace_back();
    programs.back().functions.push_back(function);
  }
  if (programs.empty()) return;
  const size_t at_once = std::max(1U, std::thread::hardware_concurrency());
  for (size_t loaded = 0, started = 0; loaded < programs.size(); ++loaded) {
    for (; started < std::min(loaded + at_once, programs.size()); ++started)
      programs[started].code =
          std::async(std::launch::async, &Compiler::code_of, &compiler, programs[started].source());
    programs[loaded].load();
    all.latest.push_back(std::move(programs[loaded].functions));
    if (all.latest.size() > kKeptPrograms) all.latest.pop_front();
  }
  std::erase_if(all.by_text, [](const auto& entry) { return entry.second.expired(); });
}

}  // namespace refluent::kernels::cuda
