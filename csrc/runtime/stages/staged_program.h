#pragma once

#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "runtime/signature.h"
#include "runtime/stages/stage.h"

namespace mg {

// A graph cut into the parts that the host drives: stages, and the control flow between them. A new stage
// starts wherever an extent depends on data that the current one computes.
class StagedProgram {
 public:
  struct Value {
    TensorData data;
    // Nothing else refers to the memory, so it may be overwritten or handed to the caller.
    bool owned = false;
    // The program's output that the caller wants in this very memory, or -1.
    int32_t destination_of = -1;
  };
  using Values = std::vector<Value>;

  StagedProgram(GraphPtr graph, CompileContext& context);
  StagedProgram(StagedProgram&&) noexcept;
  ~StagedProgram();

  const Graph& graph() const { return *graph_; }

  // Where it is convenient, an output is written straight into its entry in `destinations`, if that has a
  // buffer. Those may overlap no input.
  Values run(Submission& submission, Values inputs, std::span<const TensorData> destinations = {}) const;

  // Specialises the stages whose signatures follow from these inputs' shapes, as `Stage::prepare` does, and
  // gives the outputs' shapes, or nothing if data decides one.
  std::optional<std::vector<TensorData>> prepare(std::span<const TensorData> inputs,
                                                 const Preparation& how) const;

  CacheInfo cache_info() const;

 private:
  struct Part {
    const Node* control = nullptr;
    std::unique_ptr<Stage> stage;
    std::vector<StagedProgram> regions;
    std::vector<uint32_t> inputs;  // slots
    std::vector<bool> last_use;
    std::vector<uint32_t> outputs;
    std::vector<int32_t> program_outputs;  // for each of those, the output of the program that it is, or -1
  };
  class Partitioner;

  static Values run_stage(const Part& part, Submission& submission, Values inputs,
                          std::span<const TensorData> destinations);
  static Values run_control(const Part& part, Submission& submission, Values inputs);

  GraphPtr graph_;
  Signature signature_;
  std::vector<Part> parts_;
  // The inputs take the first slots. Constants that control flow or the outputs use are already in theirs.
  Values initial_slots_;
  std::vector<uint32_t> output_slots_;
};

// Whether the graph is one stage: it has no control flow, and no extent depends on data that it computes.
bool is_single_stage(const Graph& graph);

}  // namespace mg
