#include "cuda/kernel_cache.h"

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <memory>
#include <optional>
#include <vector>

#include "base/error.h"
#include "cuda/libraries.h"
#include "ir/formats/replacing_file.h"
#include "memory/stats.h"

namespace mg::cuda {
namespace {

namespace fs = std::filesystem;

// Entries are spread over this many folders, each of which is kept to this many files.
constexpr uint64_t kFolders = 64;
constexpr size_t kEntriesPerFolder = 64;

uint64_t fnv1a(std::string_view bytes) {
  uint64_t hash = 0xcbf29ce484222325U;
  for (const char byte : bytes) hash = (hash ^ static_cast<uint8_t>(byte)) * 0x100000001b3U;
  return hash;
}

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value ? value : "";
}

// Empty when there is nowhere to keep a cache.
fs::path cache_root() {
  if (const std::string chosen = variable("MPSGRAPH_CACHE"); !chosen.empty())
    return fs::path(chosen) / "cuda";
  if (const std::string base = variable("XDG_CACHE_HOME"); !base.empty())
    return fs::path(base) / "mpsgraph/cuda";
  const std::string home = variable("HOME");
  return home.empty() ? fs::path() : fs::path(home) / ".cache/mpsgraph/cuda";
}

fs::path path_of(const std::string& key) {
  const fs::path root = cache_root();
  const uint64_t hash = fnv1a(key);
  return root.empty() ? root : root / str(hash % kFolders) / str(hash);
}

// An entry is its whole key, a line with the code's checksum, and the code. Anything else is a miss.
std::optional<std::string> read_entry(const fs::path& path, const std::string& key) {
  std::error_code missing;
  if (!fs::is_regular_file(path, missing)) return std::nullopt;
  std::ifstream file(path, std::ios::binary);
  const std::string entry(std::istreambuf_iterator<char>(file), {});
  const size_t line_end = entry.find('\n', key.size());
  if (!entry.starts_with(key) || line_end == std::string::npos) return std::nullopt;
  std::string code = entry.substr(line_end + 1);
  if (entry.substr(key.size(), line_end - key.size()) != str(fnv1a(code))) return std::nullopt;
  return code;
}

void evict_oldest(const fs::path& folder) {
  std::vector<std::pair<fs::file_time_type, fs::path>> entries;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    entries.emplace_back(entry.last_write_time(), entry.path());
  }
  if (entries.size() > kEntriesPerFolder)
    fs::remove(std::min_element(entries.begin(), entries.end())->second);
}

// Renamed into place, so other processes see a whole entry or none.
bool try_write_entry(const fs::path& path, const std::string& key, const std::string& code) {
  try {
    fs::create_directories(path.parent_path());
    formats::ReplacingFile file(path);
    file.write(str(key, fnv1a(code), '\n', code));
    file.commit();
    evict_oldest(path.parent_path());
    return true;
  } catch (const std::exception&) {
    return false;  // a read-only or full disk costs only the next start's time
  }
}

// The architecture itself, or else the newest before it that NVRTC knows.
int known_architecture(int architecture) {
  int count = 0;
  nvrtc().nvrtcGetNumSupportedArchs(&count);
  std::vector<int> known(count);
  nvrtc().nvrtcGetSupportedArchs(known.data());
  int best = 0;
  for (const int candidate : known) {
    if (candidate <= architecture) best = std::max(best, candidate);
  }
  return best;
}

std::string run_nvrtc(const std::string& source, const std::string& target, bool as_ptx) {
  count_compilation();
  Handle program = nullptr;
  if (nvrtc().nvrtcCreateProgram(&program, source.c_str(), "kernels.cu", 0, nullptr, nullptr) != 0) {
    fail(ErrorKind::Device, "cuda: cannot start NVRTC");
  }
  const std::unique_ptr<Handle, int (*)(Handle*)> destroy(&program, nvrtc().nvrtcDestroyProgram);
  // NVRTC's own cache would repeat ours, and starts the driver.
  const char* options[] = {target.c_str(), "--std=c++17", "--device-as-default-execution-space",
                           "-w",           "--no-cache",  "--minimal"};
  size_t size = 0;
  if (nvrtc().nvrtcCompileProgram(program, static_cast<int>(std::size(options)), options) != 0) {
    nvrtc().nvrtcGetProgramLogSize(program, &size);
    std::string log(size, '\0');
    nvrtc().nvrtcGetProgramLog(program, log.data());
    fail(ErrorKind::Device, "cuda: NVRTC refused a generated kernel:\n", log.c_str());
  }
  (as_ptx ? nvrtc().nvrtcGetPTXSize : nvrtc().nvrtcGetCUBINSize)(program, &size);
  std::string code(size, '\0');
  (as_ptx ? nvrtc().nvrtcGetPTX : nvrtc().nvrtcGetCUBIN)(program, code.data());
  return code;
}

}  // namespace

std::optional<std::string> read_cached(const std::string& key) { return read_entry(path_of(key), key); }

void write_cached(const std::string& key, const std::string& value) {
  if (const fs::path path = path_of(key); !path.empty()) try_write_entry(path, key, value);
}

bool uses_hopper_features(int architecture) {
  constexpr int kHopper = 90;
  return architecture == kHopper && variable("MPSGRAPH_CUDA_PORTABLE") != "1";
}

std::string compile_kernels(const std::string& source, int architecture) {
  int major = 0;
  int minor = 0;
  nvrtc().nvrtcVersion(&major, &minor);
  const int known = known_architecture(architecture);
  const bool as_ptx = known != architecture;
  const std::string target = str("--gpu-architecture=", as_ptx ? "compute_" : "sm_", known,
                                 uses_hopper_features(architecture) ? "a" : "");
  const std::string key = str("nvrtc ", major, '.', minor, ' ', target, ' ', source.size(), '\n', source);
  if (std::optional<std::string> cached = read_cached(key)) return *std::move(cached);
  std::string code = run_nvrtc(source, target, as_ptx);
  write_cached(key, code);
  return code;
}

}  // namespace mg::cuda
