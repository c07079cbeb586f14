#include "runtime/stages/padded_run.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "memory/copy.h"
#include "memory/views.h"

namespace mg {
namespace {

using Origin = Specialization::Origin;

// What padding is filled with: a word for floats, one for integers, and one for bools. No result depends on
// them, which MPSGRAPH_POISON_PADDING puts to the test with NaN and indices far out of range.
TensorData make_fillers() {
  const char* poison = std::getenv("MPSGRAPH_POISON_PADDING");
  const bool is_poisoned = poison && *poison && std::strcmp(poison, "0") != 0;
  const TensorData words = TensorData::allocate(DType::UInt64, {3});
  for (size_t i = 0; const int byte : {0xff, 0x7f, 0x01})
    std::memset(words.as<uint64_t>() + i++, is_poisoned ? byte : 0, sizeof(uint64_t));
  return words;
}

TensorData real_part(TensorData padded, const Shape& shape) {
  padded.shape = shape;
  padded.native = nullptr;
  return padded.is_dense() ? padded.reshaped(shape) : padded;
}

bool reads_input(const Specialization& specialization, uint32_t input) {
  return std::binary_search(specialization.program_inputs.begin(), specialization.program_inputs.end(),
                            input) ||
         std::ranges::any_of(specialization.outputs, [&](const Specialization::Output& output) {
           return output.origin == Origin::Input && output.index == input;
         });
}

}  // namespace

PaddedRun::PaddedRun(const Specialization& rounded, Submission& submission, std::span<const TensorData> feeds,
                     std::span<TensorData> results)
    : inputs(feeds.begin(), feeds.end()), rounded_(rounded), submission_(submission), results_(results) {
  const rounding::RoundedShapes& shapes = *rounded.shapes;
  const Specialization& padded = *rounded.padded;
  std::vector<bool> is_spare(feeds.size() + 1);
  for (uint32_t i = 0; i < feeds.size(); ++i) {
    if (feeds[i].shape == shapes.capacities[i] || !reads_input(padded, i)) continue;
    inputs[i] = padded_copy(feeds[i], shapes.capacities[i]);
    is_spare[i] = true;
  }
  inputs.push_back(reads_input(padded, feeds.size()) ? on_device(shapes.numbers) : shapes.numbers);

  for (size_t i = 0; i < results.size(); ++i) {
    if (rounded.outputs[i].origin == Origin::Constant) continue;
    const Specialization::Output& output = padded.outputs[outputs.size()];
    const auto* spare =
        std::ranges::find_if(output.reusable_inputs, [&](uint32_t input) { return is_spare[input]; });
    if (results[i].buffer && results[i].shape == output.data.shape) {
      outputs.push_back(results[i]);
    } else if (spare != output.reusable_inputs.end()) {
      // A cache grows within the copy that was just made of it.
      is_spare[*spare] = false;
      outputs.push_back(inputs[*spare]);
    } else {
      outputs.emplace_back();
    }
  }
}

void PaddedRun::deliver() {
  auto output = outputs.begin();
  for (size_t i = 0; i < results_.size(); ++i) {
    const TensorData& real = rounded_.outputs[i].data;
    const TensorData value = real.buffer ? real : real_part(*output++, real.shape);
    if (!results_[i].buffer) {
      // A cache keeps its gaps, or it would be copied twice on its way back in.
      const bool is_kept = !real.buffer && (value.is_dense() || rounded_.shapes->outputs[i].is_cache);
      results_[i] = is_kept ? value : submission_.device().allocate_tensor(real.dtype, real.shape);
    }
    if (!same_view(value, results_[i])) submission_.copy(value, results_[i]);
  }
}

TensorData PaddedRun::padded_copy(const TensorData& feed, const Shape& capacity) {
  const TensorData padded = submission_.device().allocate_tensor(feed.dtype, capacity);
  if (padded.count() == 0) return padded;
  TensorData rest = padded;
  for (size_t axis = 0; axis < capacity.size(); ++axis) {
    const int64_t extent = feed.shape[axis];
    if (extent == capacity[axis]) continue;
    fill(sliced(rest, axis, extent, capacity[axis] - extent));
    rest = sliced(rest, axis, 0, extent);
  }
  submission_.copy(feed, rest);
  return padded;
}

// These few bytes are not the caller's, so the copy is not counted.
TensorData PaddedRun::on_device(const TensorData& host) {
  if (submission_.device().is_host()) return host;
  const TensorData copy = submission_.device().allocate_tensor(host.dtype, host.shape);
  if (copy.buffer->host_visible()) {
    copy_elements(host, copy);
  } else {
    submission_.bind(copy, true);
    submission_.batch().copy(host, copy);
  }
  return copy;
}

void PaddedRun::fill(const TensorData& padding) {
  const bool on_host = padding.buffer->host_visible();
  if (!fillers_.buffer) fillers_ = on_host ? make_fillers() : on_device(make_fillers());
  const int64_t word = is_float(padding.dtype) ? 0 : padding.dtype == DType::Bool ? 2 : 1;
  const TensorData spread{
      fillers_.buffer, padding.dtype, padding.shape, Ints(padding.rank(), 0), word * itemsize(fillers_.dtype),
      nullptr};
  if (on_host) return copy_elements(spread, padding);
  submission_.bind(padding, true);
  submission_.batch().copy(spread, padding);
}

std::shared_ptr<const Specialization> with_real_shapes(
    std::shared_ptr<const Specialization> padded, std::shared_ptr<const rounding::RoundedShapes> shapes) {
  auto rounded = std::make_shared<Specialization>();
  for (const rounding::RoundedShapes::Output& output : shapes->outputs)
    rounded->outputs.push_back({output.data.buffer ? Origin::Constant : Origin::Program, 0, output.data});
  if (padded->checks)
    rounded->checks = std::make_shared<std::vector<IndexCheck>>(shapes->resolve(*padded->checks));
  rounded->program = padded->program;
  rounded->padded = std::move(padded);
  rounded->shapes = std::move(shapes);
  return rounded;
}

size_t count_padding_copies(const Specialization& rounded) {
  const rounding::RoundedShapes& shapes = *rounded.shapes;
  size_t count = 0;
  for (uint32_t i = 0; i < shapes.capacities.size(); ++i)
    count += shapes.capacities[i] != shapes.inputs[i] && reads_input(*rounded.padded, i) ? 1 : 0;
  auto padded = rounded.padded->outputs.begin();
  for (const rounding::RoundedShapes::Output& output : shapes.outputs) {
    if (output.data.buffer) continue;
    count += padded->origin != Origin::Program ? 1 : 0;
    count += output.is_cache || real_part(padded->data, output.data.shape).is_dense() ? 0 : 1;
    ++padded;
  }
  return count;
}

}  // namespace mg
