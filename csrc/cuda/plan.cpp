#include "cuda/plan.h"

#include "base/error.h"

namespace mg::cuda {
namespace {

constexpr const char* kPrelude =
#include "cuda/steps/prelude.cuh"
    ;

}  // namespace

std::string Plan::preamble() const { return kPrelude + index_types + helpers; }

std::string Plan::source() const {
  std::string text = preamble();
  for (const NamedKernel& kernel : kernels) text += kernel.text.definition(kernel.name);
  return text;
}

std::vector<PlannedStep> Plan::listed_steps() const {
  std::vector<PlannedStep> listed;
  for (const Step& step : steps) {
    if (const auto* call = std::get_if<KernelCall>(&step)) {
      const std::string& name = kernels[call->kernel].name;
      listed.push_back({name.starts_with("copy") ? StepKind::Copy : StepKind::Kernel, name});
    } else {
      listed.push_back(
          {StepKind::Library, std::holds_alternative<MatmulCall>(step) ? "matmul" : "convolution"});
    }
  }
  return listed;
}

std::string Plan::dump() const {
  std::string text = str(source(), "// arena: ", memory.arena_size, " bytes\n");
  for (const PlannedStep& step : listed_steps()) text += str("// step ", step.name, '\n');
  return text;
}

}  // namespace mg::cuda
