#pragma once

#include <optional>
#include <string>

namespace mg::cuda {

// Whether kernels may use clusters, and the matrix instructions that only Hopper has.
bool uses_hopper_features(int architecture);

// Machine code for one architecture, such as 90, from the disk cache or else from NVRTC. For an architecture
// that NVRTC does not know it is PTX, which the driver translates as it loads it.
std::string compile_kernels(const std::string& source, int architecture);

// The disk cache itself, which holds the results of tuning too. Failing to write costs only time.
std::optional<std::string> read_cached(const std::string& key);
void write_cached(const std::string& key, const std::string& value);

}  // namespace mg::cuda
