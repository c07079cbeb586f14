// Views of the device's memory as MPSNDArrays and MPSGraphTensorData. Call these under `guarded`.
#pragma once

#include "device/device.h"
#include "metal/apple.h"

namespace mg::metal {

// The object that one of Apple's initialisers or reshapes made for a view.
class MetalView final : public NativeView {
 public:
  // `aliases` is false where Apple does not promise that the object shares the view's memory and shape.
  MetalView(MPSGraphTensorData* data, bool aliases) : data_(data), aliases_(aliases) {}

  MPSGraphTensorData* data() const { return data_.get(); }
  bool aliases() const { return aliases_; }

 private:
  Held<MPSGraphTensorData*> data_;
  bool aliases_;
};

// Whether an MPSNDArray can stand for the view: it is not empty, and has positive, aligned strides. The
// functions below need that.
bool is_expressible(const TensorData& view);

MPSNDArray* to_array(const TensorData& view);
MPSGraphTensorData* to_tensor_data(MPSNDArray* array);
MPSGraphTensorData* to_tensor_data(const TensorData& view);
NSArray<MPSGraphTensorData*>* bind_all(std::span<const TensorData> views);

// Makes a dense matrix of bytes bind as the codes that it holds.
std::shared_ptr<NativeView> make_code_view(const TensorData& bytes, std::string_view format);

// The initialiser with or without `rank:`.
MPSGraphTensorData* to_tensor_data(MPSMatrix* matrix, std::optional<size_t> rank);
MPSGraphTensorData* to_tensor_data(MPSVector* vector, std::optional<size_t> rank);

// As `Device::native_view`.
std::shared_ptr<NativeView> make_native_view(const TensorData& view, ViewForm form);

}  // namespace mg::metal
