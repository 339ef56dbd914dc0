#include "base/file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <cstdio>
#include <memory>
#include <system_error>

#include "base/messages.h"

namespace refluent::ir {
namespace {

namespace fs = std::filesystem;

// A pipe has no size to check beforehand, and may never end.
constexpr size_t kMaxStreamBytes = size_t{1} << 31U;
constexpr int kMaxLinks = 40;
constexpr const char* kOwnFiles = "/proc/self/fd";

[[noreturn]] void fail_with(int error) { throw Error(std::generic_category().message(error)); }

void check(int64_t status) {
  if (status < 0) fail_with(errno);
}

class Descriptor {
 public:
  explicit Descriptor(int number) : number_(number) { check(number); }
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() { close(number_); }

  int get() const { return number_; }

 private:
  int number_;
};

// The system would take the name to end there, and open some other file.
void require_no_null(const fs::path& path) {
  if (path.native().find('\0') != std::string::npos) fail("the name holds a null character");
}

std::string shown(const fs::path& path) {
  std::string text = path.string();
  std::ranges::replace(text, '\0', '?');
  return text;
}

std::string read_stream(const Descriptor& file) {
  std::string bytes;
  std::array<char, 65536> buffer{};
  while (true) {
    const ssize_t count = read(file.get(), buffer.data(), buffer.size());
    if (count < 0 && errno == EINTR) continue;
    check(count);
    if (count == 0) return bytes;
    if (bytes.size() > kMaxStreamBytes) fail("it is a stream of more than 2 GiB. Save it to a file first.");
    bytes.append(buffer.data(), static_cast<size_t>(count));
  }
}

void write_all(const Descriptor& file, const std::vector<std::string_view>& pieces) {
  for (std::string_view piece : pieces) {
    while (!piece.empty()) {
      const ssize_t count = write(file.get(), piece.data(), piece.size());
      if (count < 0 && errno == EINTR) continue;
      check(count);
      piece.remove_prefix(static_cast<size_t>(count));
    }
  }
}

// Renaming over a link would replace the link, not the file that it names.
fs::path follow_links(fs::path path) {
  std::error_code error;
  for (int links = 0; fs::is_symlink(path, error); ++links) {
    if (links == kMaxLinks) fail_with(ELOOP);
    path = path.parent_path() / fs::read_symlink(path, error);
  }
  return path;
}

fs::path folder_of(const fs::path& path) { return path.has_parent_path() ? path.parent_path() : "."; }

// Calls `create` with new names until one is free. Sets `name` only if it succeeds, and returns what it did.
int create_temporary(const fs::path& folder, fs::path& name, const std::function<int(const char*)>& create) {
  static std::atomic<uint64_t> count = 0;
  while (true) {
    const fs::path candidate = folder / fmt::format(".refluent-{}-{}.tmp", getpid(), count++);
    const int result = create(candidate.c_str());
    if (result < 0 && errno == EEXIST) continue;
    check(result);
    name = candidate;
    return result;
  }
}

// A file that gets its name only when it is whole leaves nothing behind if the process is killed. Where the system has
// no such files, as on NFS, this sets `name`.
int open_temporary(const fs::path& folder, fs::path& name) {
  constexpr int kFlags = O_WRONLY | O_CLOEXEC;
  const int unnamed = access(kOwnFiles, X_OK) == 0 ? open(folder.c_str(), kFlags | O_TMPFILE, 0666) : -1;
  if (unnamed >= 0) return unnamed;
  return create_temporary(folder, name, [](const char* path) { return open(path, kFlags | O_CREAT | O_EXCL, 0666); });
}

void replace(const fs::path& path, const std::vector<std::string_view>& pieces) {
  fs::path temporary;
  const Descriptor file(open_temporary(folder_of(path), temporary));
  try {
    struct stat old = {};
    if (stat(path.c_str(), &old) == 0) fchmod(file.get(), old.st_mode & ACCESSPERMS);
    write_all(file, pieces);
    check(fsync(file.get()));
    if (temporary.empty()) {
      const std::string unnamed = fmt::format("{}/{}", kOwnFiles, file.get());
      create_temporary(folder_of(path), temporary, [&](const char* name) {
        return linkat(AT_FDCWD, unnamed.c_str(), AT_FDCWD, name, AT_SYMLINK_FOLLOW);
      });
    }
    check(rename(temporary.c_str(), path.c_str()));
  } catch (...) {
    unlink(temporary.c_str());
    throw;
  }
  // This makes the new name durable. The file is already in place, so a failure here is no failure to write.
  if (const int folder = open(folder_of(path).c_str(), O_RDONLY | O_CLOEXEC); folder >= 0) {
    fsync(Descriptor(folder).get());
  }
}

}  // namespace

void read_file(const fs::path& path, const std::function<void(std::string_view)>& parse) {
  map_file(path, [&](std::string_view bytes, const std::shared_ptr<const void>& /*owner*/) { parse(bytes); });
}

void map_file(const fs::path& path,
              const std::function<void(std::string_view, const std::shared_ptr<const void>&)>& parse) {
  try {
    require_no_null(path);
    const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
    struct stat status = {};
    check(fstat(file.get(), &status));
    const auto size = static_cast<size_t>(status.st_size);
    if (!S_ISREG(status.st_mode) || size == 0) {
      const auto bytes = std::make_shared<const std::string>(read_stream(file));
      parse(*bytes, bytes);
      return;
    }
    void* start = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file.get(), 0);
    if (start == MAP_FAILED) fail_with(errno);
    const std::shared_ptr<void> mapping(start, [size](void* address) { munmap(address, size); });
    parse({static_cast<const char*>(start), size}, mapping);
  } catch (const Error& error) {
    fail("cannot read '{}': {}", shown(path), error.what());
  } catch (const std::bad_alloc&) {
    fail("cannot read '{}': it needs more memory than this process can have", shown(path));
  }
}

void write_file(const fs::path& path, const std::vector<std::string_view>& pieces) {
  require_writable(path);
  try {
    std::error_code error;
    if (fs::is_other(path, error)) {
      // A device or a pipe, such as /dev/null, must not be replaced by a file.
      write_all(Descriptor(open(path.c_str(), O_WRONLY | O_CLOEXEC)), pieces);
    } else {
      replace(follow_links(path), pieces);
    }
  } catch (const Error& error) {
    fail_to_write(path, error.what());
  }
}

void require_writable(const fs::path& path) {
  try {
    require_no_null(path);
    std::error_code error;
    if (path.empty()) fail("the name is empty");
    if (fs::is_directory(path, error)) fail_with(EISDIR);
    if (fs::exists(path, error)) check(access(path.c_str(), W_OK));
    if (fs::is_other(path, error)) return;
    const fs::path folder = folder_of(follow_links(path));
    if (!fs::is_directory(folder, error)) fail("there is no folder '{}'", folder.string());
    check(access(folder.c_str(), W_OK | X_OK));
  } catch (const Error& error) {
    fail_to_write(path, error.what());
  }
}

void fail_to_write(const fs::path& path, const std::string& reason) {
  fail("cannot write '{}': {}", shown(path), reason);
}

void print(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0) {
    fail("cannot write to standard output: {}", std::generic_category().message(errno));
  }
}

}  // namespace refluent::ir
