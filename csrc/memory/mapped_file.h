#pragma once

#include <string>

#include "memory/buffer.h"

namespace mg {

// A whole file as a read-only buffer, whose pages are read on first use and given back by `release_pages`.
// The file may be deleted or replaced by a rename meanwhile, but not truncated. Raises a format error.
// An unchanged file that is still mapped gives the same buffer, so that its weights are packed only once.
BufferPtr map_file(const std::string& path);

}  // namespace mg
