// dispatch KERNEL.so GROUPS MEMBERS SHARED_BYTES FILE...: runs one dispatch, with each file as a buffer of
// exactly its size, and writes the files back.
#include <dlfcn.h>

#include <cstdio>
#include <cstdlib>
#include <vector>

#include "../apple/standin/threadgroups.h"

int main(int count, char** arguments) {
  void* library = dlopen(arguments[1], RTLD_NOW);
  if (!library) return std::fputs(dlerror(), stderr), 2;
  *static_cast<void**>(dlsym(library, "standin_barrier")) = reinterpret_cast<void*>(standin::wait_at_barrier);
  *static_cast<void**>(dlsym(library, "standin_simd")) = reinterpret_cast<void*>(standin::meet_simd_group);

  struct Buffer {
    std::FILE* file;
    size_t size;
  };
  std::vector<Buffer> buffers;
  std::vector<char*> addresses;
  for (int i = 5; i < count; ++i) {
    std::FILE* file = std::fopen(arguments[i], "r+b");
    std::fseek(file, 0, SEEK_END);
    const auto size = static_cast<size_t>(std::ftell(file));
    std::fseek(file, 0, SEEK_SET);
    addresses.push_back(static_cast<char*>(std::malloc(size)));
    buffers.push_back({file, std::fread(addresses.back(), 1, size, file)});
  }
  const auto number = [&](int i) { return static_cast<unsigned>(std::strtoul(arguments[i], nullptr, 10)); };
  const auto run_thread = reinterpret_cast<standin::RunThread>(dlsym(library, "run_thread"));
  if (const char* fault = standin::run_grid({run_thread, addresses.data(), number(2), number(3), number(4)}))
    return std::fputs(fault, stderr), 1;
  for (size_t i = 0; i < buffers.size(); ++i) {
    std::fseek(buffers[i].file, 0, SEEK_SET);
    std::fwrite(addresses[i], 1, buffers[i].size, buffers[i].file);
    std::fclose(buffers[i].file);
  }
}
