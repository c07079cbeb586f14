// MTLTensors, which need macOS 26. Call these under `guarded`.
#pragma once

#include <optional>

#include "memory/tensor_data.h"
#include "metal/apple.h"

namespace mg::metal {

struct TensorLayout {
  DType dtype;
  Shape shape;
  // These three are set only for a tensor that was made over a buffer.
  id<MTLBuffer> buffer;
  Ints strides;  // bytes
  int64_t offset;
  MPSGraphTensorData* data;  // nil unless the tensor is for machine learning
};

// Empty when the object is no MTLTensor.
std::optional<TensorLayout> layout_of_tensor(id object);

// Whether the tensor data of an MTLTensor lists its axes innermost first, as Metal does. Apple does not say.
bool tensor_data_starts_innermost(id<MTLDevice> device);

// A tensor for machine learning, over a view's buffer or with a copy of its own. The view is dense float32 at
// the start of a shared buffer, and its rows are multiples of 64 bytes.
id new_tensor(const TensorData& view, bool over_buffer);

}  // namespace mg::metal
