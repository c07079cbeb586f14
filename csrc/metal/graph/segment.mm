#include "metal/graph/segment.h"

#include <unistd.h>

#include <array>
#include <cstdio>
#include <mutex>

#include "memory/stats.h"
#include "metal/graph/lowering.h"

// Undocumented: prints the graph's MLIR to standard error.
@protocol MGPrintableGraph
- (void)dump;
@end

namespace mg::metal {
namespace {

MPSGraphShapedType* type_of(MPSGraphTensor* tensor) {
  return [[MPSGraphShapedType alloc] initWithShape:tensor.shape dataType:tensor.dataType];
}

// Where each of the executable's tensors is in our list. Its order is its own, and it may drop a placeholder.
std::vector<size_t> positions_in(NSArray<MPSGraphTensor*>* ours, NSArray<MPSGraphTensor*>* theirs) {
  NSMutableDictionary* position_of = [NSMutableDictionary dictionary];
  for (NSUInteger i = 0; i < ours.count; ++i) position_of[ours[i]] = @(i);
  std::vector<size_t> positions;
  for (MPSGraphTensor* tensor in theirs) {
    NSNumber* position = position_of[tensor];
    if (!position) fail(ErrorKind::Device, "MPSGraph compiled a tensor that it was not given");
    positions.push_back(position.unsignedIntegerValue);
  }
  return positions;
}

MPSGraphExecutable* compile(id<MTLDevice> metal_device, const LoweredGraph& lowered) {
  MPSGraphCompilationDescriptor* descriptor = compilation_descriptor();
  MPSGraphDevice* device = [MPSGraphDevice deviceWithMTLDevice:metal_device];
  NSMutableDictionary* feeds = [NSMutableDictionary dictionary];
  for (MPSGraphTensor* placeholder in lowered.placeholders) feeds[placeholder] = type_of(placeholder);
  count_compilation();
  MPSGraphExecutable* executable = [lowered.graph compileWithDevice:device
                                                              feeds:feeds
                                                      targetTensors:lowered.targets
                                                   targetOperations:nil
                                              compilationDescriptor:descriptor];
  if (executable.targetTensors.count != lowered.targets.count) {
    fail(ErrorKind::Device, "MPSGraph could not compile the program");
  }

  // Otherwise the first run would do this, while it holds the queue.
  NSMutableArray<MPSGraphType*>* types = [NSMutableArray array];
  for (MPSGraphTensor* placeholder in executable.feedTensors) [types addObject:type_of(placeholder)];
  [executable specializeWithDevice:device inputTypes:types compilationDescriptor:descriptor];
  return executable;
}

// Whatever other threads write to standard error meanwhile is captured too.
std::string capture_standard_error(const std::function<void()>& print) {
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  const std::unique_ptr<FILE, int (*)(FILE*)> file(std::tmpfile(), std::fclose);
  const int original = file ? dup(STDERR_FILENO) : -1;
  if (original < 0) return {};
  const auto redirect_to = [](int descriptor) {
    std::fflush(stderr);
    dup2(descriptor, STDERR_FILENO);
  };
  {
    const std::shared_ptr<void> restore(nullptr, [&](void*) {
      redirect_to(original);
      close(original);
    });
    redirect_to(fileno(file.get()));
    print();
  }
  std::string text;
  std::array<char, 4096> block{};
  ssize_t count = 0;
  while ((count = pread(fileno(file.get()), block.data(), block.size(), static_cast<off_t>(text.size()))) >
         0) {
    text.append(block.data(), count);
  }
  return text;
}

}  // namespace

MPSGraphCompilationDescriptor* compilation_descriptor() {
  MPSGraphCompilationDescriptor* descriptor = [MPSGraphCompilationDescriptor new];
  // Level 1 may move work to the Neural Engine, at another precision.
  descriptor.optimizationLevel = MPSGraphOptimizationLevel0;
  descriptor.waitForCompilationCompletion = YES;
  return descriptor;
}

Segment::Segment(id<MTLDevice> device, const Graph& graph) {
  const LoweredGraph lowered = lower(graph);
  graph_ = Held(lowered.graph);
  executable_ = Held(compile(device, lowered));
  for (const size_t position : positions_in(lowered.placeholders, executable().feedTensors))
    feeds_.push_back(lowered.inputs[position]);
  results_ = positions_in(lowered.targets, executable().targetTensors);
}

std::string Segment::dump() const {
  id graph = graph_.get();
  if (![graph respondsToSelector:@selector(dump)]) return {};
  return capture_standard_error([&] { [(id<MGPrintableGraph>)graph dump]; });
}

void Segment::encode(Encoder& encoder, NSArray<MPSGraphTensorData*>* inputs,
                     NSArray<MPSGraphTensorData*>* outputs) const {
  NSMutableArray<MPSGraphTensorData*>* fed = [NSMutableArray arrayWithCapacity:feeds_.size()];
  for (const size_t input : feeds_) [fed addObject:inputs[input]];
  NSMutableArray<MPSGraphTensorData*>* results = [NSMutableArray arrayWithCapacity:results_.size()];
  for (const size_t output : results_) [results addObject:outputs[output]];
  encoder.keep(@[ graph_.get(), executable(), fed, results ]);
  made([executable() encodeToCommandBuffer:encoder.commands()
                               inputsArray:fed
                              resultsArray:results
                       executionDescriptor:encoder.execution_descriptor()],
       "what a graph needs to run");
}

}  // namespace mg::metal
