#pragma once

#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "runtime/stages/rounding_policy.h"
#include "runtime/stages/specialization.h"
#include "runtime/stages/specialization_cache.h"
#include "runtime/submission.h"

namespace mg {

// How to specialise ahead of a run.
struct Preparation {
  bool may_round = false;
  std::function<void(Graph)> visit = nullptr;  // is shown each static graph
};

// A run of nodes without control flow, all of whose extents follow from its inputs' shapes and from the
// values of its few key inputs. It becomes one device program for each such signature, or for each
// bucket of them once their extents are rounded.
class Stage {
 public:
  Stage(GraphPtr graph, CompileContext& context);

  const Graph& graph() const { return *graph_; }
  CacheInfo cache_info() const { return cache_.info(); }

  // Reads the key inputs, waiting for them if it must; of the others it needs only the shapes.
  std::shared_ptr<const Specialization> specialization(std::span<const TensorData> inputs,
                                                       Submission& submission, bool may_round = true);
  // Specialises ahead of a run. Of the inputs only constants have a buffer, and so it is with the outputs.
  // Gives nothing if data decides their shapes.
  std::optional<std::vector<TensorData>> prepare(std::span<const TensorData> inputs, const Preparation& how);

  // Writes the outputs that have a buffer, and allocates the rest, so that none aliases anything.
  // A destination may be the very view that an input is.
  void run(const Specialization& specialization, Submission& submission, std::span<const TensorData> inputs,
           std::span<TensorData> outputs) const;

 private:
  std::vector<InputBinding> bind(std::span<const TensorData> inputs,
                                 std::span<const TensorData> key_values) const;
  GuardedGraph run_passes(const Graph& graph, const std::vector<bool>& decides_extent,
                          std::span<const InputBinding> inputs) const;
  // Null if the signature stays exact.
  std::shared_ptr<const Specialization> rounded(const SpecializationCache::Key& key,
                                                std::span<const InputBinding> inputs);
  std::shared_ptr<const Specialization> compile(const SpecializationCache::Key& key,
                                                const std::function<GuardedGraph()>& make_graph);
  void warn_if_thrashing() const;

  GraphPtr graph_;
  CompileContext& context_;
  std::vector<bool> decides_extent_;
  std::vector<uint32_t> key_inputs_;
  SpecializationCache cache_;
  RoundingPolicy rounding_;
};

// Raises unless the caller's destination for the named output has this shape.
void check_destination(const std::string& name, const TensorData& destination, const Shape& shape);

}  // namespace mg
