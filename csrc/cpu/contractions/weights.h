// Memory for the prepared forms of constant weights.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

namespace mg::cpu {

// Uninitialised, aligned to 64 bytes, and on huge pages where the system has them.
std::shared_ptr<std::byte> allocate_weights(int64_t bytes);

}  // namespace mg::cpu
