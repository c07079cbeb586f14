// Misuses the stand-in in each way that it should notice. With a case's name it runs that case; with none it
// lists them.
#import <MetalPerformanceShadersGraph/MetalPerformanceShadersGraph.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <cmath>
#include <cstdio>
#include <cstring>
#include <string_view>
#include <thread>

extern "C" void standin_set(const char* name, int64_t value);
extern "C" void standin_set_readings(const char* readings);

#define EXPECT(condition) \
  if (!(condition)) std::fputs("failed: " #condition "\n", stderr), _exit(1)

namespace {

constexpr MPSDataType kFloat = MPSDataTypeFloat32;

id<MTLDevice> gpu() { return MTLCreateSystemDefaultDevice(); }
id<MTLCommandBuffer> commands() { return [[gpu() newCommandQueue] commandBuffer]; }
float* floats(id<MTLBuffer> buffer) { return static_cast<float*>(buffer.contents); }

// Holds 0, 1, 2, ...
id<MTLBuffer> counting(NSUInteger count = 64) {
  id<MTLBuffer> buffer = [gpu() newBufferWithLength:count * 4 options:MTLResourceStorageModeShared];
  for (NSUInteger i = 0; i < count; ++i) floats(buffer)[i] = static_cast<float>(i);
  return buffer;
}

MPSGraphTensorData* data(MPSShape* shape, id<MTLBuffer> buffer = counting(), MPSDataType type = kFloat) {
  return [[MPSGraphTensorData alloc] initWithMTLBuffer:buffer shape:shape dataType:type];
}

MPSNDArray* array(MPSShape* shape, id<MTLBuffer> buffer = counting(), bool packed = true,
                  NSUInteger offset = 0) {
  MPSNDArrayDescriptor* descriptor = [MPSNDArrayDescriptor descriptorWithDataType:kFloat shape:shape];
  if (packed) descriptor.preferPackedRows = YES;
  return [[MPSNDArray alloc] initWithBuffer:buffer offset:offset descriptor:descriptor];
}

float element(MPSNDArray* values, int index) {
  float all[64];
  [values readBytes:all strideBytes:nil];
  return all[index];
}

MPSNDArray* transposed(MPSNDArray* values) {
  MPSNDArrayDescriptor* descriptor = [values descriptor];
  [descriptor transposeDimension:0 withDimension:1];
  return [values arrayViewWithDescriptor:descriptor];
}

MPSNDArrayIdentity* identity() { return [[MPSNDArrayIdentity alloc] initWithDevice:gpu()]; }

void blit(id<MTLCommandBuffer> list, id<MTLBuffer> from, NSUInteger offset, id<MTLBuffer> to) {
  id<MTLBlitCommandEncoder> encoder = [list blitCommandEncoder];
  [encoder copyFromBuffer:from sourceOffset:offset toBuffer:to destinationOffset:0 size:4];
  [encoder endEncoding];
}

void finish(id<MTLCommandBuffer> list) {
  [list commit];
  [list waitUntilCompleted];
}

// Two [2, 2] placeholders and one result made from them.
struct Model {
  MPSGraph* graph = [MPSGraph new];
  MPSGraphTensor* x = [graph placeholderWithShape:@[ @2, @2 ] dataType:kFloat name:nil];
  MPSGraphTensor* y = [graph placeholderWithShape:@[ @2, @2 ] dataType:kFloat name:nil];
  MPSGraphTensor* result = [graph matrixMultiplicationWithPrimaryTensor:x secondaryTensor:y name:nil];
  MPSCommandBuffer* list = [MPSCommandBuffer commandBufferWithCommandBuffer:commands()];
  id<MTLBuffer> output = counting();

  MPSGraphExecutable* compile() const {
    auto* type = [[MPSGraphShapedType alloc] initWithShape:@[ @2, @2 ] dataType:kFloat];
    return [graph compileWithDevice:nil
                              feeds:@{x : type, y : type}
                      targetTensors:@[ result ]
                   targetOperations:nil
              compilationDescriptor:nil];
  }
  void encode(MPSGraphTensorData* first = data(@[ @2, @2 ])) const {
    [compile() encodeToCommandBuffer:list
                         inputsArray:@[ first, data(@[ @2, @2 ]) ]
                        resultsArray:@[ data(@[ @2, @2 ], output) ]
                 executionDescriptor:nil];
  }
};

// Reshapes a to b, then b to c, on Metal 4. Each flag leaves one duty out.
struct Metal4 {
  bool no_barrier = false, no_residency = false, drop_allocator = false;

  void run() const {
    id<MTLBuffer> buffers[] = {counting(), counting(), counting()};
    floats(buffers[0])[1] = 42;
    id<MTLResidencySet> set = [gpu() newResidencySetWithDescriptor:[MTLResidencySetDescriptor new] error:nil];
    for (id<MTLBuffer> buffer : buffers) [set addAllocation:buffer];
    if (!no_residency) [set commit];
    id<MTL4CommandAllocator> allocator = [gpu() newCommandAllocator];
    id<MTL4CommandBuffer> list = [gpu() newCommandBuffer];
    [list beginCommandBufferWithAllocator:allocator];
    [list useResidencySet:set];
    id<MTL4ComputeCommandEncoder> encoder = [list computeCommandEncoder];
    for (int i = 0; i < 2; ++i) {
      [identity() reshapeWithMTL4CommandEncoder:encoder
                                    sourceArray:array(@[ @4 ], buffers[i])
                                          shape:@[ @2, @2 ]
                               destinationArray:array(@[ @2, @2 ], buffers[i + 1])];
      [encoder barrierAfterEncoderStages:no_barrier ? MTLStageBlit : MTLStageDispatch
                     beforeEncoderStages:MTLStageDispatch
                       visibilityOptions:MTL4VisibilityOptionDevice];
    }
    [encoder endEncoding];
    [list endCommandBuffer];
    if (drop_allocator) allocator = nil;
    id<MTL4CommandQueue> queue = [gpu() newMTL4CommandQueue];
    id<MTLSharedEvent> done = [gpu() newSharedEvent];
    [queue commit:&list count:1];
    [queue signalEvent:done value:1];
    EXPECT([done waitUntilSignaledValue:1 timeoutMS:60000] && floats(buffers[2])[1] == 42);
  }
};

// Runs two SIMD groups of a kernel with this body, and returns its buffer.
const float* run_kernel(NSString* body, NSUInteger offset = 0, NSUInteger inline_bytes = 8) {
  NSString* source = [NSString
      stringWithFormat:@"#include <metal_stdlib>\nusing namespace metal;\n"
                        "struct Pair { uint a, b; };\n"
                        "kernel void f(device float* x [[buffer(0)]], constant Pair& pair [[buffer(1)]], "
                        "threadgroup float* shared [[threadgroup(0)]], "
                        "uint i [[thread_position_in_grid]]) { %@ }",
                       body];
  MTLCompileOptions* options = [MTLCompileOptions new];
  options.mathMode = MTLMathModeSafe;
  id<MTLFunction> function = [[gpu() newLibraryWithSource:source options:options
                                                    error:nil] newFunctionWithName:@"f"];
  static id<MTLBuffer> buffer = counting();
  const uint32_t pair[] = {1, 2};
  auto list = commands();
  id<MTLComputeCommandEncoder> encoder = [list computeCommandEncoder];
  [encoder setComputePipelineState:[gpu() newComputePipelineStateWithFunction:function error:nil]];
  [encoder setBuffer:buffer offset:offset atIndex:0];
  [encoder setBytes:pair length:inline_bytes atIndex:1];
  [encoder setThreadgroupMemoryLength:16 atIndex:0];
  [encoder dispatchThreadgroups:MTLSizeMake(1, 1, 1) threadsPerThreadgroup:MTLSizeMake(64, 1, 1)];
  [encoder endEncoding];
  [list commit];
  [list waitUntilCompleted];
  return floats(buffer);
}

struct Case {
  const char* name;
  const char* abort;  // Part of the message that it must abort with, or "" when it must pass its own checks.
  void (*run)();
};

const Case kCases[] = {
    {"no_pool", "outside an autorelease pool", [] { std::thread([] { gpu(); }).join(); }},
    {"zero_length", "zero length", [] { counting(0); }},
    {"too_long", "maxBufferLength", [] { counting(gpu().maxBufferLength); }},
    {"short_buffer", "Must be 260 bytes", [] { data(@[ @65 ]); }},
    {"short_for_offset", "Must be 260 bytes", [] { array(@[ @64 ], counting(), true, 4); }},
    {"misaligned_offset", "multiple of the element size", [] { array(@[ @2 ], counting(), true, 2); }},
    {"empty_array", "empty storage", [] { array(@[ @2, @0 ]); }},
    {"huge_array", "too big", [] { data(@[ @65536, @32768 ]); }},
    {"odd_row_bytes", "rowBytes",
     [] {
       (void)[[MPSGraphTensorData alloc] initWithMTLBuffer:counting()
                                                     shape:@[ @2, @2 ]
                                                  dataType:kFloat
                                                  rowBytes:9];
     }},
    {"slice_past_rank", "no such dimension",
     [] { [[array(@[ @4 ]) descriptor] sliceDimension:1 withSubrange:{0, 1}]; }},
    {"second_commit", "already committed",
     [] {
       auto list = commands();
       finish(list);
       [list commit];
     }},
    {"late_handler", "after commit",
     [] {
       auto list = commands();
       [list commit];
       [list addCompletedHandler:^(id<MTLCommandBuffer>){
       }];
     }},
    {"wait_before_commit", "deadlock", [] { [commands() waitUntilCompleted]; }},
    {"second_encoder", "already encoding",
     [] {
       auto list = commands();
       [list blitCommandEncoder];
       [list computeCommandEncoder];
     }},
    {"encoder_never_ended", "without endEncoding", [] { [commands() blitCommandEncoder]; }},
    {"graph_with_open_encoder", "already encoding",
     [] {
       const Model model;
       [model.list blitCommandEncoder];
       model.encode();
     }},
    {"simd_sum_in_half_precision", "",
     [] {
       EXPECT(run_kernel(@"float s = simd_sum(i * 5.0f + 1.03125f); if (i == 7) x[0] = half(s);")[0] == 2512);
     }},
    {"partial_simd_sum", "only some threads", [] { run_kernel(@"if (i < 5) x[0] = simd_sum(1.0f);"); }},
    {"barrier_and_shuffle", "",
     [] {
       EXPECT(run_kernel(@"if (i == 3) shared[0] = 7; threadgroup_barrier(mem_flags::mem_threadgroup);"
                          "float s = simd_shuffle_xor(shared[0] + i, 1); if (i == 40) x[0] = s;")[0] == 48);
     }},
    {"missing_barrier_reads_nan", "",
     [] { EXPECT(run_kernel(@"if (i == 3) shared[0] = 7; if (i == 40) x[0] = isnan(shared[0]);")[0] == 1); }},
    {"partial_barrier", "threadgroup reached a barrier",
     [] { run_kernel(@"if (i < 32) threadgroup_barrier(mem_flags::mem_threadgroup);"); }},
    {"kernel_with_double", "does not compile", [] { run_kernel(@"x[0] = double(i);"); }},
    {"lost_address_space", "does not compile", [] { run_kernel(@"float* y = x; y[0] = 1;"); }},
    {"misaligned_kernel_buffer", "not aligned", [] { run_kernel(@"x[0] = 1;", 2); }},
    {"short_kernel_bytes", "gave less", [] { run_kernel(@"x[0] = pair.b;", 0, 4); }},
    {"odd_blit", "multiples of 4", [] { blit(commands(), counting(), 2, counting()); }},
    {"feed_shape", "float32[4] but the graph has float32[2,2]", [] { Model().encode(data(@[ @4 ])); }},
    {"feed_type", "int32[2,2] but", [] { Model().encode(data(@[ @2, @2 ], counting(), MPSDataTypeInt32)); }},
    {"output_over_input", "overlaps an input",
     [] {
       const Model model;
       model.encode(data(@[ @2, @2 ], model.output));
     }},
    {"foreign_tensor", "another graph", [] { [Model().graph sinWithTensor:Model().x name:nil]; }},
    {"bad_op_at_compile", "one element type",
     [] {
       Model model;
       auto* half = [model.graph constantWithScalar:1 dataType:MPSDataTypeFloat16];
       model.result = [model.graph additionWithPrimaryTensor:model.x secondaryTensor:half name:nil];
       model.compile();
     }},
    {"destination_without_commands", "needs a command buffer",
     [] {
       [identity() reshapeWithCommandBuffer:nil
                                sourceArray:array(@[ @4 ])
                                      shape:@[ @2, @2 ]
                           destinationArray:array(@[ @2, @2 ])];
     }},
    {"selector_too_new", "unrecognized selector",
     [] {
       standin_set("macos", 260000);
       [identity() reshapeWithSourceArray:array(@[ @4 ]) shape:@[ @4 ]];
     }},
    {"metal4_barrier", "no barrier", [] { Metal4{.no_barrier = true}.run(); }},
    {"metal4_residency", "residency set", [] { Metal4{.no_residency = true}.run(); }},
    {"metal4_allocator", "allocator", [] { Metal4{.drop_allocator = true}.run(); }},
    {"metal4_done_right", "", [] { Metal4{}.run(); }},
    {"availability_follows_macos", "",
     [] {
       for (const int major : {15, 26, 27}) {
         standin_set("macos", major * 10000);
         bool has_26 = false;
         if (@available(macOS 26.0, *)) has_26 = true;
         EXPECT(has_26 == (major >= 26) && [gpu() supportsFamily:MTLGPUFamilyMetal4] == has_26);
         EXPECT([identity() respondsToSelector:@selector(reshapeWithSourceArray:shape:)] == (major == 27));
       }
     }},
    {"no_copy_needs_whole_pages", "",
     [] {
       const NSUInteger page = getpagesize();
       auto* memory =
           static_cast<char*>(mmap(nullptr, 2 * page, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
       auto wrap = [](char* start, NSUInteger length) {
         return [gpu() newBufferWithBytesNoCopy:start length:length options:0 deallocator:nil];
       };
       EXPECT(wrap(memory, page).contents == memory && !wrap(memory + 64, page) && !wrap(memory, page - 64));
     }},
    {"nth_allocation_is_nil", "",
     [] {
       id<MTLBuffer> buffer = counting();
       standin_set("failing_allocation", 2);
       EXPECT(data(@[ @4 ], buffer) && !data(@[ @4 ], buffer) && data(@[ @4 ], buffer));
     }},
    {"rows_are_padded_by_default", "",
     [] {
       EXPECT(element(array(@[ @2, @3 ]), 3) == 3 && element(array(@[ @2, @3 ], counting(), false), 3) == 4);
       standin_set_readings("rows_padded_to_64");
       EXPECT(element(array(@[ @2, @3 ], counting(), false), 3) == 16);
     }},
    {"views_never_copy", "",
     [] {
       MPSNDArray* flipped = transposed(array(@[ @2, @3 ]));
       EXPECT(element(flipped, 1) == 3 && [flipped lengthOfDimension:0] == 2);
       EXPECT(![identity() reshapeWithSourceArray:flipped shape:@[ @6 ]]);
       EXPECT((![flipped arrayViewWithShape:@[ @2 ] strides:@[ @1 ]]));
       EXPECT((![array(@[ @64 ]) arrayViewWithShape:@[ @2, @2 ] strides:@[ @8, @2 ]]));
       EXPECT((element([array(@[ @64 ]) arrayViewWithShape:@[ @2, @2 ] strides:@[ @8, @1 ]], 3) == 9));
     }},
    {"work_waits_for_commit_on_another_thread", "",
     [] {
       auto list = commands();
       auto target = counting();
       blit(list, counting(), 20, target);
       __block std::thread::id handler_thread;
       [list addCompletedHandler:^(id<MTLCommandBuffer>) {
         handler_thread = std::this_thread::get_id();
       }];
       usleep(5000);
       EXPECT(floats(target)[0] == 0);
       finish(list);
       EXPECT(floats(target)[0] == 5 && handler_thread != std::thread::id() &&
              handler_thread != std::this_thread::get_id());
     }},
    {"only_hazards_order_command_buffers", "",
     [] {
       id<MTLCommandQueue> queue = [gpu() newCommandQueue];
       id<MTLBuffer> middle = counting(4096), tracked = counting(), untracked = counting();
       id<MTLBuffer> alias = [gpu() newBufferWithBytesNoCopy:middle.contents
                                                      length:16384
                                                     options:0
                                                 deallocator:nil];
       id<MTLCommandBuffer> first = [queue commandBuffer], second = [queue commandBuffer];
       blit(first, counting(), 20, middle);
       blit(second, middle, 0, tracked);
       blit(second, alias, 0, untracked);
       standin_set("paused", 1);
       [first commit];
       [second commit];
       standin_set("paused", 0);
       [second waitUntilCompleted];
       EXPECT(floats(tracked)[0] == 5 && floats(untracked)[0] == 0);
     }},
    {"failed_command_buffer_does_no_work", "",
     [] {
       auto list = commands();
       auto target = counting();
       blit(list, counting(), 20, target);
       id<MTLSharedEvent> event = [gpu() newSharedEvent];
       [list encodeSignalEvent:event value:1];
       standin_set("failing_command_buffer", 1);
       finish(list);
       EXPECT(event.signaledValue == 0);
       EXPECT(list.status == MTLCommandBufferStatusError && list.error && floats(target)[0] == 0);
     }},
    {"feeds_are_shuffled_and_commands_swapped", "",
     [] {
       const Model model;
       EXPECT(model.compile().feedTensors[0] == model.y);
       id<MTLCommandBuffer> before = model.list.commandBuffer;
       model.encode([[MPSGraphTensorData alloc] initWithMPSNDArray:array(@[ @2, @2 ], counting(), true, 16)]);
       EXPECT(model.list.commandBuffer != before && before.status >= MTLCommandBufferStatusCommitted);
       finish(model.list);
       EXPECT(floats(model.output)[0] == 6 &&
              floats(model.output)[3] == 31);  // [[0, 1], [2, 3]] @ [[4, 5], [6, 7]]
     }},
    {"broadcast_view_poisons_matmul", "",
     [] {
       const Model model;
       model.encode([[MPSGraphTensorData alloc]
           initWithMPSNDArray:[array(@[ @2 ]) arrayViewWithShape:@[ @2, @2 ] strides:@[ @0, @1 ]]]);
       finish(model.list);
       EXPECT(std::isnan(floats(model.output)[0]));
     }},
    {"descriptors_reach_numpy", "",
     [] {
       MPSGraph* graph = [MPSGraph new];
       auto* pool =
           [MPSGraphPooling2DOpDescriptor descriptorWithKernelWidth:2
                                                       kernelHeight:2
                                                          strideInX:2
                                                          strideInY:1
                                                    dilationRateInX:1
                                                    dilationRateInY:1
                                                        paddingLeft:0
                                                       paddingRight:0
                                                         paddingTop:1
                                                      paddingBottom:0
                                                       paddingStyle:MPSGraphPaddingStyleExplicit
                                                         dataLayout:MPSGraphTensorNamedDataLayoutNCHW];
       auto* ones = [graph constantWithScalar:1 shape:@[ @1, @1, @4, @5 ] dataType:kFloat];
       auto* pooled = [graph maxPooling2DWithSourceTensor:ones descriptor:pool name:nil];
       EXPECT(([pooled.shape isEqual:@[ @1, @1, @4, @2 ]]));
       EXPECT([graph argSortWithTensor:pooled axis:-1 descending:NO name:nil].dataType == MPSDataTypeInt32);
     }},
};

}  // namespace

int main(int count, char** arguments) {
  for (const Case& each : kCases) {
    if (count == 1) std::puts(each.name);
    if (count == 1 || std::string_view(arguments[1]) != each.name) continue;
    @autoreleasepool {
      each.run();
    }
    return 0;
  }
  return count == 1 ? 0 : 2;
}
