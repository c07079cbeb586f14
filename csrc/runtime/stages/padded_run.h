#pragma once

#include <span>
#include <vector>

#include "runtime/stages/specialization.h"
#include "runtime/submission.h"

namespace mg {

// The tensors of one run with rounded shapes: it copies the feeds into padded ones, and takes the results
// out.
class PaddedRun {
 public:
  // The results that have a buffer have the real shapes.
  PaddedRun(const Specialization& rounded, Submission& submission, std::span<const TensorData> feeds,
            std::span<TensorData> results);

  // For `rounded.padded`.
  std::vector<TensorData> inputs;
  std::vector<TensorData> outputs;

  // After that has run.
  void deliver();

 private:
  TensorData padded_copy(const TensorData& feed, const Shape& capacity);
  TensorData on_device(const TensorData& host);
  void fill(const TensorData& padding);

  const Specialization& rounded_;
  Submission& submission_;
  std::span<TensorData> results_;
  TensorData fillers_;
};

// The specialisation that runs these shapes on a padded one.
std::shared_ptr<const Specialization> with_real_shapes(std::shared_ptr<const Specialization> padded,
                                                       std::shared_ptr<const rounding::RoundedShapes> shapes);

// How many feeds and results such a run copies, without `out`.
size_t count_padding_copies(const Specialization& rounded);

}  // namespace mg
