#pragma once

#include <string>

namespace mg::cuda {

// Machine code for one architecture, such as 90, from the disk cache or else from NVRTC. For an architecture
// that NVRTC does not know it is PTX, which the driver translates as it loads it.
std::string compile_kernels(const std::string& source, int architecture);

}  // namespace mg::cuda
