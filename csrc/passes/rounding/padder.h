// Writing one node in its padded form. Padding may hold anything, NaN too, so a rule replaces it by a neutral
// value before any op that would mix it with real elements.
#pragma once

#include <exception>
#include <initializer_list>
#include <span>
#include <utility>
#include <vector>

#include "ir/ops/ops.h"
#include "passes/guard_indices.h"
#include "passes/rounding/outline.h"

namespace mg::rounding {

using ops::Tensor;

struct Padded {
  Tensor tensor;
  PaddedShape axes;
};

// One bit of `Origins`: the rounded extents of the feeds that have this value.
struct RoundedExtent {
  int64_t extent;
  // How far the program extends such an axis, as it does a cache.
  int64_t grows_to;
};

// Thrown by a rule that wants the feeds rounded otherwise: with room to grow to an extent, or else not at
// all.
struct Objection : std::exception {
  explicit Objection(Origins origins, int64_t grows_to = 0) : origins(origins), grows_to(grows_to) {}

  Origins origins;
  int64_t grows_to;
};

// The indices of a padded axis are checked against an extent from here on, which no real axis has. The
// runtime puts the run's own check in its place, so one report serves both kinds, in the order of exact
// shapes.
inline constexpr int64_t kFirstDeferredExtent = kMaxElements * 2;

// The graph that padded nodes go into.
class PaddedGraph {
 public:
  virtual ~PaddedGraph() = default;

  virtual Graph& graph() = 0;
  // The value that stands for an operand of the current node.
  virtual Tensor operand(size_t position, const TensorType& type) = 0;
  // An int64 vector that each run supplies.
  virtual Tensor supplied(const Ints& numbers) = 0;
  // The extent that stands for a check that each run supplies.
  virtual int64_t deferred(IndexCheck check) = 0;
};

// What a rule sees of a node, and the steps that rules share. A rule may choose by real extents, but whatever
// it adds to the graph must be right for the numbers that it asks `target` to supply.
class Padder {
 public:
  Padder(PaddedGraph& target, const Node& node, std::span<const Outline* const> operands, Shape shape,
         std::span<const RoundedExtent> origins)
      : graph(target.graph()),
        node(node),
        shape(std::move(shape)),
        target_(target),
        operands_(operands),
        origins_(origins) {}

  Graph& graph;
  const Node& node;
  const Shape shape;  // of the exact result

  const Outline& outline(size_t position) const { return *operands_[position]; }
  Padded operand(size_t position);
  std::vector<Padded> data_operands();
  // The real elements of an operand, built into the program.
  Tensor built_in(size_t position);
  // The node itself, on other operands.
  Tensor emit(const std::vector<Padded>& data, std::initializer_list<Tensor> extents = {});

  // Int64, of rank 0.
  Tensor number(const Size& size);
  Tensor scalar(DType dtype, double value) { return {&graph, graph.add_scalar(dtype, value)}; }
  // For each position of an axis, whether it is real, as a tensor of the given rank.
  Tensor is_real(const PaddedAxis& axis, size_t position, size_t rank);
  // Where the real elements with these indices are.
  Tensor positions_of(Tensor indices, const PaddedAxis& axis);
  // The reverse: the index of the real element at each position. In the padding it is too large or repeats.
  Tensor indices_at(const PaddedAxis& axis);
  // Wraps and checks indices as the node would for an axis of this size. Their padding must be in range.
  Tensor checked(Tensor indices, const Size& extent, const Size& block = {1}, bool wraps = true);

  // Gives an axis other positions for the same extent.
  void fit(Padded& x, size_t axis, const PaddedAxis& to);
  void pack(Padded& x, size_t axis) { fit(x, axis, x.axes[axis].packed()); }
  // Fits axes that have one extent to each other.
  using Place = std::pair<Padded*, size_t>;
  PaddedAxis align(const std::vector<Place>& places);
  // Aligns the operands' axes that broadcast to the result's first `count`.
  PaddedShape align_broadcast(std::vector<Padded>& operands, size_t count);
  void fill_padding(Padded& x, size_t axis, Tensor value);
  void fill_padding(Padded& x, size_t axis, double value);
  // Objects to padding on the axis.
  static void require_exact(Padded& x, size_t axis);
  // Whether the axis is a feed's, and has room to grow this far in place. Objects if it should have.
  bool has_room(const PaddedAxis& axis, int64_t extent) const;

 private:
  PaddedGraph& target_;
  std::span<const Outline* const> operands_;
  std::span<const RoundedExtent> origins_;
};

// The padded form of the node.
Padded pad_node(Padder& padder);

// Parts of that, by the kind of op.
Padded pad_layout(Padder& padder);
Padded pad_indexing(Padder& padder);
Padded pad_reduction(Padder& padder);
Padded pad_layer(Padder& padder);

// For an op that has no rule: objects to every padded operand.
Padded keep_exact(Padder& padder);

// x with more positions at both ends of an axis.
Tensor extended(Tensor x, size_t axis, int64_t before, int64_t after, Tensor value);

}  // namespace mg::rounding
