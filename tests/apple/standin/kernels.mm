#include "kernels.h"

#include <dlfcn.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdio>
#include <fstream>
#include <map>
#include <string>
#include <vector>

#include "simd_group.h"
#include "view.h"

using namespace standin;

namespace {

constexpr NSUInteger kBufferSlots = 31;
constexpr NSUInteger kMaxInlineBytes = 4096;
// Below the usual 1024, as it is for a kernel that needs many registers.
constexpr NSUInteger kMaxThreads = 192;

// Real address spaces, so that a pointer which lacks one or crosses between two fails as it does in Metal.
// There is no standard library, so a kernel can use only what is here.
constexpr const char* kShadingPrelude = R"(
#define kernel
#define thread
#define device __attribute__((address_space(1)))
#define constant const __attribute__((address_space(2)))
#pragma GCC poison double threadgroup vertex fragment
using uchar = unsigned char;
using ushort = unsigned short;
using uint = unsigned;
using ulong = unsigned long;
using half = _Float16;
template <class To, class From> To as_type(From value) { return __builtin_bit_cast(To, value); }
extern "C" { float (*standin_simd_sum)(float); }
namespace metal {
template <class T> T min(T a, T b) { return b < a ? b : a; }
inline bool isnan(float x) { return x != x; }
inline float ldexp(float x, int exponent) { return __builtin_ldexpf(x, exponent); }
inline float simd_sum(float x) { return standin_simd_sum(x); }
}
)";

struct Kernel {
  struct Argument {
    bool written;
    size_t size = 0;  // of what it points at
    size_t alignment = 0;
  };

  void (*run_thread)(char* const* buffers, unsigned thread) = nullptr;
  std::map<NSUInteger, Argument> arguments;  // by slot
  bool uses_simd_groups = false;
  bool miscompiled = false;
};

std::string between(const std::string& text, const std::string& before, const std::string& after,
                    size_t from = 0) {
  const size_t start = text.find(before, from);
  const size_t end = start == std::string::npos ? start : text.find(after, start + before.size());
  require(end != std::string::npos, "the stand-in cannot read this kernel's signature");
  return text.substr(start + before.size(), end - start - before.size());
}

// C++ that calls the kernel for one thread. Only buffers and the thread's position are modelled.
std::string entry_point(const std::string& source, const std::string& name, Kernel& kernel) {
  const std::string parameters = between(source, "kernel void " + name + "(", ") {") + ",";
  std::string arguments;
  std::string layouts;
  for (size_t start = 0; start < parameters.size(); start = parameters.find(',', start) + 1) {
    const std::string attribute = between(parameters, " [[", "]]", start);
    const std::string declaration = between(parameters, "", " [[", start);
    arguments += start > 0 ? ", " : "";
    if (attribute == "thread_position_in_grid") {
      arguments += "index";
      continue;
    }
    const std::string slot = between(attribute, "buffer(", ")");
    const size_t mark = declaration.find_last_of("*&");
    require(mark != std::string::npos, "a buffer argument must be a pointer or a reference");
    arguments +=
        (declaration[mark] == '&' ? "*(" : "(") + declaration.substr(0, mark) + "*)buffers[" + slot + "]";
    kernel.arguments[std::stoul(slot)] = {declaration.find("const") == std::string::npos};
    const std::string type = declaration.substr(0, mark);
    layouts +=
        "extern \"C\" const unsigned layout" + slot + "[] = {sizeof(" + type + "), alignof(" + type + ")};\n";
  }
  return layouts + "extern \"C\" void run_thread(char* const* buffers, unsigned index) { " + name + "(" +
         arguments + "); }\n";
}

bool compile_kernel(const std::string& source, const std::string& library) {
  const char* arguments[] = {"env",          "-u",
                             "LD_PRELOAD",   STANDIN_COMPILER,
                             "-xc++",        "-std=c++14",
                             "-O1",          "-shared",
                             "-fPIC",        "-ffp-contract=off",
                             "-nostdinc",    "-Wall",
                             "-Werror",      "-Wno-unknown-attributes",
                             source.c_str(), "-lm",
                             "-o",           library.c_str(),
                             nullptr};
  pid_t child = 0;
  if (posix_spawnp(&child, "env", nullptr, nullptr, const_cast<char**>(arguments), environ) != 0)
    return false;
  int status = -1;
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) continue;
  return status == 0;
}

// Kept beside the stand-in, by content, since many processes ask for the same one.
void* load_compiled(const std::string& text) {
  const std::string path = STANDIN_KERNELS "/kernel-" + std::to_string(std::hash<std::string>()(text));
  if (access(path.c_str(), R_OK) != 0) {
    const std::string mine = path + "." + std::to_string(getpid());
    std::ofstream(mine + ".cpp") << text;
    const bool compiled = compile_kernel(mine + ".cpp", mine) && std::rename(mine.c_str(), path.c_str()) == 0;
    std::remove((mine + ".cpp").c_str());
    require(compiled, "a kernel does not compile");
  }
  void* library = dlopen(path.c_str(), RTLD_NOW);
  require(library != nullptr, "a compiled kernel does not load");
  return library;
}

void load_kernel(const std::string& source, const std::string& name, Kernel& kernel) {
  void* library = load_compiled(source + entry_point(source, name, kernel));
  kernel.run_thread = reinterpret_cast<decltype(Kernel::run_thread)>(dlsym(library, "run_thread"));
  *static_cast<float (**)(float)>(dlsym(library, "standin_simd_sum")) = SimdGroup::sum;
  for (auto& [slot, argument] : kernel.arguments) {
    const auto* layout = static_cast<unsigned*>(dlsym(library, ("layout" + std::to_string(slot)).c_str()));
    argument.size = layout[0];
    argument.alignment = layout[1];
  }
  kernel.uses_simd_groups = source.find("simd_sum(", source.find("kernel void ")) != std::string::npos;
  kernel.miscompiled = get("faulty_shader_compiler") != 0;
}

// Backwards, as threads have no order. A miscompiled kernel leaves out its first SIMD group.
void run_grid(const Kernel& kernel, char* const* buffers, NSUInteger count) {
  const NSUInteger first = kernel.miscompiled ? SimdGroup::kLanes : 0;
  if (!kernel.uses_simd_groups) {
    for (NSUInteger index = count; index-- > first;) kernel.run_thread(buffers, static_cast<unsigned>(index));
    return;
  }
  SimdGroup group;
  for (NSUInteger end = count; end > first; end -= SimdGroup::kLanes) {
    group.run([&](unsigned lane) { kernel.run_thread(buffers, end - SimdGroup::kLanes + lane); });
  }
}

}  // namespace

@implementation MTLCompileOptions
- (instancetype)init {
  self = [super init];
  _mathMode = MTLMathModeFast;
  return self;
}

- (id)copyWithZone:(NSZone*)zone {
  return self;
}
@end

@implementation StandinKernel {
 @public
  Kernel _kernel;
}

- (NSUInteger)maxTotalThreadsPerThreadgroup {
  return kMaxThreads;
}
@end

@implementation StandinLibrary {
  std::string _source;
}

+ (id<MTLLibrary>)compile:(NSString*)source error:(NSError**)error {
  if (get("no_shader_compiler") != 0) {
    if (error) *error = command_buffer_error();
    return nil;
  }
  StandinLibrary* library = [self new];
  library->_source = source.UTF8String;
  const std::string header = "#include <metal_stdlib>";
  const size_t included = library->_source.find(header);
  require(included != std::string::npos, "a kernel needs metal_stdlib");
  library->_source.replace(included, header.size(), kShadingPrelude);
  return library;
}

- (id<MTLFunction>)newFunctionWithName:(NSString*)name {
  enter(_cmd);
  if (_source.find(std::string("kernel void ") + name.UTF8String + "(") == std::string::npos) return nil;
  StandinKernel* function = [StandinKernel new];
  load_kernel(_source, name.UTF8String, function->_kernel);
  return function;
}
@end

@implementation StandinComputeEncoder {
  StandinKernel* _pipeline;
  std::map<NSUInteger, View> _bound;
  std::map<NSUInteger, std::string> _inline;
}

- (void)setComputePipelineState:(id<MTLComputePipelineState>)state {
  enter(_cmd);
  require(state != nil, "a pipeline state is nil");
  _pipeline = static_cast<StandinKernel*>(state);
}

- (void)setBuffer:(id<MTLBuffer>)buffer offset:(NSUInteger)offset atIndex:(NSUInteger)index {
  enter(_cmd);
  require(index < kBufferSlots && offset < buffer.length,
          "a kernel's buffer index or offset is out of range");
  _inline.erase(index);
  _bound[index] = View::bytes(buffer, offset, buffer.length - offset);
}

- (void)setBytes:(const void*)bytes length:(NSUInteger)length atIndex:(NSUInteger)index {
  enter(_cmd);
  require(index < kBufferSlots && length <= kMaxInlineBytes, "setBytes takes 31 indices, and at most 4 KB");
  _bound.erase(index);
  _inline[index].assign(static_cast<const char*>(bytes), length);
}

- (void)dispatchThreadgroups:(MTLSize)groups threadsPerThreadgroup:(MTLSize)threads {
  enter(_cmd);
  require(_pipeline != nil, "no pipeline state is set");
  require(groups.height == 1 && groups.depth == 1 && threads.height == 1 && threads.depth == 1,
          "the stand-in models only grids of one axis");
  require(groups.width > 0 && threads.width > 0 && threads.width <= kMaxThreads,
          "a grid is empty, or a threadgroup is larger than the pipeline allows");
  const Kernel& kernel = _pipeline->_kernel;
  require(!kernel.uses_simd_groups || threads.width % SimdGroup::kLanes == 0,
          "the stand-in models only whole SIMD groups");
  Pass pass;
  std::array<char*, kBufferSlots> addresses{};
  for (const auto& [slot, argument] : kernel.arguments) {
    if (_inline.contains(slot)) {
      require(_inline[slot].size() >= argument.size, "setBytes gave less than the kernel's argument holds");
      continue;
    }
    require(_bound.contains(slot), "a kernel's buffer is not bound");
    addresses[slot] = _bound[slot].data();
    require(reinterpret_cast<uintptr_t>(addresses[slot]) % argument.alignment == 0,
            "a buffer's offset is not aligned for the kernel's argument");
    (argument.written ? pass.writes : pass.reads).push_back(_bound[slot].buffer);
  }
  pass.work = [addresses, bytes = _inline, kernel, count = groups.width * threads.width]() mutable {
    for (auto& [slot, copy] : bytes) addresses[slot] = copy.data();
    run_grid(kernel, addresses.data(), count);
  };
  [self encode:std::move(pass)];
}
@end
