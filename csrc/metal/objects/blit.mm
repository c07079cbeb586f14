#include "metal/objects/blit.h"

#include <algorithm>

#include "metal/objects/buffers.h"

namespace mg::metal {

// A blit of 4 GB has failed without an error.
constexpr int64_t kMaxBlitBytes = int64_t{1} << 31;

bool can_blit(const TensorData& view) {
  return view.is_dense() && offset_in_object(view) % 4 == 0 && view.nbytes() % 4 == 0;
}

void encode_blit(Encoder& encoder, const TensorData& source, const TensorData& destination) {
  id<MTLBlitCommandEncoder> blit = made([encoder.commands() blitCommandEncoder], "a blit encoder");
  encode_then_end(blit, [&] {
    for (int64_t done = 0; done < source.nbytes(); done += kMaxBlitBytes) {
      [blit copyFromBuffer:buffer_of(source).object()
               sourceOffset:offset_in_object(source) + done
                   toBuffer:buffer_of(destination).object()
          destinationOffset:offset_in_object(destination) + done
                       size:std::min(kMaxBlitBytes, source.nbytes() - done)];
    }
  });
}

}  // namespace mg::metal
