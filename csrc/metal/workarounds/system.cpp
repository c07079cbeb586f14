#include "metal/workarounds/system.h"

#include <array>
#include <cstddef>

namespace mg::metal {
namespace {

struct Reach {
  int oldest_macos;
  int first_family;
  int last_family;
};

constexpr std::array kReaches = {
#define MG_FAULT(name, oldest_macos, first_family, last_family, ...) \
  Reach{oldest_macos, first_family, last_family},
#include "metal/workarounds/faults.def"
#undef MG_FAULT
};

}  // namespace

bool System::has(Fault fault) const {
  const Reach& reach = kReaches[static_cast<size_t>(fault)];
  if (macos != 0 && macos < reach.oldest_macos) return false;
  return gpu_family == 0 ||
         (gpu_family >= reach.first_family && (reach.last_family == 0 || gpu_family <= reach.last_family));
}

}  // namespace mg::metal
