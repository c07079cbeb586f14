// The gates of recurrent cells, for one sequence and one step.
#pragma once

#include <cstdint>

#include "cpu/isa.h"

namespace mg::cpu {

struct CellStep {
  const float* input;     // projected, for all the gates
  const float* recalled;  // the state's product with the weight, plus the bias
  const int64_t* gates;   // where each starts in those two, in the order "ifgo" or "rzn"
  int64_t size;
  const float* hidden;
  float* memory;  // updated in place
  float* output;  // may be `hidden`
};

using CellFunction = void (*)(const CellStep& step);

struct CellKernels {
  CellFunction lstm;
  CellFunction gru;
  // A GRU that resets before its candidate's product: the output of the first is what that product takes.
  CellFunction reset_state;
  CellFunction gru_after_reset;
  CellFunction tanh;
  CellFunction relu;
};

MG_DECLARE_KERNELS(CellKernels, cell_kernels)

}  // namespace mg::cpu
