// Fused elementwise ops. A chain runs one tile at a time, so its intermediates never leave the cache.
#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "cpu/copy_kernels.h"
#include "cpu/element_functions.h"
#include "cpu/loop_nest.h"
#include "cpu/planner.h"

namespace mg::cpu {

inline constexpr int kMaxChainNodes = 32;
inline constexpr int64_t kMaxTileBytes = 8192;

// An operand or an intermediate of a chain.
using Term = uint16_t;

struct Instruction {
  ElementFunction function;
  Term result;
  Term operands[3];  // the first stands in for those that the op lacks
};

// Walks a shape in some axis order. A tile is a part of one loop, the split one, and all of the loops inside
// it.
class Chain {
 public:
  struct Tile {
    const std::byte* data;
    int64_t start;  // elements before it in the walk
    int64_t count;
  };

  // Computes tiles on one thread, in that thread's scratch memory.
  class Runner {
   public:
    Runner(const Chain& chain, const Frame& frame);
    // With `result`, which is dense in the walk's order, the tile goes to its place there.
    Tile compute(int64_t index, std::byte* result = nullptr);

   private:
    // A node has at most three operands to load and widen, and a result to compute and narrow.
    static constexpr size_t kMaxTerms = 8 * (kMaxChainNodes + 1);

    void gather(size_t leaf, std::byte* to, const std::byte* from, int64_t length) const;

    const Chain& chain_;
    const Frame& frame_;
    std::byte* terms_[kMaxTerms];
    // By leaf: where the whole tile in its register came from, or null.
    const std::byte* gathered_[kMaxTerms];
  };

  // Writes every tile, on as many threads as are worth it.
  void run(const Frame& frame, std::byte* result) const;

  int64_t tiles() const { return tiles_; }
  double tile_cycles() const { return tile_cycles_; }
  // The elements in one pass of the split loop.
  int64_t sweep() const { return loops_.extents[split_] * inner_; }
  // The tiles in a number of elements that is a multiple of `sweep`.
  int64_t tiles_in(int64_t elements) const { return elements / sweep() * tiles_per_sweep_; }

 private:
  friend class ChainBuilder;

  enum class Access : uint8_t {
    InPlace,
    GatheredOnce,  // every tile sees the same elements
    Gathered,
  };
  struct Leaf {
    Ref ref;
    Term term;
    Access access;
    int64_t itemsize;
    CopyFunction copy;
  };

  LoopNest loops_;
  std::vector<Leaf> leaves_;
  std::vector<Instruction> instructions_;
  std::vector<int32_t> registers_;  // by term: an offset into the scratch memory
  int64_t scratch_size_ = 0;
  Term root_ = 0;
  int64_t itemsize_ = 0;
  size_t split_ = 0;
  int64_t part_ = 1;   // iterations of the split loop in a whole tile
  int64_t inner_ = 1;  // elements in one iteration
  int64_t tiles_per_sweep_ = 1;
  int64_t tiles_ = 1;
  double tile_cycles_ = 0;
};

class ChainBuilder {
 public:
  ChainBuilder(Planner& planner, Shape shape) : planner_(planner), shape_(std::move(shape)) {}

  Term leaf(const View& view);
  // Takes in the value's node if that was deferred, and otherwise reads the value.
  Term value(ValueId id);
  Term compute(const Node& node);
  Term cast(Term term, DType dtype);
  // A copy of the bits.
  Term reinterpret(Term term, DType dtype);

  // Null unless the chain has exactly one, whose operands are then indices of leaves.
  const Instruction* sole_instruction() const {
    return instructions_.size() == 1 ? instructions_.data() : nullptr;
  }
  bool is_leaf(Term term) const {
    return std::find(leaf_terms_.begin(), leaf_terms_.end(), term) != leaf_terms_.end();
  }

  // "add+tanh".
  const std::string& name() const { return name_; }
  // Broadcast to the chain's shape.
  const std::vector<View>& leaves() const { return leaves_; }
  // The order of the largest operand; of several, one that is in the preferred order.
  AxisOrder natural_order(const std::optional<AxisOrder>& preferred) const;
  // Copies the large operands that a walk in this order would read against their grain.
  void transpose_leaves(const AxisOrder& order);

  // Loops merge only where `divider`, a view of the chain's shape, would let them too.
  Chain finish(Term root, const AxisOrder& order, const View& divider, int64_t max_tile = INT64_MAX);

 private:
  Term new_term(DType dtype);
  Term append(ElementFunction function, DType dtype, std::span<const Term> operands, double cycles);
  Term apply(const Node& node, std::span<const Term> operands);
  // The node that the value still waits for, if it is this op and gives float32.
  const Node* pending(ValueId id, Op op) const;
  // These take in all the steps of a conversion to or from 8-bit codes that ends in the node.
  std::optional<Term> quantize(const Node& node);
  std::optional<Term> dequantize(const Node& node);
  // For x < 0 ? op(x, y) : x, whose parts still wait, this gives y.
  ValueId applied_to_negatives(const Node* select, Op op) const;
  std::optional<Term> leaky_relu(const Node& node);
  std::optional<Term> guard_index(const Node& node);
  void add_name(std::string_view name);
  void choose_tiles(Chain& chain, int64_t limit) const;
  void assign_registers(Chain& chain, int64_t register_size) const;

  struct TermInfo {
    DType dtype;
    Term widened;  // a half's float32 form, or the term itself
  };

  Planner& planner_;
  Shape shape_;
  std::string name_;
  std::vector<View> leaves_;
  std::vector<Term> leaf_terms_;
  std::vector<TermInfo> terms_;
  std::vector<Instruction> instructions_;
  std::vector<std::pair<ValueId, Term>> known_;
  double element_cycles_ = 0;
};

}  // namespace mg::cpu
