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
constexpr int64_t kChunk = 16;
// Up to this many are kept in order all along.
constexpr int64_t kMostInserted = 16;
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

// Appends the elements of [begin, end) that rank before an earlier one, `bar`, and returns the new end.
// Without a bar, it appends them all.
using CollectFunction = Entry* (*)(Entry* out, const void* line, int64_t begin, int64_t end,
                                   const Entry* bar);

template <class T, bool Largest>
Entry* collect(Entry* out, const void* line, int64_t begin, int64_t end, const Entry* bar) {
  const T* x = static_cast<const T*>(line);
  const auto entry = [&](int64_t i) { return Entry{Largest ? ~rising_key(x[i]) : rising_key(x[i]), i}; };
  if (!bar) {
    for (int64_t i = begin; i < end; ++i) *out++ = entry(i);
    return out;
  }
  const uint64_t bound = bar->key;
  const T threshold = x[bar->index];
  // With a NaN on either side, the keys decide.
  const auto may_pass = [&](int64_t i) { return !(Largest ? x[i] <= threshold : x[i] >= threshold); };
  for (int64_t start = begin; start < end; start += kChunk) {
    // This loop is vectorised, and most chunks need no other.
    int passing = start + kChunk > end ? 1 : 0;
    if (passing == 0) {
#pragma GCC unroll 1
      for (int64_t i = 0; i < kChunk; ++i) passing += static_cast<int>(may_pass(start + i));
    }
    for (int64_t i = start; passing > 0 && i < std::min(start + kChunk, end); ++i) {
      *out = entry(i);
      out += static_cast<int>(out->key < bound);
    }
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
  int64_t length;
  int64_t k;

  bool sorts_all() const { return length >= kMinRadixSort && k > length / 8; }
  int64_t capacity() const { return sorts_all() ? 2 * length : 2 * (k + kBatch); }

  // The batches grow, as ever fewer elements pass.
  void insert_each(const void* line, Entry* entries) const {
    Entry* const rest = gather(entries, line, 0, k, nullptr);
    std::sort(entries, rest);
    for (int64_t start = k, stop = 0; start < length; start = stop) {
      stop = std::min(start + std::clamp(start / kChunk * kChunk, kChunk, kBatch), length);
      const Entry* const end = gather(rest, line, start, stop, rest - 1);
      for (const Entry* next = rest; next < end; ++next) {
        if (next->key >= rest[-1].key) continue;
        Entry* place = rest - 1;
        for (; place > entries && next->key < place[-1].key; --place) *place = place[-1];
        *place = *next;
      }
    }
  }

  const Entry* rank(const void* line, Entry* entries) const {
    if (sorts_all()) {
      gather(entries, line, 0, length, nullptr);
      return radix_sort(entries, entries + length, length);
    }
    if (k <= kMostInserted) {
      insert_each(line, entries);
      return entries;
    }
    Entry* end = entries;
    const Entry* bar = nullptr;
    for (int64_t start = 0; start < length; start += kBatch) {
      end = gather(end, line, start, std::min(start + kBatch, length), bar);
      if (end - entries <= (start + kBatch < length ? 2 * k + kBatch / 4 : k)) continue;
      std::nth_element(entries, entries + k - 1, end);
      end = entries + k;
      bar = end - 1;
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
  const CollectFunction gather = visit_dtype(x.view.dtype, [&]<class T>(T) -> CollectFunction {
    if constexpr (!kIsHalf<T>) return node.attrs.flag(Attr::Largest) ? collect<T, true> : collect<T, false>;
    return nullptr;
  });
  const TopK top{gather, x.length, result.shape[axis]};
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
