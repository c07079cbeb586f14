#include "cpu/isa.h"

#include <algorithm>
#include <cstdlib>
#include <optional>
#include <string>
#include <string_view>

#if defined(__x86_64__)
#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>
#elif defined(__aarch64__) && defined(__APPLE__)
#include <sys/sysctl.h>
#elif defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#endif

namespace mg::cpu {
namespace {

struct FeatureRow {
  Feature feature;
  std::string_view name;
  std::optional<Feature> needs;  // from an earlier row
};

constexpr FeatureRow kFeatures[] = {
    {Feature::avx2, "avx2"},
    {Feature::avx_vnni, "avx_vnni", Feature::avx2},
    {Feature::avx512, "avx512", Feature::avx2},
    {Feature::avx512_vnni, "avx512_vnni", Feature::avx512},
    {Feature::avx512_bf16, "avx512_bf16", Feature::avx512},
    {Feature::amx, "amx", Feature::avx512_vnni},
    {Feature::dotprod, "dotprod"},
    {Feature::i8mm, "i8mm"},
    {Feature::bf16, "bf16"},
    {Feature::fp16fml, "fp16fml"},
};

#if defined(__aarch64__)
constexpr std::string_view kBaselineName = "neon";
#else
constexpr std::string_view kBaselineName = "baseline";
#endif

#if defined(__x86_64__)
// All zeros if the processor lacks that part of CPUID's leaf 7.
struct ExtendedFeatures {
  explicit ExtendedFeatures(unsigned subleaf) { __get_cpuid_count(7, subleaf, &eax, &ebx, &ecx, &edx); }

  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
};

constexpr bool has_bit(unsigned word, int bit) { return (word >> bit & 1) != 0; }

Features detect_features() {
  Features found;
  // The builtin also checks that the system saves the registers. Every processor with AVX2 and FMA has F16C.
  found.set(Feature::avx2, __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"));
  found.set(Feature::avx512, __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                                 __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl"));
  // Older compilers' builtin does not know all of the rest.
  const ExtendedFeatures first(0);
  const ExtendedFeatures second(1);
  found.set(Feature::avx_vnni, has_bit(second.eax, 4));
  found.set(Feature::avx512_vnni, has_bit(first.ecx, 11));
  found.set(Feature::avx512_bf16, has_bit(second.eax, 5));
  found.set(Feature::amx, has_bit(first.edx, 22) && has_bit(first.edx, 24) && has_bit(first.edx, 25) &&
                              found.has(Feature::avx512_bf16));
  return found;
}
#elif defined(__aarch64__) && defined(__APPLE__)
bool is_set(const char* name) {
  int value = 0;
  size_t size = sizeof value;
  return sysctlbyname(name, &value, &size, nullptr, 0) == 0 && value != 0;
}

Features detect_features() {
  Features found;
  found.set(Feature::dotprod, is_set("hw.optional.arm.FEAT_DotProd"));
  found.set(Feature::i8mm, is_set("hw.optional.arm.FEAT_I8MM"));
  found.set(Feature::bf16, is_set("hw.optional.arm.FEAT_BF16"));
  found.set(Feature::fp16fml, is_set("hw.optional.arm.FEAT_FHM"));
  return found;
}
#elif defined(__aarch64__) && defined(__linux__)
Features detect_features() {
  // HWCAP_ASIMDDP, HWCAP_ASIMDFHM, HWCAP2_I8MM and HWCAP2_BF16, which older C libraries do not all define.
  Features found;
  found.set(Feature::dotprod, (getauxval(AT_HWCAP) & 1 << 20) != 0);
  found.set(Feature::i8mm, (getauxval(AT_HWCAP2) & 1 << 13) != 0);
  found.set(Feature::bf16, (getauxval(AT_HWCAP2) & 1 << 14) != 0);
  found.set(Feature::fp16fml, (getauxval(AT_HWCAP) & 1 << 23) != 0);
  return found;
}
#else
Features detect_features() { return {}; }
#endif

// Linux refuses before version 5.16, in some sandboxes, and if a thread's signal stack is too small for them.
bool may_use_tiles() {
#if defined(__x86_64__) && defined(__linux__)
  constexpr int kRequestPermission = 0x1023;  // ARCH_REQ_XCOMP_PERM
  constexpr int kTileData = 18;               // XFEATURE_XTILEDATA
  return syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
#else
  return false;
#endif
}

// The setting is a list with commas. An item that means nothing here, as on another architecture, is ignored.
bool is_turned_off(const FeatureRow& row, std::string_view setting) {
  while (!setting.empty()) {
    const std::string_view item = setting.substr(0, setting.find(','));
    setting.remove_prefix(std::min(item.size() + 1, setting.size()));
    if (item == "baseline" || (item.starts_with('-') && item.substr(1) == row.name)) return true;
    if (item == "avx2" && row.needs) return true;
  }
  return false;
}

Features choose_features() {
  const char* setting = std::getenv("MPSGRAPH_CPU_ISA");  // NOLINT(concurrency-mt-unsafe)
  Features features = detect_features();
  for (const FeatureRow& row : kFeatures) {
    if ((row.needs && !features.has(*row.needs)) || (setting && is_turned_off(row, setting))) {
      features.set(row.feature, false);
    }
  }
  if (features.has(Feature::amx)) features.set(Feature::amx, may_use_tiles());
  return features;
}

std::string description_of(Features features) {
  std::string widest(kBaselineName);
  std::string others;
  for (const FeatureRow& row : kFeatures) {
    if (!features.has(row.feature)) continue;
    if (row.feature == Feature::avx2 || row.feature == Feature::avx512) {
      widest = row.name;
    } else {
      others.append(" ").append(row.name);
    }
  }
  return widest + others;
}

}  // namespace

Features active_features() {
  static const Features features = choose_features();
  return features;
}

const char* describe_features() {
  static const std::string text = description_of(active_features());
  return text.c_str();
}

}  // namespace mg::cpu
