// The register tile that does nearly all of a model's arithmetic, and its epilogue.
#include "cpu/kernels/simd_math.h"
#include "cpu/kernels/tile.h"

namespace mg::cpu::MG_ISA {
namespace {

// Where another thread shares the core, a tile's speed follows its count of instructions. So the loop is
// long, and it prefetches no more often than it must: with many row tiles, each has little of the next block
// to fetch.
constexpr int kUnroll = kPanelVectors == 2 ? 8 : 4;
constexpr int kLinesPerTurn = kUnroll * kPanelWidth * sizeof(float) / kCacheLine;
constexpr int kFewPrefetches = ceil_div(kLinesPerTurn, 8);
constexpr int kManyPrefetches = kLinesPerTurn / 2;
// The rows of a narrow block wait for their activation until they have this many elements.
constexpr int64_t kActivatedTogether = 512;

// What a tile fetches for later ones.
struct TileLookahead {
  Prefetcher weights;
  bool is_hurried;
  uintptr_t rows;  // a line on each turn
};

// The vectors of one `Lockstep` may come from different rows, so narrow blocks are as quick as wide ones.
template <Lockstep Function(Lockstep)>
void map_rows(float* data, int64_t stride, int64_t rows, int64_t columns) {
  const int64_t whole = columns / kLanes * kLanes;
  int64_t column = 0;
  float* row = data;
  for (int64_t left = rows * whole / kLanes; left > 0; left -= Lockstep::kWays) {
    float* places[Lockstep::kWays];
    Lockstep values;
    MG_UNROLL
    for (int way = 0; way < Lockstep::kWays; ++way) {
      places[way] = way < left ? row + column : places[0];
      values.way[way] = load(places[way]);
      column += kLanes;
      if (column == whole && way + 1 < left) {
        column = 0;
        row += stride;
      }
    }
    values = Function(values);
    MG_UNROLL
    for (int way = 0; way < Lockstep::kWays; ++way) store(places[way], values.way[way]);
  }
  for (int64_t first = 0; whole < columns && first < rows; first += Lockstep::kWays) {
    const int64_t ways = lesser(Lockstep::kWays, rows - first);
    Lockstep values = 0;
    for (int way = 0; way < ways; ++way)
      values.way[way] = load_first(data + (first + way) * stride + whole, columns - whole);
    values = Function(values);
    for (int way = 0; way < ways; ++way)
      store_first(data + (first + way) * stride + whole, values.way[way], columns - whole);
  }
}

void leak(float slope, float* data, int64_t stride, int64_t rows, int64_t columns) {
  for (int64_t row = 0; row < rows; ++row, data += stride) {
    for (int64_t i = 0; i < columns; i += kLanes) {
      const Vec v = load_up_to(data + i, columns - i);
      store_up_to(data + i, v < 0.0F ? v * slope : v, columns - i);
    }
  }
}

void activate(const Epilogue& epilogue, float* data, int64_t stride, int64_t rows, int64_t columns) {
  if (stride == columns) {
    columns *= rows;
    rows = 1;
  }
  switch (epilogue.activation) {
    case Activation::None:
      return;
    case Activation::Gelu:
      return map_rows<gelu>(data, stride, rows, columns);
    case Activation::GeluTanh:
      return map_rows<gelu_tanh>(data, stride, rows, columns);
    case Activation::Silu:
      return map_rows<silu>(data, stride, rows, columns);
    case Activation::LeakyRelu:
      return leak(epilogue.slope, data, stride, rows, columns);
  }
}

void add_and_clamp(const Epilogue& epilogue, const float* from, int64_t from_stride, float* to,
                   int64_t to_stride, int64_t rows, int64_t columns) {
  for (int64_t row = 0; row < rows; ++row, from += from_stride, to += to_stride) {
    const Epilogue here = epilogue.at(row, 0);
    const auto finish = [&](int64_t i, auto read) __attribute__((always_inline)) {
      Vec v = read(from + i);
      if (here.bias) v += read(here.bias + i);
      if (here.residual) v += read(here.residual + i);
      return clamp(v, here.low, here.high);
    };
    int64_t i = 0;
    _Pragma("GCC unroll 2") for (; i + kLanes <= columns; i += kLanes)
        store(to + i, finish(i, [](const float* at) { return load(at); }));
    const int64_t rest = columns - i;
    if (rest > 0) store_first(to + i, finish(i, [=](const float* at) { return load_first(at, rest); }), rest);
  }
}

void apply_epilogue(const Epilogue& epilogue, const float* from, int64_t from_stride, float* to,
                    int64_t to_stride, int64_t rows, int64_t columns) {
  add_and_clamp(epilogue, from, from_stride, to, to_stride, rows, columns);
  activate(epilogue, to, to_stride, rows, columns);
}

template <int Rows, int Vectors>
MG_INLINE void accumulate_step(Vec (&sums)[Rows][Vectors], const float* const (&a)[Rows], int64_t k,
                               const float* b) {
  Vec weights[Vectors];
  MG_UNROLL
  for (int v = 0; v < Vectors; ++v) weights[v] = load(b + v * kLanes);
  MG_UNROLL
  for (int r = 0; r < Rows; ++r) {
    const Vec x = splat(a[r][k]);
    MG_UNROLL
    for (int v = 0; v < Vectors; ++v) accumulate(sums[r][v], x, weights[v]);
  }
}

template <int Rows, int Vectors>
MG_INLINE void store_tile(Vec (&sums)[Rows][Vectors], const Epilogue& epilogue, const float* residual,
                          float* c, int64_t c_stride, int64_t last_lanes) {
  if (residual) {
    MG_UNROLL
    for (int r = 0; r < Rows; ++r, residual += epilogue.residual_stride) {
      MG_UNROLL
      for (int v = 0; v < Vectors; ++v)
        sums[r][v] += load_up_to(residual + v * kLanes, v + 1 < Vectors ? kLanes : last_lanes);
    }
  }
  const Vec low = splat(epilogue.low);
  const Vec high = splat(epilogue.high);
  MG_UNROLL
  for (int r = 0; r < Rows; ++r, c += c_stride) {
    MG_UNROLL
    for (int v = 0; v < Vectors; ++v)
      store_up_to(c + v * kLanes, at_most(at_least(sums[r][v], low), high),
                  v + 1 < Vectors ? kLanes : last_lanes);
  }
}

// All of the epilogue but the activation, on a tile that starts at (row, column). Its last vector may be
// partial.
template <int Rows, int Vectors>
void multiply_tile(const BlockProduct& product, int64_t row, int64_t column, const TileLookahead& ahead) {
  const Epilogue& epilogue = product.epilogue;
  const float* b = product.b + static_cast<uint64_t>(column) / kPanelWidth * product.panel_stride;
  float* c = product.c + row * product.c_stride + column;
  const float* residual = epilogue.at(row, column).residual;
  const int64_t last_lanes = product.columns - column - (Vectors - 1) * kLanes;
  Vec biases[Vectors] = {};
  if (epilogue.bias) {
    MG_UNROLL
    for (int v = 0; v < Vectors; ++v)
      biases[v] = load_up_to(epilogue.bias + column + v * kLanes, v + 1 < Vectors ? kLanes : last_lanes);
  }
  const float* a[Rows];
  Vec sums[Rows][Vectors];
  MG_UNROLL
  for (int r = 0; r < Rows; ++r) {
    a[r] = product.a + (row + r) * product.a_stride;
    MG_UNROLL
    for (int v = 0; v < Vectors; ++v) {
      sums[r][v] = biases[v];
      if (v * sizeof(Vec) % kCacheLine != 0) continue;
      __builtin_prefetch(c + r * product.c_stride + v * kLanes, 1);
      if (residual) prefetch(address_of(residual + r * epilogue.residual_stride + v * kLanes));
    }
  }

  const int64_t depth = product.depth;
  auto [weights, is_hurried, next_rows] = ahead;
  int64_t k = 0;
  for (const int64_t whole = depth - depth % kUnroll; k < whole; k += kUnroll) {
#if defined(__x86_64__)
    // Keeps one index for all the rows, where GCC would step a pointer for each.
    asm("" : "+r"(k));
#endif
    MG_UNROLL
    for (int i = 0; i < kFewPrefetches; ++i) weights.advance();
    if (__builtin_expect(is_hurried, false)) {
      MG_UNROLL
      for (int i = kFewPrefetches; i < kManyPrefetches; ++i) weights.advance();
    }
    prefetch<2>(next_rows + k * (kCacheLine / kUnroll));
    MG_UNROLL
    for (int i = 0; i < kUnroll; ++i, b += kPanelWidth) {
      accumulate_step(sums, a, k + i, b);
    }
  }
  for (; k < depth; ++k, b += kPanelWidth) accumulate_step(sums, a, k, b);

  if (__builtin_expect(last_lanes < kLanes, false))
    return store_tile(sums, epilogue, residual, c, product.c_stride, last_lanes);
  store_tile(sums, epilogue, residual, c, product.c_stride, kLanes);
}

using TileFunction = void (*)(const BlockProduct&, int64_t, int64_t, const TileLookahead&);

template <int Vectors>
constexpr TileFunction kTiles[kTileRows] = {multiply_tile<1, Vectors>, multiply_tile<2, Vectors>,
                                            multiply_tile<3, Vectors>, multiply_tile<4, Vectors>,
                                            multiply_tile<5, Vectors>, multiply_tile<6, Vectors>};

// The narrowest tiles that hold this many columns, by their height.
template <int Vectors = kPanelVectors>
const TileFunction* tiles_for(int64_t columns) {
  if constexpr (Vectors > 1) {
    if (columns <= (Vectors - 1) * kLanes) return tiles_for<Vectors - 1>(columns);
  }
  return kTiles<Vectors>;
}

// A few rows of a stay in the first-level cache while the panels stream past them from the second.
void multiply_block(const BlockProduct& product) {
  const Lookahead& lookahead = product.lookahead;
  const int64_t turns = product.depth / kUnroll;
  const int64_t tiles = ceil_div(product.rows, kTileRows);
  const bool is_hurried = lookahead.bytes > tiles * turns * kFewPrefetches * kCacheLine;
  const int64_t prefetches = turns * (is_hurried ? kManyPrefetches : kFewPrefetches);
  const int64_t total = prefetches * tiles;
  const auto step = static_cast<uintptr_t>(total ? lesser(ceil_div(lookahead.bytes, total), kCacheLine) : 0);
  const uintptr_t start = lookahead.data ? address_of(lookahead.data) : address_of(product.b);

  const TileFunction* const last_tiles = tiles_for(product.columns % kPanelWidth);
  int64_t activated = 0;
  for_each_row_tile(product.rows, [&](int64_t tile, Range rows) {
    // Dense rows are too short for the hardware to see as streams, so the first panels fetch the next ones.
    const int64_t end = rows.first + rows.count;
    const float* following = end < product.rows ? product.a + end * product.a_stride : lookahead.rows;
    const bool fetches_rows = following && product.a_stride == product.depth;
    TileLookahead ahead{{start + tile * prefetches * step, step},
                        is_hurried,
                        address_of(fetches_rows ? following : product.a + rows.first * product.a_stride)};
    const uintptr_t last_rows =
        ahead.rows + (fetches_rows ? kTileRows * product.depth * sizeof(float) - turns * kCacheLine : 0);
    int64_t column = 0;
    for (; column + kPanelWidth <= product.columns; column += kPanelWidth) {
      kTiles<kPanelVectors>[rows.count - 1](product, rows.first, column, ahead);
      ahead.weights.next += lookahead.panel_bytes;
      if (ahead.rows < last_rows) ahead.rows += turns * kCacheLine;
    }
    if (column < product.columns) last_tiles[rows.count - 1](product, rows.first, column, ahead);
    if (product.epilogue.activation == Activation::None) return;
    if (end < product.rows && (end - activated) * product.columns < kActivatedTogether) return;
    activate(product.epilogue, product.c + activated * product.c_stride, product.c_stride, end - activated,
             product.columns);
    activated = end;
  });
}

}  // namespace

const GemmKernels gemm_kernels = {kPanelWidth, multiply_block, multiply_row,
                                  make_panels, apply_epilogue, activate};

}  // namespace mg::cpu::MG_ISA
