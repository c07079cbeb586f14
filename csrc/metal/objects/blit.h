// Copies between dense views. Call these under `guarded`.
#pragma once

#include "metal/queue.h"

namespace mg::metal {

bool can_blit(const TensorData& view);
// The caller has called `will_use`.
void encode_blit(Encoder& encoder, const TensorData& source, const TensorData& destination);

}  // namespace mg::metal
