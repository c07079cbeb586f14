#include "metal/kernels/slice_writer.h"

#include <algorithm>
#include <vector>

#include "memory/stats.h"
#include "metal/objects/buffers.h"

namespace mg::metal {
namespace {

constexpr NSUInteger kThreadsPerGroup = 256;

// As in the kernel's source. Strides are in elements; 32 bits are enough for an expressible view.
struct SliceBlock {
  uint32_t count;
  uint32_t itemsize;
  uint32_t rank;
  uint32_t sizes[kMaxRank];
  uint32_t strides[kMaxRank];
  uint32_t last_starts[kMaxRank];
};
static_assert(kMaxRank == 16);

// The starts are clamped again, because a graph that failed leaves them undefined. 64-bit values are two
// words, the low one first, so that every version of the language will do.
constexpr const char* kSource = R"(
#include <metal_stdlib>
using namespace metal;

struct SliceBlock {
  uint count;
  uint itemsize;
  uint rank;
  uint sizes[16];
  uint strides[16];
  uint last_starts[16];
};

template <typename T>
void move_element(device uchar* target, uint to, device const uchar* update, uint from) {
  reinterpret_cast<device T*>(target)[to] = reinterpret_cast<device const T*>(update)[from];
}

kernel void write_slice(device uchar* target [[buffer(0)]],
                        device const uchar* update [[buffer(1)]],
                        device const uint* starts [[buffer(2)]],
                        constant SliceBlock& block [[buffer(3)]],
                        uint index [[thread_position_in_grid]]) {
  if (index >= block.count) return;
  uint to = 0;
  uint rest = index;
  for (uint axis = block.rank; axis-- > 0;) {
    uint start = min(starts[2 * axis], block.last_starts[axis]);
    to += (start + rest % block.sizes[axis]) * block.strides[axis];
    rest /= block.sizes[axis];
  }
  switch (block.itemsize) {
    case 1: move_element<uchar>(target, to, update, index); break;
    case 2: move_element<ushort>(target, to, update, index); break;
    case 4: move_element<uint>(target, to, update, index); break;
    default:
      move_element<uint>(target, 2 * to, update, 2 * index);
      move_element<uint>(target, 2 * to + 1, update, 2 * index + 1);
  }
}
)";

SliceBlock block_of(const SliceWriter::Write& write) {
  const TensorData& target = write.target;
  const auto narrow = [](auto number) { return static_cast<uint32_t>(number); };
  SliceBlock block{
      narrow(write.update.count()), narrow(itemsize(target.dtype)), narrow(target.rank()), {}, {}, {}};
  for (size_t axis = 0; axis < target.rank(); ++axis) {
    block.sizes[axis] = narrow(write.update.shape[axis]);
    block.strides[axis] = narrow(target.strides[axis] / itemsize(target.dtype));
    block.last_starts[axis] = narrow(target.shape[axis] - write.update.shape[axis]);
  }
  return block;
}

}  // namespace

std::unique_ptr<SliceWriter> SliceWriter::make(id<MTLDevice> device) {
  NSError* error = nil;
  count_compilation();
  id<MTLLibrary> library = [device newLibraryWithSource:[NSString stringWithUTF8String:kSource]
                                                options:nil
                                                  error:&error];
  id<MTLFunction> function = [library newFunctionWithName:@"write_slice"];
  if (!function) return nullptr;
  id<MTLComputePipelineState> pipeline = [device newComputePipelineStateWithFunction:function error:&error];
  return pipeline ? std::make_unique<SliceWriter>(pipeline) : nullptr;
}

void SliceWriter::encode(Encoder& encoder, std::span<const Write> writes) const {
  std::vector<TensorData> read;
  std::vector<TensorData> written;
  for (const Write& write : writes) {
    read.insert(read.end(), {write.update, write.starts});
    written.push_back(write.target);
  }
  encoder.will_use(read, written);

  const NSUInteger threads = std::min(kThreadsPerGroup, pipeline_.get().maxTotalThreadsPerThreadgroup);
  id<MTLComputeCommandEncoder> compute =
      made([encoder.commands() computeCommandEncoder], "a compute encoder");
  encode_then_end(compute, [&] {
    [compute setComputePipelineState:pipeline_.get()];
    for (const Write& write : writes) {
      NSUInteger index = 0;
      for (const TensorData* view : {&write.target, &write.update, &write.starts}) {
        [compute setBuffer:buffer_of(*view).object() offset:offset_in_object(*view) atIndex:index++];
      }
      const SliceBlock block = block_of(write);
      [compute setBytes:&block length:sizeof block atIndex:index];
      // Whole groups, since virtual GPUs may lack partial ones.
      [compute dispatchThreadgroups:MTLSizeMake((block.count + threads - 1) / threads, 1, 1)
              threadsPerThreadgroup:MTLSizeMake(threads, 1, 1)];
    }
  });
}

}  // namespace mg::metal
