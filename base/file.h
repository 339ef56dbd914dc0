// Reading and writing whole files, with errors that name them.
#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace refluent::ir {

/// Calls `parse` on the file's bytes, which last until it returns. Any `Error`, and running out of memory, become an
/// `Error` that begins "cannot read 'PATH': ".
void read_file(const std::filesystem::path& path, const std::function<void(std::string_view)>& parse);

/// The same, but the bytes last for as long as `owner` is held. A regular file is mapped, so it may exceed memory.
void map_file(const std::filesystem::path& path,
              const std::function<void(std::string_view, const std::shared_ptr<const void>& owner)>& parse);

/// Writes the pieces, one after another. A reader, or the machine after a crash, sees the old file or all of the new.
void write_file(const std::filesystem::path& path, const std::vector<std::string_view>& pieces);

/// Fails now if `write_file` could not create the file, so that long work is not done for nothing.
void require_writable(const std::filesystem::path& path);

/// Throws an `Error` that says "cannot write 'PATH': REASON".
[[noreturn]] void fail_to_write(const std::filesystem::path& path, const std::string& reason);

/// Writes to standard output at once. It is an error if that fails, as on a full disk.
void print(std::string_view text);

}  // namespace refluent::ir
