// Every array op. Names and behaviour follow the Python array API standard.
#pragma once

#include "ops/creation.h"     // IWYU pragma: export
#include "ops/elementwise.h"  // IWYU pragma: export
#include "ops/indexing.h"     // IWYU pragma: export
#include "ops/interpolation.h"
#include "ops/linear_algebra.h"  // IWYU pragma: export
#include "ops/manipulation.h"    // IWYU pragma: export
#include "ops/random.h"          // IWYU pragma: export
#include "ops/reduction.h"       // IWYU pragma: export
#include "ops/searching.h"
#include "ops/sets.h"  // IWYU pragma: export
