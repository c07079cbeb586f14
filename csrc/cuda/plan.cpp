#include "cuda/plan.h"

#include "base/error.h"

namespace mg::cuda {

std::vector<PlannedStep> Plan::listed_steps() const {
  std::vector<PlannedStep> listed;
  for (const Step& step : steps) {
    if (const auto* kernel = std::get_if<KernelCall>(&step)) {
      listed.push_back({kernel->name.starts_with("copy") ? StepKind::Copy : StepKind::Kernel, kernel->name});
    } else {
      listed.push_back(
          {StepKind::Library, std::holds_alternative<MatmulCall>(step) ? "matmul" : "convolution"});
    }
  }
  return listed;
}

std::string Plan::dump() const {
  std::string text = str(source, "// arena: ", memory.arena_size, " bytes\n");
  for (const PlannedStep& step : listed_steps()) text += str("// step ", step.name, '\n');
  return text;
}

}  // namespace mg::cuda
