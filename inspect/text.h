// Lays out text that holds users' names.
#pragma once

#include <string>
#include <vector>

namespace refluent::inspect {

/// The text on one line and as valid UTF-8: control characters and stray bytes are spelled as escapes.
std::string printable(const std::string& text);

using Row = std::vector<std::string>;

/// Aligns the rows in columns. `alignment` has a '<' or a '>' for each column.
std::string tabulate(std::vector<Row> rows, std::string_view alignment);

}  // namespace refluent::inspect
