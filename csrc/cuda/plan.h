// A static graph as a list of launches over blocks of memory. Making one needs no GPU.
#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "cuda/steps/kernel_text.h"
#include "device/device.h"
#include "schedule/memory_plan.h"
#include "schedule/view.h"

namespace mg::cuda {

// The caller's tensors must be aligned this well, so that kernels can move 16 bytes at a time.
inline constexpr int64_t kVectorBytes = 16;

// Host views that are uploaded end to end, each in its own row-major order.
struct Weight {
  std::vector<TensorData> parts;
  int64_t bytes;
};

struct NamedKernel {
  std::string name;
  KernelText text;
  bool leaves_room = false;  // see `Planner::make_room`
};

struct KernelCall {
  size_t kernel;  // in the plan's list
  int64_t blocks;
  std::vector<BlockId> operands;
  std::vector<int64_t> numbers;
};

// Applied after a product, in this order. The residual is laid out as the result is.
struct Epilogue {
  std::optional<View> bias;
  std::optional<View> residual;
  bool relu = false;
};

// [batch, M, K] times [batch, K, N], each with a unit stride on one of its last two axes, to a dense result.
struct MatmulCall {
  View a, b, result;
  Epilogue epilogue;
};

// All are dense, of rank 4 or 5, with the channels innermost. An epilogue is empty, or has a bias.
struct ConvolutionCall {
  View x, weight, result;
  Ints strides, dilations, pads;
  bool is_transposed = false;
  Epilogue epilogue;
};

using Launch = std::variant<KernelCall, MatmulCall, ConvolutionCall>;
// One way to do a step, with at most one call of a library.
using Route = std::vector<Launch>;

// Most steps are one launch. Where there is a choice, every route leaves its operands alone and writes the
// same results, so the first run can try them all.
struct Step {
  std::vector<Route> routes;
  std::string name;
  Source source;
  // For the copy with which an update starts: its source and its destination.
  std::optional<std::pair<BlockId, BlockId>> needless_if_same;
};

bool calls_library(const Route& route);

// Kernels find the caller's memory through a table of the inputs and then the outputs, so that one CUDA graph
// serves every call.
struct Plan {
  std::string index_types;  // the definitions of `U` and `S`
  std::string helpers;      // what the kernels call besides the prelude
  std::vector<NamedKernel> kernels;
  std::vector<Step> steps;
  std::vector<Weight> weights;
  MemoryPlan memory;

  // All the source that comes before the kernels.
  std::string preamble() const;
  // With every size built in.
  std::string source() const;
  std::vector<PlannedStep> listed_steps() const;
  // The source, with the arena's size and the steps in comments.
  std::string dump() const;
};

inline bool is_callers(const Placement& place) {
  return place.kind == Placement::Kind::Input || place.kind == Placement::Kind::Output;
}

bool has_fused_form(const Graph& graph, const Node& node);
// Whether a convolution may go to the libraries, as far as that does not depend on its sizes.
bool suits_cudnn(const Graph& graph, const Node& node);

// What a plan may depend on.
struct Target {
  int64_t multiprocessors;
  bool has_clusters;  // whether kernels may run as groups of blocks that share their memory
};
Plan make_plan(const Graph& graph, const Target& target);

}  // namespace mg::cuda
