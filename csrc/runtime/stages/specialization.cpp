#include "runtime/stages/specialization.h"

#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <unordered_map>

#include "base/error.h"
#include "ir/rewrite.h"
#include "ir/text.h"

namespace mg {
namespace {

constexpr size_t kMaxListedRefusals = 50;

void collect_refusals(const Graph& graph, const Device& device, std::vector<std::string>& refusals) {
  for (const Node& node : graph.nodes()) {
    for (const GraphPtr& region : node.regions) collect_refusals(*region, device, refusals);
    // What rules out a fused op also rules out its decomposition, which has the same operands.
    if (info(node.op).kind == OpKind::Control || node.op == Op::Shape || node.op == Op::Assume ||
        node.op == Op::CheckIndex)
      continue;
    const std::string reason = device.why_unsupported(graph, node);
    if (!reason.empty()) refusals.push_back(Graph::describe(node) + ": " + reason);
  }
}

// Writes what MPSGRAPH_DUMP asks for. The graph goes first, so it is there even if compiling ends the
// process.
class ProgramDump {
 public:
  explicit ProgramDump(const Device& device) {
    static std::atomic<int> next_number{0};
    const char* folder = std::getenv("MPSGRAPH_DUMP");
    if (!folder || !*folder) return;
    std::error_code reported_by_the_write;
    std::filesystem::create_directories(folder, reported_by_the_write);
    stem_ = str(folder, '/', getpid(), '-', next_number++, '-', device.name());
  }

  explicit operator bool() const { return !stem_.empty(); }

  void write(const char* suffix, const std::string& text) const {
    if (text.empty()) return;
    std::ofstream file(stem_ + suffix);
    if (!(file << text).flush()) fail(ErrorKind::Usage, "MPSGRAPH_DUMP: cannot write ", stem_, suffix);
  }

 private:
  std::string stem_;
};

std::shared_ptr<Program> compile_program(const GraphPtr& graph, CompileContext& context) {
  require_supported(*graph, context.device);
  const ProgramDump files(context.device);
  if (files) files.write(".mlir", dump(*graph, {.elide_constants = true, .sources = true}));
  std::shared_ptr<Program> program = context.compiler->compile(graph);
  if (files) files.write(".device.txt", program->dump());
  return program;
}

// The graph without its unused inputs, and with these outputs.
GraphPtr device_graph(Graph graph, std::vector<NamedValue> outputs, std::vector<uint32_t>& used_inputs) {
  graph.set_outputs(std::move(outputs));
  graph.remove_dead_code();
  const std::vector<uint32_t> uses = use_counts(graph);
  for (uint32_t i = 0; i < graph.inputs().size(); ++i) {
    if (uses[graph.inputs()[i].value] > 0) used_inputs.push_back(i);
  }
  if (used_inputs.size() == graph.inputs().size()) return std::make_shared<Graph>(std::move(graph));
  auto trimmed = std::make_shared<Graph>();
  GraphCopier copier(graph, *trimmed);
  for (const uint32_t i : used_inputs) copier.add_input(graph.inputs()[i].name, graph.inputs()[i].value);
  for (const Node& node : graph.nodes()) copier.copy(node);
  copier.copy_outputs();
  return trimmed;
}

}  // namespace

void require_supported(const Graph& graph, const Device& device) {
  std::vector<std::string> refusals;
  collect_refusals(graph, device, refusals);
  if (refusals.empty()) return;
  std::string message = str("the ", device.name(), " device cannot run ", refusals.size(),
                            refusals.size() == 1 ? " op:" : " ops:");
  for (size_t i = 0; i < std::min(refusals.size(), kMaxListedRefusals); ++i) message += "\n  " + refusals[i];
  if (refusals.size() > kMaxListedRefusals)
    message += str("\n  and ", refusals.size() - kMaxListedRefusals, " more");
  throw_error(ErrorKind::Unsupported, std::move(message));
}

std::shared_ptr<const Specialization> compile_specialization(GuardedGraph guarded, CompileContext& context) {
  using Origin = Specialization::Origin;
  const Graph& graph = guarded.graph;
  const size_t input_count = graph.inputs().size();
  auto result = std::make_shared<Specialization>();
  if (!guarded.checks.empty())
    result->checks = std::make_shared<std::vector<IndexCheck>>(std::move(guarded.checks));

  std::unordered_map<ValueId, std::pair<Origin, uint32_t>> placed;
  for (uint32_t i = 0; i < input_count; ++i) placed[graph.inputs()[i].value] = {Origin::Input, i};
  std::vector<NamedValue> computed;
  for (const NamedValue& named : graph.outputs()) {
    Specialization::Output output{
        Origin::Program, static_cast<uint32_t>(computed.size()),
        TensorData::dense(nullptr, graph.dtype(named.value), graph.shape(named.value))};
    if (const TensorData* constant = graph.constant(named.value)) {
      output.origin = Origin::Constant;
      output.data = *constant;
    } else if (const auto found = placed.find(named.value); found != placed.end()) {
      std::tie(output.origin, output.index) = found->second;
    } else {
      placed[named.value] = {Origin::EarlierOutput, static_cast<uint32_t>(result->outputs.size())};
      computed.push_back(named);
    }
    result->outputs.push_back(std::move(output));
  }
  if (computed.empty()) return result;

  const bool all_computed = computed.size() == result->outputs.size();
  const GraphPtr program_graph =
      device_graph(std::move(guarded.graph), std::move(computed), result->program_inputs);
  result->program = compile_program(program_graph, context);
  result->is_whole = all_computed && result->program_inputs.size() == input_count && !result->checks;
  for (Specialization::Output& output : result->outputs) {
    if (output.origin != Origin::Program) continue;
    const TensorType& type = program_graph->type(program_graph->outputs()[output.index].value);
    for (size_t i = 0; i < result->program_inputs.size(); ++i) {
      if (program_graph->type(program_graph->inputs()[i].value) == type &&
          result->program->can_overwrite(output.index, i)) {
        output.reusable_inputs.push_back(result->program_inputs[i]);
      }
    }
  }
  return result;
}

}  // namespace mg
