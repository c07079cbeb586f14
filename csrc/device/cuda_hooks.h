// What the CUDA device offers even where there is no GPU.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "device/device.h"

namespace mg {

// Where Python's packages are, NVIDIA's libraries among them. Call it before looking for devices.
void set_package_folders(const std::vector<std::string>& folders);

// A device that plans and compiles as a GPU of this architecture does (90 is Hopper), with NVRTC alone, but
// runs nothing. To `listing` it appends each program's source, followed by its arena's size and its steps.
std::unique_ptr<Device> make_absent_gpu(int architecture, std::string& listing);

}  // namespace mg
