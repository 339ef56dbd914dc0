// Refluent's public interface. A program needs no other header.
#pragma once

// IWYU pragma: begin_exports
#include "backward/backward.h"
#include "base/array.h"
#include "base/error.h"
#include "control_flow/control_flow.h"
#include "control_flow/inline.h"
#include "control_flow/static_rnn.h"
#include "distributed/distributed.h"
#include "executor/executor.h"
#include "inspect/explain.h"
#include "inspect/gradient_check.h"
#include "inspect/picture.h"
#include "inspect/profile.h"
#include "interop/export/exporters.h"
#include "interop/importers.h"
#include "nn/nn.h"
#include "numerics/linalg.h"
#include "numerics/special.h"
#include "ops/autocast.h"
#include "ops/ops.h"
#include "program/program.h"
#include "program/variable.h"
#include "transforms/distribute.h"
#include "transforms/forward.h"
#include "transforms/jacobian.h"
#include "transforms/vmap.h"
// IWYU pragma: end_exports

namespace rf = refluent;
