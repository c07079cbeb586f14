// An attention mask, read as an elementwise formula of a few flags, some of which compare positions.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "ir/ops/tensor.h"

namespace mg {

// The keys from `start` to `end - 1`. Each is int64, and broadcasts to [batch, 1, queries, 1]. An absent one
// sets no limit.
struct KeyRange {
  std::optional<ops::Tensor> start;
  std::optional<ops::Tensor> end;
};

KeyRange intersection(const KeyRange& a, const KeyRange& b);

// Its methods add nodes to the mask's graph, which must be static.
class MaskFormula {
 public:
  // A mask that has no such structure is a single addend.
  explicit MaskFormula(ops::Tensor mask);

  // Flags are bool tensors, which the formula does not look into.
  size_t flag_count() const { return flags_.size(); }
  // The keys for which a flag has this value, if they are one range for each query.
  std::optional<KeyRange> keys_where(size_t flag, bool value) const;
  // Addends are float tensors that reach the mask only through sums and selections, such as a fed bias.
  bool has_addends() const;

  // The mask's value for each setting of the flags, with addends of zero. Bit i of the index is flag i.
  std::vector<double> table() const;
  // The mask, with rank 4, if some of the flags had these values everywhere.
  ops::Tensor assuming(const std::vector<std::optional<bool>>& flags) const;

  // A value, and for each of its axes the mask's axis that it runs along, or -1 where its extent is 1.
  struct Placed {
    ValueId value;
    Ints axes;

    bool operator==(const Placed&) const = default;
  };

 private:
  struct Step {
    enum class Kind : uint8_t { Number, Flag, Addend, Op };

    Kind kind;
    Placed placed;
    std::vector<size_t> operands;
  };

  std::optional<size_t> read(Placed placed, bool may_be_addend);
  std::optional<size_t> read_operands(const Placed& placed, bool may_be_addend);
  ops::Tensor replay(const std::function<ops::Tensor(size_t flag)>& flag_value, bool with_addends) const;

  Graph& graph_;
  std::vector<Step> steps_;  // operands first, and the mask last
  std::vector<size_t> flags_;
  int visits_ = 0;
};

}  // namespace mg
