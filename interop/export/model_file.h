#pragma once

#include <filesystem>
#include <optional>

#include "interop/export/graph.h"

namespace refluent::exporters {

/// Writes the model and, as `ExportOptions::external_data` says, a file of its large initializers.
void write_model(const Graph& graph, const std::filesystem::path& path, std::optional<bool> external_data);

}  // namespace refluent::exporters
