#pragma once

#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "runtime/stages/specialization.h"
#include "runtime/stages/specialization_cache.h"
#include "runtime/submission.h"

namespace mg {

using GraphVisitor = std::function<void(Graph)>;

// A run of nodes without control flow, all of whose extents follow from its inputs' shapes and from the
// values of its few key inputs. It becomes one device program for each such signature.
class Stage {
 public:
  Stage(GraphPtr graph, CompileContext& context);

  const Graph& graph() const { return *graph_; }
  CacheInfo cache_info() const { return cache_.info(); }

  // Reads the key inputs, waiting for them if it must; of the others it needs only the shapes.
  std::shared_ptr<const Specialization> specialization(std::span<const TensorData> inputs,
                                                       Submission& submission);
  // Specialises ahead of a run, showing the static graph to `visit` if there is one. Of the inputs only
  // constants have a buffer, and so it is with the outputs. Gives nothing if data decides their shapes.
  std::optional<std::vector<TensorData>> prepare(std::span<const TensorData> inputs,
                                                 const GraphVisitor& visit);

  // Writes the outputs that have a buffer, and allocates the rest, so that none aliases anything.
  // A destination may be the very view that an input is.
  void run(const Specialization& specialization, Submission& submission, std::span<const TensorData> inputs,
           std::span<TensorData> outputs) const;

 private:
  GuardedGraph run_passes(std::span<const TensorData> inputs, std::span<const TensorData> key_values) const;
  std::shared_ptr<const Specialization> compile(const SpecializationCache::Key& key,
                                                std::span<const TensorData> inputs,
                                                std::span<const TensorData> key_values);
  void run_in_parts(const Specialization& specialization, Submission& submission,
                    std::span<const TensorData> inputs, std::span<TensorData> outputs) const;

  GraphPtr graph_;
  CompileContext& context_;
  std::vector<bool> decides_extent_;
  std::vector<uint32_t> key_inputs_;
  SpecializationCache cache_;
};

// Raises unless the caller's destination for the named output has this shape.
void check_destination(const std::string& name, const TensorData& destination, const Shape& shape);

}  // namespace mg
