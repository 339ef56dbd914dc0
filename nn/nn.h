// Layers, losses, initialisers and optimizers. Names, arguments and behaviour follow PyTorch.
#pragma once

#include "nn/activations.h"       // IWYU pragma: export
#include "nn/adam.h"              // IWYU pragma: export
#include "nn/adaptive_pooling.h"  // IWYU pragma: export
#include "nn/attention.h"         // IWYU pragma: export
#include "nn/clipping.h"          // IWYU pragma: export
#include "nn/convolution.h"       // IWYU pragma: export
#include "nn/dropout.h"           // IWYU pragma: export
#include "nn/embedding.h"         // IWYU pragma: export
#include "nn/grid_sample.h"       // IWYU pragma: export
#include "nn/init.h"              // IWYU pragma: export
#include "nn/linear.h"            // IWYU pragma: export
#include "nn/losses.h"            // IWYU pragma: export
#include "nn/normalization.h"     // IWYU pragma: export
#include "nn/pooling.h"           // IWYU pragma: export
#include "nn/recurrent.h"         // IWYU pragma: export
#include "nn/resampling.h"        // IWYU pragma: export
#include "nn/sgd.h"               // IWYU pragma: export
#include "nn/softmax.h"           // IWYU pragma: export
