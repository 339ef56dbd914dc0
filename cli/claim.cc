#include "cli/claim.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>

#include "base/file.h"

namespace refluent::cli {
namespace {

namespace fs = std::filesystem;

bool names(const fs::path& path, int descriptor) {
  struct stat named = {};
  struct stat opened = {};
  return stat(path.c_str(), &named) == 0 && fstat(descriptor, &opened) == 0 && named.st_ino == opened.st_ino;
}

}  // namespace

// The lock is on a file of its own, because each checkpoint is a new file.
Claim::Claim(const fs::path& path) {
  std::error_code error;
  if (fs::is_other(path, error) || path.native().starts_with("/dev/std")) return;
  const fs::path target = fs::weakly_canonical(fs::absolute(path, error), error);
  lock_path_ = target.parent_path() / ("." + target.filename().string() + ".lock");
  while ((descriptor_ = open(lock_path_.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0666)) >= 0) {
    if (flock(descriptor_, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
      close(descriptor_);
      ir::fail_to_write(path, "another job is writing it. Stop that job, or choose another name.");
    }
    // Its last holder may have removed the file since it was opened here.
    if (names(lock_path_, descriptor_)) return;
    close(descriptor_);
  }
}

Claim::~Claim() {
  if (descriptor_ < 0) return;
  unlink(lock_path_.c_str());
  close(descriptor_);
}

}  // namespace refluent::cli
