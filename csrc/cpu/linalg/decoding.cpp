// Attention for a decoding step. A long range of keys is cut into parts, which threads take separately, each
// with a softmax of its own. The parts depend only on the range, so the threads and the batch change no
// result.
#include "cpu/kernels/decoding.h"

#include <cmath>
#include <vector>

#include "cpu/linalg/attention.h"
#include "cpu/thread_pool.h"

namespace mg::cpu {
namespace {

constexpr int64_t kFewestPartKeys = 256;
constexpr int64_t kMostParts = 16;
constexpr int64_t kTasksPerThread = 3;
constexpr int64_t kLineFloats = 16;

int64_t part_length(int64_t keys) {
  return std::max(kFewestPartKeys, round_up(ceil_div(keys, kMostParts), kDecodingTile));
}

const CacheRowKernels& kernels_for(DType dtype) {
  const DecodingKernels& kernels = decoding_kernels();
  return dtype == DType::Float16    ? kernels.float16
         : dtype == DType::BFloat16 ? kernels.bfloat16
                                    : kernels.float32;
}

class DecodingStep {
 public:
  DecodingStep(const Attention& op, int64_t parts) : op_(op), parts_(parts) {
    thread_local std::vector<float> sums;
    thread_local std::vector<PartialSoftmax> softmaxes;
    const auto count = static_cast<size_t>(op.batch * parts * op.heads);
    sums.resize(std::max<size_t>(sums.size(), count * op.value_features));
    softmaxes.resize(std::max(softmaxes.size(), count));
    sums_ = sums.data();
    softmaxes_ = softmaxes.data();
  }

  // The heads take turns on each tile of rows, since they are usually neighbours in memory.
  void attend_part(int64_t sequence, int64_t part, Range key_heads) const {
    const Range keys = keys_of(sequence, part);
    if (keys.count <= 0) return;
    const int64_t group = op_.heads / op_.key_heads;
    const int64_t heads = key_heads.count * group;
    const int64_t stride = round_up(keys.count, kLineFloats) + kLineFloats;
    const int64_t listed = 2 * keys.count + kDecodingTile + 1;
    auto* scores =
        reinterpret_cast<float*>(thread_scratch(heads * stride * sizeof(float) + listed * sizeof(void*)));
    // The values follow the keys, so that their first rows are fetched during the last keys.
    auto* rows = reinterpret_cast<const std::byte**>(scores + heads * stride);
    list_rows(op_.key, sequence, keys, rows);
    list_rows(op_.value, sequence, keys, rows + keys.count);
    std::fill(rows + 2 * keys.count, rows + listed, rows[2 * keys.count - 1]);

    const auto for_each_tile = [&](const Pages& pages, int64_t first_row, int64_t features,
                                   const auto& visit) {
      for (int64_t done = 0; done < keys.count; done += kDecodingTile) {
        for (int64_t i = 0; i < key_heads.count; ++i) {
          visit(SharedRows{rows + first_row + done, (key_heads.first + i) * pages.head_stride,
                           std::min(kDecodingTile, keys.count - done), features, group,
                           scores + i * group * stride + done, stride},
                (key_heads.first + i) * group);
        }
      }
    };
    for_each_tile(op_.key, 0, op_.features, [&](const SharedRows& tile, int64_t head) {
      kernels_for(op_.key.dtype).score(tile, op_.query.at(sequence, head), op_.query.head_stride);
    });
    const int64_t first = index(sequence, part, key_heads.first * group);
    for (int64_t i = 0; i < heads; ++i)
      softmaxes_[first + i] =
          decoding_kernels().weigh(scores + i * stride, keys.count, op_.scale, op_.softcap);
    const int64_t features = op_.value_features;
    std::fill_n(sums_ + first * features, heads * features, 0.0F);
    for_each_tile(op_.value, keys.count, features, [&](const SharedRows& tile, int64_t head) {
      kernels_for(op_.value.dtype).mix(tile, sums_ + index(sequence, part, head) * features, features);
    });
  }

  void join_parts(int64_t sequence, int64_t head) const {
    const int64_t keys = op_.allowed_keys(sequence, 0).count;
    const int64_t parts = ceil_div(keys, part_length(keys));
    const auto softmax = [&](int64_t part) { return softmaxes_[index(sequence, part, head)]; };
    const float sink = op_.sinks ? op_.sinks[head] : -INFINITY;
    float peak = sink;
    for (int64_t part = 0; part < parts; ++part) peak = std::max(peak, softmax(part).peak);
    if (peak == -INFINITY) peak = 0;
    float shares[kMostParts];
    float total = std::exp(sink - peak);
    for (int64_t part = 0; part < parts; ++part) {
      shares[part] = std::exp(softmax(part).peak - peak);
      total += shares[part] * softmax(part).sum;
    }
    float* result = op_.result.at(sequence, head);
    std::fill_n(result, op_.value_features, 0.0F);
    for (int64_t part = 0; part < parts && total != 0; ++part) {
      decoding_kernels().add_scaled(sums_ + index(sequence, part, head) * op_.value_features,
                                    shares[part] / total, result, op_.value_features);
    }
  }

 private:
  int64_t index(int64_t sequence, int64_t part, int64_t head) const {
    return (sequence * parts_ + part) * op_.heads + head;
  }

  Range keys_of(int64_t sequence, int64_t part) const {
    const Range all = op_.allowed_keys(sequence, 0);
    const int64_t length = part_length(all.count);
    return {all.first + part * length, std::min(length, all.count - part * length)};
  }

  // Those of the first head.
  void list_rows(const Pages& pages, int64_t sequence, Range keys, const std::byte** rows) const {
    for (int64_t done = 0; done < keys.count;) {
      const int64_t key = keys.first + done;
      const int64_t count = std::min(keys.count - done, op_.page_size - key % op_.page_size);
      const std::byte* first = op_.row_of(pages, sequence, 0, key);
      for (int64_t i = 0; i < count; ++i) rows[done++] = first + i * pages.row_stride;
    }
  }

  const Attention& op_;
  int64_t parts_;  // of the longest sequence
  float* sums_;
  PartialSoftmax* softmaxes_;
};

bool has_plain_rows(const Pages& pages, int64_t features) {
  return pages.dtype != DType::Float64 && pages.feature_stride == pages.itemsize &&
         features % kLineFloats == 0;
}

}  // namespace

bool is_decoding(const Attention& op) {
  return op.queries == 1 && op.page_table.data && !op.mask.data && !op.zero_nan_rows &&
         has_plain_rows(op.key, op.features) && has_plain_rows(op.value, op.value_features);
}

void attend_decoding(const Attention& op, int threads) {
  int64_t keys = 0;
  int64_t parts = 1;
  for (int64_t sequence = 0; sequence < op.batch; ++sequence) {
    const int64_t count = op.allowed_keys(sequence, 0).count;
    keys += count;
    parts = std::max(parts, ceil_div(count, part_length(count)));
  }
  const double key_cycles = static_cast<double>(op.heads * (op.features + op.value_features + 32)) / 8;
  threads = threads_for(threads, static_cast<double>(keys) * key_cycles);
  const int64_t wanted_splits = threads == 1 ? 1 : ceil_div(threads * kTasksPerThread, op.batch * parts);
  const int64_t splits = std::min(op.key_heads, wanted_splits);

  const DecodingStep step(op, parts);
  parallel_tasks(threads, op.batch * parts * splits, [&](int64_t task) {
    const int64_t first = task % splits * op.key_heads / splits;
    const int64_t end = (task % splits + 1) * op.key_heads / splits;
    step.attend_part(task / splits / parts, task / splits % parts, {first, end - first});
  });
  const double join_cycles = parts * (op.value_features / 4.0 + 40);
  parallel_for(threads, op.batch * op.heads, join_cycles, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) step.join_parts(row / op.heads, row % op.heads);
  });
}

}  // namespace mg::cpu
