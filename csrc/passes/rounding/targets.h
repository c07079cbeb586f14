// The two graphs that the rules write into. Given the same outlines, a rule adds the same nodes to either.
#pragma once

#include "ir/rewrite.h"
#include "passes/rounding/padder.h"

namespace mg::rounding {

// Holds the padded form of each kind of node once, on placeholders, and collects what a run must supply.
class Sketch final : public PaddedGraph {
 public:
  Graph& graph() override { return graph_; }
  Tensor operand(size_t position, const TensorType& type) override;
  Tensor supplied(const Ints& supplied_numbers) override;
  int64_t deferred(IndexCheck check) override;

  // Ends the form of one node.
  void finish(Tensor result);
  // Appends all that the sketch has but `numbers` and `checks`.
  void describe(Words& words) const;

  Ints numbers;
  std::vector<IndexCheck> checks;

 private:
  Graph graph_;
  Ints notes_;  // what each placeholder stands for, and each form's result
};

// The whole padded graph, which reads its numbers where the sketch put them.
class PaddedProgram final : public PaddedGraph {
 public:
  PaddedProgram(GraphCopier& copier, Tensor numbers) : copier_(copier), numbers_(numbers) {}

  void begin(const Node& node, int64_t first_number, int64_t first_check);

  Graph& graph() override { return *numbers_.graph; }
  Tensor operand(size_t position, const TensorType& type) override;
  Tensor supplied(const Ints& numbers) override;
  int64_t deferred(IndexCheck /*check*/) override { return kFirstDeferredExtent + next_check_++; }

 private:
  GraphCopier& copier_;
  Tensor numbers_;
  const Node* node_ = nullptr;
  int64_t next_number_ = 0;
  int64_t next_check_ = 0;
};

}  // namespace mg::rounding
