#include <array>

#include "base/error.h"
#include "cuda/batch.h"
#include "cuda/kernel_cache.h"
#include "cuda/program.h"
#include "device/cuda_hooks.h"

namespace mg {
namespace cuda {
namespace {

// Ampere: the first with bfloat16 and the tensor-core instructions that attention uses.
constexpr int kOldestArchitecture = 80;

class CudaCompiler final : public Compiler {
 public:
  CudaCompiler(Context& context, const Device& device) : context_(context), weights_(device.name()) {}

  std::shared_ptr<Program> compile(GraphPtr graph) override {
    return std::make_shared<CudaProgram>(context_, *graph, weights_, kernels_, memory_);
  }

 private:
  Context& context_;
  WeightCache weights_;
  LoadedKernels kernels_;
  std::shared_ptr<SharedMemory> memory_ = std::make_shared<SharedMemory>();
};

class CudaDevice : public Device {
 public:
  CudaDevice(int ordinal, int architecture) : ordinal_(ordinal), architecture_(architecture) {}

  std::string name() const override { return ordinal_ == 0 ? "cuda" : str("cuda:", ordinal_); }

  std::string description() const override {
    std::array<char, 128> text{};
    driver().cuDeviceGetName(text.data(), text.size() - 1, ordinal_);
    return text.data();
  }

  BufferPtr allocate(int64_t size) override { return context().allocate(size); }
  BufferPtr alias(const BufferPtr& /*buffer*/) override { return nullptr; }

  BufferPtr import_handle(void* handle, bool readonly, std::shared_ptr<void> owner) override {
    constexpr int kOrdinal = 9, kRangeStart = 11, kRangeSize = 12;
    const Context::Scope scope(context());
    int ordinal = 0;
    std::byte* start = nullptr;
    size_t size = 0;
    check(driver().cuPointerGetAttribute(&ordinal, kOrdinal, handle), "use this memory");
    check(driver().cuPointerGetAttribute(static_cast<void*>(&start), kRangeStart, handle), "use this memory");
    check(driver().cuPointerGetAttribute(&size, kRangeSize, handle), "use this memory");
    if (ordinal != ordinal_) fail(ErrorKind::Device, "this memory is on GPU ", ordinal, ", not on ", name());
    return std::make_shared<CudaBuffer>(*this, start, static_cast<int64_t>(size), readonly, std::move(owner),
                                        false);
  }

  std::string why_unsupported(const Graph& graph, const Node& node) const override {
    if (node.op == Op::MatMul && is_float(graph.dtype(node.result()))) return why_no_cublas();
    const bool convolves = node.op == Op::Conv || node.op == Op::ConvTranspose;
    return convolves && suits_cudnn(graph, node) ? why_no_cudnn() : "";
  }
  bool has_fused(const Graph& graph, const Node& node) const override {
    const bool needs_cublas = node.op == Op::Linear || node.op == Op::Recurrent;
    return has_fused_form(graph, node) && (!needs_cublas || why_no_cublas().empty());
  }
  bool runs_loops() const override { return true; }

  std::unique_ptr<Compiler> make_compiler(const CompilerOptions& /*options*/) override {
    return std::make_unique<CudaCompiler>(context(), *this);
  }
  std::unique_ptr<Batch> begin_batch() override { return cuda::begin_batch(context()); }

 private:
  // A context costs memory on the GPU, so listing devices makes none.
  Context& context() {
    std::call_once(started_,
                   [this] { context_ = std::make_unique<Context>(*this, ordinal_, architecture_); });
    return *context_;
  }

  int ordinal_;
  int architecture_;
  std::once_flag started_;
  std::unique_ptr<Context> context_;
};

int architecture_of(int ordinal) {
  constexpr int kMajor = 75, kMinor = 76;
  int major = 0;
  int minor = 0;
  check(driver().cuDeviceGetAttribute(&major, kMajor, ordinal), "ask about the GPU");
  check(driver().cuDeviceGetAttribute(&minor, kMinor, ordinal), "ask about the GPU");
  return major * 10 + minor;
}

DeviceProbe find_devices() {
  constexpr int kOldestDriver = 13000;
  int version = 0;
  driver().cuDriverGetVersion(&version);
  if (version < kOldestDriver)
    fail(ErrorKind::Device, "the NVIDIA driver is for CUDA ", version / 1000, ", and 13 is needed");
  // Before the driver starts, which a process cannot take across a fork.
  nvrtc();
  check(driver().cuInit(0), "start the driver");
  Context::note_start();
  int count = 0;
  check(driver().cuDeviceGetCount(&count), "count the GPUs");
  DeviceProbe found{.why_absent = count == 0 ? "the NVIDIA driver found no GPU" : ""};
  for (int ordinal = 0; ordinal < count; ++ordinal) {
    const int architecture = architecture_of(ordinal);
    if (architecture >= kOldestArchitecture) {
      found.devices.push_back(new CudaDevice(ordinal, architecture));
    } else {
      found.why_absent +=
          str(found.why_absent.empty() ? "" : "; ", "GPU ", ordinal, " has compute capability ",
              architecture / 10, '.', architecture % 10, ", and 8.0 is needed");
    }
  }
  if (!found.devices.empty()) found.why_incomplete = why_no_cudnn();
  return found;
}

class ListingCompiler final : public Compiler {
 public:
  ListingCompiler(int architecture, std::string& listing) : architecture_(architecture), listing_(listing) {}

  std::shared_ptr<Program> compile(GraphPtr graph) override {
    constexpr int kMultiprocessors = 108;
    const Plan plan = make_plan(*graph, {kMultiprocessors, uses_hopper_features(architecture_)});
    compile_kernels(plan.source(), architecture_);
    compile_kernels(kUtilitySource, architecture_);
    listing_ += plan.dump();
    return std::make_shared<Unloaded>();
  }

 private:
  struct Unloaded final : Program {
    std::vector<PlannedStep> steps() const override { return {}; }
  };

  int architecture_;
  std::string& listing_;
};

// It needs neither the driver nor cuBLASLt and cuDNN, which only a run would call.
class AbsentGpu final : public CudaDevice {
 public:
  AbsentGpu(int architecture, std::string& listing)
      : CudaDevice(0, architecture), compiler_(architecture, listing) {}

  std::string why_unsupported(const Graph& /*graph*/, const Node& /*node*/) const override { return {}; }
  bool has_fused(const Graph& graph, const Node& node) const override { return has_fused_form(graph, node); }
  std::unique_ptr<Compiler> make_compiler(const CompilerOptions& /*options*/) override {
    return std::make_unique<ListingCompiler>(compiler_);
  }

 private:
  ListingCompiler compiler_;
};

}  // namespace
}  // namespace cuda

DeviceProbe probe_cuda() {
  try {
    return cuda::find_devices();
  } catch (const Error& error) {
    return {{}, error.message()};
  }
}

std::unique_ptr<Device> make_absent_gpu(int architecture, std::string& listing) {
  return std::make_unique<cuda::AbsentGpu>(architecture, listing);
}

}  // namespace mg
