#pragma once

#include "coreml/encoding.h"

namespace mg::coreml {

// Writes an `.mlpackage` beside the path, and renames it. It replaces only a package or an empty folder.
void save_package(const EncodedModel& model, const std::string& path);

}  // namespace mg::coreml
