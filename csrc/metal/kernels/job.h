// A job computes one value with one grid of threads. A kernel is one job, or a few side by side. Plain C++.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "ir/graph.h"
#include "schedule/view.h"

namespace mg::metal {

enum class JobFamily : uint8_t {
  None,
  Elements,  // any element can be computed by itself, so the node may also become part of another job
  Update,    // writes part of its first operand in place
  Rows,      // a threadgroup for each row
  Product,
  Attention,
};

// What a job computes. Its source depends on this alone, and sizes reach it only as parameters.
struct JobBody {
  JobFamily family;
  // Its inputs are the job's buffers, and its constants have one element. An update's first input is its
  // target, which is bound as the result.
  GraphPtr graph;
  // Where attention's keys and values lie in their buffers. Empty when they are dense.
  std::vector<View> caches;
  bool has_aligned_weights = false;

  ValueId result() const { return graph->outputs()[0].value; }
  const Node& root() const { return *graph->producer(result()); }
};

// A buffer that need not be dense, and the parameter from which its strides go, in elements.
struct StridedBuffer {
  size_t buffer;
  size_t parameter;
};

struct KernelJob {
  JobBody body;
  std::string name;
  // Defines `run(Buffers, Place, threadgroup float*)`.
  std::string source;
  std::vector<uint32_t> parameters;
  int64_t members = 0;  // the threads of a threadgroup
  int64_t groups = 0;
  int64_t shared_bytes = 0;
  // Attention has floats of its own to write, and a second pass if it splits its keys.
  int64_t partials = 0;
  int64_t joining_groups = 0;
  std::vector<StridedBuffer> strided;  // numbered as the body's inputs

  // In the program's graph: the value that it stores, and the one behind each of the body's inputs.
  ValueId result = kNoValue;
  ValueIds operands;

  bool is_in_place() const { return body.family == JobFamily::Update; }
  // The first that needs a buffer of its own.
  size_t first_operand() const { return is_in_place() ? 1 : 0; }
};

// A small case of a job, with the same source.
struct JobSample {
  JobBody body;
  std::vector<TensorData> inputs;
};

// The family that can run the node, which may be none.
JobFamily family_of(const Graph& graph, const Node& node);
KernelJob write_job(const JobBody& body);
JobSample sample_of(const JobBody& body);

// Whether a job needs this operand in memory. It can compute any other itself.
bool reads_memory(const Node& node, size_t operand);
// The value whose memory it then reads.
ValueId memory_behind(const Graph& graph, const Node& node, size_t operand);
ValueId before_reshapes(const Graph& graph, ValueId value);

// A cache is read where it lies, through any transposes, slices and reshapes that leave its rows dense.
struct CacheView {
  ValueId memory;
  View view;
};
CacheView cache_view(const Graph& graph, ValueId value);

// Whether the planner should be given this `rms_norm` or `cached_attention` whole. A segment that gets one
// after all decomposes it, through `decompose_kernel_ops`.
bool has_kernel_form(const Graph& graph, const Node& node);
Graph decompose_kernel_ops(const Graph& graph);

}  // namespace mg::metal
