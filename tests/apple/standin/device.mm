// The device, its buffers and its events.
#include "device.h"

#include <sys/mman.h>
#include <unistd.h>

#include <chrono>
#include <condition_variable>
#include <cstring>
#include <mutex>

#include "containers.h"
#include "kernels.h"
#include "metal4.h"

using namespace standin;

@implementation StandinBuffer {
  char* _memory;
  bool _owned;
  void (^_deallocator)(void*, NSUInteger);
}
@synthesize length = _length, storageMode = _storageMode, label = _label;

- (instancetype)initWithMemory:(void*)memory length:(NSUInteger)length options:(MTLResourceOptions)options {
  require((options & MTLResourceHazardTrackingModeUntracked) == 0, "MPSGraph needs hazard tracking");
  self = [super init];
  _memory = static_cast<char*>(memory);
  _length = length;
  _storageMode = static_cast<MTLStorageMode>(options >> 4 & 0xF);
  add("live_buffers");
  add("live_buffer_bytes", static_cast<int64_t>(length));
  return self;
}

+ (bool)grants:(NSUInteger)length {
  require(length > 0, "a buffer of zero length");
  require(length <= static_cast<NSUInteger>(get("max_buffer_length")),
          "a buffer longer than maxBufferLength");
  return !allocation_fails();
}

- (instancetype)initWithLength:(NSUInteger)length options:(MTLResourceOptions)options {
  if (![StandinBuffer grants:length]) return nil;
  void* memory = mmap(nullptr, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) return nil;
  self = [self initWithMemory:memory length:length options:options];
  _owned = true;
  return self;
}

- (instancetype)initWithPages:(void*)pages
                       length:(NSUInteger)length
                      options:(MTLResourceOptions)options
                  deallocator:(void (^)(void*, NSUInteger))deallocator {
  require((options & MTLResourceStorageModePrivate) == 0, "no-copy memory cannot be private");
  const auto page = static_cast<uintptr_t>(getpagesize());
  const bool whole_pages = reinterpret_cast<uintptr_t>(pages) % page == 0 && length % page == 0;
  if (![StandinBuffer grants:length] || !whole_pages || get("refuse_no_copy") != 0) return nil;
  if (msync(pages, length, MS_ASYNC) != 0) return nil;  // Part of the range is not mapped.
  self = [self initWithMemory:pages length:length options:options];
  _deallocator = deallocator;
  return self;
}

- (void)dealloc {
  if (!_memory) return;
  if (_owned) munmap(_memory, _length);
  if (_deallocator) _deallocator(_memory, _length);
  add("live_buffers", -1);
  add("live_buffer_bytes", -static_cast<int64_t>(_length));
}

- (id<MTLTensor>)newTensorWithDescriptor:(MTLTensorDescriptor*)descriptor
                                  offset:(NSUInteger)offset
                                   error:(NSError**)error {
  enter(_cmd);
  return [[StandinTensor alloc] initWithDescriptor:descriptor buffer:self offset:offset];
}

- (char*)memory {
  return _memory;
}
- (void*)contents {
  return _storageMode == MTLStorageModePrivate ? nullptr : _memory;
}
- (NSUInteger)allocatedSize {
  return _length;
}
- (id<MTLDevice>)device {
  return [StandinDevice shared];
}
@end

@implementation StandinEvent {
  std::mutex _mutex;
  std::condition_variable _changed;
  uint64_t _value;
}

- (uint64_t)signaledValue {
  const std::lock_guard lock(_mutex);
  return _value;
}

- (void)setSignaledValue:(uint64_t)value {
  const std::lock_guard lock(_mutex);
  _value = std::max(_value, value);
  _changed.notify_all();
}

- (bool)reaches:(uint64_t)value within:(uint64_t)milliseconds {
  std::unique_lock lock(_mutex);
  const std::chrono::milliseconds limit(std::min<uint64_t>(milliseconds, INT32_MAX));
  return _changed.wait_for(lock, limit, [&] { return _value >= value; });
}

- (BOOL)waitUntilSignaledValue:(uint64_t)value timeoutMS:(uint64_t)milliseconds {
  enter(_cmd);
  add("host_waits");
  return [self reaches:value within:milliseconds];
}

- (void)blockUntil:(uint64_t)value {
  require([self reaches:value within:120'000], "the GPU waits for an event that nothing signals");
}
@end

@implementation StandinDevice
STANDIN_HIDES_NEWER_SELECTORS

+ (StandinDevice*)shared {
  static void* const device = (__bridge_retained void*)[StandinDevice new];
  return (__bridge StandinDevice*)device;
}

- (NSString*)name {
  return get("paravirtual") != 0 ? @"Stand-in (not Apple hardware) for an Apple Paravirtual device"
                                 : @"Stand-in (not Apple hardware)";
}
- (uint64_t)registryID {
  return 1;
}
- (uint64_t)recommendedMaxWorkingSetSize {
  return uint64_t{12} << 30;
}
- (NSUInteger)maxBufferLength {
  return get("max_buffer_length");
}

- (BOOL)supportsFamily:(MTLGPUFamily)family {
  // Apple's own families count up from 1001.
  if (family < MTLGPUFamilyMac2) return family - 1000 <= get("gpu");
  return family != MTLGPUFamilyMetal4 || (get("macos") >= 260000 && get("no_metal4_gpu") == 0);
}

- (id<MTLCommandQueue>)newCommandQueue {
  enter(_cmd);
  return allocation_fails() ? nil : [[StandinQueue alloc] initWithCapacity:64];
}

- (id<MTLBuffer>)newBufferWithLength:(NSUInteger)length options:(MTLResourceOptions)options {
  enter(_cmd);
  return [[StandinBuffer alloc] initWithLength:length options:options];
}

- (id<MTLBuffer>)newBufferWithBytesNoCopy:(void*)pointer
                                   length:(NSUInteger)length
                                  options:(MTLResourceOptions)options
                              deallocator:(void (^)(void*, NSUInteger))deallocator {
  enter(_cmd);
  return [[StandinBuffer alloc] initWithPages:pointer length:length options:options deallocator:deallocator];
}

- (id<MTLSharedEvent>)newSharedEvent {
  enter(_cmd);
  return allocation_fails() || get("no_shared_events") != 0 ? nil : [StandinEvent new];
}

- (id<MTLLibrary>)newLibraryWithSource:(NSString*)source
                               options:(MTLCompileOptions*)options
                                 error:(NSError**)error {
  enter(_cmd);
  require(options != nil && options.mathMode == MTLMathModeSafe, "the stand-in models only safe math");
  return [StandinLibrary compile:source error:error];
}

- (id<MTLComputePipelineState>)newComputePipelineStateWithFunction:(id<MTLFunction>)function
                                                             error:(NSError**)error {
  enter(_cmd);
  require(function != nil, "a pipeline's function is nil");
  return allocation_fails() ? nil : static_cast<StandinKernel*>(function);
}

- (id<MTLResidencySet>)newResidencySetWithDescriptor:(MTLResidencySetDescriptor*)descriptor
                                               error:(NSError**)error {
  enter(_cmd);
  require(descriptor != nil, "a residency set needs a descriptor");
  if (!allocation_fails()) return [StandinResidencySet new];
  if (error) *error = command_buffer_error();
  return nil;
}

- (id<MTLTensor>)newTensorWithDescriptor:(MTLTensorDescriptor*)descriptor error:(NSError**)error {
  enter(_cmd);
  return [[StandinTensor alloc] initWithDescriptor:descriptor buffer:nil offset:0];
}

- (id)newMetal4:(Class)kind selector:(SEL)selector {
  enter(selector);
  require([self supportsFamily:MTLGPUFamilyMetal4], "this GPU does not support Metal 4");
  return allocation_fails() ? nil : [kind new];
}

- (id<MTL4CommandAllocator>)newCommandAllocator {
  return [self newMetal4:[StandinAllocator class] selector:_cmd];
}
- (id<MTL4CommandBuffer>)newCommandBuffer {
  return [self newMetal4:[StandinCommandBuffer4 class] selector:_cmd];
}
- (id<MTL4CommandQueue>)newMTL4CommandQueue {
  return [self newMetal4:[StandinQueue4 class] selector:_cmd];
}
@end

// A process without a window server connection has no default device, though the GPU is there.
id<MTLDevice> MTLCreateSystemDefaultDevice() {
  enter(__func__);
  return get("no_default_device") != 0 || get("no_gpu") != 0 ? nil : [StandinDevice shared];
}

NSArray<id<MTLDevice>>* MTLCopyAllDevices() {
  enter(__func__);
  return get("no_gpu") != 0 ? @[] : @[ [StandinDevice shared] ];
}

BOOL MPSSupportsMTLDevice(id<MTLDevice> device) { return device != nil; }
