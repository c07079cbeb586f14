// write_metal_plan GRAPH.mpsg FOLDER: plans a static graph as the Metal device would, on any machine. It
// prints the plan as JSON, and writes the kernels' sources and the constants into the folder.
#include <fstream>
#include <iostream>

#include "base/error.h"
#include "ir/file.h"
#include "metal/planner.h"
#include "metal/workarounds/workarounds.h"
#include "passes/pipeline.h"

using namespace mg;

namespace {

template <class Items, class Format>
std::string list(const Items& items, Format format) {
  std::string text;
  for (const auto& item : items) text += str(text.empty() ? "" : ", ", format(item));
  return str('[', text, ']');
}

Graph specialized(const Graph& loaded) {
  const Graph graph = optimize(loaded, std::nullopt);
  std::vector<InputBinding> inputs;
  for (const NamedValue& input : graph.inputs()) inputs.push_back({graph.shape(input.value), std::nullopt});
  return specialize(graph, values_deciding_extents(graph), inputs, metal::has_fused).graph;
}

}  // namespace

int main(int count, char** arguments) {
  if (count != 3) return 2;
  const std::string folder = arguments[2];
  const metal::Plan plan = metal::make_plan(specialized(load_graph(arguments[1])), {},
                                            [](const metal::MetalKernel&) { return true; });

  // Each block is a buffer of exactly its size, so that a sanitizer sees every access past its end.
  const auto buffer = [&](const View& view) {
    constexpr const char* kKinds[] = {"scratch", "constant", "input", "output"};
    const auto [kind, position] = plan.memory.placements[view.ref.block];
    const int64_t number = kind == Placement::Kind::Scratch ? view.ref.block : position;
    return str("[\"", kKinds[static_cast<int>(kind)], number, "\", ", view.nbytes(), ']');
  };
  const auto number = [](int64_t value) { return value; };
  int kernels = 0;
  std::cout << list(plan.steps, [&](const metal::Step& step) {
    std::string text = str("{\"kind\": \"", name_of(step.kind), "\", \"writes\": ", list(step.writes, buffer),
                           ", \"reads\": ", list(step.reads, buffer));
    if (!step.kernel) return text + '}';
    const std::string file = str("kernel", kernels++);
    std::ofstream(str(folder, '/', file)) << step.kernel->source;
    const metal::KernelLaunch& launch = step.kernel->launch;
    return str(text, ", \"name\": \"", step.kernel->name, "\", \"source\": \"", file,
               "\", \"members\": ", launch.members, ", \"shared_bytes\": ", launch.shared_bytes,
               ", \"passes\": ", list(launch.passes, number),
               ", \"parameters\": ", list(launch.parameters, number), '}');
  });
  for (size_t i = 0; i < plan.constants.size(); ++i) {
    std::ofstream(str(folder, "/constant", i), std::ios::binary)
        .write(plan.constants[i].as<char>(), plan.constants[i].nbytes());
  }
}
