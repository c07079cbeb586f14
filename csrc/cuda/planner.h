#pragma once

#include <functional>
#include <optional>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "cuda/steps/kernel_writer.h"

namespace mg::cuda {

// Turns nodes into steps, over a `Schedule` that ticks once for each. An elementwise node or a gather is
// deferred if one kernel can compute all its users, or if it reads far less than it gives. It is then
// computed inside its users' kernels where it can be.
class Planner {
 public:
  // The arrays in which a kernel holds values.
  using Names = std::unordered_map<ValueId, std::string>;

  Planner(const Graph& graph, const Target& target);
  Plan finish() &&;

  const Graph& graph;
  const Target target;

  // The value in memory, computing it now if it was deferred.
  View view(ValueId value) { return schedule_.locate(value); }
  bool has_view(ValueId value) const { return schedule_.has_view(value); }
  void set_view(ValueId value, const View& view) { schedule_.define(value, view); }
  // The node is computed by the step of an earlier one.
  void absorb(const Node& node) { schedule_.absorb(node); }
  // Whether a kernel of the current node may read or compute the value.
  bool is_available(ValueId value) const;
  bool is_callers(const View& view) const { return cuda::is_callers(schedule_.placement(view.ref.block)); }
  bool is_constant(const View& view) const {
    return schedule_.placement(view.ref.block).kind == Placement::Kind::Constant;
  }
  // Memory for a node's result: the caller's own for an output, else with its axes in this order.
  View place_result(ValueId value, const Ints& order);
  // The same, for a value that is not there yet.
  View memory_for(ValueId value, const Ints& order);
  // The same, but in this order even for an output, which may then need a copy.
  View memory_in_order(ValueId value, const Ints& order) { return schedule_.memory_for(value, order); }
  View scratch(DType dtype, const Shape& shape, const Ints& order);
  View weight(std::vector<TensorData> parts, const Shape& shape);
  // The view itself if it is aligned and dense in the order, or else a copy that is.
  View dense(const View& view, const Ints& order);
  // For a library, which cannot follow the table to the caller's memory: aligned, and dense in the order if
  // one is given.
  View for_library(const View& view, const Ints& order);

  // Emits code that computes the value, broadcast to the space, and returns the name of the array that holds
  // it.
  std::string compute(KernelWriter& kernel, ValueId value, const Space& space);
  // The same for a node's result, even if it has memory, given the values that the kernel holds already.
  std::string apply(KernelWriter& kernel, const Node& node, const Space& space, Names& names);
  // The array from which an elementwise node's was rounded. Storing that saves a second rounding.
  static std::string unrounded(const std::string& name) { return name + "_exact"; }
  // The memory that mostly feeds the value, whose order a kernel should follow.
  std::optional<View> leading_view(ValueId value);
  // Computes some values into one block of memory, in one kernel.
  struct Write {
    ValueId value;
    View destination;
  };
  void write(std::span<const Write> writes);
  void copy(const View& source, const View& destination);

  KernelWriter kernel() const { return KernelWriter(schedule_); }
  void launch(const KernelWriter& kernel, const char* role, std::vector<int64_t> numbers = {});
  // For a kernel that starts with `begin_map(space, source, kernel.blocks)`, and writes only this block. Such
  // kernels become one if they follow each other and none needs another's result.
  void launch_map(const std::function<void(KernelWriter&)>& body, BlockId written, const char* role);
  void add(Launch launch, std::string name);
  // For a kernel that needs one block on every multiprocessor, beside the kernel before it. A busy
  // multiprocessor cannot turn more of its L1 cache into shared memory, so both kernels ask for all of it.
  void make_room();
  // A kernel that admits the next one only after it has its inputs says so, and names one of them. The next
  // kernel may then read that one without waiting.
  void note_finished(const View& input) { finished_ = {plan_.steps.size(), input.ref.block}; }
  bool is_finished(const View& view) const {
    return finished_ == std::pair(plan_.steps.size(), view.ref.block) && !is_callers(view);
  }
  // Makes one step of several routes, of which the first is the likeliest to be fast. Each function adds the
  // launches of one route. The operands must be in memory already.
  using Routes = std::vector<std::function<void()>>;
  void choose(const char* name, const Routes& routes);
  // Adds source that kernels call, once.
  void include(const std::string& source);
  // Adds a struct with these members, once, and returns its name.
  std::string define_struct(const std::string& members);
  // Copies a value that is about to be updated. If no later step reads the source, the two may become
  // the same memory, and the copy does nothing.
  void copy_to_update(ValueId source, const View& destination);

  std::span<const Node* const> users(ValueId value) const { return schedule_.users(value); }
  bool is_output(ValueId value) const { return schedule_.is_output(value); }
  // The one node that uses the value, however often. Null if there is another, or the value is an output.
  const Node* only_user(ValueId value) const;

 private:
  // Kernels from `launch_map` that others may yet join.
  struct OpenMaps {
    KernelWriter kernel;
    std::vector<BlockId> written;
    const char* role;
    const Node* node;
  };

  Schedule::Callbacks callbacks();
  void close_maps();
  int64_t add_weight(std::vector<TensorData> parts);
  void compute_into_memory(ValueId value);
  void visit(const Node& node);
  void defer_or_compute(const Node& node);
  std::string compute(KernelWriter& kernel, ValueId value, const Space& space, Names& names);
  void compute_gather(KernelWriter& kernel, const Node& node, const Space& space, const std::string& name);

  Plan plan_;
  Schedule schedule_;
  const Node* current_ = nullptr;
  bool is_choosing_ = false;
  std::optional<OpenMaps> open_maps_;
  std::optional<std::pair<size_t, BlockId>> finished_;  // a step, and what is whole when it starts
  std::vector<int> deferred_size_;
  std::vector<bool> rejoins_;  // by value
  // The most elements in any value, scratch tensor or weight, which decides the kernels' index type.
  int64_t largest_count_;
  std::unordered_map<std::string, size_t> kernels_by_definition_;
  std::unordered_set<std::string> included_;
};

bool is_elementwise(const Node& node);

// Writes `x`, with `before[axis]` elements of padding in front, to all of the destination.
void write_padded(Planner& planner, const View& x, const std::optional<View>& value, const Ints& before,
                  const View& destination);

void plan_movement(Planner& planner, const Node& node);
void plan_reduction(Planner& planner, const Node& node);
void plan_normalization(Planner& planner, const Node& node);
// Whether a layer norm is that of a group norm, whether a reshape before one need not be made, and whether
// its image has the channels innermost.
bool is_group_norm(const Graph& graph, const Node& norm);
bool is_left_to_group_norm(Planner& planner, const Node& reshape);
bool is_channels_last_norm(Planner& planner, const Node& norm);
void plan_group_norm(Planner& planner, const Node& norm);
void plan_pool(Planner& planner, const Node& node);
void plan_direct_convolution(Planner& planner, const Node& node);
void plan_depthwise_convolution(Planner& planner, const Node& node);
void plan_convolution(Planner& planner, const Node& node);
void plan_matmul(Planner& planner, const Node& node);
void plan_linear(Planner& planner, const Node& node);
bool has_attention_kernel(const Graph& graph, const Node& node);
void plan_dequantize(Planner& planner, const Node& node);
bool has_packed_kernel(const Graph& graph, const Node& node);
void plan_block_linear(Planner& planner, const Node& node);
void plan_attention(Planner& planner, const Node& node);
bool has_recurrent_kernel(const Graph& graph, const Node& node);
void plan_recurrent(Planner& planner, const Node& node);

}  // namespace mg::cuda
