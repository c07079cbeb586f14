#include "cpu/linalg/attention.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "cpu/kernels/attention.h"
#include "cpu/linalg/gemm.h"
#include "cpu/narrow/head.h"
#include "cpu/thread_pool.h"

namespace mg::cpu {
namespace {

constexpr int64_t kBlockQueries = 4 * kTileRows;
// A multiple of every size of block.
constexpr int64_t kMostTaskQueries = 20 * kBlockQueries;
constexpr int64_t kTasksPerThread = 4;
// With this few queries, as in decoding, keys and values are not packed.
constexpr int64_t kMostUnpackedQueries = 2;
// Bounds the rows of scores that such a task holds.
constexpr int64_t kMostUnpackedHeads = 8;
constexpr int64_t kRowsTogether = 4;
constexpr int64_t kLineFloats = 16;
// Keys are widened, or gathered from their pages, this many at a time. It is whole panels on every
// instruction set.
constexpr int64_t kTileKeys = 64;

int64_t end_of(Range range) { return range.first + range.count; }

Matrix transposed(const Matrix& m) {
  return strided_matrix(m.data, m.columns, m.depth, m.column_stride, m.depth_stride);
}

// The keys, or the values, of one head of one sequence.
class HeadRows {
 public:
  HeadRows(const Attention& op, const Pages& pages, int64_t features, int64_t batch, int64_t head)
      : op_(op), pages_(pages), features_(features), batch_(batch), head_(head) {}

  // Calls visit(offset in the range, float32 matrix of [keys, features]) on consecutive parts of the range.
  // A part lies where it is if it can, and otherwise in `tile`. Offsets are multiples of kTileKeys.
  template <class Visit>
  void for_each_part(Range keys, float* tile, const Visit& visit) const {
    for (int64_t done = 0; done < keys.count;) {
      const int64_t first = keys.first + done;
      const int64_t left = keys.count - done;
      const int64_t run = left_in_page(first);
      const int64_t in_place = pages_.widen ? 0 : run >= left ? left : run / kTileKeys * kTileKeys;
      const Matrix part =
          in_place > 0 ? strided_matrix(row(first), in_place, features_, pages_.row_stride / pages_.itemsize,
                                        pages_.feature_stride / pages_.itemsize)
                       : gather({first, std::min(left, kTileKeys)}, tile);
      visit(done, part);
      done += part.depth;
    }
  }

  const std::byte* row(int64_t key) const { return op_.row_of(pages_, batch_, head_, key); }

 private:
  int64_t left_in_page(int64_t key) const {
    return op_.page_table.data ? op_.page_size - key % op_.page_size : op_.keys - key;
  }

  void widen(float* to, const std::byte* from, int64_t count) const {
    if (pages_.widen) return pages_.widen(to, from, nullptr, nullptr, count);
    std::memcpy(to, from, count * sizeof(float));
  }

  // The tile keeps the innermost axis of the pages.
  Matrix gather(Range keys, float* tile) const {
    const bool by_rows = pages_.feature_stride == pages_.itemsize;
    for (int64_t done = 0; done < keys.count;) {
      const int64_t count = std::min(keys.count - done, left_in_page(keys.first + done));
      const std::byte* from = row(keys.first + done);
      if (!by_rows) {
        for (int64_t i = 0; i < features_; ++i)
          widen(tile + i * kTileKeys + done, from + i * pages_.feature_stride, count);
      } else if (pages_.row_stride == features_ * pages_.itemsize) {
        widen(tile + done * features_, from, count * features_);
      } else {
        for (int64_t i = 0; i < count; ++i)
          widen(tile + (done + i) * features_, from + i * pages_.row_stride, features_);
      }
      done += count;
    }
    return strided_matrix(tile, keys.count, features_, by_rows ? features_ : 1, by_rows ? 1 : kTileKeys);
  }

  const Attention& op_;
  const Pages& pages_;
  int64_t features_;
  int64_t batch_;
  int64_t head_;
};

// Some queries of some heads that share a key head. Its rows run through the queries of each head in turn.
class HeadTask {
 public:
  HeadTask(const Attention& attention, int64_t batch, Range heads, Range queries)
      : op_(attention),
        batch_(batch),
        queries_(queries.count),
        row_count_(heads.count * queries.count),
        keys_(op_, op_.key, op_.features, batch, heads.first / (op_.heads / op_.key_heads)),
        values_(op_, op_.value, op_.value_features, batch, heads.first / (op_.heads / op_.key_heads)) {
    const bool have_one_range = op_.ends.data ? op_.starts.stride == 0 && op_.ends.stride == 0 : !op_.causal;
    const bool are_alike = have_one_range && op_.mask.row_stride == 0;
    Row* row = rows_;
    for (int64_t head = heads.first; head < end_of(heads); ++head) {
      Range keys{};
      for (int64_t query = queries.first; query < end_of(queries); ++query) {
        if (!are_alike || query == queries.first) keys = visible_keys(head, query);
        *row++ = {head, query, keys};
      }
    }
    seen_ = seen_by({0, row_count_});
    score_stride_ = round_up(seen_.count, gemm_.panel_width) + kLineFloats;
  }

  void run() {
    if (seen_.count == 0) return clear({0, row_count_});
    if (op_.narrow) return run_narrow();
    op_.queries <= kMostUnpackedQueries ? run_unpacked() : run_packed();
  }

 private:
  struct Row {
    int64_t head;
    int64_t query;
    Range keys;
  };

  // Scratch memory, which the tile comes before.
  float* reserve(int64_t floats) {
    const int64_t tile_floats = kTileKeys * std::max(op_.features, op_.value_features);
    tile_ = reinterpret_cast<float*>(thread_scratch((tile_floats + floats) * sizeof(float)));
    return tile_ + tile_floats;
  }

  // Each part of the keys and values serves all the rows while it is in the cache.
  void run_unpacked() {
    const int64_t features = op_.value_features;
    float* scores = reserve(row_count_ * score_stride_ + features);
    float* sums = scores + row_count_ * score_stride_;
    const int64_t step = row_count_ == 1 ? seen_.count : kTileKeys;
    keys_.for_each_part(seen_, tile_, [&](int64_t offset, const Matrix& part) {
      for (int64_t done = 0; done < part.depth; done += step) {
        const Range columns{done, std::min(step, part.depth - done)};
        for (int64_t i = 0; i < row_count_; ++i)
          gemm_.multiply_row(query(i), transposed(part), columns, scores + i * score_stride_ + offset + done);
      }
    });
    float factors[kMostUnpackedQueries * kMostUnpackedHeads];
    exponentiate({0, row_count_}, scores, seen_, factors);
    clear({0, row_count_});
    values_.for_each_part(seen_, tile_, [&](int64_t offset, const Matrix& whole) {
      for (int64_t done = 0; done < whole.depth; done += step) {
        Matrix part = whole;
        part.data += done * whole.depth_stride * int64_t{sizeof(float)};
        part.depth = std::min(step, whole.depth - done);
        for (int64_t i = 0; i < row_count_; ++i) {
          gemm_.multiply_row(scores + i * score_stride_ + offset + done, part, {0, features}, sums);
          gemm_.apply_epilogue({.residual = result(i)}, sums, 0, result(i), 0, 1, features);
        }
      }
    });
    for (int64_t i = 0; i < row_count_; ++i) {
      if (may_have_leaked(result(i))) sum_visible_values(i, scores + i * score_stride_, seen_, result(i));
      kernels_.scale_row(result(i), factors[i], result(i), features);
    }
  }

  void run_packed() {
    const int64_t width = gemm_.panel_width;
    const int64_t value_width = round_up(op_.value_features, width);
    const int64_t key_floats = round_up(seen_.count, width) * op_.features;
    const int64_t value_floats = value_width * seen_.count;
    float* key_panels = reserve(key_floats + value_floats + kBlockQueries * (score_stride_ + value_width));
    float* value_panels = key_panels + key_floats;
    float* sums = value_panels + value_floats;
    float* scores = sums + kBlockQueries * value_width;
    keys_.for_each_part(seen_, tile_, [&](int64_t offset, const Matrix& part) {
      gemm_.make_panels(transposed(part), {0, op_.features}, {0, part.depth},
                        key_panels + offset * op_.features);
    });
    values_.for_each_part(seen_, tile_, [&](int64_t offset, const Matrix& part) {
      for (int64_t column = 0; column < part.columns; column += width) {
        gemm_.make_panels(part, {0, part.depth}, {column, std::min(width, part.columns - column)},
                          value_panels + column * seen_.count + offset * width);
      }
    });

    for_each_block(kBlockQueries, width, [&](Range block, Range keys) {
      const int64_t skipped = keys.first - seen_.first;
      gemm_.multiply_block({query(block.first), op_.query.row_stride, key_panels + skipped * op_.features,
                            op_.features * width, scores, score_stride_, block.count, op_.features,
                            round_up(keys.count, width / 2)});
      float factors[kBlockQueries];
      exponentiate(block, scores, keys, factors);
      gemm_.multiply_block({scores, score_stride_, value_panels + skipped * width, seen_.count * width, sums,
                            value_width, block.count, keys.count, round_up(op_.value_features, width / 2)});
      const bool leaked = may_have_leaked(sums);
      for (int64_t i = 0; i < block.count; ++i) {
        if (leaked)
          sum_visible_values(block.first + i, scores + i * score_stride_, keys, sums + i * value_width);
        kernels_.scale_row(sums + i * value_width, factors[i], result(block.first + i), op_.value_features);
      }
    });
  }

  void run_narrow() {
    NarrowHead head(*op_.narrow, seen_.count, op_.features, op_.value_features);
    const int64_t queries = NarrowHead::block_queries(*op_.narrow);
    const int64_t value_width = round_up(op_.value_features, kLineFloats);
    const int64_t floats = round_up(queries * (score_stride_ + value_width), kLineFloats);
    float* sums = reserve(floats + head.scratch_bytes() / int64_t{sizeof(float)});
    float* scores = sums + queries * value_width;
    head.pack(
        reinterpret_cast<std::byte*>(sums + floats), [&](int64_t i) { return keys_.row(seen_.first + i); },
        [&](int64_t i) { return values_.row(seen_.first + i); });

    for_each_block(queries, head.unit(), [&](Range block, Range keys) {
      const Range packed{keys.first - seen_.first, keys.count};
      const Row& first = rows_[block.first];
      head.score(op_.half_query.at(batch_, first.head, first.query), op_.half_query.row_stride, block.count,
                 packed, scores, score_stride_);
      float factors[NarrowHead::kMostQueries];
      // A few rows at a time stay in the first-level cache.
      for (int64_t done = 0; done < block.count; done += kRowsTogether) {
        const int64_t count = std::min(kRowsTogether, block.count - done);
        exponentiate({block.first + done, count}, scores + done * score_stride_, keys, factors + done);
        for (int64_t i = done; i < done + count; ++i)
          head.set_weights(i, scores + i * score_stride_, keys.count);
      }
      head.mix(block.count, packed, sums, value_width);
      const bool leaked = may_have_leaked(sums);
      for (int64_t i = 0; i < block.count; ++i) {
        if (leaked)
          sum_visible_values(block.first + i, scores + i * score_stride_, keys, sums + i * value_width);
        op_.narrow->narrow_row(sums + i * value_width, factors[i], half_result(block.first + i),
                               op_.value_features);
      }
    });
  }

  // Calls visit(rows, keys) on blocks of rows that see any key. The keys start a multiple of `unit` after the
  // task's first.
  template <class Visit>
  void for_each_block(int64_t most, int64_t unit, const Visit& visit) const {
    for (Range block{0, 0}; end_of(block) < row_count_;) {
      // A block stays within one head, so that its queries are evenly spaced.
      block = {end_of(block), std::min(most, queries_ - end_of(block) % queries_)};
      const Range keys = seen_by(block);
      if (keys.count == 0) {
        clear(block);
        continue;
      }
      const int64_t first = keys.first - (keys.first - seen_.first) % unit;
      visit(block, Range{first, end_of(keys) - first});
    }
  }

  uint16_t* half_result(int64_t i) const { return op_.half_result.at(batch_, rows_[i].head, rows_[i].query); }
  const float* query(int64_t i) const { return op_.query.at(batch_, rows_[i].head, rows_[i].query); }
  float* result(int64_t i) const { return op_.result.at(batch_, rows_[i].head, rows_[i].query); }
  // From the row's first key on.
  const float* mask(int64_t i) const {
    return op_.mask.data ? op_.mask.at(batch_, rows_[i].head, rows_[i].query) + rows_[i].keys.first : nullptr;
  }

  // The shortest range that holds the keys of all these rows.
  Range seen_by(Range rows) const {
    int64_t first = op_.keys;
    int64_t end = 0;
    for (int64_t i = rows.first; i < end_of(rows); ++i) {
      if (rows_[i].keys.count == 0) continue;
      first = std::min(first, rows_[i].keys.first);
      end = std::max(end, end_of(rows_[i].keys));
    }
    return {first, std::max<int64_t>(end - first, 0)};
  }

  void clear(Range rows) const {
    for (int64_t i = rows.first; i < end_of(rows); ++i) {
      if (op_.narrow) {
        std::fill_n(half_result(i), op_.value_features, 0);
      } else {
        std::fill_n(result(i), op_.value_features, 0.0F);
      }
    }
  }

  Range visible_keys(int64_t head, int64_t query) const {
    Range keys = op_.allowed_keys(batch_, query);
    if (op_.mask.data)
      keys.count =
          kernels_.visible_keys(op_.mask.at(batch_, head, query) + keys.first, op_.hidden, keys.count);
    return keys;
  }

  // Turns a block's scores of the `scored` keys into weights, and gives what normalises each row.
  void exponentiate(Range block, float* scores, Range scored, float* factors) const {
    ScoreRow lines[kBlockQueries];
    for (int64_t i = 0; i < block.count; ++i) {
      const Row& row = rows_[block.first + i];
      lines[i] = {scores + i * score_stride_,
                  op_.mask.data ? op_.mask.at(batch_, row.head, row.query) + scored.first : nullptr,
                  {row.keys.first - scored.first, row.keys.count},
                  op_.sinks ? op_.sinks[row.head] : -INFINITY};
    }
    kernels_.exponentiate(lines, block.count, scored.count, {op_.scale, op_.softcap, op_.hidden});
    for (int64_t i = 0; i < block.count; ++i) {
      const float sum = lines[i].sum;
      const bool is_void = lines[i].visible.count == 0 || (op_.zero_nan_rows && !std::isgreater(sum, 0.0F));
      if (is_void) std::fill_n(lines[i].scores, scored.count, 0.0F);
      factors[i] = is_void || (sum == 0 && op_.zero_masked_rows) ? 0 : 1 / sum;
    }
  }

  // A weight of zero does not hide a value that is not finite, so such a value shows in every row of a
  // product with it.
  bool may_have_leaked(const float* sums) const {
    return (op_.mask.data || op_.causal || op_.ends.data) && !kernels_.is_finite(sums, op_.value_features);
  }

  void sum_visible_values(int64_t i, const float* weights, Range scored, float* sums) const {
    const float* bias = mask(i);
    const Range keys = rows_[i].keys;
    std::fill_n(sums, op_.value_features, 0.0F);
    values_.for_each_part(keys, tile_, [&](int64_t offset, const Matrix& part) {
      for (int64_t key = 0; key < part.depth; ++key) {
        const float weight = weights[keys.first - scored.first + offset + key];
        if (bias && bias[offset + key] <= op_.hidden && weight == 0) continue;
        const float* value = reinterpret_cast<const float*>(part.data) + key * part.depth_stride;
        for (int64_t j = 0; j < part.columns; ++j) sums[j] += weight * value[j * part.column_stride];
      }
    });
  }

  const GemmKernels& gemm_ = gemm_kernels();
  const AttentionKernels& kernels_ = attention_kernels();
  const Attention& op_;
  int64_t batch_;
  int64_t queries_;
  int64_t row_count_;
  HeadRows keys_;
  HeadRows values_;
  Range seen_;  // by any row
  int64_t score_stride_;
  float* tile_ = nullptr;
  Row rows_[kMostTaskQueries];
};

double estimated_cycles(const Attention& op) {
  int64_t scores = 0;
  for (int64_t batch = 0; batch < op.batch; ++batch) {
    // Reading the keys costs about as much as four queries do.
    scores += 4 * op.allowed_keys(batch, op.queries - 1).count;
    for (int64_t query = 0; query < op.queries; ++query) scores += op.allowed_keys(batch, query).count;
  }
  return static_cast<double>(scores) *
         static_cast<double>(op.heads * (op.features + op.value_features + 32)) / 16;
}

}  // namespace

void attend(const Attention& op, int threads) {
  if (is_decoding(op)) return attend_decoding(op, threads);
  if (threads > 1) threads = threads_for(threads, estimated_cycles(op));
  const int64_t wanted_parts = threads == 1 ? 1 : ceil_div(threads * kTasksPerThread, op.batch * op.heads);
  const int64_t block = op.narrow ? NarrowHead::block_queries(*op.narrow) : kBlockQueries;
  // A task packs its own keys and values, so it should have enough queries to pay for that.
  const int64_t fewest_parts = std::max(wanted_parts, ceil_div(op.queries, kMostTaskQueries));
  const int64_t task_queries = std::max(round_up(ceil_div(op.queries, fewest_parts), block), 2 * block);
  const int64_t parts = ceil_div(op.queries, task_queries);

  // Heads that share their keys go together, as long as that leaves the threads evenly loaded.
  const int64_t group = op.heads / op.key_heads;
  int64_t task_heads = std::min(group, op.queries <= kMostUnpackedQueries
                                           ? kMostUnpackedHeads
                                           : kMostTaskQueries / std::min(op.queries, task_queries));
  const auto task_count = [&] { return op.batch * op.heads / task_heads * parts; };
  const auto is_even = [&] {
    return task_count() % threads == 0 || task_count() >= threads * kTasksPerThread;
  };
  while (task_heads > 1 && (group % task_heads != 0 || !is_even())) --task_heads;

  parallel_tasks(threads, task_count(), [&](int64_t index) {
    const int64_t head = index / parts * task_heads;
    const int64_t first = index % parts * task_queries;
    HeadTask(op, head / op.heads, {head % op.heads, task_heads},
             {first, std::min(task_queries, op.queries - first)})
        .run();
  });
}

}  // namespace mg::cpu
