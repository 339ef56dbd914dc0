#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "executor/executor.h"

namespace refluent {

struct PictureOptions {
  /// Paths that are cut on their way from a parameter to this value are red. By default, the targets of the program's
  /// gradients stand for it, or else its outputs, or else every float that nothing uses.
  std::optional<Fetch> of = std::nullopt;
};

/// The program in Graphviz's DOT language: a node for each call in the user's code, and a box for each block.
std::string to_dot(const Program& program, const PictureOptions& options = {});

/// Lays out DOT text as "svg", "png" or "pdf". It is an error if Graphviz's `dot` program is not on the path.
std::string render_dot(const std::string& dot, const std::string& format);

/// Writes the picture to a file whose name ends in ".dot", ".svg", ".png" or ".pdf".
void draw(const Program& program, const std::filesystem::path& path, const PictureOptions& options = {});

}  // namespace refluent
