#include "metal/kernels/library.h"

#include <algorithm>

#include "base/host.h"
#include "memory/copy.h"
#include "memory/stats.h"
#include "metal/kernels/samples.h"
#include "metal/objects/buffers.h"

namespace mg::metal {
namespace {

constexpr NSUInteger kThreadsPerGroup = 256;

void encode_dispatch(id<MTLComputeCommandEncoder> compute, const KernelDispatch& dispatch) {
  [compute setComputePipelineState:dispatch.pipeline];
  NSUInteger index = 0;
  for (const TensorData& view : dispatch.buffers)
    [compute setBuffer:buffer_of(view).object() offset:offset_in_object(view) atIndex:index++];
  const ThreadGrid grid = dispatch.kernel->grid(dispatch.buffers);
  [compute setBytes:grid.parameters.data() length:grid.parameters.size() * sizeof(uint32_t) atIndex:index];
  // Whole groups, since virtual GPUs may lack partial ones.
  const NSUInteger threads = std::min(kThreadsPerGroup, dispatch.pipeline.maxTotalThreadsPerThreadgroup);
  [compute dispatchThreadgroups:MTLSizeMake((grid.threads + threads - 1) / threads, 1, 1)
          threadsPerThreadgroup:MTLSizeMake(threads, 1, 1)];
}

}  // namespace

void encode_kernels(Encoder& encoder, std::span<const KernelDispatch> dispatches) {
  if (dispatches.empty()) return;
  id<MTLComputeCommandEncoder> compute =
      made([encoder.commands() computeCommandEncoder], "a compute encoder");
  encode_then_end(compute, [&] {
    for (const KernelDispatch& dispatch : dispatches) encode_dispatch(compute, dispatch);
  });
}

Pipeline KernelLibrary::pipeline(const NodeKernel& kernel) {
  const std::string key = kernel.name + kernel.source;
  std::unique_lock lock(mutex_);
  if (const auto found = pipelines_.find(key); found != pipelines_.end()) return found->second.get();
  // Waiting and warning may both call into Python. Of threads that try one kernel at once, the first decides.
  lock.unlock();
  Pipeline pipeline = nil;
  std::string fault;
  try {
    guarded([&] {
      Pipeline candidate = compile(kernel);
      try_sample(candidate, kernel);
      pipeline = candidate;
    });
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::Device) throw;
    fault = error.message();
  }
  lock.lock();
  const auto [entry, added] = pipelines_.try_emplace(key, pipeline);
  pipeline = entry->second.get();
  lock.unlock();
  if (added && !pipeline) {
    warn(str("metal will use MPSGraph in place of its kernel ", kernel.name, ", which is slower: ", fault));
  }
  return pipeline;
}

Pipeline KernelLibrary::compile(const NodeKernel& kernel) {
  MTLCompileOptions* options = [MTLCompileOptions new];
  options.mathMode = MTLMathModeSafe;  // the default assumes that there is no NaN or infinity
  NSError* error = nil;
  count_compilation();
  id<MTLLibrary> library = [device_ newLibraryWithSource:[NSString stringWithUTF8String:kernel.source.c_str()]
                                                 options:options
                                                   error:&error];
  id<MTLFunction> function =
      [library newFunctionWithName:[NSString stringWithUTF8String:kernel.name.c_str()]];
  Pipeline pipeline = function ? [device_ newComputePipelineStateWithFunction:function error:&error] : nil;
  if (!pipeline) {
    fail(ErrorKind::Device, "the kernel does not compile",
         error ? str(" (", to_text(error.localizedDescription), ")") : "");
  }
  return pipeline;
}

void KernelLibrary::try_sample(Pipeline pipeline, const NodeKernel& kernel) {
  Graph sample = kernel.sample();
  const Node& node = *sample.producer(sample.outputs()[0].value);
  const NodeKernel small = kernel_for(sample, node).value();  // NOLINT(bugprone-unchecked-optional-access)
  KernelDispatch dispatch{pipeline, &small, {}};
  const auto add_buffer = [&](const TensorData& values) {
    dispatch.buffers.push_back(owner_.allocate_tensor(values.dtype, values.shape));
    copy_elements(values, dispatch.buffers.back());
  };
  add_buffer(small.in_place ? *sample.constant(node.operands[0])
                            : sample_values(sample.dtype(node.result()), sample.shape(node.result()), 0));
  for (const ValueId operand : small.operands) add_buffer(*sample.constant(operand));

  const Queue::Task task = [&](Encoder& encoder) { encode_kernels(encoder, {&dispatch, 1}); };
  run_and_wait(queue_, task, dispatch.buffers);
  if (const std::string fault = why_wrong(std::move(sample), dispatch.buffers[0]); !fault.empty()) {
    fail(ErrorKind::Device, "on a small case ", fault);
  }
}

}  // namespace mg::metal
