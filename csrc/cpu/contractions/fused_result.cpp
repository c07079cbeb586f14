#include "cpu/contractions/fused_result.h"

#include <algorithm>

namespace mg::cpu {

FusedResult::FusedResult(Planner& planner, std::string name, ValueId value, ValueId bias, Layout layout)
    : planner_(planner), nodes_(planner, std::move(name), value, bias, layout) {
  if (planner.graph().dtype(value) != DType::Float16) nodes_.absorb_arithmetic();
  nodes_.absorb_leak();
  refs_.constants = nodes_.constants;
  refs_.constants.residual_stride = nodes_.columns();
  if (nodes_.bias != kNoValue)
    refs_.bias = read_working(planner, nodes_.bias, row_major(planner.graph().rank(nodes_.bias))).ref;
  if (nodes_.residual != kNoValue) residual_ = read_working(planner, nodes_.residual, nodes_.order());
  refs_.residual = residual_.ref;
  refs_.sums = result_.emplace(planner, nodes_.value, nodes_.order()).view().ref;
}

void FusedResult::emit(std::initializer_list<Ref> inputs, StepFunction run) {
  const bool reads_residual = std::any_of(inputs.begin(), inputs.end(),
                                          [&](Ref input) { return input.block == refs_.residual.block; });
  if (refs_.residual.block != kNoBlock && !reads_residual)
    planner_.allow_in_place(result_->view(), residual_);
  result_->emit(std::move(nodes_.name), std::move(run));
}

}  // namespace mg::cpu
