#pragma once

#include <functional>
#include <optional>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "cuda/steps/kernel_writer.h"

namespace mg::cuda {

// Turns nodes into steps, over a `Schedule` that ticks once for each. An elementwise node or a gather with
// one user is deferred, and is computed inside that user's kernel where it can be.
class Planner {
 public:
  explicit Planner(const Graph& graph);
  Plan finish() &&;

  const Graph& graph;

  // The value in memory, computing it now if it was deferred.
  View view(ValueId value) { return schedule_.locate(value); }
  bool has_view(ValueId value) const { return schedule_.has_view(value); }
  void set_view(ValueId value, const View& view) { schedule_.define(value, view); }
  // Memory for a node's result: the caller's own for an output, else with its axes in this order.
  View place_result(ValueId value, const Ints& order);
  // The same, for a value that is not there yet.
  View memory_for(ValueId value, const Ints& order);
  View scratch(DType dtype, const Shape& shape, const Ints& order);
  View weight(std::vector<TensorData> parts, const Shape& shape);
  // For a library, which cannot follow the table to the caller's memory: aligned, and dense in the order if
  // one is given.
  View for_library(const View& view, const Ints& order);

  // Emits code that computes the value, broadcast to the space, and returns the name of the array that holds
  // it.
  std::string compute(KernelWriter& kernel, ValueId value, const Space& space);
  // The memory that mostly feeds the value, whose order a kernel should follow.
  std::optional<View> leading_view(ValueId value);
  void write(ValueId value, const View& destination);
  void copy(const View& source, const View& destination);

  KernelWriter kernel() const { return KernelWriter(schedule_); }
  void launch(const KernelWriter& kernel, const char* role, std::vector<int64_t> numbers = {});
  void add(Step step);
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
  using Names = std::unordered_map<ValueId, std::string>;

  Schedule::Callbacks callbacks();
  int64_t add_weight(std::vector<TensorData> parts);
  bool is_callers(const View& view) const { return cuda::is_callers(schedule_.placement(view.ref.block)); }
  void compute_into_memory(ValueId value);
  void visit(const Node& node);
  void defer_or_compute(const Node& node);
  std::string compute(KernelWriter& kernel, ValueId value, const Space& space, Names& names);
  void compute_gather(KernelWriter& kernel, const Node& node, const Space& space, const std::string& name);
  void launch_map(const View& destination, const char* role,
                  const std::function<void(KernelWriter&, const Space&)>& body);

  Plan plan_;
  Schedule schedule_;
  std::vector<int> deferred_size_;
  // The most elements in any value, scratch tensor or weight, which decides the kernels' index type.
  int64_t largest_count_;
  std::unordered_map<std::string, size_t> kernels_by_definition_;
  std::unordered_set<std::string> included_;
};

// Writes `x`, with `before[axis]` elements of padding in front, to all of the destination.
void write_padded(Planner& planner, const View& x, const std::optional<View>& value, const Ints& before,
                  const View& destination);

void plan_movement(Planner& planner, const Node& node);
void plan_reduction(Planner& planner, const Node& node);
void plan_normalization(Planner& planner, const Node& node);
void plan_pool(Planner& planner, const Node& node);
void plan_direct_convolution(Planner& planner, const Node& node);
void plan_convolution(Planner& planner, const Node& node);
void plan_matmul(Planner& planner, const Node& node);
void plan_linear(Planner& planner, const Node& node);
bool has_attention_kernel(const Graph& graph, const Node& node);
void plan_dequantize(Planner& planner, const Node& node);
void plan_block_linear(Planner& planner, const Node& node);
void plan_attention(Planner& planner, const Node& node);

}  // namespace mg::cuda
