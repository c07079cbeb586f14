#include "metal/device.h"

#include <unistd.h>

#include <bit>

#include "memory/copy.h"
#include "memory/stats.h"
#include "memory/weight_cache.h"
#include "metal/batch.h"
#include "metal/objects/identity.h"
#include "metal/objects/views.h"
#include "metal/program.h"
#include "metal/workarounds/workarounds.h"

namespace mg::metal {
namespace {

// The families that workarounds tell apart. Older SDKs lack the later names, but the numbers are consecutive.
constexpr int kOldestFamily = 7;
constexpr int kNewestFamily = 10;

class MetalCompiler final : public Compiler {
 public:
  explicit MetalCompiler(MetalDevice& device) : device_(device) {}

  std::shared_ptr<Program> compile(GraphPtr graph) override {
    return guarded([&] {
      const MetalProgram::Supplies supplies{
          .device = device_.object(),
          .system = device_.system(),
          .kernels = device_.kernels(),
          .upload =
              [&](const TensorData& constant, bool at_byte_zero) {
                // A kernel and a segment may know one weight under two shapes.
                const TensorData flat = constant.reshaped({constant.count()});
                const bool in_place = can_stay(flat, at_byte_zero);
                return weights_.get<TensorData>(flat, in_place ? "resident" : "copied",
                                                [&] { return upload(flat, in_place); });
              },
          .scratch = [&](size_t slot, int64_t size) { return scratch(slot, size); },
      };
      auto program = std::make_shared<MetalProgram>(*graph, supplies);
      device_.residency().commit();
      return program;
    });
  }

 private:
  // Sizes are powers of two, so all specialisations together hold under four times the largest need.
  BufferPtr scratch(size_t slot, int64_t size) {
    if (slot >= scratch_.size()) scratch_.resize(slot + 1);
    BufferPtr buffer = scratch_[slot].lock();
    if (buffer && buffer->size() >= size) return buffer;
    scratch_[slot] = buffer =
        device_.allocate(static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(size))));
    return buffer;
  }

  static bool can_stay(const TensorData& constant, bool at_byte_zero) {
    const auto alignment = static_cast<uintptr_t>(at_byte_zero ? sysconf(_SC_PAGESIZE) : kWeightAlignment);
    return constant.nbytes() > kMaxEmbeddedBytes &&
           reinterpret_cast<uintptr_t>(constant.address()) % alignment == 0;
  }

  std::shared_ptr<TensorData> upload(const TensorData& constant, bool in_place) {
    // A small constant is part of the program, like those that an executable holds, so its copy is not
    // counted.
    const bool is_large = constant.nbytes() > kMaxEmbeddedBytes;
    BufferPtr buffer;
    if (in_place) {
      // Only the weight's own pages, since Metal makes a whole buffer resident.
      buffer = device_.alias(wrap_host(constant.address(), constant.nbytes(), true, constant.buffer));
    }
    const TensorData weight = TensorData::dense(buffer ? buffer : device_.allocate(constant.nbytes()),
                                                constant.dtype, constant.shape);
    if (!buffer) copy_elements(constant, weight);
    if (!buffer && is_large) {
      count_copy(constant.nbytes());
      constant.buffer->release_pages(constant.offset, constant.nbytes());
    }
    return is_large ? device_.residency().hold(weight) : std::make_shared<TensorData>(weight);
  }

  MetalDevice& device_;
  WeightCache weights_{"metal"};
  std::vector<std::weak_ptr<Buffer>> scratch_;
};

// A command-line tool that has not linked CoreGraphics may have no default device.
id<MTLDevice> find_gpu() {
  id<MTLDevice> preferred = MTLCreateSystemDefaultDevice();
  if (preferred && MPSSupportsMTLDevice(preferred)) return preferred;
  for (id<MTLDevice> device in MTLCopyAllDevices()) {
    if (MPSSupportsMTLDevice(device)) return device;
  }
  fail(ErrorKind::Device, "no GPU supports Metal Performance Shaders");
}

}  // namespace

MetalDevice::MetalDevice(id<MTLDevice> device)
    : device_(device),
      description_(to_text(device.name)),
      allocator_(this, device),
      queue_(device),
      residency_(device, queue_.object()),
      kernels_(*this, device, queue_),
      probes_(*this, device, queue_) {}

System MetalDevice::system() {
  System system{.macos = 15, .probe = [this](Assumption assumption) { return probes_.holds(assumption); }};
  // iOS 18 has the frameworks of macOS 15, and later versions share their numbers.
  if (@available(macOS 26.0, iOS 26.0, *)) system.macos = 26;
  if (@available(macOS 27.0, iOS 27.0, *)) system.macos = 27;
  // A virtual GPU reports less than the one underneath it has.
  if (to_text(device_.name).find("Paravirtual") != std::string::npos) return system;
  for (int family = kOldestFamily; family <= kNewestFamily; ++family) {
    if ([device_ supportsFamily:static_cast<MTLGPUFamily>(MTLGPUFamilyApple7 + (family - kOldestFamily))])
      system.gpu_family = family;
  }
  return system;
}

BufferPtr MetalDevice::import_handle(void* handle, bool readonly, std::shared_ptr<void> owner) {
  return guarded([&] {
    id<MTLBuffer> buffer = (__bridge id<MTLBuffer>)handle;
    if (![buffer conformsToProtocol:@protocol(MTLBuffer)]) fail(ErrorKind::Usage, "expected an MTLBuffer");
    require_same(buffer.device);
    return allocator_.import(buffer, readonly, std::move(owner));
  });
}

// Work in flight may be writing the feed through another wrap of its memory.
bool MetalDevice::prefers_copy(const TensorData& feed) const {
  return feed.nbytes() < sysconf(_SC_PAGESIZE) && !queue_.may_write(feed);
}

void MetalDevice::require_same(id<MTLDevice> other) const {
  if (other && other.registryID == device_.registryID) return;
  fail(ErrorKind::Device, "the object belongs to another device than ", description_);
}

std::string MetalDevice::why_unsupported(const Graph& graph, const Node& node) const {
  return metal::why_unsupported(graph, node);
}

bool MetalDevice::has_fused(const Graph& graph, const Node& node) const {
  return metal::has_fused(graph, node);
}

std::unique_ptr<Compiler> MetalDevice::make_compiler(const CompilerOptions& /*options*/) {
  refuse_if_forked();
  return std::make_unique<MetalCompiler>(*this);
}

std::unique_ptr<Batch> MetalDevice::begin_batch() { return make_batch(*this); }

std::shared_ptr<NativeView> MetalDevice::native_view(const TensorData& view, ViewForm form) {
  return guarded([&] { return make_native_view(view, form); });
}

std::shared_ptr<NativeView> MetalDevice::native_reshape(const TensorData& source, const Shape& shape,
                                                        ReshapeForm form) {
  return guarded([&] { return reshape_as_view(source, shape, form); });
}

std::string MetalDevice::why_no_metal4() const {
  return guarded([&] { return why_no_metal4_reshape(device_); });
}

void MetalDevice::trim() {
  allocator_.trim();
  const std::lock_guard lock(copier_mutex_);
  copier_ = nullptr;
}

}  // namespace mg::metal

namespace mg {

DeviceProbe probe_metal() {
  try {
    return metal::guarded([] { return DeviceProbe{{new metal::MetalDevice(metal::find_gpu())}, {}}; });
  } catch (const Error& error) {
    return {{}, "Metal failed to start: " + error.message(), true};
  }
}

}  // namespace mg
