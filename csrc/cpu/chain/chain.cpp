#include "cpu/chain/chain.h"

#include <algorithm>

#include "cpu/thread_pool.h"

namespace mg::cpu {

Chain::Runner::Runner(const Chain& chain, const Frame& frame) : chain_(chain), frame_(frame) {
  std::byte* scratch = thread_scratch(chain.scratch_size_);
  for (size_t term = 0; term < chain.registers_.size(); ++term)
    terms_[term] = scratch + chain.registers_[term];
  for (size_t i = 0; i < chain.leaves_.size(); ++i) {
    const Leaf& leaf = chain.leaves_[i];
    gathered_[i] = nullptr;
    if (leaf.access == Access::GatheredOnce) gather(i, terms_[leaf.term], frame.at(leaf.ref), chain.part_);
  }
}

// Copies `length` iterations of the split loop, as matrices made of that loop and the innermost.
void Chain::Runner::gather(size_t leaf, std::byte* to, const std::byte* from, int64_t length) const {
  const Ints& extents = chain_.loops_.extents;
  const Ints& strides = chain_.loops_.strides[leaf];
  const int64_t size = chain_.leaves_[leaf].itemsize;
  const CopyFunction copy = chain_.leaves_[leaf].copy;
  const size_t split = chain_.split_;
  const size_t last = extents.size() - 1;
  if (split == last) return copy(to, from, {1, length, 0, strides[last], 0, size});
  const MatrixCopy matrix{length, extents[last], strides[split], strides[last], chain_.inner_ * size, size};
  for (int64_t row = 0; row * extents[last] < chain_.inner_; ++row) {
    int64_t offset = 0;
    int64_t rest = row;
    for (size_t loop = last; --loop > split; rest /= extents[loop])
      offset += rest % extents[loop] * strides[loop];
    copy(to + row * extents[last] * size, from + offset, matrix);
  }
}

Chain::Tile Chain::Runner::compute(int64_t index, std::byte* result) {
  const Chain& chain = chain_;
  const Ints& extents = chain.loops_.extents;
  const size_t split = chain.split_;
  int64_t position[kMaxRank];
  int64_t sweeps = index / chain.tiles_per_sweep_;
  position[split] = index % chain.tiles_per_sweep_ * chain.part_;
  const int64_t length = std::min(chain.part_, extents[split] - position[split]);
  const int64_t start = (sweeps * extents[split] + position[split]) * chain.inner_;
  for (size_t loop = split; loop-- > 0; sweeps /= extents[loop]) position[loop] = sweeps % extents[loop];

  for (size_t i = 0; i < chain.leaves_.size(); ++i) {
    const Leaf& leaf = chain.leaves_[i];
    if (leaf.access == Access::GatheredOnce) continue;
    std::byte* from = frame_.at(leaf.ref);
    for (size_t loop = 0; loop <= split; ++loop) from += position[loop] * chain.loops_.strides[i][loop];
    if (leaf.access == Access::InPlace) {
      terms_[leaf.term] = from;
    } else if (from != gathered_[i]) {
      // A broadcast operand is often the same for many tiles in a row.
      gather(i, terms_[leaf.term], from, length);
      gathered_[i] = length == chain.part_ ? from : nullptr;
    }
  }
  if (result) terms_[chain.root_] = result + start * chain.itemsize_;
  const int64_t count = length * chain.inner_;
  for (const auto& [function, to, from] : chain.instructions_) {
    function(terms_[to], terms_[from[0]], terms_[from[1]], terms_[from[2]], count);
  }
  return {terms_[chain.root_], start, count};
}

void Chain::run(const Frame& frame, std::byte* result) const {
  parallel_for(frame.threads, tiles_, tile_cycles_, [&](int64_t begin, int64_t end) {
    Runner runner(*this, frame);
    for (int64_t index = begin; index < end; ++index) runner.compute(index, result);
  });
}

}  // namespace mg::cpu
