#include "metal/kernels/library.h"

#include "base/host.h"
#include "memory/copy.h"
#include "memory/stats.h"
#include "metal/kernels/samples.h"
#include "metal/objects/buffers.h"

namespace mg::metal {
namespace {

void encode_dispatch(id<MTLComputeCommandEncoder> compute, const KernelDispatch& dispatch) {
  [compute setComputePipelineState:dispatch.pipeline];
  NSUInteger index = 0;
  for (const TensorData& view : dispatch.buffers)
    [compute setBuffer:buffer_of(view).object() offset:offset_in_object(view) atIndex:index++];
  const KernelLaunch& launch = *dispatch.launch;
  [compute setThreadgroupMemoryLength:launch.shared_bytes atIndex:0];
  for (size_t pass = 0; pass < launch.passes.size(); ++pass) {
    const std::vector<uint32_t> parameters = launch.parameters_for(pass, dispatch.buffers);
    [compute setBytes:parameters.data() length:parameters.size() * sizeof(uint32_t) atIndex:index];
    // Whole groups, since virtual GPUs may lack partial ones.
    [compute dispatchThreadgroups:MTLSizeMake(launch.passes[pass], 1, 1)
            threadsPerThreadgroup:MTLSizeMake(launch.members, 1, 1)];
  }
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

Pipeline KernelLibrary::pipeline(const MetalKernel& kernel) {
  std::unique_lock lock(mutex_);
  if (const auto found = pipelines_.find(kernel.source); found != pipelines_.end())
    return found->second.get();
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
  pipeline = pipelines_.try_emplace(kernel.source, pipeline).first->second.get();
  const bool warns = !pipeline && warned_of_.insert(kernel.name).second;
  lock.unlock();
  if (warns) {
    warn(str("metal will use MPSGraph in place of its kernel ", kernel.name, ", which is slower: ", fault));
  }
  return pipeline;
}

Pipeline KernelLibrary::compile(const MetalKernel& kernel) {
  MTLCompileOptions* options = [MTLCompileOptions new];
  options.mathMode = MTLMathModeSafe;  // the default assumes that there is no NaN or infinity
  NSError* error = nil;
  count_compilation();
  id<MTLLibrary> library = [device_ newLibraryWithSource:[NSString stringWithUTF8String:kernel.source.c_str()]
                                                 options:options
                                                   error:&error];
  id<MTLFunction> function =
      [library newFunctionWithName:[NSString stringWithUTF8String:kernel.function.c_str()]];
  Pipeline pipeline = function ? [device_ newComputePipelineStateWithFunction:function error:&error] : nil;
  if (!pipeline) {
    fail(ErrorKind::Device, "the kernel does not compile",
         error ? str(" (", to_text(error.localizedDescription), ")") : "");
  }
  if (pipeline.maxTotalThreadsPerThreadgroup < static_cast<NSUInteger>(kernel.most_members()))
    fail(ErrorKind::Device, "this GPU allows it only ", pipeline.maxTotalThreadsPerThreadgroup, " threads");
  return pipeline;
}

void KernelLibrary::try_sample(Pipeline pipeline, const MetalKernel& kernel) {
  std::vector<JobSample> samples;
  std::vector<KernelJob> jobs;
  for (const KernelJob& job : kernel.jobs)
    jobs.push_back(write_job(samples.emplace_back(sample_of(job.body)).body));
  const MetalKernel small(std::move(jobs));
  if (small.source != kernel.source) fail(ErrorKind::Device, "it has no small case");

  KernelDispatch dispatch{pipeline, &small.launch, {}};
  const auto add_buffer = [&](const TensorData& values) {
    dispatch.buffers.push_back(owner_.allocate_tensor(values.dtype, values.shape));
    copy_elements(values, dispatch.buffers.back());
    return dispatch.buffers.back();
  };
  std::vector<TensorData> results;
  for (size_t i = 0; i < samples.size(); ++i) {
    const KernelJob& job = small.jobs[i];
    const TensorType& type = job.body.graph->type(job.body.result());
    results.push_back(
        add_buffer(job.is_in_place() ? samples[i].inputs[0] : sample_values(type.dtype, type.shape(), 99)));
    if (job.partials > 0) add_buffer(sample_values(DType::Float32, {job.partials}, 0));
  }
  for (size_t i = 0; i < samples.size(); ++i) {
    for (const TensorData& input : std::span(samples[i].inputs).subspan(small.jobs[i].first_operand()))
      add_buffer(input);
  }

  const Queue::Task task = [&](Encoder& encoder) { encode_kernels(encoder, {&dispatch, 1}); };
  run_and_wait(queue_, task, dispatch.buffers);
  for (size_t i = 0; i < samples.size(); ++i) {
    if (const std::string fault = why_wrong(samples[i], results[i]); !fault.empty())
      fail(ErrorKind::Device, "on a small case ", fault);
  }
}

}  // namespace mg::metal
