#include "metal/kernels/choice.h"

#include <algorithm>
#include <numeric>
#include <unordered_set>
#include <vector>

#include "ir/rewrite.h"
#include "metal/kernels/grouping.h"

namespace mg::metal {
namespace {

// A job may move ahead of this many kernels to share one, which bounds how long its result waits in memory.
constexpr size_t kMaxOvertaken = 8;

bool is_update(const Node& node) { return node.op == Op::UpdateSlice || node.op == Op::Scatter; }

// The updates and reshapes that lead from an input to the value, in order. Empty unless one is an update.
std::vector<const Node*> update_chain(const Graph& graph, ValueId value) {
  std::vector<const Node*> chain;
  for (const Node* node = graph.producer(value); node; node = graph.producer(value)) {
    if (!is_update(*node) && node->op != Op::Reshape) return {};
    chain.push_back(node);
    value = node->operands[0];
  }
  const auto updates = [](const Node* node) { return is_update(*node); };
  if (graph.constant(value) || std::none_of(chain.begin(), chain.end(), updates)) return {};
  std::reverse(chain.begin(), chain.end());
  return chain;
}

bool saves_a_pass(const Node& node) { return node.op == Op::BlockLinear || node.op == Op::CachedAttention; }

// One try at a choice. Values have the same ids in each.
class Chooser {
 public:
  Chooser(const Graph& graph, std::unordered_set<ValueId>& refused)
      : graph_(extract(graph, graph.outputs())), refused_(refused), uses_(use_counts(graph_)) {}

  // Nothing if a kernel failed. Its nodes are then refused, for the next try.
  std::optional<KernelChoice> run(const KernelWorks& works) && {
    families_.resize(graph_.value_count());
    choose_stretches();
    find_readers();
    std::vector<NamedValue> outputs = graph_.outputs();
    for (NamedValue& output : outputs) output.value = write_in_place(output.value);
    graph_.set_outputs(std::move(outputs));
    graph_.remove_dead_code();

    const size_t refusals = refused_.size();
    Grouping grouping = group_into_jobs(graph_, families_);
    KernelChoice choice{.is_absorbed = std::move(grouping.is_stored)};
    choice.is_absorbed.flip();
    for (std::vector<KernelJob>& jobs : share_kernels(std::move(grouping.jobs), choice.is_absorbed)) {
      MetalKernel kernel(std::move(jobs));
      if (!works(kernel)) {
        for (const KernelJob& job : kernel.jobs) refuse(job);
      }
      const ValueId first = kernel.jobs[0].result;
      choice.kernels.emplace(first, std::move(kernel));
    }
    if (refused_.size() > refusals) return std::nullopt;
    choice.graph = std::move(graph_);
    return choice;
  }

 private:
  struct Readers {
    bool kernel = false;
    bool segment = false;
  };

  JobFamily family_for(const Node& node) const {
    return refused_.contains(node.result()) ? JobFamily::None : family_of(graph_, node);
  }

  // A product that an elementwise job has absorbed then gets a job of its own, which may work.
  void refuse(const KernelJob& job) {
    const auto original = originals_.find(job.result);
    refused_.insert(original == originals_.end() ? job.result : original->second);
  }

  // The values that a node takes, without the views that its kernel would read through.
  ValueIds operands_of(const Node& node) const {
    ValueIds operands;
    for (size_t i = 0; i < node.data_operands().size(); ++i) {
      operands.push_back(families_[node.result()] == JobFamily::None
                             ? before_reshapes(graph_, node.operands[i])
                             : memory_behind(graph_, node, i));
    }
    return operands;
  }

  std::vector<const Node*> needed_nodes() const {
    std::vector<bool> is_needed(graph_.value_count());
    for (const NamedValue& output : graph_.outputs()) is_needed[before_reshapes(graph_, output.value)] = true;
    std::vector<const Node*> nodes;
    for (auto node = graph_.nodes().rbegin(); node != graph_.nodes().rend(); ++node) {
      if (!is_needed[node->result()]) continue;
      nodes.push_back(&*node);
      for (const ValueId operand : operands_of(*node)) is_needed[operand] = true;
    }
    std::reverse(nodes.begin(), nodes.end());
    return nodes;
  }

  // A node's depth is the most kernels that save a pass on any path to it. A stretch is the other nodes of
  // one depth that hang together. If one of them needs a segment, they all go there at no further cost.
  void choose_stretches() {
    bool has_savings = false;
    for (const Node& node : graph_.nodes()) {
      families_[node.result()] = is_update(node) ? JobFamily::None : family_for(node);
      has_savings |= saves_a_pass(node) && families_[node.result()] != JobFamily::None;
    }
    std::vector<bool> stands_apart(graph_.value_count());
    for (const NamedValue& output : graph_.outputs()) {
      for (const Node* link : update_chain(graph_, output.value)) stands_apart[link->result()] = true;
    }
    std::vector<int> depths(graph_.value_count());
    std::vector<ValueId> leaders(graph_.value_count());
    std::iota(leaders.begin(), leaders.end(), 0);
    const auto leader = [&](ValueId value) {
      while (leaders[value] != value) value = leaders[value] = leaders[leaders[value]];
      return value;
    };
    const std::vector<const Node*> nodes = needed_nodes();
    for (const Node* node : nodes) {
      const ValueId result = node->result();
      const ValueIds operands = operands_of(*node);
      for (const ValueId operand : operands) depths[result] = std::max(depths[result], depths[operand]);
      if (saves_a_pass(*node) && families_[result] != JobFamily::None) {
        ++depths[result];
        stands_apart[result] = true;
      }
      for (const ValueId operand : operands) {
        if (graph_.producer(operand) && !stands_apart[operand] && !stands_apart[result] &&
            depths[operand] == depths[result])
          leaders[leader(result)] = leader(operand);
      }
    }
    std::vector<bool> needs_segment(graph_.value_count(), !has_savings);
    for (const Node* node : nodes) {
      if (families_[node->result()] == JobFamily::None) needs_segment[leader(node->result())] = true;
    }
    std::vector<JobFamily> chosen(graph_.value_count());
    for (const Node* node : nodes) {
      if (!needs_segment[leader(node->result())]) chosen[node->result()] = families_[node->result()];
    }
    families_ = std::move(chosen);
  }

  void find_readers() {
    readers_.resize(graph_.value_count());
    for (const Node* node : needed_nodes()) {
      const bool is_kernel = families_[node->result()] != JobFamily::None;
      for (const ValueId operand : operands_of(*node))
        (is_kernel ? readers_[operand].kernel : readers_[operand].segment) = true;
    }
  }

  // Whether kernels alone read the chain's last state, and nothing reads an earlier one.
  bool serves_only_kernels(std::span<const Node* const> chain) const {
    while (!is_update(*chain.back())) chain = chain.first(chain.size() - 1);
    const Readers& last = readers_[chain.back()->result()];
    return last.kernel && !last.segment && std::all_of(chain.begin(), chain.end(), [&](const Node* link) {
             return uses_[link->operands[0]] == 1;
           });
  }

  // MPSGraph writes every result whole, and is not known to allow one over its operand. So kernels write an
  // output that is an input with some parts replaced. Returns the value that the output is to be.
  ValueId write_in_place(ValueId output) {
    const std::vector<const Node*> chain = update_chain(graph_, output);
    const auto lacks_kernel = [&](const Node* link) {
      return is_update(*link) && family_for(*link) == JobFamily::None;
    };
    if (chain.empty() || std::any_of(chain.begin(), chain.end(), lacks_kernel)) return output;
    if (serves_only_kernels(chain)) {
      for (const Node* link : chain) {
        if (is_update(*link)) families_[link->result()] = JobFamily::Update;
      }
      return output;
    }
    // A segment that reads the chain computes it for itself, which spares a cut. The kernels then run last,
    // when nothing needs the input any more.
    ValueId value = chain.front()->operands[0];
    for (const Node* link : chain) {
      ValueIds operands = link->operands;
      operands[0] = value;
      graph_.set_source(link->source);
      value = graph_.add(link->op, std::move(operands), link->attrs);
      families_.resize(graph_.value_count());
      if (is_update(*link)) families_[value] = JobFamily::Update;
      originals_[value] = link->result();
    }
    return value;
  }

  // A job joins the earliest of the last few kernels that runs after all that it needs. It never overtakes a
  // segment's node, and a repeated update stays last.
  std::vector<std::vector<KernelJob>> share_kernels(std::vector<KernelJob> jobs,
                                                    std::vector<bool>& is_absorbed) {
    std::vector<std::vector<KernelJob>> kernels;
    std::vector<size_t> ready(graph_.value_count());  // the first kernel that may read a value
    size_t earliest = 0;
    auto job = jobs.begin();
    for (const Node& node : graph_.nodes()) {
      if (job == jobs.end() || job->result != node.result()) {
        if (!is_absorbed[node.result()] && node.op != Op::Reshape) earliest = kernels.size();
        continue;
      }
      if (originals_.contains(job->result)) earliest = kernels.size();
      size_t chosen = std::max(earliest, kernels.size() - std::min(kernels.size(), kMaxOvertaken));
      for (const ValueId operand : job->operands) chosen = std::max(chosen, ready[operand]);
      while (chosen < kernels.size() && !has_room(kernels[chosen], *job)) ++chosen;
      is_absorbed[job->result] = true;
      ready[job->result] = chosen + 1;
      if (!has_room({}, *job)) {
        refuse(*job);
      } else {
        (chosen < kernels.size() ? kernels[chosen] : kernels.emplace_back()).push_back(std::move(*job));
      }
      ++job;
    }
    return kernels;
  }

  Graph graph_;
  std::unordered_set<ValueId>& refused_;
  std::vector<uint32_t> uses_;
  std::vector<JobFamily> families_;                 // by value
  std::vector<Readers> readers_;                    // of a value and its views
  std::unordered_map<ValueId, ValueId> originals_;  // of the repeated links
};

}  // namespace

KernelChoice choose_kernels(const Graph& graph, const KernelWorks& works) {
  std::unordered_set<ValueId> refused;
  while (true) {
    if (std::optional<KernelChoice> choice = Chooser(graph, refused).run(works)) return *std::move(choice);
  }
}

}  // namespace mg::metal
