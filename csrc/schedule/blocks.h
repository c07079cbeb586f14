// The lifetimes of a program's blocks of memory, and their places.
#pragma once

#include <cstdint>
#include <vector>

#include "schedule/memory_plan.h"
#include "schedule/view.h"

namespace mg {

class Blocks {
 public:
  // Inputs must be added in their order, and so must outputs.
  BlockId add(Placement place, int64_t size);
  const Placement& placement(BlockId block) const { return blocks_[block].place; }
  int64_t size(BlockId block) const { return blocks_[block].size; }

  // Blocks that are touched between two ticks are live together.
  void touch(BlockId block);
  void tick();
  // The result may take the operand's memory, if this is the only use of either since the last tick.
  void offer(BlockId result, BlockId operand) { pending_.push_back({result, operand, now_}); }

  MemoryPlan place_in_arena(int64_t alignment);
  MemoryPlan place_in_buffers();

 private:
  struct Block {
    Placement place;
    int64_t size;
    int64_t first = -1;
    int64_t last = -1;
    int touches = 0;          // at time `last`
    BlockId heir = kNoBlock;  // the block that takes over its memory
  };
  struct Offer {
    BlockId result;
    BlockId operand;
    int64_t time;
  };

  void accept_offers(MemoryPlan& plan);
  // `take(size)` gives a block its position when it is born, and `give_back(position, size)` hears of its
  // death.
  template <class Take, class GiveBack>
  MemoryPlan place(Take take, GiveBack give_back);

  std::vector<Block> blocks_;
  std::vector<Offer> pending_;
  std::vector<Offer> offers_;
  int64_t now_ = 0;
};

}  // namespace mg
