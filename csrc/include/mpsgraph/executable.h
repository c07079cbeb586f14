// Compiling and running.
#pragma once

#include <array>
#include <map>

#include "mpsgraph/graph.h"

namespace mpsgraph {

struct CompileOptions {
  std::string device;              // empty: the default device
  int threads = 0;                 // 0: MPSGRAPH_THREADS, else OMP_NUM_THREADS, else the available cores
  std::optional<DType> precision;  // Float16 or BFloat16; inputs and outputs keep their dtypes
  int64_t max_specializations = 64;
  bool strict = false;            // refuse feeds and outputs that would need a copy
  bool int8_activations = false;  // a product with quantised weights may round its input to 8 bits
  // Round extents that keep changing up to a few sizes. By default, the CPU rounds only a growing cache.
  std::optional<bool> round_shapes;
};

struct TensorInfo {
  std::string name;
  DType dtype;
  std::vector<Dim> shape;
};

struct CacheInfo {
  int64_t hits;
  int64_t misses;
  int64_t evictions;
  int64_t size;
};

using NamedData = std::map<std::string, TensorData>;

// A run that has been submitted. A handle; dropping the last one waits for the run.
class PendingRun {
 public:
  // Gives the results in the order of the outputs, or throws the run's error.
  std::vector<TensorData> wait() const;

 private:
  friend class Executable;
  PendingRun() = default;

  std::shared_ptr<const void> run_;
};

// A graph compiled for one device, and specialised to each input shape on first use. A handle, and
// thread-safe. Feeds have exactly the inputs' dtypes, in any layout and on any device. Results are finished
// on return.
class Executable {
 public:
  const std::vector<TensorInfo>& inputs() const;
  const std::vector<TensorInfo>& outputs() const;
  std::string device() const;

  // `out` names any of the outputs, and gives the memory to write them to.
  NamedData run(const NamedData& feeds, const NamedData& out = {}) const;
  // The fastest form, in the order of `inputs` and `outputs`. A result that refers to memory is written
  // there; any other receives a new tensor.
  void run_into(std::span<const TensorData> feeds, std::span<TensorData> results) const;
  std::vector<TensorData> operator()(const std::same_as<TensorData> auto&... feeds) const {
    std::vector<TensorData> results(outputs().size());
    run_into(std::array<TensorData, sizeof...(feeds)>{feeds...}, results);
    return results;
  }
  // Runs in the background, in the order of submission. When 64 runs are waiting to start, so does this call.
  // `out` is empty, or like the results of `run_into`. Leave its memory and the feeds' alone until the end.
  PendingRun submit(std::span<const TensorData> feeds, std::span<const TensorData> out = {}) const;

  // Specialises ahead of time, to one shape per input.
  void warmup(const std::vector<Ints>& shapes) const;
  CacheInfo cache_info() const;

 private:
  friend struct detail::Access;
  Executable() = default;

  std::shared_ptr<const void> state_;
};

// Takes a snapshot: later edits to the graph do not reach the executable. By default, of the graph's own
// outputs.
Executable compile(const Graph& graph, const CompileOptions& options = {});
Executable compile(const Graph& graph, const NamedTensors& outputs, const CompileOptions& options);

// Runs that reach a device together and in order at `commit`, with no wait on the host between them. A
// handle; dropping the last one before the commit discards the work.
class CommandBuffer {
 public:
  explicit CommandBuffer(const std::string& device = "");

  // As `Executable::run`. The results can feed later runs at once, and be read after the commit.
  NamedData encode(const Executable& executable, const NamedData& feeds, const NamedData& out = {});
  void commit();
  // Throws the work's first error.
  void wait();

 private:
  std::shared_ptr<void> commands_;
};

}  // namespace mpsgraph
