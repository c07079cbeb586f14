// Sums, products, means, minima and maxima over any axes, of a chain's tiles as they are computed.
#include <algorithm>
#include <cstring>
#include <utility>

#include "cpu/chain/chain.h"
#include "cpu/steps/steps.h"
#include "cpu/thread_pool.h"
#include "eval/eval.h"

namespace mg::cpu {
namespace {

// A long reduction with few results is cut into about this many pieces. The cut does not depend on the number
// of threads, so neither does the rounding.
constexpr int64_t kTargetPieces = 32;
constexpr int64_t kMinTilesPerPiece = 4;
// Blocks of rows by columns up to this size are folded along rows instead.
constexpr int64_t kTinyBlock = 64;

// The chain walks [outer, length, columns], and `length` is reduced.
struct Reduction {
  Chain chain;
  ElementFunction combine;
  FoldFunction fold;
  DType dtype;
  bool is_mean;
  int64_t outer;
  int64_t length;
  int64_t columns;
  int64_t lanes = 1;   // tiles side by side in one row of columns
  int64_t steps = 0;   // tiles that make one group of results; 0 when a tile holds whole reductions
  int64_t pieces = 1;  // of each group's steps
  Ref partials;
  Ref result;

  int64_t size() const { return itemsize(dtype); }

  void divide(std::byte* totals, int64_t count) const {
    if (!is_mean) return;
    const auto scale = [&](auto* values) {
      const auto divisor = static_cast<std::remove_pointer_t<decltype(values)>>(length);
      for (int64_t i = 0; i < count; ++i) values[i] /= divisor;
    };
    dtype == DType::Float32 ? scale(reinterpret_cast<float*>(totals))
                            : scale(reinterpret_cast<double*>(totals));
  }

  void fold_whole_rows(const Frame& frame, int64_t begin, int64_t end) const {
    Chain::Runner runner(chain, frame);
    for (int64_t index = begin; index < end; ++index) {
      const Chain::Tile tile = runner.compute(index);
      std::byte* totals = frame.at(result) + tile.start / length * size();
      fold(totals, tile.data, tile.count / length, length);
      divide(totals, tile.count / length);
    }
  }

  // Tiles fold to one value each, and those fold in turn, which keeps a long sum accurate.
  void fold_row(Chain::Runner& runner, int64_t first, int64_t count, std::byte* total) const {
    constexpr int64_t kCapacity = 256;
    alignas(64) std::byte values[kCapacity * 8];
    int64_t filled = 0;
    for (int64_t index = first; index < first + count; ++index) {
      if (filled == kCapacity) fold(values, values, 1, std::exchange(filled, 1));
      const Chain::Tile tile = runner.compute(index);
      fold(count == 1 ? total : values + filled++ * size(), tile.data, 1, tile.count);
    }
    if (count > 1) fold(total, values, 1, filled);
  }

  // Tiles combine element by element; a tile of several rows is then folded in halves.
  void fold_columns(Chain::Runner& runner, int64_t first, int64_t count, std::byte* row) const {
    alignas(64) std::byte values[kMaxTileBytes];
    int64_t filled = 0;
    Chain::Tile tile{};
    for (int64_t step = 0; step < count; ++step) {
      tile = runner.compute(first + step * lanes);
      combine(values, values, tile.data, nullptr, std::min(filled, tile.count));
      if (tile.count <= filled) continue;
      std::memcpy(values + filled * size(), tile.data + filled * size(), (tile.count - filled) * size());
      filled = tile.count;
    }
    while (filled > columns) {
      const int64_t half = filled / columns / 2 * columns;
      filled -= half;
      combine(values, values, values + filled * size(), nullptr, half);
    }
    std::memcpy(row + tile.start % columns * size(), values, filled * size());
  }

  void fold_pieces(const Frame& frame, int64_t begin, int64_t end) const {
    Chain::Runner runner(chain, frame);
    for (int64_t task = begin; task < end; ++task) {
      const int64_t lane = task % lanes;
      const int64_t piece = task / lanes % pieces;
      const int64_t row = task / lanes / pieces;
      const int64_t step = steps * piece / pieces;
      const int64_t count = steps * (piece + 1) / pieces - step;
      const int64_t first = (row * steps + step) * lanes + lane;
      std::byte* totals = piece == 0 ? frame.at(result) + row * columns * size()
                                     : frame.at(partials) + ((piece - 1) * outer + row) * columns * size();
      columns == 1 ? fold_row(runner, first, count, totals) : fold_columns(runner, first, count, totals);
    }
  }

  void operator()(const Frame& frame) const {
    if (steps == 0) {
      return parallel_for(frame.threads, chain.tiles(), chain.tile_cycles(),
                          [&](int64_t begin, int64_t end) { fold_whole_rows(frame, begin, end); });
    }
    const double task_cycles = chain.tile_cycles() * static_cast<double>(steps) / static_cast<double>(pieces);
    parallel_for(frame.threads, outer * pieces * lanes, task_cycles,
                 [&](int64_t begin, int64_t end) { fold_pieces(frame, begin, end); });
    std::byte* totals = frame.at(result);
    const int64_t count = outer * columns;
    for (int64_t piece = 1; piece < pieces; ++piece) {
      combine(totals, totals, frame.at(partials) + (piece - 1) * count * size(), nullptr, count);
    }
    divide(totals, count);
  }
};

// Kept axes, then reduced ones, then the kept axes that are innermost in memory.
struct Walk {
  AxisOrder order;
  int64_t length = 1;
  int64_t columns = 1;
};

Walk choose_walk(const Shape& shape, const Shape& kept_shape, const AxisOrder& natural) {
  const auto is_kept = [&](int64_t axis) { return kept_shape[axis] == shape[axis]; };
  Walk walk{natural, element_count(shape) / element_count(kept_shape)};
  int64_t* tail = walk.order.end();
  while (tail != walk.order.begin() && is_kept(tail[-1])) walk.columns *= shape[*--tail];
  if (walk.length == 1 || walk.length * walk.columns <= kTinyBlock) {
    tail = walk.order.end();
    walk.columns = 1;
  }
  std::stable_partition(walk.order.begin(), tail, is_kept);
  return walk;
}

}  // namespace

void plan_reduction(Planner& planner, const Node& node) {
  const Graph& graph = planner.graph();
  const Shape shape = graph.shape(node.operands[0]);
  const Ints& axes = node.attrs.ints(Attr::Axes);
  Shape kept_shape = shape;
  for (const int64_t axis : axes) kept_shape[axis] = 1;
  // Casting bools makes every true the same byte.
  const DType given = graph.dtype(node.result());
  const DType dtype = given == DType::Bool ? DType::UInt8 : working_dtype(given);

  ChainBuilder builder(planner, shape);
  const Term root = builder.cast(builder.value(node.operands[0]), dtype);
  const AxisOrder natural = builder.natural_order(std::nullopt);
  builder.transpose_leaves(natural);
  const Walk walk = choose_walk(shape, kept_shape, natural);
  const View divider = View::dense({}, dtype, kept_shape, walk.order).broadcast(shape);
  const int64_t block = walk.length * walk.columns;
  const Op step = reduction_step(node.op);
  Reduction reduction{builder.finish(root, walk.order, divider, walk.columns > 1 ? block : INT64_MAX),
                      element_function(step, dtype),
                      element_kernels().find_fold(step, dtype),
                      dtype,
                      node.op == Op::ReduceMean,
                      element_count(shape) / block,
                      walk.length,
                      walk.columns};
  const Chain& chain = reduction.chain;
  if (chain.sweep() <= block) {
    if (chain.sweep() <= walk.columns) reduction.lanes = chain.tiles_in(walk.columns);
    reduction.steps = chain.tiles_in(block) / reduction.lanes;
    const int64_t wanted = kTargetPieces / (reduction.outer * reduction.lanes);
    reduction.pieces = std::max<int64_t>(1, std::min(wanted, reduction.steps / kMinTilesPerPiece));
  }
  if (reduction.pieces > 1) {
    reduction.partials =
        planner.scratch((reduction.pieces - 1) * element_count(kept_shape) * itemsize(dtype));
  }
  const WorkingResult result(planner, node.result(),
                             node.attrs.flag(Attr::KeepDims) ? walk.order : without_axes(walk.order, axes));
  reduction.result = result.view().ref;
  result.emit(builder.name() + (builder.name().empty() ? "" : "+") + std::string(info(node.op).name),
              std::move(reduction));
}

}  // namespace mg::cpu
