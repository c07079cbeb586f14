#include "memory/stats.h"

#include <atomic>

namespace mg {
namespace {
std::atomic<int64_t> bytes_copied{0};
std::atomic<int64_t> bytes_allocated{0};
std::atomic<int64_t> compilations{0};
}  // namespace

Stats stats() { return {bytes_copied.load(), bytes_allocated.load(), compilations.load()}; }
void count_copy(int64_t bytes) { bytes_copied.fetch_add(bytes, std::memory_order_relaxed); }
void count_allocation(int64_t bytes) { bytes_allocated.fetch_add(bytes, std::memory_order_relaxed); }
void count_compilation() { compilations.fetch_add(1, std::memory_order_relaxed); }

}  // namespace mg
