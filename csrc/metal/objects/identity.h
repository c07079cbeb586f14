// MPSNDArrayIdentity, in each of its forms. Call these under `guarded`.
#pragma once

#include "device/device.h"
#include "metal/queue.h"

namespace mg::metal {

// As `Device::native_reshape`.
std::shared_ptr<NativeView> reshape_as_view(const TensorData& source, const Shape& shape, ReshapeForm form);

// Copies in row-major order between expressible views. The caller has called `will_use`.
void encode_reshape(Encoder& encoder, const TensorData& source, const TensorData& destination,
                    ReshapeForm form);

// As `Device::why_no_metal4`.
std::string why_no_metal4_reshape(id<MTLDevice> device);

}  // namespace mg::metal
