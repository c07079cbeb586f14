// The AMX variant of the kernel file MG_KERNEL_FILE, on the model of its instructions and the baseline's
// vectors.
#define MG_ISA tile_model
#define MG_VARIANT_baseline
#define MG_TILE_MODEL

#include "check.h"
#include "cpu/kernels/variant.h"
#include "tile_model.h"

#include MG_KERNEL_FILE  // NOLINT(bugprone-suspicious-include)
