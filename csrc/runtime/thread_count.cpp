#include <algorithm>
#include <array>
#include <cstdlib>
#include <string>
#include <thread>

#ifdef __APPLE__
#include <sys/sysctl.h>
#else
#include <sched.h>
#endif

#include "base/error.h"
#include "runtime/cpu_quota.h"
#include "runtime/devices.h"

namespace mg {
namespace {

// 0 unless the text starts with a usable count. OMP_NUM_THREADS may go on with those of nested levels.
int leading_count(const char* text, const char* terminators) {
  char* end = nullptr;
  const long count = std::strtol(text, &end, 10);
  const bool ends = *end == '\0' || std::string_view(terminators).find(*end) != std::string_view::npos;
  return ends && count >= 1 && count <= kMaxThreads ? static_cast<int>(count) : 0;
}

#ifdef __APPLE__

// Efficiency cores would hold back every parallel loop that they took part in. Other kinds all count: the
// M5 Pro and Max have "Super" cores at level 0 and "Performance" cores at level 1.
int usable_cores() {
  int cores = 0;
  for (int level = 0;; ++level) {
    const std::string prefix = "hw.perflevel" + std::to_string(level);
    int count = 0;
    size_t size = sizeof(count);
    if (sysctlbyname((prefix + ".physicalcpu").c_str(), &count, &size, nullptr, 0) != 0) break;
    std::array<char, 64> name{};
    size = name.size() - 1;
    const bool named = sysctlbyname((prefix + ".name").c_str(), name.data(), &size, nullptr, 0) == 0;
    if (level == 0 || (named && std::string_view(name.data()) != "Efficiency")) cores += count;
  }
  return cores > 0 ? cores : static_cast<int>(std::thread::hardware_concurrency());
}

#else

int usable_cores() {
  static const int64_t quota = quota_cores();
  cpu_set_t allowed;
  const int cores = sched_getaffinity(0, sizeof(allowed), &allowed) == 0
                        ? CPU_COUNT(&allowed)
                        : static_cast<int>(std::thread::hardware_concurrency());
  return quota > 0 && quota < cores ? static_cast<int>(quota) : cores;
}

#endif

}  // namespace

int default_thread_count() {
  if (const char* text = std::getenv("MPSGRAPH_THREADS"); text && *text) {
    if (const int count = leading_count(text, " ")) return count;
    fail(ErrorKind::Usage, "MPSGRAPH_THREADS must be a number from 1 to ", kMaxThreads, ", not '", text, "'");
  }
  if (const char* text = std::getenv("OMP_NUM_THREADS")) {
    if (const int count = leading_count(text, " ,")) return count;
  }
  return std::clamp(usable_cores(), 1, kMaxThreads);
}

}  // namespace mg
