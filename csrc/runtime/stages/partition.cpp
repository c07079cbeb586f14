// How a graph is cut into the parts of a staged program.
#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "base/error.h"
#include "ir/inference.h"
#include "ir/rewrite.h"
#include "runtime/stages/staged_program.h"

namespace mg {
namespace {

using Segment = std::vector<const Node*>;

bool is_short(const TensorType& type) {
  return type.is_static() && element_count(type.shape()) <= kMaxTrackedElements;
}

// A control-flow node is a segment by itself.
std::vector<Segment> cut(const Graph& graph) {
  std::vector<Segment> segments(1);
  // Whether specialising can compute the value: from shapes, constants and key inputs alone.
  std::vector<bool> known(graph.value_count());
  std::vector<size_t> made_in(graph.value_count(), SIZE_MAX);
  const auto is_known = [&](ValueId value) { return known[value] || graph.constant(value); };
  const auto close = [&] {
    // A later stage would have to put all of it in its key.
    for (const Node* node : segments.back())
      known[node->result()] = known[node->result()] && is_short(graph.type(node->result()));
    if (!segments.back().empty()) segments.emplace_back();
  };

  for (const Node& node : graph.nodes()) {
    if (info(node.op).kind == OpKind::Control) {
      close();
      segments.back().push_back(&node);
      close();
      continue;
    }
    for (const ValueId extent : node.extent_operands()) {
      if (!is_known(extent) && made_in[extent] == segments.size()) close();
      known[extent] = true;
    }
    known[node.result()] =
        node.op == Op::Shape || std::all_of(node.operands.begin(), node.operands.end(), is_known);
    made_in[node.result()] = segments.size();
    segments.back().push_back(&node);
  }
  if (segments.back().empty()) segments.pop_back();
  return segments;
}

}  // namespace

bool is_single_stage(const Graph& graph) {
  const std::vector<Segment> segments = cut(graph);
  return segments.empty() || (segments.size() == 1 && info(segments[0][0]->op).kind != OpKind::Control);
}

class StagedProgram::Partitioner {
 public:
  Partitioner(StagedProgram& program, CompileContext& context)
      : program_(program), graph_(*program.graph_), context_(context), last_user_(graph_.value_count(), 0) {}

  void run() {
    const std::vector<Segment> segments = cut(graph_);
    for (size_t i = 0; i < segments.size(); ++i) {
      for (const Node* node : segments[i]) {
        for (const ValueId operand : node->operands) last_user_[operand] = i;
      }
    }
    for (size_t i = 0; i < graph_.outputs().size(); ++i) {
      last_user_[graph_.outputs()[i].value] = SIZE_MAX;
      output_index_.try_emplace(graph_.outputs()[i].value, static_cast<int32_t>(i));
    }
    for (const NamedValue& input : graph_.inputs()) slot(input.value);
    for (const Segment& segment : segments) {
      info(segment[0]->op).kind == OpKind::Control ? add_control(*segment[0]) : add_stage(segment);
    }
    for (const NamedValue& output : graph_.outputs()) program_.output_slots_.push_back(slot(output.value));
  }

 private:
  uint32_t slot(ValueId value) {
    const auto [entry, added] = slots_.try_emplace(value, static_cast<uint32_t>(slots_.size()));
    if (added)
      program_.initial_slots_.push_back({graph_.constant(value) ? *graph_.constant(value) : TensorData{}});
    return entry->second;
  }

  void add_part(Part part, std::span<const ValueId> inputs, std::span<const ValueId> outputs) {
    std::unordered_set<ValueId> taken_later;
    part.last_use.resize(inputs.size());
    for (size_t i = inputs.size(); i-- > 0;) {
      part.last_use[i] =
          last_user_[inputs[i]] == program_.parts_.size() && taken_later.insert(inputs[i]).second;
    }
    for (const ValueId input : inputs) part.inputs.push_back(slot(input));
    for (const ValueId output : outputs) {
      part.outputs.push_back(slot(output));
      const auto found = output_index_.find(output);
      part.program_outputs.push_back(found == output_index_.end() ? -1 : found->second);
    }
    program_.parts_.push_back(std::move(part));
  }

  void add_control(const Node& node) {
    Part part;
    part.control = &node;
    for (const GraphPtr& region : node.regions) part.regions.emplace_back(region, context_);
    add_part(std::move(part), node.operands, node.results);
  }

  void add_stage(const Segment& segment) {
    auto graph = std::make_shared<Graph>();
    GraphCopier copier(graph_, *graph);
    std::vector<ValueId> inputs;
    std::vector<ValueId> outputs;
    std::vector<NamedValue> named_outputs;
    for (const Node* node : segment) {
      for (const ValueId operand : node->operands) {
        if (graph_.constant(operand) || copier.is_bound(operand)) continue;
        copier.add_input(str("value", operand), operand);
        inputs.push_back(operand);
      }
      const ValueId result = copier.copy(*node).result();
      if (last_user_[node->result()] <= program_.parts_.size()) continue;
      outputs.push_back(node->result());
      named_outputs.push_back({str("value", node->result()), result});
    }
    graph->set_outputs(std::move(named_outputs));
    Part part;
    part.stage = std::make_unique<Stage>(std::move(graph), context_);
    add_part(std::move(part), inputs, outputs);
  }

  StagedProgram& program_;
  const Graph& graph_;
  CompileContext& context_;
  std::vector<size_t> last_user_;  // the last part that reads each value
  std::unordered_map<ValueId, int32_t> output_index_;
  std::unordered_map<ValueId, uint32_t> slots_;
};

StagedProgram::StagedProgram(GraphPtr graph, CompileContext& context)
    : graph_(std::move(graph)), signature_(*graph_) {
  Partitioner(*this, context).run();
}

}  // namespace mg
