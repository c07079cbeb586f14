// Where each block of a program's memory lies, once all its steps are known.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace mg {

struct Placement {
  enum class Kind : uint8_t { Scratch, Constant, Input, Output };

  Kind kind = Kind::Scratch;
  // For scratch memory, an offset into the arena or the index of a buffer. For a constant, the number that
  // the device gave it. Otherwise the index of the input or output.
  int64_t position = 0;
};

struct FirstWrite {
  int64_t time = 0;       // counted in ticks
  int64_t replaces = -1;  // the input that the write may replace element by element
};

struct MemoryPlan {
  std::vector<Placement> placements;  // by block
  // Scratch memory is one arena or a list of whole buffers, as the device asked.
  int64_t arena_size = 0;
  std::vector<int64_t> buffer_sizes;
  std::vector<int64_t> last_reads;       // by input
  std::vector<FirstWrite> first_writes;  // by output

  // Whether the caller may give the output the very memory of the input.
  bool can_overwrite(size_t output, size_t input) const {
    const FirstWrite& write = first_writes[output];
    return last_reads[input] < write.time || write.replaces == static_cast<int64_t>(input);
  }
};

}  // namespace mg
