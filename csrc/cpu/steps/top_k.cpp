// Values become unsigned keys that rise in the wanted order, so one selection and one sort serve every dtype.
#include <algorithm>
#include <array>
#include <cmath>

#include "base/element.h"
#include "cpu/steps/steps.h"
#include "cpu/thread_pool.h"

namespace mg::cpu {
namespace {

constexpr int64_t kBatch = 256;
constexpr int64_t kMinRadixSort = 512;

struct Entry {
  uint64_t key;
  int64_t index;

  bool operator<(const Entry& other) const {
    return key < other.key || (key == other.key && index < other.index);
  }
};

template <class T>
uint64_t rising_key(T value) {
  if constexpr (std::is_floating_point_v<T>) {
    using Bits = std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>;
    constexpr Bits kSign = Bits{1} << (8 * sizeof(T) - 1);
    // Adding zero makes the two zeros one.
    const auto bits = std::bit_cast<Bits>(value + T{0});
    return std::isnan(value) ? ~Bits{0} : bits ^ (kSign | (Bits{0} - (bits >= kSign)));
  } else {
    return static_cast<uint64_t>(value) - static_cast<uint64_t>(std::numeric_limits<T>::min());
  }
}

// Appends the elements of [begin, end) whose keys are at most `bound`, and returns the new end.
using CollectFunction = Entry* (*)(Entry* out, const void* line, int64_t begin, int64_t end, uint64_t flip,
                                   uint64_t bound);

template <class T>
Entry* collect(Entry* out, const void* line, int64_t begin, int64_t end, uint64_t flip, uint64_t bound) {
  for (int64_t i = begin; i < end; ++i) {
    const uint64_t key = rising_key(static_cast<const T*>(line)[i]) ^ flip;
    if (key <= bound) *out++ = {key, i};
  }
  return out;
}

// Stable, so ties stay in the order of their indices. Returns whichever buffer holds the result.
Entry* radix_sort(Entry* entries, Entry* spare, int64_t count) {
  uint64_t varying = 0;
  for (int64_t i = 1; i < count; ++i) varying |= entries[i].key ^ entries[0].key;
  for (unsigned shift = 0; shift < 64; shift += 8) {
    if ((varying >> shift) % 256 == 0) continue;
    std::array<int64_t, 257> starts{};
    for (int64_t i = 0; i < count; ++i) ++starts[(entries[i].key >> shift) % 256 + 1];
    for (size_t digit = 1; digit < starts.size(); ++digit) starts[digit] += starts[digit - 1];
    for (int64_t i = 0; i < count; ++i) spare[starts[(entries[i].key >> shift) % 256]++] = entries[i];
    std::swap(entries, spare);
  }
  return entries;
}

struct TopK {
  CollectFunction gather;
  uint64_t flip;
  int64_t length;
  int64_t k;

  bool sorts_all() const { return length >= kMinRadixSort && k > length / 8; }
  int64_t capacity() const { return sorts_all() ? 2 * length : 2 * (k + kBatch); }

  const Entry* rank(const void* line, Entry* entries) const {
    if (sorts_all()) {
      gather(entries, line, 0, length, flip, UINT64_MAX);
      return radix_sort(entries, entries + length, length);
    }
    Entry* end = entries;
    uint64_t bound = UINT64_MAX;
    for (int64_t start = 0; start < length; start += kBatch) {
      end = gather(end, line, start, std::min(start + kBatch, length), flip, bound);
      if (end - entries <= (start + kBatch < length ? 2 * k + kBatch / 4 : k)) continue;
      std::nth_element(entries, entries + k - 1, end);
      end = entries + k;
      bound = end[-1].key;
    }
    std::sort(entries, end);
    return entries;
  }
};

}  // namespace

void plan_top_k(Planner& planner, const Node& node) {
  const int64_t axis = node.attrs.integer(Attr::Axis);
  const Lines x = read_lines(planner, node.operands[0], axis);
  const View result = planner.write(node.result(), x.order);
  const CollectFunction gather = visit_dtype(x.view.dtype, []<class T>(T) -> CollectFunction {
    if constexpr (!kIsHalf<T>) return collect<T>;
    return nullptr;
  });
  const TopK top{gather, node.attrs.flag(Attr::Largest) ? UINT64_MAX : 0, x.length, result.shape[axis]};
  const int64_t tasks =
      std::min<int64_t>(x.count, threads_for(planner.threads(), 4 * static_cast<double>(x.view.count())));
  const Ref scratch = planner.scratch(tasks * top.capacity() * static_cast<int64_t>(sizeof(Entry)));
  planner.emit("top_k", [=, from = x.view.ref, to = result.ref, rows = x.count,
                         pitch = x.length * itemsize(x.view.dtype)](const Frame& frame) {
    parallel_tasks(frame.threads, tasks, [&](int64_t task) {
      for (int64_t row = rows * task / tasks; row < rows * (task + 1) / tasks; ++row) {
        const Entry* ranked =
            top.rank(frame.at(from) + row * pitch, frame.at<Entry>(scratch) + task * top.capacity());
        int64_t* indices = frame.at<int64_t>(to) + row * top.k;
        for (int64_t i = 0; i < top.k; ++i) indices[i] = ranked[i].index;
      }
    });
  });
}

}  // namespace mg::cpu
