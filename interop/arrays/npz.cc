#include "interop/arrays/npz.h"

#define MINIZ_NO_ZLIB_COMPATIBLE_NAMES
#include <miniz/miniz.h>
#include <unistd.h>

#include <memory>
#include <vector>

#include "base/array.h"
#include "base/file.h"
#include "base/messages.h"
#include "interop/arrays/foreign.h"
#include "interop/arrays/npy.h"

namespace refluent::formats {
namespace {

using ir::fail;

constexpr std::string_view kSuffix = ".npy";
// Deflate cannot expand its input more than this.
constexpr uint64_t kMaxExpansion = 1032;
// Where a member's name starts, in its own header and in its entry of the archive's directory.
constexpr size_t kLocalNameOffset = 30;
constexpr size_t kDirectoryNameOffset = 46;

struct Archive : mz_zip_archive {
  Archive() : mz_zip_archive{} {}
  explicit Archive(std::string_view bytes) : Archive() {
    if (mz_zip_reader_init_mem(this, bytes.data(), bytes.size(), 0) == 0) {
      fail("the archive is cut off or damaged ({})", reason());
    }
  }
  Archive(const Archive&) = delete;
  Archive& operator=(const Archive&) = delete;
  ~Archive() { mz_zip_end(this); }

  const char* reason() { return mz_zip_get_error_string(mz_zip_get_last_error(this)); }

  void check(mz_bool succeeded) {
    if (succeeded == 0) fail("the archive is damaged ({})", reason());
  }

  mz_zip_archive_file_stat status(mz_uint index) {
    mz_zip_archive_file_stat status;
    check(mz_zip_reader_file_stat(this, index, &status));
    return status;
  }

  // The name in `status` stops at 511 bytes.
  std::string name(mz_uint index) {
    std::vector<char> text(mz_zip_reader_get_filename(this, index, nullptr, 0) + 1);
    mz_zip_reader_get_filename(this, index, text.data(), static_cast<mz_uint>(text.size()));
    return text.data();
  }
};

struct Member {
  std::string name;
  mz_uint index = 0;
  uint64_t size = 0;
};

// Folders, and what macOS adds to an archive made in the Finder.
bool is_clutter(const std::string& name) {
  return name.ends_with('/') || name.starts_with("__MACOSX/") || name.ends_with(".DS_Store");
}

// Checks what the members claim to unpack to, before any is unpacked.
void require_room(const std::vector<Member>& members, size_t archive_size) {
  const auto memory = static_cast<uint64_t>(sysconf(_SC_PHYS_PAGES)) * static_cast<uint64_t>(sysconf(_SC_PAGESIZE));
  uint64_t total = 0;
  for (const Member& member : members) {
    if (member.size > (archive_size * kMaxExpansion) - total) {
      fail("the archive is damaged: '{}' claims {} bytes, more than it can hold", member.name, member.size);
    }
    total += member.size;
  }
  if (total > memory)
    fail("it unpacks to {} bytes, and this machine has {} bytes of memory. Use .npy files, which are mapped.", total,
         memory);
}

StoredArray unpack(Archive& archive, const Member& member) {
  const mz_zip_archive_file_stat status = archive.status(member.index);
  if (status.m_is_encrypted != 0) fail("it is encrypted. Write the archive with numpy.savez.");
  if (status.m_is_supported == 0) fail("its compression is not supported. Use numpy.savez_compressed.");
  const auto bytes = std::make_shared_for_overwrite<char[]>(member.size);
  archive.check(mz_zip_reader_extract_to_mem(&archive, member.index, bytes.get(), member.size, 0));
  StoredArray array = view_npy({bytes.get(), member.size});
  array.owner = bytes;
  return array;
}

std::string pack(const std::map<std::string, Array>& arrays) {
  std::string bytes;
  Archive archive;
  archive.m_pIO_opaque = &bytes;
  archive.m_pWrite = [](void* opaque, mz_uint64 offset, const void* data, size_t size) noexcept -> size_t {
    try {
      static_cast<std::string*>(opaque)->replace(offset, size, static_cast<const char*>(data), size);
      return size;
    } catch (const std::exception&) {
      return 0;
    }
  };
  if (mz_zip_writer_init(&archive, 0) == 0) throw Error(archive.reason());
  // A fixed date, so that equal arrays give equal files. Zip's calendar starts in 1980.
  MZ_TIME_T date = 315'705'600;
  for (const auto& [name, array] : arrays) {
    if (name.find('\0') != std::string::npos) fail("a zip archive cannot hold the name {:?}", name);
    std::string member = name + std::string(kSuffix);
    if (member[0] == '/') member[0] = '_';  // `restore_leading_slashes` undoes this.
    const std::string content = npy_header(array).append(bytes_of(array));
    if (mz_zip_writer_add_mem_ex_v2(&archive, member.c_str(), content.data(), content.size(), nullptr, 0,
                                    MZ_NO_COMPRESSION, 0, 0, &date, nullptr, 0, nullptr, 0) == 0) {
      fail("'{}' could not be added ({})", name, archive.reason());
    }
  }
  if (mz_zip_writer_finalize_archive(&archive) == 0) throw Error(archive.reason());
  return bytes;
}

// miniz will not write a name that starts with a slash. NumPy does, and to both of us a name is only a key.
void restore_leading_slashes(const std::map<std::string, Array>& arrays, std::string& bytes) {
  Archive archive(bytes);
  mz_uint index = 0;
  for (const auto& [name, array] : arrays) {
    if (name.starts_with('/')) {
      const mz_zip_archive_file_stat status = archive.status(index);
      bytes[status.m_local_header_ofs + kLocalNameOffset] = '/';
      bytes[archive.m_central_directory_file_ofs + status.m_central_dir_ofs + kDirectoryNameOffset] = '/';
    }
    ++index;
  }
}

}  // namespace

bool is_npz(std::string_view bytes) { return bytes.starts_with("PK\3\4") || bytes.starts_with("PK\5\6"); }

std::map<std::string, Array> parse_npz(std::string_view bytes) { return decode(unpack_npz(bytes)); }

StoredArrays unpack_npz(std::string_view bytes, const std::function<bool(const std::string&)>& wanted) {
  if (!is_npz(bytes)) refuse_foreign(bytes, "a .npz file");
  Archive archive(bytes);
  std::vector<Member> members;
  for (mz_uint index = 0; index < mz_zip_reader_get_num_files(&archive); ++index) {
    std::string name = archive.name(index);
    if (name.ends_with("/data.pkl")) {
      fail("it was written by torch.save, and reading its pickle can run code. Use numpy.savez or safetensors.");
    }
    if (is_clutter(name)) continue;
    if (name.ends_with(kSuffix)) name.resize(name.size() - kSuffix.size());
    if (!wanted || wanted(name)) members.push_back({name, index, archive.status(index).m_uncomp_size});
  }
  require_room(members, bytes.size());

  StoredArrays arrays;
  for (const Member& member : members) {
    if (arrays.contains(member.name)) fail("it has two arrays named '{}'", member.name);
    try {
      arrays.emplace(member.name, unpack(archive, member));
    } catch (const Error& error) {
      fail("array '{}': {}", member.name, error.what());
    }
  }
  return arrays;
}

std::map<std::string, Array> read_npz(const std::filesystem::path& path) {
  std::map<std::string, Array> arrays;
  ir::read_file(path, [&](std::string_view bytes) { arrays = parse_npz(bytes); });
  return arrays;
}

void write_npz(const std::filesystem::path& path, const std::map<std::string, Array>& arrays) {
  std::string bytes;
  try {
    std::map<std::string, Array> stored;
    for (const auto& [name, array] : arrays) stored[name] = as_npy_type(array);
    bytes = pack(stored);
    restore_leading_slashes(arrays, bytes);
  } catch (const Error& error) {
    ir::fail_to_write(path, error.what());
  }
  ir::write_file(path, {bytes});
}

}  // namespace refluent::formats
