// Steps that only move elements. Indices and starts arrive in range, from the guard pass.
#include <algorithm>
#include <cstring>
#include <numeric>

#include "cpu/chain/chain.h"
#include "cpu/element_functions.h"
#include "cpu/steps/steps.h"
#include "cpu/steps/strided_copy.h"
#include "cpu/thread_pool.h"

namespace mg::cpu {
namespace {

// Copies to places that do not overlap, as one step. A task takes the same share of each, so that it fills
// whole pixels when channels are joined.
class Copies {
 public:
  void add(const View& source, const View& destination) {
    parts_.push_back({StridedCopy(source, destination), source.ref, destination.ref});
    shares_ = std::max(shares_, std::min(parts_.back().copy.blocks(), kMostShares));
    cycles_ += parts_.back().copy.cycles();
  }
  // A copy onto itself, as when a step runs in place, is skipped.
  void operator()(const Frame& frame) const {
    const auto is_needed = [&](const Part& part) { return frame.at(part.from) != frame.at(part.to); };
    if (std::ranges::none_of(parts_, is_needed)) return;
    parallel_for(frame.threads, shares_, cycles_ / static_cast<double>(shares_),
                 [&](int64_t begin, int64_t end) {
                   for (const Part& part : parts_) {
                     const int64_t blocks = part.copy.blocks();
                     if (is_needed(part))
                       part.copy.run_blocks(frame.at(part.from), frame.at(part.to), blocks * begin / shares_,
                                            blocks * end / shares_);
                   }
                 });
  }

 private:
  static constexpr int64_t kMostShares = 4096;

  struct Part {
    StridedCopy copy;
    Ref from;
    Ref to;
  };
  std::vector<Part> parts_;
  int64_t shares_ = 1;
  double cycles_ = 0;
};

// The order for a value that is copied together: an output's own, else that of its main operand.
AxisOrder order_like(Planner& planner, ValueId result, ValueId operand) {
  return planner.is_output(result) ? row_major(planner.graph().rank(result)) : planner.order_of(operand);
}

// A result that starts as a copy of x, which costs nothing when it can take x's memory.
Copies copy_to_update(Planner& planner, const View& x, const View& result) {
  planner.allow_in_place(result, x);
  Copies copies;
  copies.add(x, result);
  return copies;
}

int64_t offset_of(const int64_t* starts, const Ints& strides, int64_t size) {
  return std::inner_product(strides.begin(), strides.end(), starts, int64_t{0}) * size;
}

// Copies x[indices[i]] for i in [0, count). A constant `Bytes` lets the compiler inline the copy.
template <int64_t Bytes>
void take(std::byte* out, const std::byte* x, const int64_t* indices, int64_t count, int64_t bytes) {
  if (Bytes != 0) bytes = Bytes;
  for (int64_t i = 0; i < count; ++i) std::memcpy(out + i * bytes, x + indices[i] * bytes, bytes);
}

using TakeFunction = decltype(&take<0>);

TakeFunction find_take(int64_t bytes) {
  return bytes == 1 ? take<1> : bytes == 2 ? take<2> : bytes == 4 ? take<4> : bytes == 8 ? take<8> : take<0>;
}

// From a vector, by indices that are computed a tile at a time.
void gather_by_chain(Planner& planner, const Node& node) {
  const Ref from = planner.read_dense(node.operands[0]).ref;
  const Shape shape = planner.graph().shape(node.result());
  const AxisOrder order = row_major(shape.size());
  ChainBuilder builder(planner, shape);
  const Term root = builder.value(node.operands[1]);
  builder.transpose_leaves(order);
  const View result = planner.write(node.result());
  const int64_t size = itemsize(result.dtype);
  planner.emit(
      builder.name() + "+gather", [chain = builder.finish(root, order, result), function = find_take(size),
                                   from, to = result.ref, size](const Frame& frame) {
        parallel_for(frame.threads, chain.tiles(), 2 * chain.tile_cycles(), [&](int64_t begin, int64_t end) {
          Chain::Runner runner(chain, frame);
          for (int64_t index = begin; index < end; ++index) {
            const Chain::Tile tile = runner.compute(index);
            function(frame.at(to) + tile.start * size, frame.at(from),
                     reinterpret_cast<const int64_t*>(tile.data), tile.count, size);
          }
        });
      });
}

// The other way round: out[indices[i]] is set to updates[i], or has it added.
template <class T, bool Adds>
void put(std::byte* out, const std::byte* updates, const int64_t* indices, int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    T& element = reinterpret_cast<T*>(out)[indices[i]];
    const T update = reinterpret_cast<const T*>(updates)[i];
    element = Adds ? element + update : update;
  }
}

using PutFunction = decltype(&put<float, true>);

// For the common scatters of single elements, or else null.
PutFunction find_put(DType dtype, std::optional<Op> op) {
  if (op == Op::Add)
    return dtype == DType::Float32 ? put<float, true> : dtype == DType::Int64 ? put<uint64_t, true> : nullptr;
  if (op) return nullptr;
  return itemsize(dtype) == 4 ? put<uint32_t, false> : itemsize(dtype) == 8 ? put<uint64_t, false> : nullptr;
}

// Combines `count` rows of updates, each `inner` elements long, into the rows that the indices choose.
struct RowScatter {
  static constexpr int64_t kStrip = 512;
  static constexpr int64_t kTurnedBytes = 128 << 10;
  // The processor follows only so many streams.
  static constexpr int64_t kTurnedColumns = 16;

  DType dtype;
  std::optional<Op> op;
  int64_t count;
  int64_t inner;
  bool is_turned;  // whether the updates lie transposed
  int64_t size = itemsize(dtype);
  PutFunction put_each = inner == 1 ? find_put(dtype, op) : nullptr;
  ElementFunction combine = op ? element_function(*op, working_dtype(dtype)) : nullptr;
  ElementFunction widen = is_half(dtype) ? cast_kernels().find(dtype, DType::Float32) : nullptr;
  ElementFunction narrow = is_half(dtype) ? cast_kernels().find(DType::Float32, dtype) : nullptr;

  void update(std::byte* to, const std::byte* from, int64_t width) const {
    if (!combine) return static_cast<void>(std::memcpy(to, from, width * size));
    if (!widen) return combine(to, to, from, nullptr, width);
    float a[kStrip];
    float b[kStrip];
    widen(a, to, nullptr, nullptr, width);
    widen(b, from, nullptr, nullptr, width);
    combine(a, a, b, nullptr, width);
    narrow(to, a, nullptr, nullptr, width);
  }

  // A band of transposed updates as dense rows, in the thread's scratch memory.
  const std::byte* turn(const std::byte* from, int64_t height, int64_t width) const {
    std::byte* band = thread_scratch(kTurnedBytes);
    for (int64_t i = 0; i < width; i += kTurnedColumns) {
      copy_kernels().find(size)(
          band + i * size, from + i * count * size,
          {height, std::min(kTurnedColumns, width - i), size, count * size, width * size, size});
    }
    return band;
  }

  void update_strip(std::byte* out, const std::byte* updates, const int64_t* rows, int64_t column) const {
    const int64_t width = std::min(kStrip, inner - column);
    const int64_t band = is_turned ? kTurnedBytes / (width * size) : count;
    const int64_t pitch = (is_turned ? width : inner) * size;
    for (int64_t first = 0; first < count; first += band) {
      const int64_t height = std::min(band, count - first);
      const std::byte* in = is_turned ? turn(updates + (column * count + first) * size, height, width)
                                      : updates + column * size;
      for (int64_t i = 0; i < height; ++i)
        update(out + (rows[first + i] * inner + column) * size, in + i * pitch, width);
    }
  }

  void run(std::byte* out, const std::byte* updates, const int64_t* rows, int threads) const {
    if (put_each) return put_each(out, updates, rows, count);
    // Indices may repeat, so threads divide the columns.
    parallel_for(threads, divide_rounding_up(inner, kStrip), static_cast<double>(count * kStrip) / 4,
                 [&](int64_t begin, int64_t end) {
                   for (int64_t strip = begin; strip < end; ++strip)
                     update_strip(out, updates, rows, strip * kStrip);
                 });
  }
};

// Indices that count up by one. Padding by reflection or by the edge gathers one long run of them.
struct IndexRun {
  int64_t position;
  int64_t count;
};

// The longest run, if the indices are constant and it is most of them.
IndexRun main_run(const Graph& graph, ValueId value) {
  const TensorData* data = graph.constant(value);
  if (!data || !data->is_aligned()) return {};
  const int64_t* indices = data->as<int64_t>();
  const int64_t middle = data->count() / 2;
  int64_t begin = middle;
  int64_t end = middle + 1;
  while (begin > 0 && indices[begin - 1] + 1 == indices[begin]) --begin;
  while (end < data->count() && indices[end] == indices[end - 1] + 1) ++end;
  return end - begin > std::max<int64_t>(middle, 16) ? IndexRun{begin, end - begin} : IndexRun{};
}

// Reads only the chosen slabs of a view that is not dense.
void gather_slabs(Planner& planner, const Node& node, const View& x, size_t axis, const View& indices) {
  const int64_t count = indices.count();
  const int64_t size = itemsize(x.dtype);
  Shape shape = x.shape;
  shape[axis] = count;
  const View result = *planner.write(node.result()).reshaped(shape);
  shape[axis] = 1;
  const Ints origin(shape.size(), 0);
  planner.emit("gather", [copy = StridedCopy(x.sliced(origin, shape), result.sliced(origin, shape)), count,
                          from = x.ref, from_step = x.strides[axis] * size, to = result.ref,
                          to_step = result.strides[axis] * size, chosen = indices.ref](const Frame& frame) {
    parallel_for(frame.threads, count, copy.cycles(), [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        copy.run(frame.at(from) + frame.at<int64_t>(chosen)[i] * from_step, frame.at(to) + i * to_step,
                 frame.threads);
      }
    });
  });
}

}  // namespace

void emit_copy(Planner& planner, const View& source, const View& destination) {
  Copies copies;
  copies.add(source, destination);
  planner.emit("copy", std::move(copies));
}

void plan_iota(Planner& planner, const Node& node) {
  const View result = planner.write(node.result());
  planner.emit("iota", [to = result.ref, count = result.count()](const Frame& frame) {
    int64_t* values = frame.at<int64_t>(to);
    parallel_for(frame.threads, count, 1,
                 [&](int64_t begin, int64_t end) { std::iota(values + begin, values + end, begin); });
  });
}

void plan_concat(Planner& planner, const Node& node) {
  const int64_t axis = node.attrs.integer(Attr::Axis);
  const auto extent = [&](ValueId part) { return planner.graph().type(part).dims[axis].value(); };
  const ValueId largest = *std::max_element(node.operands.begin(), node.operands.end(),
                                            [&](ValueId a, ValueId b) { return extent(a) < extent(b); });
  const View result = planner.write(node.result(), order_like(planner, node.result(), largest));
  Ints starts(result.rank(), 0);
  Copies copies;
  for (const ValueId operand : node.operands) {
    const View part = planner.read_unaligned(operand);
    copies.add(part, result.sliced(starts, part.shape));
    starts[axis] += part.shape[axis];
  }
  planner.emit("concat", std::move(copies));
}

void plan_pad(Planner& planner, const Node& node) {
  const View x = planner.read_unaligned(node.operands[0]);
  const View value = planner.read_unaligned(node.operands[1]);
  const Ints pads = planner.graph().ints(node.operands[2]);
  const AxisOrder order = order_like(planner, node.result(), node.operands[0]);
  // Each axis in turn has its two borders filled and cut off, until only the interior is left.
  View rest = planner.write(node.result(), order);
  Copies copies;
  for (const int64_t axis : order) {
    const auto part = [&](int64_t start, int64_t extent) {
      Ints starts(x.rank(), 0);
      Shape shape = rest.shape;
      starts[axis] = start;
      shape[axis] = extent;
      return rest.sliced(starts, shape);
    };
    for (const View& border :
         {part(0, pads[axis]), part(pads[axis] + x.shape[axis], pads[x.rank() + axis])}) {
      if (border.count() > 0) copies.add(value.broadcast(border.shape), border);
    }
    rest = part(pads[axis], x.shape[axis]);
  }
  copies.add(x, rest);
  planner.emit("pad", std::move(copies));
}

void plan_gather(Planner& planner, const Node& node) {
  if (planner.deferred(node.operands[1])) return gather_by_chain(planner, node);
  const auto axis = static_cast<size_t>(node.attrs.integer(Attr::Axis));
  const View indices = planner.read_dense(node.operands[1]);
  const View x = planner.read_unaligned(node.operands[0]);
  // A vector of indices leaves the axes as they are, so the result can keep x's order.
  const bool keeps_order = indices.rank() == 1 && !planner.is_output(node.result());
  const AxisOrder order = keeps_order ? x.order() : row_major(x.rank());
  if (!x.is_dense(order)) return gather_slabs(planner, node, x, axis, indices);

  const Ref to = (keeps_order ? planner.write(node.result(), order) : planner.write(node.result())).ref;
  const int64_t extent = x.shape[axis];
  const int64_t bytes = View::dense({}, x.dtype, x.shape, order).strides[axis] * itemsize(x.dtype);
  const int64_t count = indices.count();
  const int64_t total = x.nbytes() / (extent * bytes) * count;
  const TakeFunction function = find_take(bytes);
  const IndexRun straight = main_run(planner.graph(), node.operands[1]);
  planner.emit("gather", [=, from = x.ref, chosen = indices.ref](const Frame& frame) {
    parallel_for(frame.threads, total, 2 + static_cast<double>(bytes) / 8, [&](int64_t begin, int64_t end) {
      const int64_t* const listed = frame.at<int64_t>(chosen);
      const std::byte* slab = frame.at(from) + begin / count * extent * bytes;
      for (int64_t position = begin % count; begin < end;) {
        const int64_t straight_end = straight.position + straight.count;
        const bool is_straight = position >= straight.position && position < straight_end;
        const int64_t stop = is_straight                    ? straight_end
                             : position < straight.position ? straight.position
                                                            : count;
        const int64_t run = std::min(end - begin, stop - position);
        if (is_straight) {
          std::memcpy(frame.at(to) + begin * bytes, slab + listed[position] * bytes, run * bytes);
        } else {
          function(frame.at(to) + begin * bytes, slab, listed + position, run, bytes);
        }
        begin += run;
        position = stop == count ? 0 : stop;
        if (stop == count) slab += extent * bytes;
      }
    });
  });
}

void plan_scatter(Planner& planner, const Node& node) {
  const View indices = planner.read_dense(node.operands[1]);
  const View x = planner.read(node.operands[0]);
  const bool is_turned = x.rank() == 2 && x.shape[1] > 1 && planner.order_of(node.operands[2])[0] == 1;
  const View updates =
      is_turned ? planner.read_dense(node.operands[2], {1, 0}) : planner.read_dense(node.operands[2]);
  const View result = planner.write(node.result());
  const RowScatter scatter{x.dtype, op_from_name(node.attrs.text(Attr::Mode)), indices.count(),
                           x.count() / x.shape[0], is_turned};
  planner.emit("scatter", [scatter, copy = copy_to_update(planner, x, result), to = result.ref,
                           from = updates.ref, chosen = indices.ref](const Frame& frame) {
    copy(frame);
    scatter.run(frame.at(to), frame.at(from), frame.at<int64_t>(chosen), frame.threads);
  });
}

void plan_dynamic_slice(Planner& planner, const Node& node) {
  const Ref starts = planner.read_dense(node.operands[1]).ref;
  const View x = planner.read_unaligned(node.operands[0]);
  const View result = planner.write(node.result(), order_like(planner, node.result(), node.operands[0]));
  planner.emit("dynamic_slice", [copy = StridedCopy(x.sliced(Ints(x.rank(), 0), result.shape), result), x,
                                 starts, to = result.ref](const Frame& frame) {
    copy.run(frame.at(x) + offset_of(frame.at<int64_t>(starts), x.strides, itemsize(x.dtype)), frame.at(to),
             frame.threads);
  });
}

void plan_update_slice(Planner& planner, const Node& node) {
  const Ref starts = planner.read_dense(node.operands[2]).ref;
  const View x = planner.read_unaligned(node.operands[0]);
  const View update = planner.read_unaligned(node.operands[1]);
  const View result = planner.write(node.result(), order_like(planner, node.result(), node.operands[0]));
  planner.emit("update_slice", [copy = copy_to_update(planner, x, result), result, starts, from = update.ref,
                                patch = StridedCopy(update, result.sliced(Ints(x.rank(), 0), update.shape))](
                                   const Frame& frame) {
    copy(frame);
    const int64_t offset = offset_of(frame.at<int64_t>(starts), result.strides, itemsize(result.dtype));
    patch.run(frame.at(from), frame.at(result) + offset, frame.threads);
  });
}

}  // namespace mg::cpu
