// Our own kernels, as source text and the way to launch it. Plain C++.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "ir/graph.h"

namespace mg::metal {

// A grid of one axis. It is rounded up to whole threadgroups, so a kernel must expect spare threads.
struct ThreadGrid {
  int64_t threads;
  std::vector<uint32_t> parameters;
};

// How one node runs. The function's buffers are the result, then `operands`, then the grid's parameters.
struct NodeKernel {
  std::string name;  // of the function
  std::string source;
  ValueIds operands;
  // The result's memory already holds the node's first operand, and the kernel changes only part of it.
  bool in_place = false;
  // Otherwise every buffer must be dense.
  bool follows_strides = false;
  // Takes the buffers of one run, the result first.
  std::function<ThreadGrid(std::span<const TensorData>)> grid;
  // A small graph of one node, whose operands are constants and whose kernel has the same source.
  std::function<Graph()> sample;
};

// Nothing unless we have a kernel for the node.
std::optional<NodeKernel> kernel_for(const Graph& graph, const Node& node);

// The families that it chooses from.
std::optional<NodeKernel> block_linear_kernel(const Graph& graph, const Node& node);
std::optional<NodeKernel> update_kernel(const Graph& graph, const Node& node);

// What every source starts with.
inline constexpr const char* kSourcePrelude = "#include <metal_stdlib>\nusing namespace metal;\n";

}  // namespace mg::metal
