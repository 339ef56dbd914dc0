// Refluent's public interface. A program needs no other header.
#pragma once

// IWYU pragma: begin_exports
#include "graph/array.h"
#include "graph/error.h"
#include "graph/program.h"
#include "graph/variable.h"
// IWYU pragma: end_exports

namespace rf = refluent;
