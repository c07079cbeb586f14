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
#include <sstream>
#include <string>
#include <vector>

#include "threadgroups.h"
#include "traffic.h"
#include "view.h"

using namespace standin;

namespace {

constexpr NSUInteger kBufferSlots = 31;
constexpr NSUInteger kMaxInlineBytes = 4096;
constexpr NSUInteger kMaxSharedBytes = 32768;
// Below the usual 1024, as it is for a kernel that needs many registers and does not ask for more threads.
constexpr NSUInteger kUnpromisedThreads = 192;

struct Kernel {
  struct Argument {
    bool written;
    size_t size = 0;  // of what it points at
    size_t alignment = 0;
  };

  std::string text;  // with its library and its entry point
  RunThread run_thread = nullptr;
  std::map<NSUInteger, Argument> arguments;  // by slot
  NSUInteger max_threads = kUnpromisedThreads;
  bool takes_shared = false;
  bool miscompiled = false;
};

std::string between(const std::string& text, const std::string& before, const std::string& after,
                    size_t from = 0) {
  const size_t start = text.find(before, from);
  const size_t end = start == std::string::npos ? start : text.find(after, start + before.size());
  require(end != std::string::npos, "the stand-in cannot read this kernel's signature");
  return text.substr(start + before.size(), end - start - before.size());
}

// C++ that calls the kernel for one thread of a grid with one axis.
std::string entry_point(const std::string& source, const std::string& name, Kernel& kernel) {
  static const std::map<std::string, std::string> positions{
      {"thread_position_in_grid", "group * members + member"},
      {"threadgroup_position_in_grid", "group"},
      {"thread_position_in_threadgroup", "member"},
      {"threads_per_threadgroup", "members"}};
  const std::string parameters = between(source, "kernel void " + name + "(", ") {") + ",";
  std::string arguments;
  std::string layouts;
  for (size_t start = 0; start < parameters.size(); start = parameters.find(',', start) + 1) {
    const std::string attribute = between(parameters, " [[", "]]", start);
    const std::string declaration = between(parameters, "", " [[", start);
    arguments += start > 0 ? ", " : "";
    if (positions.contains(attribute)) {
      arguments += positions.at(attribute);
      continue;
    }
    const size_t mark = declaration.find_last_of("*&");
    require(mark != std::string::npos, "a buffer argument must be a pointer or a reference");
    if (attribute == "threadgroup(0)") {
      arguments += "(" + declaration.substr(0, mark) + "*)shared";
      kernel.takes_shared = true;
      continue;
    }
    const std::string slot = between(attribute, "buffer(", ")");
    arguments +=
        (declaration[mark] == '&' ? "*(" : "(") + declaration.substr(0, mark) + "*)buffers[" + slot + "]";
    kernel.arguments[std::stoul(slot)] = {declaration.find("const") == std::string::npos};
    const std::string type = declaration.substr(0, mark);
    layouts +=
        "extern \"C\" const unsigned layout" + slot + "[] = {sizeof(" + type + "), alignof(" + type + ")};\n";
  }
  return layouts +
         "extern \"C\" void run_thread(char* const* buffers, void* shared, uint group, uint member, "
         "uint members) { " +
         name + "(" + arguments + "); }\n";
}

bool compile_kernel(const std::string& source, const std::string& library, bool counts_bytes) {
  std::istringstream flags(
      "-xc++ -std=c++14 -O1 -march=native -shared -fPIC -ffp-contract=off -fno-strict-aliasing -nostdinc "
      "-nostdlib -Wall -Werror -Wno-unknown-attributes -Wno-builtin-macro-redefined "
      "-Wno-unused-variable" +
      std::string(counts_bytes ? " -fsanitize-coverage=func,trace-loads,trace-stores" : ""));
  std::vector<std::string> words{"env", "-u", "LD_PRELOAD", STANDIN_COMPILER};
  for (std::string word; flags >> word;) words.push_back(word);
  words.insert(words.end(), {source, "-lm", "-lgcc", "-o", library});
  std::vector<char*> arguments;
  for (std::string& word : words) arguments.push_back(word.data());
  arguments.push_back(nullptr);
  pid_t child = 0;
  if (posix_spawnp(&child, "env", nullptr, nullptr, arguments.data(), environ) != 0) return false;
  int status = -1;
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) continue;
  return status == 0;
}

template <class Function>
void set_hook(void* library, const char* name, Function* function) {
  *static_cast<Function**>(dlsym(library, name)) = function;
}

// Kept beside the stand-in, by content, since many processes ask for the same one.
void* load_compiled(std::string text, bool counts_bytes) {
  if (counts_bytes) text = "#define STANDIN_INSTRUMENTED\n#define STANDIN_COUNTS_BYTES\n" + text;
  const std::string path = STANDIN_KERNELS "/kernel-" + std::to_string(std::hash<std::string>()(text));
  if (access(path.c_str(), R_OK) != 0) {
    const std::string mine = path + "." + std::to_string(gettid());
    std::ofstream(mine + ".cpp") << text;
    const bool compiled =
        compile_kernel(mine + ".cpp", mine, counts_bytes) && std::rename(mine.c_str(), path.c_str()) == 0;
    std::remove((mine + ".cpp").c_str());
    require(compiled, "a kernel does not compile");
  }
  void* library = dlopen(path.c_str(), RTLD_NOW);
  require(library != nullptr, "a compiled kernel does not load");
  set_hook(library, "standin_barrier", wait_at_barrier);
  set_hook(library, "standin_simd", meet_simd_group);
  set_hook(library, "standin_touch", traffic::touch);
  return library;
}

RunThread entry_of(void* library) { return reinterpret_cast<RunThread>(dlsym(library, "run_thread")); }

void load_kernel(const std::string& source, const std::string& name, Kernel& kernel) {
  kernel.text = source + entry_point(source, name, kernel);
  // The address space is a macro here, and this attribute has its name.
  if (const std::string attribute = "[[threadgroup(0)]]"; kernel.takes_shared)
    kernel.text.erase(kernel.text.find(attribute), attribute.size());
  void* library = load_compiled(kernel.text, false);
  kernel.run_thread = entry_of(library);
  for (auto& [slot, argument] : kernel.arguments) {
    const auto* layout = static_cast<unsigned*>(dlsym(library, ("layout" + std::to_string(slot)).c_str()));
    argument.size = layout[0];
    argument.alignment = layout[1];
  }
  if (const std::string promise = "[[max_total_threads_per_threadgroup("; source.find(promise) != source.npos)
    kernel.max_threads = std::min<NSUInteger>(std::stoul(between(source, promise, ")")), kMostThreads);
  kernel.miscompiled = get("faulty_shader_compiler") != 0;
}

const std::string& shading_library() {
  static const auto* text =
      new std::string((std::ostringstream() << std::ifstream(STANDIN_STDLIB).rdbuf()).str());
  return *text;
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
  return _kernel.max_threads;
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
  library->_source.replace(included, header.size(), shading_library());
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
  NSUInteger _sharedBytes;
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

- (void)setThreadgroupMemoryLength:(NSUInteger)length atIndex:(NSUInteger)index {
  enter(_cmd);
  require(index == 0, "the stand-in models one block of threadgroup memory");
  require(length % 16 == 0 && length <= kMaxSharedBytes,
          "threadgroup memory must be a multiple of 16 bytes, and at most 32 KB");
  _sharedBytes = length;
}

- (void)dispatchThreadgroups:(MTLSize)groups threadsPerThreadgroup:(MTLSize)threads {
  enter(_cmd);
  require(_pipeline != nil, "no pipeline state is set");
  require(groups.height == 1 && groups.depth == 1 && threads.height == 1 && threads.depth == 1,
          "the stand-in models only grids of one axis");
  const Kernel& kernel = _pipeline->_kernel;
  require(groups.width > 0 && threads.width > 0 && threads.width <= kernel.max_threads,
          "a grid is empty, or a threadgroup is larger than the pipeline allows");
  require(threads.width % kLanes == 0, "the stand-in models only whole SIMD groups");
  require(!kernel.takes_shared || _sharedBytes > 0, "a kernel's threadgroup memory has no length");
  const bool counts_bytes = get("counting_kernel_bytes") != 0;
  std::map<NSUInteger, size_t> watched;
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
    auto* buffer = static_cast<StandinBuffer*>(_bound[slot].buffer);
    if (counts_bytes) watched[slot] = buffer.memory + buffer.length - addresses[slot];
  }
  Grid grid{.run_thread = counts_bytes ? entry_of(load_compiled(kernel.text, true)) : kernel.run_thread,
            .buffers = nullptr,
            .groups = static_cast<unsigned>(groups.width),
            .members = static_cast<unsigned>(threads.width),
            .shared_bytes = _sharedBytes,
            .skips_first = kernel.miscompiled,
            .before_group = counts_bytes ? traffic::begin_threadgroup : nullptr};
  pass.work = [addresses, bytes = _inline, grid, watched]() mutable {
    for (auto& [slot, copy] : bytes) addresses[slot] = copy.data();
    for (const auto& [slot, size] : watched) traffic::watch(addresses[slot], size);
    grid.buffers = addresses.data();
    const char* fault = run_grid(grid);
    add("kernel_bytes", traffic::end_dispatch());
    require(fault == nullptr, fault);
  };
  [self encode:std::move(pass)];
}
@end
