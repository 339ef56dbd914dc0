// Refluent's public interface. A program needs no other header.
#pragma once

// IWYU pragma: begin_exports
#include "backward/backward.h"
#include "control_flow/control_flow.h"
#include "control_flow/static_rnn.h"
#include "distributed/distributed.h"
#include "executor/executor.h"
#include "graph/array.h"
#include "graph/error.h"
#include "graph/program.h"
#include "graph/variable.h"
#include "importers/importers.h"
#include "inspect/explain.h"
#include "inspect/gradient_check.h"
#include "inspect/picture.h"
#include "inspect/profile.h"
#include "nn/nn.h"
#include "ops/ops.h"
// IWYU pragma: end_exports

namespace rf = refluent;
