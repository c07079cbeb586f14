// Counts the bytes that a kernel moves to and from memory, from its loads and stores.
#pragma once

#include <cstddef>
#include <cstdint>

// Memory moves in lines of 64 bytes. A line counts each time a threadgroup touches it, unless that
// threadgroup or the one before it already has. So an input that all of them read counts once in a dispatch,
// and a weight that is read twice counts twice. One dispatch at a time may count on a thread.
namespace standin::traffic {

void watch(const char* buffer, size_t size);
void begin_threadgroup();
void touch(const void* address, unsigned size);
// Returns the count, and forgets the buffers.
int64_t end_dispatch();

}  // namespace standin::traffic
