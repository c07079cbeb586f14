#include "cpu/kernels/layers/cells.h"

#include "cpu/kernels/simd_math.h"

namespace mg::cpu::MG_ISA {
namespace {

// One vector of a cell's units.
struct CellUnits {
  const CellStep& step;
  int64_t first;

  MG_INLINE Vec read(const float* row) const { return load_up_to(row + first, step.size - first); }
  MG_INLINE void write(float* row, Vec v) const { store_up_to(row + first, v, step.size - first); }
  MG_INLINE Vec input(int gate) const { return read(step.input + step.gates[gate]); }
  MG_INLINE Vec recalled(int gate) const { return read(step.recalled + step.gates[gate]); }
  MG_INLINE Vec sum(int gate) const { return input(gate) + recalled(gate); }
};

template <Vec Output(const CellUnits&)>
void each_unit(const CellStep& given) {
  // A copy, which the stores cannot be thought to change.
  const CellStep step = given;
  for (CellUnits units{step, 0}; units.first < step.size; units.first += kLanes)
    units.write(step.output, Output(units));
}

MG_INLINE Vec lstm(const CellUnits& units) {
  const Vec memory =
      sigmoid(units.sum(1)) * units.read(units.step.memory) + sigmoid(units.sum(0)) * tanh(units.sum(2));
  units.write(units.step.memory, memory);
  return sigmoid(units.sum(3)) * tanh(memory);
}

template <bool Resets>
MG_INLINE Vec gru(const CellUnits& units) {
  const Vec recalled = Resets ? sigmoid(units.sum(0)) * units.recalled(2) : units.recalled(2);
  const Vec update = sigmoid(units.sum(1));
  return (1.0F - update) * tanh(units.input(2) + recalled) + update * units.read(units.step.hidden);
}

MG_INLINE Vec reset_state(const CellUnits& units) {
  return sigmoid(units.sum(0)) * units.read(units.step.hidden);
}
MG_INLINE Vec squashed(const CellUnits& units) { return tanh(units.sum(0)); }
MG_INLINE Vec rectified(const CellUnits& units) { return at_least(units.sum(0), Vec{}); }

}  // namespace

const CellKernels cell_kernels = {each_unit<lstm>,       each_unit<gru<true>>, each_unit<reset_state>,
                                  each_unit<gru<false>>, each_unit<squashed>,  each_unit<rectified>};

}  // namespace mg::cpu::MG_ISA
