#include "cuda/libraries.h"

#include <dlfcn.h>
#include <glob.h>
#include <unistd.h>

#include <string>
#include <vector>

#include "base/error.h"
#include "device/cuda_hooks.h"

namespace mg {
namespace {

std::vector<std::string>& package_folders() {
  static auto& folders = *new std::vector<std::string>;
  return folders;
}

}  // namespace

void set_package_folders(const std::vector<std::string>& folders) { package_folders() = folders; }

namespace cuda {
namespace {

struct LibraryFile {
  const char* name;
  const char* package;  // the folder that pip puts it in, below `nvidia/`

  std::string folder_in(const std::string& root) const { return str(root, "/nvidia/", package, "/lib/"); }
  std::string advice() const {
    return str(name, " was not found; install NVIDIA's libraries with: pip install 'mpsgraph[cuda]'");
  }
};

constexpr LibraryFile kNvrtc{"libnvrtc.so.13", "cu13"};
constexpr LibraryFile kCublas{"libcublasLt.so.13", "cu13"};
constexpr LibraryFile kCudnn{"libcudnn.so.9", "cudnn"};

// NVRTC opens its built-ins by name alone, which finds them only if they are loaded already.
void preload_matching(const std::string& pattern) {
  glob_t found{};
  if (glob(pattern.c_str(), 0, nullptr, &found) == 0) dlopen(found.gl_pathv[0], RTLD_NOW);
  globfree(&found);
}

// A copy that the process already has comes first, so that we and PyTorch never mix versions.
void* open_library(const LibraryFile& file, const char* companion = nullptr) {
  const char* name = file.name;
  if (void* loaded = dlopen(name, RTLD_NOW | RTLD_NOLOAD)) return loaded;
  for (const std::string& root : package_folders()) {
    const std::string folder = file.folder_in(root);
    if (void* library = dlopen((folder + name).c_str(), RTLD_NOW)) {
      if (companion) preload_matching(folder + companion);
      return library;
    }
  }
  if (void* library = dlopen(name, RTLD_NOW)) return library;
  fail(ErrorKind::Device, file.advice());
}

// Loading is left to the first use: it is slow, and PyTorch may yet bring a copy of its own.
std::string why_missing(const LibraryFile& file) {
  for (const std::string& root : package_folders()) {
    if (access((file.folder_in(root) + file.name).c_str(), R_OK) == 0) return {};
  }
  void* library = dlopen(file.name, RTLD_LAZY);
  if (!library) return file.advice();
  dlclose(library);
  return {};
}

template <class Function>
void find(void* library, const char* name, Function& function) {
  function = reinterpret_cast<Function>(dlsym(library, name));
  if (!function) fail(ErrorKind::Device, "NVIDIA's driver or libraries are too old: they lack ", name);
}

[[noreturn]] void raise(bool out_of_memory, const char* action, const std::string& reason) {
  fail(out_of_memory ? ErrorKind::OutOfMemory : ErrorKind::Device, "cuda: cannot ", action, ": ", reason);
}

}  // namespace

#define MG_FIND(name, ...) find(library, #name, table.name);
#define MG_LOAD(Table, FUNCTIONS, opened) \
  static const Table loaded = [] {        \
    void* library = opened;               \
    Table table{};                        \
    FUNCTIONS(MG_FIND)                    \
    return table;                         \
  }();                                    \
  return loaded

const Driver& driver() {
  static constexpr auto open_driver = [] {
    void* library = dlopen("libcuda.so.1", RTLD_NOW);
    if (!library) fail(ErrorKind::Device, "there is no NVIDIA driver (libcuda.so.1 was not found)");
    return library;
  };
  MG_LOAD(Driver, MG_DRIVER_FUNCTIONS, open_driver());
}

const Nvrtc& nvrtc() { MG_LOAD(Nvrtc, MG_NVRTC_FUNCTIONS, open_library(kNvrtc, "libnvrtc-builtins.so.13*")); }

const Cublas& cublas() { MG_LOAD(Cublas, MG_CUBLAS_FUNCTIONS, open_library(kCublas)); }

const Cudnn& cudnn() {
  cublas();  // cuDNN opens it by name
  MG_LOAD(Cudnn, MG_CUDNN_FUNCTIONS, open_library(kCudnn));
}

const std::string& why_no_cublas() {
  static const auto& reason = *new std::string(why_missing(kCublas));
  return reason;
}

const std::string& why_no_cudnn() {
  static const auto& reason =
      *new std::string(why_no_cublas().empty() ? why_missing(kCudnn) : why_no_cublas());
  return reason;
}

void check(int status, const char* action) {
  if (status == 0) return;
  const char* text = nullptr;
  driver().cuGetErrorString(status, &text);
  raise(status == kOutOfMemory, action, text ? text : str("error ", status));
}

void check_cublas(int status, const char* action) {
  constexpr int kAllocationFailed = 3;
  if (status != 0) raise(status == kAllocationFailed, action, str("cuBLASLt status ", status));
}

void check_cudnn(int status, const char* action) {
  constexpr int kAllocationFailed = 4004;
  if (status != 0) raise(status == kAllocationFailed, action, str("cuDNN status ", status));
}

}  // namespace cuda
}  // namespace mg
