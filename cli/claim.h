#pragma once

#include <filesystem>

namespace refluent::cli {

/// Keeps other jobs from writing a file while it lives. The system lets go of it if the process dies. A device, and a
/// file on a file system that has no locks, go unclaimed.
class Claim {
 public:
  /// It is an error if another process has the claim.
  explicit Claim(const std::filesystem::path& path);
  Claim(const Claim&) = delete;
  Claim& operator=(const Claim&) = delete;
  ~Claim();

 private:
  std::filesystem::path lock_path_;
  int descriptor_ = -1;
};

}  // namespace refluent::cli
