// A batch is a list on the host until its commit, because MPSGraph may commit whatever it encodes into.
#include "metal/batch.h"

#include <vector>

#include "metal/device.h"
#include "metal/objects/blit.h"
#include "metal/objects/identity.h"
#include "metal/objects/views.h"
#include "metal/program.h"

namespace mg::metal {
namespace {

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
    tasks_.emplace_back([&compiled = static_cast<MetalProgram&>(program),
                         reads = std::vector(inputs.begin(), inputs.end()),
                         writes = std::vector(outputs.begin(), outputs.end())](Encoder& encoder) {
      compiled.encode(encoder, reads, writes);
    });
  }

  bool copy(const TensorData& source, const TensorData& destination) override {
    if (!device_.owns(*source.buffer) || !device_.owns(*destination.buffer)) return false;
    if (!can_blit(source) || !can_blit(destination)) return reshape(source, destination, {});
    tasks_.emplace_back([=](Encoder& encoder) {
      encoder.will_use({&source, 1}, {&destination, 1});
      encode_blit(encoder, source, destination);
    });
    return true;
  }

  bool reshape(const TensorData& source, const TensorData& destination, ReshapeForm form) override {
    const TensorData from = as_bits(source);
    const TensorData to = as_bits(destination);
    if (!is_expressible(from) || !is_expressible(to)) return false;
    tasks_.emplace_back([=](Encoder& encoder) {
      encoder.will_use({&from, 1}, {&to, 1});
      encode_reshape(encoder, from, to, form);
    });
    return true;
  }

  EventPtr commit() override { return tasks_.empty() ? nullptr : device_.queue().submit(tasks_); }

 private:
  MetalDevice& device_;
  std::vector<Queue::Task> tasks_;
};

}  // namespace

std::unique_ptr<Batch> make_batch(MetalDevice& device) { return std::make_unique<MetalBatch>(device); }

}  // namespace mg::metal
