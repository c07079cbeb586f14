// A batch is a list on the host until its commit, because MPSGraph may commit whatever it encodes into.
#include "metal/batch.h"

#include <algorithm>
#include <vector>

#include "metal/device.h"
#include "metal/objects/identity.h"
#include "metal/objects/views.h"
#include "metal/program.h"
#include "metal/updating_program.h"

namespace mg::metal {
namespace {

// A blit of 4 GB has failed without an error.
constexpr int64_t kMaxBlitBytes = int64_t{1} << 31;

bool can_blit(const TensorData& view) {
  return view.is_dense() && offset_in_object(view) % 4 == 0 && view.nbytes() % 4 == 0;
}

void encode_blit(Encoder& encoder, const TensorData& source, const TensorData& destination) {
  encoder.will_use({&source, 1}, {&destination, 1});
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

// Copying needs only the width, so float64 can go as int64.
TensorData as_bits(TensorData view) {
  if (view.dtype == DType::Float64) view.dtype = DType::Int64;
  return view;
}

class MetalBatch final : public Batch {
 public:
  explicit MetalBatch(MetalDevice& device) : device_(device) { refuse_if_forked(); }

  void run(Program& program, std::span<const TensorData> inputs,
           std::span<const TensorData> outputs) override {
    if (const auto* updating = dynamic_cast<const UpdatingProgram*>(&program)) {
      steps_.push_back(updating->run(*this, inputs, outputs));
      return;
    }
    steps_.emplace_back([&compiled = static_cast<MetalProgram&>(program),
                         reads = std::vector(inputs.begin(), inputs.end()),
                         writes = std::vector(outputs.begin(), outputs.end())](Encoder& encoder) {
      encoder.will_use(reads, writes);
      compiled.encode(encoder, bind_all(reads), bind_all(writes));
    });
  }

  bool copy(const TensorData& source, const TensorData& destination) override {
    if (!device_.owns(*source.buffer) || !device_.owns(*destination.buffer)) return false;
    if (!can_blit(source) || !can_blit(destination)) return reshape(source, destination, {});
    steps_.emplace_back([=](Encoder& encoder) { encode_blit(encoder, source, destination); });
    return true;
  }

  bool reshape(const TensorData& source, const TensorData& destination, ReshapeForm form) override {
    const TensorData from = as_bits(source);
    const TensorData to = as_bits(destination);
    if (!is_expressible(from) || !is_expressible(to)) return false;
    steps_.emplace_back([=](Encoder& encoder) { encode_reshape(encoder, from, to, form); });
    return true;
  }

  EventPtr commit() override { return steps_.empty() ? nullptr : device_.queue().submit(steps_); }

 private:
  MetalDevice& device_;
  std::vector<Queue::Task> steps_;
};

}  // namespace

std::unique_ptr<Batch> make_batch(MetalDevice& device) { return std::make_unique<MetalBatch>(device); }

}  // namespace mg::metal
