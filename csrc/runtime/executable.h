#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "runtime/stages/specialization_cache.h"
#include "runtime/submission.h"

namespace mg {

struct CompileOptions {
  Device* device = nullptr;  // null: the default device
  int threads = 0;           // 0: the default count
  std::optional<DType> precision;
  int64_t max_specializations = 64;
  // Refuse feeds and `out` views that would need a copy.
  bool strict = false;
  bool rounds_activations = false;
  // Round extents that keep changing up to buckets. By default, the CPU rounds only a growing cache.
  std::optional<bool> round_shapes;
};

// A graph compiled for one device, specialised to each input signature on first use. Thread-safe.
//
// Calls take one feed per input and one slot per output, in the graph's order. Feeds have the inputs' dtypes,
// in any memory and layout. A slot that has a buffer is written; any other receives a new tensor on the
// device.
class Executable {
 public:
  // Takes a snapshot: later edits to the graph do not reach the executable.
  Executable(const Graph& graph, const std::vector<NamedValue>& outputs, const CompileOptions& options);
  // Takes over a graph that has its outputs and no dead code, as `extract` gives.
  Executable(Graph snapshot, const CompileOptions& options);
  Executable(const Executable&) = delete;
  Executable& operator=(const Executable&) = delete;
  ~Executable();

  // The snapshot, before optimisation. Raises once the executable is closed.
  GraphPtr graph() const;
  Device& device() const;
  const CompileOptions& options() const;

  // Returns with the results finished.
  void run(std::span<const TensorData> feeds, std::span<TensorData> results);
  // Adds the work to a submission on this executable's device. It waits only where data decides a shape or a
  // branch.
  void enqueue(Submission& submission, std::span<const TensorData> feeds, std::span<TensorData> results);
  // Makes every check of `enqueue`, specialises, and fills the empty slots with uninitialised tensors,
  // without reading any feed. Raises an unsupported error when an output's shape depends on data.
  void prepare(std::span<const TensorData> feeds, std::span<TensorData> results);
  // Specialises to these input shapes, as far as shapes alone decide.
  void warm_up(std::span<const Shape> shapes);

  // The optimised graph, or with shapes the static graphs that the device receives for them.
  GraphPtr optimized_graph() const;
  std::vector<GraphPtr> specialized_graphs(std::span<const Shape> shapes);

  // The steps that the device runs for these feeds; those of a loop's body appear once. Where data decides a
  // branch or a shape, the program is run to find out.
  std::vector<PlannedStep> plan(std::span<const TensorData> feeds);

  CacheInfo cache_info() const;
  // Frees the programs and weights once calls in progress end. Later calls raise.
  void close();

 private:
  struct State;

  std::shared_ptr<State> state() const;

  CompileOptions options_;
  mutable std::shared_ptr<State> state_;
};

}  // namespace mg
