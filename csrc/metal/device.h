#pragma once

#include <memory>
#include <mutex>

#include "device/device.h"
#include "device/small_feeds.h"
#include "metal/graph/probes.h"
#include "metal/kernels/library.h"
#include "metal/objects/buffers.h"
#include "metal/objects/residency.h"
#include "metal/queue.h"

namespace mg::metal {

class Segment;

class MetalDevice final : public Device, public CopiesSmallFeeds {
 public:
  explicit MetalDevice(id<MTLDevice> device);

  std::string name() const override { return "metal"; }
  std::string description() const override { return description_; }

  BufferPtr allocate(int64_t size) override { return allocator_.allocate(size); }
  BufferPtr alias(const BufferPtr& buffer) override { return allocator_.alias(buffer); }
  BufferPtr import_handle(void* handle, bool readonly, std::shared_ptr<void> owner) override;
  bool prefers_copy(const TensorData& feed) const override;

  std::string why_unsupported(const Graph& graph, const Node& node) const override;
  bool has_fused(const Graph& graph, const Node& node) const override;
  std::unique_ptr<Compiler> make_compiler(const CompilerOptions& options) override;
  std::unique_ptr<Batch> begin_batch() override;

  std::shared_ptr<NativeView> native_view(const TensorData& view, ViewForm form) override;
  std::shared_ptr<NativeView> native_reshape(const TensorData& source, const Shape& shape,
                                             ReshapeForm form) override;
  std::optional<TensorData> from_bytes(const TensorData& bytes) override;
  std::optional<TensorData> from_images(const TensorData& pixels) override;
  std::string why_no_metal4() const override;

  Queue& queue() { return queue_; }
  // Frees the buffers and the graph that are kept for reuse.
  void trim();

  // Call these under `guarded`.
  id<MTLDevice> object() const { return device_; }
  // Raises unless `other` is this GPU.
  void require_same(id<MTLDevice> other) const;
  // A finished, dense copy of tensor data whose storage Apple keeps to itself. Not counted.
  TensorData copy_out(MPSGraphTensorData* data);
  Residency& residency() { return residency_; }
  KernelLibrary& kernels() { return kernels_; }
  // This machine, as the workarounds need to know it.
  System system();

 private:
  std::shared_ptr<Segment> copier_for(DType dtype, const Shape& shape);

  id<MTLDevice> device_;
  std::string description_;
  Allocator allocator_;
  Queue queue_;
  Residency residency_;
  KernelLibrary kernels_;
  Probes probes_;
  // The last graph that `copy_out` used: a stream of frames needs the same one again and again.
  std::mutex copier_mutex_;
  TensorType copier_type_;
  std::shared_ptr<Segment> copier_;
};

}  // namespace mg::metal
