#include "cuda/program.h"

#include <algorithm>

#include "base/error.h"
#include "cuda/library_calls.h"
#include "memory/copy.h"

namespace mg::cuda {
namespace {

BufferPtr upload(Context& context, const Weight& weight) {
  BufferPtr buffer = context.allocate(weight.bytes);
  std::byte* next = buffer->address();
  for (const TensorData& part : weight.parts) {
    const TensorData dense = part.is_dense() ? part : dense_copy(part);
    // From pageable memory, the driver has taken the bytes by the time this returns.
    check(driver().cuMemcpyAsync(next, dense.address(), dense.nbytes(), context.compute_stream),
          "upload a weight");
    next += dense.nbytes();
    const auto [first, end] = part.byte_range();
    part.buffer->release_pages(first, end - first);
  }
  return buffer;
}

std::string transform_of(const Weight& weight) {
  std::string name = "cuda";
  for (const TensorData& part : weight.parts) name += str(' ', WeightCache::key(part), part.strides);
  return name;
}

}  // namespace

CudaProgram::CudaProgram(Context& context, const Graph& graph, WeightCache& weights, LoadedKernels& kernels,
                         std::shared_ptr<SharedMemory> memory)
    : context_(context), plan_(make_plan(graph)), memory_(std::move(memory)) {
  const Context::Scope scope(context_);
  for (const Weight& weight : plan_.weights) {
    weights_.push_back(
        weights.get<Buffer>(weight.parts[0], transform_of(weight), [&] { return upload(context_, weight); }));
  }
  table_ = context_.allocate(
      static_cast<int64_t>((graph.inputs().size() + graph.outputs().size()) * sizeof(void*)));
  kernels_ = kernels.load(context_, plan_);
}

CudaProgram::~CudaProgram() {
  // If it never ran, its uploads may still be on their way into memory that is about to be reused.
  if (!graph_) context_.destroy(driver().cuStreamSynchronize, context_.compute_stream);
  context_.destroy(driver().cuGraphExecDestroy, graph_);
}

bool CudaProgram::can_read(size_t /*input*/, const TensorData& data) const {
  return data.is_dense() && reinterpret_cast<uintptr_t>(data.address()) % kVectorBytes == 0;
}

bool CudaProgram::can_overwrite(size_t output, size_t input) const {
  return plan_.memory.can_overwrite(output, input);
}

void CudaProgram::reserve(BufferPtr& buffer, int64_t size) {
  if (buffer && buffer->size() >= size) return;
  // Work that uses the old memory must end before anything else can have it.
  check(driver().cuStreamSynchronize(context_.compute_stream), "finish earlier work");
  buffer = nullptr;
  buffer = context_.allocate(size);
}

std::byte* CudaProgram::address_of(BlockId block) const {
  const Placement& place = plan_.memory.placements[block];
  if (place.kind == Placement::Kind::Constant) return weights_[place.position]->address();
  if (place.kind == Placement::Kind::Scratch) return memory_->arena->address() + place.position;
  const size_t first = place.kind == Placement::Kind::Input ? 0 : plan_.memory.last_reads.size();
  return table_->address() + (first + place.position) * sizeof(void*);
}

void CudaProgram::enqueue_steps(Handle stream) {
  const LaunchSite site{context_, stream,
                        [&](const View& view) { return address_of(view.ref.block) + view.ref.offset; },
                        [&](int64_t size) {
                          if (stream != context_.capture_stream) reserve(memory_->workspace, size);
                          if (memory_->workspace->size() < size)
                            fail(ErrorKind::Device, "cuda: a library changed its workspace");
                          return memory_->workspace->address();
                        }};
  for (const Step& step : plan_.steps) {
    if (const auto* call = std::get_if<KernelCall>(&step)) {
      std::vector<int64_t> values;
      for (const BlockId block : call->operands)
        values.push_back(reinterpret_cast<intptr_t>(address_of(block)));
      values.insert(values.end(), call->numbers.begin(), call->numbers.end());
      const LoadedKernel& kernel = kernels_[call->kernel];
      values.insert(values.end(), kernel.sizes.begin(), kernel.sizes.end());
      std::vector<void*> arguments;
      for (int64_t& value : values) arguments.push_back(&value);
      context_.launch(kernel.function, call->blocks, call->threads, arguments.data(), stream);
    } else if (const auto* product = std::get_if<MatmulCall>(&step)) {
      cuda::enqueue(*product, site);
    } else {
      cuda::enqueue(std::get<ConvolutionCall>(step), site);
    }
  }
}

void CudaProgram::capture() {
  constexpr int kRelaxed = 2;  // other threads may go on allocating
  context_.destroy(driver().cuGraphExecDestroy, std::exchange(graph_, nullptr));
  Handle captured = nullptr;
  check(driver().cuStreamBeginCapture_v2(context_.capture_stream, kRelaxed), "capture a graph");
  try {
    enqueue_steps(context_.capture_stream);
  } catch (...) {
    driver().cuStreamEndCapture(context_.capture_stream, &captured);
    context_.destroy(driver().cuGraphDestroy, captured);
    throw;
  }
  check(driver().cuStreamEndCapture(context_.capture_stream, &captured), "capture a graph");
  const int status = driver().cuGraphInstantiateWithFlags(&graph_, captured, 0);
  driver().cuGraphDestroy(captured);
  check(status, "instantiate a graph");
  captured_with_ = {memory_->arena->id(), memory_->workspace->id()};
}

void CudaProgram::enqueue(std::span<const TensorData> inputs, std::span<const TensorData> outputs) {
  const size_t count = inputs.size() + outputs.size();
  for (size_t first = 0; first < count; first += TableEntries::kCount) {
    TableEntries entries{};
    const size_t end = std::min(count, first + TableEntries::kCount);
    for (size_t i = first; i < end; ++i)
      entries.addresses[i - first] = (i < inputs.size() ? inputs[i] : outputs[i - inputs.size()]).address();
    std::byte* table = table_->address() + first * sizeof(void*);
    void* arguments[] = {static_cast<void*>(&table), &entries};
    context_.launch(context_.utility_kernel("set_table"), 1, static_cast<int>(end - first), arguments,
                    context_.compute_stream);
  }
  reserve(memory_->arena, plan_.memory.arena_size);
  reserve(memory_->workspace, 0);
  if (graph_ && captured_with_ == std::pair(memory_->arena->id(), memory_->workspace->id())) {
    return check(driver().cuGraphLaunch(graph_, context_.compute_stream), "launch a graph");
  }
  // This run goes step by step, which lets the libraries load their kernels and say what workspace they need.
  enqueue_steps(context_.compute_stream);
  capture();
}

}  // namespace mg::cuda
