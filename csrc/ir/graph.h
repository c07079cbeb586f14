#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/stable_vector.h"
#include "ir/op.h"
#include "ir/type.h"
#include "memory/tensor_data.h"

namespace mg {

class Graph;

// An index into one graph's values.
using ValueId = uint32_t;
using ValueIds = SmallVector<ValueId, 4>;
inline constexpr ValueId kNoValue = UINT32_MAX;

// Regions may nest this deep, which bounds every recursion over a graph.
inline constexpr int kMaxRegionDepth = 32;

using GraphPtr = std::shared_ptr<const Graph>;
// What made a node, for messages: "model.py:12", or "node 'conv1' (Conv)". May be null.
using Source = std::shared_ptr<const std::string>;

struct Node {
  Op op;
  ValueIds operands;
  ValueIds results;  // exactly one, except for control flow
  Attributes attrs;
  std::vector<GraphPtr> regions;
  Source source;

  ValueId result() const { return results[0]; }
  // Without the extent operands.
  std::span<const ValueId> data_operands() const;
  std::span<const ValueId> extent_operands() const;
  // By its name in the op table; `kNoValue` for an optional operand that is absent.
  ValueId operand(std::string_view name) const;
};

struct NamedValue {
  std::string name;
  ValueId value;
};

// A program in SSA form, with its nodes in execution order. A value is an input, a constant or a node's
// result. Every node is verified as it is added, so a graph is valid by construction. References to nodes,
// types and constants stay valid while nodes are added. Const methods are safe from any thread.
class Graph {
 public:
  Graph();
  Graph(Graph&&) noexcept;
  Graph& operator=(Graph&&) noexcept;
  ~Graph();

  // Symbolic dims come from this graph's `symbols()`. Raises if the name is taken.
  ValueId add_input(std::string name, TensorType type);
  // Shares host memory, which must be dense and must never change. It may be misaligned, as in a mapped file.
  ValueId add_constant(TensorData data);
  ValueId add_constant(std::shared_ptr<const TensorData> data);
  // A constant of rank 0.
  ValueId add_scalar(DType dtype, double value);
  // An int64 constant of rank 1.
  ValueId add_ints(const Ints& values);
  // Verifies and appends a node. An error names the op and the current source, and leaves the graph as it
  // was.
  ValueId add(Op op, ValueIds operands, Attributes attrs = {});
  const Node& add_node(Op op, ValueIds operands, Attributes attrs, std::vector<GraphPtr> regions);
  // Raises if a name repeats. A value may.
  void set_outputs(std::vector<NamedValue> outputs);
  // Given to the nodes added from now on.
  void set_source(Source source) { source_ = std::move(source); }
  const Source& source() const { return source_; }

  const StableVector<Node>& nodes() const { return nodes_; }
  const std::vector<NamedValue>& inputs() const { return inputs_; }
  const std::vector<NamedValue>& outputs() const { return outputs_; }
  // One more than the highest id, for tables indexed by value.
  size_t value_count() const { return values_.size(); }
  Symbols& symbols() { return symbols_; }
  const Symbols& symbols() const { return symbols_; }
  // 0 when no node has a region.
  int region_depth() const { return region_depth_; }

  const TensorType& type(ValueId value) const { return values_[value].type; }
  DType dtype(ValueId value) const { return type(value).dtype; }
  size_t rank(ValueId value) const { return type(value).rank(); }
  // Raises unless the value's type is static.
  Shape shape(ValueId value) const { return type(value).shape(); }
  // "float32[batch, 3]".
  std::string describe(ValueId value) const { return symbols_.describe(type(value)); }
  // "softmax (at model.py:12)".
  static std::string describe(const Node& node);

  // Null for an input or a constant.
  const Node* producer(ValueId value) const;
  // Null unless the value is made by this op.
  const Node* producer(ValueId value, Op op) const;
  // Where the producer is in `nodes()`. Nothing for an id that the graph does not contain, too.
  std::optional<size_t> producer_index(ValueId value) const;
  // Null unless the value is a constant.
  const TensorData* constant(ValueId value) const { return values_[value].constant.get(); }
  const std::shared_ptr<const TensorData>& shared_constant(ValueId value) const {
    return values_[value].constant;
  }
  // The value of a one-element constant.
  std::optional<double> scalar(ValueId value) const;
  // The elements of an integer constant; raises for any other value.
  Ints ints(ValueId value) const;
  // What is known before running about the elements of a short integer or bool tensor, such as a shape.
  // Some may be `kUnknownDim`.
  std::optional<Dims> known_elements(ValueId value) const;
  // False once the value's node has been removed.
  bool contains(ValueId value) const { return value < values_.size() && !values_[value].removed; }

  // Removes the nodes from index `first` on. Their results' ids are never reused.
  void truncate(size_t first);
  // Removes the nodes and constants that no output and no open assumption needs. Inputs stay.
  void remove_dead_code();
  // Whether the node is an `assume` that only a run can check, and so is needed whatever uses its result.
  bool is_open_assumption(const Node& node) const;

 private:
  friend class RegionTracer;

  struct Value {
    TensorType type;
    std::shared_ptr<const TensorData> constant;
    std::unique_ptr<Dims> elements;
    int32_t producer = -1;
    bool removed = false;
  };
  struct InputNames;

  ValueId add_value(TensorType type);

  StableVector<Node> nodes_;
  StableVector<Value> values_;
  std::vector<NamedValue> inputs_;
  std::vector<NamedValue> outputs_;
  std::unique_ptr<InputNames> input_names_;
  Symbols symbols_;
  Source source_;
  int region_depth_ = 0;
};

// Where a static `slice` node starts on every axis of its operand, and its step there.
struct SliceLayout {
  Ints starts;
  Ints steps;
};
SliceLayout slice_layout(const Graph& graph, const Node& node);

// How often each value is used as an operand or an output.
std::vector<uint32_t> use_counts(const Graph& graph);

}  // namespace mg
