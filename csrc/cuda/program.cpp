#include "cuda/program.h"

#include <algorithm>

#include "base/error.h"
#include "cuda/kernel_cache.h"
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
    : context_(context),
      plan_(make_plan(graph, {context.multiprocessors, uses_hopper_features(context.architecture)})),
      memory_(std::move(memory)) {
  const Context::Scope scope(context_);
  kernels_ = kernels.load(context_, plan_, [&] {
    for (const Weight& weight : plan_.weights) {
      weights_.push_back(weights.get<Buffer>(weight.parts[0], transform_of(weight),
                                             [&] { return upload(context_, weight); }));
    }
  });
  table_ = context_.allocate(
      static_cast<int64_t>((graph.inputs().size() + graph.outputs().size()) * sizeof(void*)));
}

CudaProgram::~CudaProgram() {
  // If it never ran, its uploads may still be on their way into memory that is about to be reused.
  if (!graphs_[0] && !graphs_[1]) context_.destroy(driver().cuStreamSynchronize, context_.compute_stream);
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

size_t CudaProgram::slot_of(const Placement& place) const {
  return (place.kind == Placement::Kind::Input ? 0 : plan_.memory.last_reads.size()) + place.position;
}

std::byte* CudaProgram::address_of(BlockId block) const {
  const Placement& place = plan_.memory.placements[block];
  if (place.kind == Placement::Kind::Constant) return weights_[place.position]->address();
  if (place.kind == Placement::Kind::Scratch) return memory_->arena->address() + place.position;
  return table_->address() + slot_of(place) * sizeof(void*);
}

bool CudaProgram::updates_callers_in_place() const {
  return std::all_of(plan_.steps.begin(), plan_.steps.end(), [&](const Step& step) {
    if (!step.needless_if_same) return true;
    const Placement& source = plan_.memory.placements[step.needless_if_same->first];
    const Placement& destination = plan_.memory.placements[step.needless_if_same->second];
    return !is_callers(source) || !is_callers(destination) ||
           addresses_[slot_of(source)] == addresses_[slot_of(destination)];
  });
}

// Even a copy that returns at once takes long to launch, if it is that of a large cache.
bool CudaProgram::is_needless(const Step& step) const {
  if (!step.needless_if_same) return false;
  const auto [source, destination] = *step.needless_if_same;
  const std::vector<Placement>& places = plan_.memory.placements;
  return address_of(source) == address_of(destination) ||
         (is_in_place_ && is_callers(places[source]) && is_callers(places[destination]));
}

void CudaProgram::enqueue_kernel(const KernelCall& call, Handle stream, bool starts_early) {
  std::vector<int64_t> values;
  for (const BlockId block : call.operands) values.push_back(reinterpret_cast<intptr_t>(address_of(block)));
  values.insert(values.end(), call.numbers.begin(), call.numbers.end());
  const LoadedKernel& kernel = kernels_[call.kernel];
  values.insert(values.end(), kernel.sizes.begin(), kernel.sizes.end());
  std::vector<void*> arguments;
  for (int64_t& value : values) arguments.push_back(&value);
  const ThreadBlock& block = plan_.kernels[call.kernel].text.block();
  context_.launch(kernel.function, call.blocks, block.threads, arguments.data(), stream, block.shared_bytes,
                  starts_early);
}

bool CudaProgram::enqueue_step(const Step& step, Choice choice, Handle stream, bool starts_early) {
  if (is_needless(step)) return true;
  const LaunchSite site{context_, stream,
                        [&](const View& view) { return address_of(view.ref.block) + view.ref.offset; },
                        [&](int64_t size) {
                          if (stream != context_.capture_stream) reserve(memory_->workspace, size);
                          workspace_size_ = std::max(workspace_size_, size);
                          if (memory_->workspace->size() < size)
                            fail(ErrorKind::Device, "cuda: a library changed its workspace");
                          return memory_->workspace->address();
                        }};
  for (const Launch& launch : step.routes[choice.route]) {
    if (const auto* call = std::get_if<KernelCall>(&launch)) {
      enqueue_kernel(*call, stream, starts_early);
    } else if (const auto* product = std::get_if<MatmulCall>(&launch)) {
      if (!cuda::enqueue(*product, choice.algorithm, site)) return false;
    } else if (!convolutions_.enqueue(std::get<ConvolutionCall>(launch), choice.algorithm, site)) {
      return false;
    }
  }
  return true;
}

// Going step by step also lets the libraries load their kernels, and say what workspace they need.
void CudaProgram::run_and_choose() {
  Tuner tuner(context_, plan_);
  std::vector<Choice> choices;
  for (const Step& step : plan_.steps) {
    choices.push_back(tuner.run(step, [&](Choice choice, Handle stream) {
      return enqueue_step(step, choice, stream, stream == context_.capture_stream);
    }));
  }
  choices_ = std::move(choices);
}

// Within a graph, so that the time that the host takes to launch a step does not count.
void CudaProgram::run_timed(std::vector<ProfileEntry>& profile) {
  constexpr unsigned kAsNode = 1;
  std::vector<Owned> events(plan_.steps.size() + 1);
  for (Owned& event : events) event = context_.timing_event();
  const Owned graph = context_.capture([&] {
    for (size_t i = 0; i < events.size(); ++i) {
      check(driver().cuEventRecordWithFlags(events[i].get(), context_.capture_stream, kAsNode),
            "record an event");
      if (i < choices_.size()) enqueue_step(plan_.steps[i], choices_[i], context_.capture_stream, false);
    }
  });
  check(driver().cuGraphUpload(graph.get(), context_.compute_stream), "upload a graph");
  check(driver().cuGraphLaunch(graph.get(), context_.compute_stream), "launch a graph");
  check(driver().cuStreamSynchronize(context_.compute_stream), "finish the work");
  for (size_t i = 0; i < plan_.steps.size(); ++i) {
    const Step& step = plan_.steps[i];
    const bool by_library = calls_library(step.routes[choices_[i].route]);
    profile.push_back({step.name + (by_library ? " (library)" : ""), step.source ? *step.source : "",
                       seconds_between(events[i], events[i + 1])});
  }
}

void CudaProgram::fill_table(std::span<const TensorData> inputs, std::span<const TensorData> outputs) {
  std::vector<void*> addresses;
  addresses.reserve(inputs.size() + outputs.size());
  for (const std::span<const TensorData> views : {inputs, outputs}) {
    for (const TensorData& view : views) addresses.push_back(view.address());
  }
  const std::vector<void*> held = std::exchange(addresses_, {});
  for (size_t first = 0; first < addresses.size(); first += TableEntries::kCount) {
    const size_t count = std::min<size_t>(addresses.size() - first, TableEntries::kCount);
    if (!held.empty() && std::equal(&held[first], &held[first] + count, &addresses[first])) continue;
    TableEntries entries{};
    std::copy_n(&addresses[first], count, entries.addresses);
    std::byte* table = table_->address() + first * sizeof(void*);
    void* arguments[] = {static_cast<void*>(&table), &entries};
    context_.launch(context_.utility_kernel("set_table"), 1, static_cast<int>(count), arguments,
                    context_.compute_stream);
  }
  addresses_ = std::move(addresses);
  if (addresses_ != held) is_in_place_ = updates_callers_in_place();
}

void CudaProgram::enqueue(std::span<const TensorData> inputs, std::span<const TensorData> outputs,
                          std::vector<ProfileEntry>* profile) {
  fill_table(inputs, outputs);
  reserve(memory_->arena, plan_.memory.arena_size);
  reserve(memory_->workspace, workspace_size_);
  const bool is_first = choices_.empty();
  if (is_first) run_and_choose();
  const std::pair memory(memory_->arena->id(), memory_->workspace->id());
  if (std::exchange(captured_with_, memory) != memory) graphs_ = {};
  Owned& graph = graphs_[is_in_place_];
  if (!graph) {
    graph = context_.capture([&] {
      for (size_t i = 0; i < choices_.size(); ++i)
        enqueue_step(plan_.steps[i], choices_[i], context_.capture_stream, true);
    });
  }
  if (is_first) return;
  if (profile) return run_timed(*profile);
  check(driver().cuGraphLaunch(graph.get(), context_.compute_stream), "launch a graph");
}

}  // namespace mg::cuda
