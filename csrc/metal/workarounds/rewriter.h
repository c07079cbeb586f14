// What the workarounds build their replacements with.
#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "ir/graph.h"
#include "metal/workarounds/system.h"

namespace mg::metal {

class Rewriter;

// Returns a value to use in place of the node's result, or `kNoValue` to keep it.
using Workaround = ValueId (*)(Rewriter& r, const Node& node);

// Adds nodes to a static graph, and shows each to a list of workarounds. What one of them adds is shown only
// to those after it, so it may use the op that it replaces, and rewriting always ends.
class Rewriter {
 public:
  Rewriter(Graph& graph, std::span<const Workaround> workarounds, const System* system = nullptr)
      : graph(graph), workarounds_(workarounds), system_(system) {}

  // The result of a node that is already in the graph, or what replaces it.
  ValueId apply(const Node& node);
  ValueId add(Op op, ValueIds operands, Attributes attrs = {});

  bool may_assume(Assumption assumption) const { return system_ && system_->holds(assumption); }

  Shape shape(ValueId x) const { return graph.shape(x); }
  DType dtype(ValueId x) const { return graph.dtype(x); }

  // Rank-0 constants of the dtype of `like`.
  ValueId real(ValueId like, double value);
  ValueId integer(ValueId like, int64_t value);
  // 0 to count - 1, along one axis of a tensor of the given rank.
  ValueId positions(DType dtype, int64_t count, size_t axis = 0, size_t rank = 1);

  // These add nothing when they would change nothing.
  ValueId cast(ValueId x, DType dtype);
  ValueId bitcast(ValueId x, DType dtype);
  ValueId reshape(ValueId x, const Shape& shape);
  ValueId broadcast(ValueId x, const Shape& shape);
  ValueId transpose(ValueId x, const Ints& axes);
  ValueId slice(ValueId x, size_t axis, int64_t begin, int64_t end);
  ValueId concat(const ValueIds& parts, size_t axis);
  // `pads` as for the op. A negative one cuts elements off.
  ValueId pad(ValueId x, const Ints& pads, double value);
  ValueId pad_axis(ValueId x, size_t axis, int64_t before, int64_t after, double value);

  // The same bits, through a kernel that MPSGraph cannot optimise away as it may an identity.
  ValueId copy(ValueId x);
  // A copy if one of these kinds of view leads to x, which MPSGraph might hand to a kernel as it is.
  ValueId pack(ValueId x, std::initializer_list<Op> misread);
  ValueId swap_last_axes(ValueId x);
  ValueId select(ValueId condition, ValueId x, ValueId y) { return add(Op::Select, {condition, x, y}); }
  ValueId gather(ValueId x, ValueId indices, size_t axis = 0);
  ValueId reduce(Op op, ValueId x, size_t axis, bool keep_dims);
  // A binary op whose second operand is a constant.
  ValueId with(Op op, ValueId x, int64_t constant) { return add(op, {x, integer(x, constant)}); }

  // Joins `part(begin, end)` over consecutive ranges of at most `tile` along an axis.
  template <class Part>
  ValueId concat_tiles(size_t axis, int64_t extent, int64_t tile, Part part) {
    ValueIds parts;
    for (int64_t begin = 0; begin < extent; begin += tile) {
      parts.push_back(part(begin, std::min(begin + tile, extent)));
    }
    return concat(parts, axis);
  }
  // Adds them up instead.
  template <class Part>
  ValueId sum_tiles(int64_t extent, int64_t tile, Part part) {
    ValueId sum = part(0, std::min(tile, extent));
    for (int64_t begin = tile; begin < extent; begin += tile) {
      sum = add(Op::Add, {sum, part(begin, std::min(begin + tile, extent))});
    }
    return sum;
  }

  Graph& graph;

 private:
  std::span<const Workaround> workarounds_;
  const System* system_;
};

// Several of MPSGraph's kernels abort or go wrong above this rank.
inline constexpr size_t kMaxKernelRank = 4;

// Whether MPSGraph may pass the operand's memory on as it is, instead of running a kernel.
bool is_view(const Graph& graph, const Node& node);

// The views that lead to a value, and the value that they start from.
struct ViewChain {
  ViewChain(const Graph& graph, ValueId x);
  bool has(Op op) const { return std::find(ops.begin(), ops.end(), op) != ops.end(); }

  ValueId source;
  std::vector<Op> ops;
};

// Three axes: all before `first`, `first` to `last`, and all after `last`.
Shape merge_around(const Shape& shape, size_t first, size_t last);
// Two axes: all but the last, and the last.
Shape as_rows(const Shape& shape);

constexpr int bit_count(DType dtype) { return static_cast<int>(8 * itemsize(dtype)); }
// The signed integer dtype of the same width.
DType signed_like(DType dtype);

}  // namespace mg::metal
