// The source of one kernel, with its sizes kept apart, so that each can be a literal or an argument.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace mg::cuda {

// These mark a number in a kernel's source as one that may differ for another input shape. A number without a
// mark is as right, but another value of it makes another kernel.
std::string marked_count(int64_t value);   // of the unsigned index type, `U`
std::string marked_offset(int64_t value);  // of the signed one, `S`
std::string marked_bytes(int64_t value);
// The length of an array or of an unrolled loop, which cannot be an argument. In a kernel that serves several
// shapes it becomes `bound`, so the code must be right for anything from `value` to that.
std::string marked_capacity(int64_t value, int64_t bound);

// What every GPU allows a block. Holding larger ones to it lets a test on any of them speak for all.
inline constexpr int kMostSharedBytes = 98 << 10;

struct ThreadBlock {
  int threads = 256;
  int shared_bytes = 0;  // of dynamic shared memory
  int resident = 0;      // if set, registers are rationed so that this many fit on a multiprocessor
  int cluster = 0;       // if set, so many neighbours run at once, and can reach each other's shared memory
};

class KernelText {
 public:
  KernelText(ThreadBlock block, std::string parameters, const std::string& marked_body);

  // Equal for two kernels that differ only in their marked sizes.
  std::string key() const;
  const std::vector<int64_t>& sizes() const { return sizes_; }
  const ThreadBlock& block() const { return block_; }

  // The kernel's definition. The sizes for which `varies` is set follow the other parameters, as 64-bit
  // integers. An empty `varies` makes them all literals.
  std::string definition(const std::string& name, const std::vector<bool>& varies = {}) const;

 private:
  ThreadBlock block_;
  std::string parameters_;
  std::string body_;  // with only the type or the bound left of each mark
  std::vector<int64_t> sizes_;
  std::vector<int64_t> capacities_;
};

}  // namespace mg::cuda
