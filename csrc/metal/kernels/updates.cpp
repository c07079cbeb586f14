// Kernels that write a block, or some rows, into a tensor at places that only the GPU knows.
#include <algorithm>

#include "base/error.h"
#include "metal/kernels/kernel.h"
#include "metal/kernels/samples.h"
#include "metal/workarounds/rewriter.h"

namespace mg::metal {
namespace {

// An element is `kWords` of `Word`, and a place is an int64 that is read as its low word. Both suit every
// version of the language. Places are clamped again, as they are stale if the work that made them failed.
constexpr const char* kSource = R"(
struct Update {
  uint threads;
  uint count;
  uint rank;
  uint place_stride;
  uint sizes[16];
  uint update_strides[16];
  uint target_strides[16];
  uint last_places[16];
};

inline void move_element(device Word* target, uint to, device const Word* update, uint from) {
  for (uint word = 0; word < kWords; ++word) target[kWords * to + word] = update[kWords * from + word];
}

kernel void write_slice(device Word* target [[buffer(0)]],
                        device const Word* update [[buffer(1)]],
                        device const uint* starts [[buffer(2)]],
                        constant Update& u [[buffer(3)]],
                        uint index [[thread_position_in_grid]]) {
  if (index >= u.threads) return;
  uint to = 0;
  uint from = 0;
  uint rest = index;
  for (uint axis = u.rank; axis-- > 0;) {
    uint position = rest % u.sizes[axis];
    uint start = min(starts[2 * axis * u.place_stride], u.last_places[axis]);
    to += (start + position) * u.target_strides[axis];
    from += position * u.update_strides[axis];
    rest /= u.sizes[axis];
  }
  move_element(target, to, update, from);
}

kernel void scatter_rows(device Word* target [[buffer(0)]],
                         device const Word* update [[buffer(1)]],
                         device const uint* rows [[buffer(2)]],
                         constant Update& u [[buffer(3)]],
                         uint index [[thread_position_in_grid]]) {
  if (index >= u.threads) return;
  for (uint element = index; element < u.count; element += u.threads) {
    uint to = 0;
    uint from = 0;
    uint rest = element;
    for (uint axis = u.rank; axis-- > 1;) {
      to += rest % u.sizes[axis] * u.target_strides[axis];
      from += rest % u.sizes[axis] * u.update_strides[axis];
      rest /= u.sizes[axis];
    }
    uint row = min(rows[2 * rest * u.place_stride], u.last_places[0]);
    move_element(target, to + row * u.target_strides[0], update, from + rest * u.update_strides[0]);
  }
}
)";
static_assert(kMaxRank == 16, "the kernels' arrays have one entry for each axis");

// Two threads that set one row could mix the words of a 64-bit element. So there, one thread writes a column
// of every row in turn, which suits only few rows.
constexpr int64_t kMaxRowsInTurn = 1024;

bool has_two_words(DType dtype) { return itemsize(dtype) == 8; }

// Strides are in elements, and 32 bits are enough for any view that Metal binds.
ThreadGrid update_grid(Op op, std::span<const TensorData> buffers) {
  const TensorData& target = buffers[0];
  const TensorData& update = buffers[1];
  const auto stride = [](const TensorData& data, size_t axis) {
    return data.strides[axis] / itemsize(data.dtype);
  };
  const bool in_turn = op == Op::Scatter && has_two_words(target.dtype);
  ThreadGrid grid{in_turn ? update.count() / update.shape[0] : update.count(), {}};
  const auto add = [&](int64_t value) { grid.parameters.push_back(static_cast<uint32_t>(value)); };
  const auto add_per_axis = [&](const auto& value) {
    for (size_t axis = 0; axis < kMaxRank; ++axis) add(axis < target.rank() ? value(axis) : 0);
  };
  for (const int64_t value : {grid.threads, update.count(), int64_t(target.rank()), stride(buffers[2], 0)})
    add(value);
  add_per_axis([&](size_t axis) { return update.shape[axis]; });
  add_per_axis([&](size_t axis) { return stride(update, axis); });
  add_per_axis([&](size_t axis) { return stride(target, axis); });
  add_per_axis(
      [&](size_t axis) { return target.shape[axis] - (op == Op::Scatter ? 1 : update.shape[axis]); });
  return grid;
}

Graph update_sample(Op op, DType dtype) {
  Graph graph;
  const ValueId target = graph.add_constant(sample_values(dtype, {7, 5, 31}, 1));
  const auto update = [&](const Shape& shape) { return graph.add_constant(sample_values(dtype, shape, 2)); };
  const ValueId result = op == Op::Scatter
                             ? graph.add(op, {target, graph.add_ints({6, 0, 3}), update({3, 5, 31})},
                                         {{Attr::Mode, std::string("set")}})
                             : graph.add(op, {target, update({4, 3, 29}), graph.add_ints({3, 1, 2})});
  graph.set_outputs({{"result", result}});
  return graph;
}

}  // namespace

std::optional<NodeKernel> update_kernel(const Graph& graph, const Node& node) {
  const Op op = node.op;
  const bool scatters = op == Op::Scatter;
  const ValueId update = node.operand(scatters ? "updates" : "update");
  const DType dtype = graph.dtype(update);
  if (graph.rank(update) == 0) return std::nullopt;
  if (scatters && (node.attrs.text(Attr::Mode) != "set" ||
                   (has_two_words(dtype) && graph.shape(update)[0] > kMaxRowsInTurn))) {
    return std::nullopt;
  }
  const int64_t size = itemsize(dtype);
  const char* word = size == 1 ? "uchar" : size == 2 ? "ushort" : "uint";
  return NodeKernel{
      .name = scatters ? "scatter_rows" : "write_slice",
      .source = str(kSourcePrelude, "typedef ", word,
                    " Word;\nconstant uint kWords = ", has_two_words(dtype) ? 2 : 1, ";\n", kSource),
      .operands = {update, node.operand(scatters ? "indices" : "starts")},
      .in_place = true,
      .follows_strides = true,
      .grid = [op](std::span<const TensorData> buffers) { return update_grid(op, buffers); },
      .sample = [op, dtype] { return update_sample(op, signed_like(dtype)); },
  };
}

}  // namespace mg::metal
