#include "cuda/plan.h"

#include <algorithm>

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

bool calls_library(const Route& route) {
  return std::any_of(route.begin(), route.end(),
                     [](const Launch& launch) { return !std::holds_alternative<KernelCall>(launch); });
}

std::vector<PlannedStep> Plan::listed_steps() const {
  std::vector<PlannedStep> listed;
  for (const Step& step : steps) {
    const StepKind own = step.name.starts_with("copy") ? StepKind::Copy : StepKind::Kernel;
    listed.push_back({calls_library(step.routes[0]) ? StepKind::Library : own, step.name});
  }
  return listed;
}

std::string Plan::dump() const {
  std::string text = str(source(), "// arena: ", memory.arena_size, " bytes\n");
  for (const PlannedStep& step : listed_steps()) text += str("// step ", step.name, '\n');
  return text;
}

}  // namespace mg::cuda
