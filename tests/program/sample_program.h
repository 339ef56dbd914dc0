#pragma once

#include "program/program.h"

namespace refluent::testing {

/// A small program, built from primitives, that uses every part of the file format: nested blocks, each kind of
/// attribute and initial value, a gap in the ids, and a loop that gained an output after later ops were built.
Program sample_program();

}  // namespace refluent::testing
