#include "schedule/blocks.h"

#include <algorithm>
#include <map>
#include <set>

#include "base/error.h"

namespace mg {
namespace {

using Kind = Placement::Kind;

constexpr int64_t kMaxArenaSize = int64_t{1} << 61;

// Hands out the smallest gap that fits, and otherwise grows at the top.
class FreeList {
 public:
  int64_t top() const { return top_; }

  int64_t take(int64_t size) {
    if (const auto fit = by_size_.lower_bound({size, 0}); fit != by_size_.end()) {
      const auto [length, start] = *fit;
      remove(start, length);
      if (length > size) insert(start + size, length - size);
      return start;
    }
    const int64_t start = extend_down(top_);
    top_ = start + size;
    if (top_ > kMaxArenaSize) fail(ErrorKind::OutOfMemory, "the program needs over 2^61 bytes of memory");
    return start;
  }

  void give_back(int64_t start, int64_t size) {
    int64_t end = start + size;
    if (const auto next = by_start_.find(end); next != by_start_.end()) {
      end += next->second;
      remove(next->first, next->second);
    }
    start = extend_down(start);
    insert(start, end - start);
  }

 private:
  // Removes the gap that ends at `end`, if any, and returns its start.
  int64_t extend_down(int64_t end) {
    auto below = by_start_.lower_bound(end);
    if (below == by_start_.begin()) return end;
    const auto [start, length] = *--below;
    if (start + length != end) return end;
    remove(start, length);
    return start;
  }
  void insert(int64_t start, int64_t length) {
    by_start_.emplace(start, length);
    by_size_.emplace(length, start);
  }
  void remove(int64_t start, int64_t length) {
    by_start_.erase(start);
    by_size_.erase({length, start});
  }

  std::map<int64_t, int64_t> by_start_;
  std::set<std::pair<int64_t, int64_t>> by_size_;
  int64_t top_ = 0;
};

}  // namespace

BlockId Blocks::add(Placement place, int64_t size) {
  blocks_.push_back({place, size});
  return static_cast<BlockId>(blocks_.size() - 1);
}

void Blocks::touch(BlockId id) {
  Block& block = blocks_[id];
  if (block.first < 0) block.first = now_;
  block.touches = block.last == now_ ? block.touches + 1 : 1;
  block.last = now_;
}

void Blocks::tick() {
  for (const Offer& offer : pending_) {
    const Block& result = blocks_[offer.result];
    if (result.first == now_ && result.touches == 1 && blocks_[offer.operand].touches == 1) {
      offers_.push_back(offer);
    }
  }
  pending_.clear();
  ++now_;
}

// Walks backwards, so that a chain of in-place steps that ends in an output runs wholly in that output.
void Blocks::accept_offers(MemoryPlan& plan) {
  std::vector<bool> has_ancestor(blocks_.size());
  for (size_t i = offers_.size(); i-- > 0;) {
    const Offer& offer = offers_[i];
    Block& operand = blocks_[offer.operand];
    if (operand.last != offer.time || has_ancestor[offer.result]) continue;
    const BlockId heir = blocks_[offer.result].heir == kNoBlock ? offer.result : blocks_[offer.result].heir;
    const Placement& place = blocks_[heir].place;
    if (operand.place.kind == Kind::Scratch) {
      operand.heir = heir;
      blocks_[heir].first = operand.first;
    } else if (operand.place.kind == Kind::Input && place.kind == Kind::Output) {
      plan.first_writes[place.position].replaces = operand.place.position;
    } else {
      continue;
    }
    has_ancestor[offer.result] = true;
  }
}

template <class Take, class GiveBack>
MemoryPlan Blocks::place(Take take, GiveBack give_back) {
  MemoryPlan plan;
  for (const Block& block : blocks_) {
    if (block.place.kind == Kind::Input) plan.last_reads.push_back(block.last);
    if (block.place.kind == Kind::Output) plan.first_writes.emplace_back();
  }
  accept_offers(plan);

  // Even keys are births and odd ones deaths, so a tick's blocks are all placed before any is freed.
  std::vector<std::pair<int64_t, BlockId>> events;
  for (BlockId id = 0; id < blocks_.size(); ++id) {
    const Block& block = blocks_[id];
    if (block.place.kind != Kind::Scratch || block.heir != kNoBlock || block.first < 0) continue;
    events.emplace_back(2 * block.first, id);
    events.emplace_back(2 * block.last + 1, id);
  }
  std::sort(events.begin(), events.end());
  for (const auto& [key, id] : events) {
    Block& block = blocks_[id];
    const int64_t size = std::max<int64_t>(block.size, 1);
    if (key % 2 == 0) {
      block.place.position = take(size);
    } else {
      give_back(block.place.position, size);
    }
  }

  plan.placements.reserve(blocks_.size());
  for (const Block& block : blocks_) {
    plan.placements.push_back(block.heir == kNoBlock ? block.place : blocks_[block.heir].place);
    if (block.place.kind == Kind::Output) plan.first_writes[block.place.position].time = block.first;
  }
  return plan;
}

MemoryPlan Blocks::place_in_arena(int64_t alignment) {
  FreeList free_list;
  const auto padded = [&](int64_t size) { return (size + alignment - 1) / alignment * alignment; };
  MemoryPlan plan = place([&](int64_t size) { return free_list.take(padded(size)); },
                          [&](int64_t start, int64_t size) { free_list.give_back(start, padded(size)); });
  plan.arena_size = free_list.top();
  return plan;
}

// A block takes the smallest idle buffer that it fits in. Failing that, the largest idle one grows.
MemoryPlan Blocks::place_in_buffers() {
  std::vector<int64_t> sizes;
  std::multimap<int64_t, int64_t> idle_by_size;
  const auto take = [&](int64_t size) -> int64_t {
    if (idle_by_size.empty()) {
      sizes.push_back(size);
      return std::ssize(sizes) - 1;
    }
    auto fit = idle_by_size.lower_bound(size);
    if (fit == idle_by_size.end()) --fit;
    const int64_t buffer = fit->second;
    idle_by_size.erase(fit);
    sizes[buffer] = std::max(sizes[buffer], size);
    return buffer;
  };
  MemoryPlan plan =
      place(take, [&](int64_t buffer, int64_t) { idle_by_size.emplace(sizes[buffer], buffer); });
  plan.buffer_sizes = std::move(sizes);
  return plan;
}

}  // namespace mg
