#include "traffic.h"

#include <utility>
#include <vector>

namespace standin::traffic {
namespace {

constexpr uintptr_t kLineBytes = 64;

struct Watched {
  uintptr_t first_line;
  std::vector<uint32_t> last_groups;  // by line: the last threadgroup to touch it, counted from 2
};

struct Dispatch {
  std::vector<Watched> buffers;
  uint32_t group = 1;
  int64_t bytes = 0;
};

thread_local Dispatch dispatch;

}  // namespace

void watch(const char* buffer, size_t size) {
  const auto start = reinterpret_cast<uintptr_t>(buffer);
  const uintptr_t lines = (start + size - 1) / kLineBytes - start / kLineBytes + 1;
  dispatch.buffers.push_back({start / kLineBytes, std::vector<uint32_t>(lines)});
}

void begin_threadgroup() { ++dispatch.group; }

void touch(const void* address, unsigned size) {
  Dispatch& d = dispatch;
  const auto start = reinterpret_cast<uintptr_t>(address);
  for (uintptr_t line = start / kLineBytes; line <= (start + size - 1) / kLineBytes; ++line) {
    for (Watched& buffer : d.buffers) {
      if (line - buffer.first_line >= buffer.last_groups.size()) continue;
      if (std::exchange(buffer.last_groups[line - buffer.first_line], d.group) + 1 < d.group)
        d.bytes += kLineBytes;
      break;
    }
  }
}

int64_t end_dispatch() { return std::exchange(dispatch, {}).bytes; }

}  // namespace standin::traffic
