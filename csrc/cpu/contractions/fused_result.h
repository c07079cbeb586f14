#pragma once

#include <optional>
#include <string>

#include "cpu/contractions/epilogue_nodes.h"
#include "cpu/steps/steps.h"

namespace mg::cpu {

// Where a product's float32 sums go, and what is done to them on the way.
struct ResultRefs {
  Ref sums;
  Ref bias;
  Ref residual;
  Epilogue constants;

  Epilogue epilogue(const Frame& frame) const {
    Epilogue bound = constants;
    bound.bias = frame.at<float>(bias);
    bound.residual = frame.at<float>(residual);
    return bound;
  }
};

// The result of a product in float32, with the nodes that its epilogue computes. A half is narrowed by a
// further step, and a float16 takes none of those nodes.
class FusedResult {
 public:
  using Layout = ResultLayout;

  // The bias may be `kNoValue`.
  FusedResult(Planner& planner, std::string name, ValueId value, ValueId bias, Layout layout);

  const ResultRefs& refs() const { return refs_; }
  // `inputs` is what else the step reads, which the result must not overwrite.
  void emit(std::initializer_list<Ref> inputs, StepFunction run);

 private:
  Planner& planner_;
  EpilogueNodes nodes_;
  ResultRefs refs_;
  View residual_;
  std::optional<WorkingResult> result_;
};

}  // namespace mg::cpu
