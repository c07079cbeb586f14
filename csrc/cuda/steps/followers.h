// The elementwise nodes after a heavy one, which its kernel computes before anything is stored.
#pragma once

#include "cuda/planner.h"

namespace mg::cuda {

// They may lie behind transposes and reshapes that move nothing. Every value among them is dense, with its
// elements in the same sequence as the node's own result, so one index serves them all.
class Followers {
 public:
  // Takes the followers along, and gives memory to those values that other steps need. The node's result is
  // to be dense in this order.
  Followers(Planner& planner, const Node& node, const Ints& order);

  // The node's result, without any memory.
  const View& layout() const { return members_[0].layout; }
  const Ints& order() const { return order_; }

  // Finishes and stores `f32 values[batch][width]`, the node's results. `S places[batch]` says
  // where each vector starts in the layout, and is negative for one to skip. The kernel declares both.
  void write(KernelWriter& kernel, int batch, int64_t width, bool are_rounded = false) const;
  // The same, in a kernel of its own, for a result that is in memory and may still lack its bias.
  void apply_to(const View& computed, const std::optional<View>& bias = {}) const;
  // The same, for one that is the sum of the rows of a dense float32 matrix.
  void apply_to_sum(const View& parts, int64_t width) const;

  // Whether they are at most a residual sum and a ReLU, with one result that a library can write.
  bool suit_library() const { return suit_library_; }
  // These two are for that case, and are shaped as the node's result is.
  Epilogue as_epilogue() const;
  View result() const;

 private:
  struct Member {
    const Node* node;
    View layout;  // with memory if it is stored
    bool is_stored = false;
  };

  const Member* find(ValueId value) const;
  std::optional<View> layout_after(const Node& node) const;
  void gather();
  bool is_needed(ValueId value) const;
  bool is_better_left(const Member& member) const;
  bool match_epilogue();

  Planner& planner_;
  Ints order_;
  std::vector<Member> members_;  // the node itself, and then its followers in order
  bool suit_library_ = false;
  ValueId residual_ = kNoValue;
  bool relu_ = false;
};

}  // namespace mg::cuda
