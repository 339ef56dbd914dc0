#include "training/log.h"

#include <cerrno>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <system_error>

#include "base/file.h"

namespace refluent::training {
namespace {

using Json = nlohmann::ordered_json;

bool comes_before(const std::string& line, const Progress& start) {
  const Json record = Json::parse(line, nullptr, /*allow_exceptions=*/false);
  const bool is_step = record.contains("event") && record["event"] == "step";
  const auto count = record.find(is_step ? "step" : "epoch");
  return count == record.end() || !count->is_number() || *count <= (is_step ? start.steps : start.epochs);
}

// A last line without its end was cut off by a kill.
uintmax_t bytes_to_keep(const std::string& path, const Progress& start) {
  uintmax_t bytes = 0;
  std::ifstream file(path, std::ios::binary);
  for (std::string line; start.steps > 0 && std::getline(file, line) && !file.eof() && comes_before(line, start);) {
    bytes += line.size() + 1;
  }
  return bytes;
}

// A link such as /dev/stdout may lead to a file that is not the job's own.
bool is_own_file(const std::string& path) {
  return std::filesystem::is_regular_file(path) && !path.starts_with("/dev/");
}

}  // namespace

void Log::require_replaceable(const std::string& path) {
  if (!is_own_file(path)) return;
  constexpr std::string_view kStart = R"({"event":)";
  bool is_log = false;
  ir::read_file(path, [&](std::string_view bytes) { is_log = kStart.starts_with(bytes.substr(0, kStart.size())); });
  if (!is_log) ir::fail_to_write(path, "it is not a log, and would be replaced. Choose another name, or remove it.");
}

Log::Log(std::string path, const Progress& start) : path_(std::move(path)) {
  if (is_own_file(path_)) std::filesystem::resize_file(path_, bytes_to_keep(path_, start));
  file_.open(path_, std::ios::app | std::ios::binary);
  if (!file_) ir::fail_to_write(path_, std::generic_category().message(errno));
}

void Log::write(const Record& record, const Report& metrics) {
  Json line = {{"event", record.event},
               {"epoch", record.epoch},
               {"step", record.step},
               {"rows", record.rows},
               {"seconds", record.seconds}};
  for (auto [name, value] : metrics) {
    while (line.contains(name)) name += '_';
    line[name] = value;
  }
  file_ << line.dump(-1, ' ', false, Json::error_handler_t::replace) + '\n' << std::flush;
  if (!file_) ir::fail_to_write(path_, std::generic_category().message(errno));
}

}  // namespace refluent::training
