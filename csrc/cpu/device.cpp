#include "device/device.h"

#include <algorithm>

#include "cpu/isa.h"
#include "cpu/precompute.h"
#include "cpu/program.h"
#include "cpu/steps/steps.h"
#include "cpu/thread_pool.h"
#include "memory/copy.h"

namespace mg {
namespace cpu {
namespace {

class CpuCompiler final : public Compiler {
 public:
  explicit CpuCompiler(const CompilerOptions& options) {
    shared_->options = options;
    shared_->options.threads = std::clamp(options.threads, 1, kMaxThreads);
  }

  std::shared_ptr<Program> compile(GraphPtr graph) override {
    return std::make_shared<CpuProgram>(precompute_constants(std::move(graph), shared_->options.threads),
                                        shared_);
  }

 private:
  std::shared_ptr<SharedState> shared_ = std::make_shared<SharedState>();
};

class CpuBatch final : public Batch {
 public:
  void run(Program& program, std::span<const TensorData> inputs,
           std::span<const TensorData> outputs) override {
    static_cast<CpuProgram&>(program).run(inputs, outputs, profile_);
  }
  bool copy(const TensorData& source, const TensorData& destination) override {
    if (source.buffer->device() || destination.buffer->device()) return false;
    copy_elements(source, destination);
    return true;
  }
  void profile_into(std::vector<ProfileEntry>* entries) override { profile_ = entries; }
  EventPtr commit() override { return nullptr; }

 private:
  std::vector<ProfileEntry>* profile_ = nullptr;
};

class CpuDevice final : public Device {
 public:
  std::string name() const override { return "cpu"; }
  std::string description() const override { return describe_features(); }
  bool is_host() const override { return true; }

  BufferPtr allocate(int64_t size) override { return allocate_host(size); }
  BufferPtr alias(const BufferPtr& buffer) override {
    if (!buffer->host_visible()) return nullptr;
    return wrap_host(buffer->address(), buffer->size(), buffer->readonly(), buffer);
  }

  std::string why_unsupported(const Graph& /*graph*/, const Node& /*node*/) const override { return {}; }
  bool has_fused(const Graph& graph, const Node& node) const override { return has_fused_step(graph, node); }

  std::unique_ptr<Compiler> make_compiler(const CompilerOptions& options) override {
    return std::make_unique<CpuCompiler>(options);
  }
  std::unique_ptr<Batch> begin_batch() override { return std::make_unique<CpuBatch>(); }
};

}  // namespace
}  // namespace cpu

DeviceProbe probe_cpu() {
  // Never destroyed: other threads may still be running programs at exit.
  static Device* const device = new cpu::CpuDevice;
  return {{device}, ""};
}

}  // namespace mg
