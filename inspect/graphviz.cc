// Runs Graphviz's `dot` program, without a shell.
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdio>
#include <system_error>

#include "graph/messages.h"
#include "inspect/picture.h"

namespace refluent {
namespace {

[[noreturn]] void fail_with(int code, std::string_view action) {
  ir::fail("cannot {} Graphviz's `dot`: {}", action, std::generic_category().message(code));
}

// A file with no name. Unlike a pipe it never fills up, so neither process can be left waiting for the other.
class Stream {
 public:
  explicit Stream(std::string_view content = {}) : file_(std::tmpfile()) {
    const bool written = file_ && (content.empty() || std::fwrite(content.data(), content.size(), 1, file_.get()) == 1);
    if (!written || std::fseek(file_.get(), 0, SEEK_SET) != 0) fail_with(errno, "make a temporary file for");
  }

  int descriptor() const { return fileno(file_.get()); }

  std::string content() const {
    std::string text;
    std::array<char, 16384> buffer{};
    while (const ssize_t count = pread(descriptor(), buffer.data(), buffer.size(), std::ssize(text))) {
      if (count < 0) fail_with(errno, "read the output of");
      text.append(buffer.data(), count);
    }
    return text;
  }

 private:
  struct Close {
    void operator()(std::FILE* file) const { std::fclose(file); }
  };
  std::unique_ptr<std::FILE, Close> file_;
};

}  // namespace

std::string render_dot(const std::string& dot, const std::string& format) {
  if (format != "svg" && format != "png" && format != "pdf") {
    ir::fail("a picture cannot be '{}'. The formats are 'svg', 'png' and 'pdf'.", format);
  }
  const Stream input(dot);
  const Stream output;
  const Stream errors;
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, input.descriptor(), STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&actions, output.descriptor(), STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, errors.descriptor(), STDERR_FILENO);
  std::string name = "dot";
  std::string option = "-T" + format;
  const std::array<char*, 3> arguments = {name.data(), option.data(), nullptr};
  pid_t child = 0;
  const int code = posix_spawnp(&child, name.c_str(), &actions, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (code == ENOENT) {
    ir::fail(
        "drawing {} needs Graphviz, but its `dot` program is not on the path. Install the package graphviz, or "
        "write a .dot file instead.",
        format);
  }
  if (code != 0) fail_with(code, "start");

  int status = 0;
  while (waitpid(child, &status, 0) < 0) {
    if (errno != EINTR) fail_with(errno, "wait for");
  }
  if (WIFSIGNALED(status)) ir::fail("Graphviz's `dot` was ended by signal {}", WTERMSIG(status));
  if (WEXITSTATUS(status) != 0) {
    ir::fail("Graphviz's `dot` failed with status {}: {}", WEXITSTATUS(status), errors.content());
  }
  return output.content();
}

}  // namespace refluent
