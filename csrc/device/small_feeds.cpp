#include "device/small_feeds.h"

#include <atomic>

namespace mg {
namespace {
std::atomic<int64_t> copied{0};
}  // namespace

CopiesSmallFeeds::~CopiesSmallFeeds() = default;

void count_small_feed(int64_t bytes) { copied.fetch_add(bytes, std::memory_order_relaxed); }
int64_t small_feed_bytes() { return copied.load(); }

}  // namespace mg
