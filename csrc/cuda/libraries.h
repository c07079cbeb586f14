// The few entry points of NVIDIA's libraries that the device calls, declared here and found at run time.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

namespace mg::cuda {

// Every handle is an opaque pointer, every enum an int, and a device address is passed as a pointer.
using Handle = void*;

struct LaunchAttribute {
  int id;
  alignas(8) int value[16];
};

struct LaunchConfiguration {
  unsigned blocks[3];
  unsigned threads[3];
  unsigned shared_bytes;
  Handle stream;
  const LaunchAttribute* attributes;
  unsigned attribute_count;
};

#define MG_DRIVER_FUNCTIONS(X)                                        \
  X(cuInit, unsigned)                                                 \
  X(cuGetErrorString, int, const char**)                              \
  X(cuDeviceGetCount, int*)                                           \
  X(cuDriverGetVersion, int*)                                         \
  X(cuDeviceGetName, char*, int, int)                                 \
  X(cuDeviceGetAttribute, int*, int, int)                             \
  X(cuDevicePrimaryCtxRetain, Handle*, int)                           \
  X(cuCtxPushCurrent_v2, Handle)                                      \
  X(cuCtxPopCurrent_v2, Handle*)                                      \
  X(cuMemAlloc_v2, void**, size_t)                                    \
  X(cuMemFree_v2, void*)                                              \
  X(cuMemAllocHost_v2, void**, size_t)                                \
  X(cuMemFreeHost, void*)                                             \
  X(cuMemcpyAsync, void*, const void*, size_t, Handle)                \
  X(cuPointerGetAttribute, void*, int, void*)                         \
  X(cuStreamCreate, Handle*, unsigned)                                \
  X(cuStreamSynchronize, Handle)                                      \
  X(cuStreamWaitEvent, Handle, Handle, unsigned)                      \
  X(cuStreamBeginCapture_v2, Handle, int)                             \
  X(cuStreamEndCapture, Handle, Handle*)                              \
  X(cuEventCreate, Handle*, unsigned)                                 \
  X(cuEventRecord, Handle, Handle)                                    \
  X(cuEventRecordWithFlags, Handle, Handle, unsigned)                 \
  X(cuEventElapsedTime_v2, float*, Handle, Handle)                    \
  X(cuEventQuery, Handle)                                             \
  X(cuEventDestroy_v2, Handle)                                        \
  X(cuGraphInstantiateWithFlags, Handle*, Handle, unsigned long long) \
  X(cuGraphUpload, Handle, Handle)                                    \
  X(cuGraphLaunch, Handle, Handle)                                    \
  X(cuGraphDestroy, Handle)                                           \
  X(cuGraphExecDestroy, Handle)                                       \
  X(cuModuleLoadData, Handle*, const void*)                           \
  X(cuModuleUnload, Handle)                                           \
  X(cuModuleGetFunction, Handle*, Handle, const char*)                \
  X(cuFuncSetAttribute, Handle, int, int)                             \
  X(cuLaunchKernelEx, const LaunchConfiguration*, Handle, void**, void**)

#define MG_NVRTC_FUNCTIONS(X)                                                                           \
  X(nvrtcVersion, int*, int*)                                                                           \
  X(nvrtcGetNumSupportedArchs, int*)                                                                    \
  X(nvrtcGetSupportedArchs, int*)                                                                       \
  X(nvrtcCreateProgram, Handle*, const char*, const char*, int, const char* const*, const char* const*) \
  X(nvrtcCompileProgram, Handle, int, const char* const*)                                               \
  X(nvrtcGetProgramLogSize, Handle, size_t*)                                                            \
  X(nvrtcGetProgramLog, Handle, char*)                                                                  \
  X(nvrtcGetCUBINSize, Handle, size_t*)                                                                 \
  X(nvrtcGetCUBIN, Handle, char*)                                                                       \
  X(nvrtcGetPTXSize, Handle, size_t*)                                                                   \
  X(nvrtcGetPTX, Handle, char*)                                                                         \
  X(nvrtcDestroyProgram, Handle*)

struct MatmulHeuristic {
  uint64_t algorithm[8];
  size_t workspace_size;
  int state;
  float waves;
  int reserved[4];
};

#define MG_CUBLAS_FUNCTIONS(X)                                                                          \
  X(cublasLtCreate, Handle*)                                                                            \
  X(cublasLtMatmulDescCreate, Handle*, int, int)                                                        \
  X(cublasLtMatmulDescDestroy, Handle)                                                                  \
  X(cublasLtMatmulDescSetAttribute, Handle, int, const void*, size_t)                                   \
  X(cublasLtMatrixLayoutCreate, Handle*, int, uint64_t, uint64_t, int64_t)                              \
  X(cublasLtMatrixLayoutDestroy, Handle)                                                                \
  X(cublasLtMatrixLayoutSetAttribute, Handle, int, const void*, size_t)                                 \
  X(cublasLtMatmulPreferenceCreate, Handle*)                                                            \
  X(cublasLtMatmulPreferenceDestroy, Handle)                                                            \
  X(cublasLtMatmulPreferenceSetAttribute, Handle, int, const void*, size_t)                             \
  X(cublasLtMatmulAlgoGetHeuristic, Handle, Handle, Handle, Handle, Handle, Handle, Handle, int,        \
    MatmulHeuristic*, int*)                                                                             \
  X(cublasLtMatmul, Handle, Handle, const void*, const void*, Handle, const void*, Handle, const void*, \
    const void*, Handle, void*, Handle, const void*, void*, size_t, Handle)

#define MG_CUDNN_FUNCTIONS(X)                                             \
  X(cudnnCreate, Handle*)                                                 \
  X(cudnnSetStream, Handle, Handle)                                       \
  X(cudnnBackendCreateDescriptor, int, Handle*)                           \
  X(cudnnBackendDestroyDescriptor, Handle)                                \
  X(cudnnBackendSetAttribute, Handle, int, int, int64_t, const void*)     \
  X(cudnnBackendGetAttribute, Handle, int, int, int64_t, int64_t*, void*) \
  X(cudnnBackendFinalize, Handle)                                         \
  X(cudnnBackendExecute, Handle, Handle, Handle)

#define MG_MEMBER(name, ...) int (*name)(__VA_ARGS__);
struct Driver {
  MG_DRIVER_FUNCTIONS(MG_MEMBER)
};
struct Nvrtc {
  MG_NVRTC_FUNCTIONS(MG_MEMBER)
};
struct Cublas {
  MG_CUBLAS_FUNCTIONS(MG_MEMBER)
};
struct Cudnn {
  MG_CUDNN_FUNCTIONS(MG_MEMBER)
};
#undef MG_MEMBER

// Each loads its library on first use, or raises a device error that says how to install it.
const Driver& driver();
const Nvrtc& nvrtc();
const Cublas& cublas();
const Cudnn& cudnn();

// Empty if the library is installed, and otherwise how to install it. They keep nothing loaded.
const std::string& why_no_cublas();
const std::string& why_no_cudnn();

inline constexpr int kOutOfMemory = 2;  // the driver's status

// These raise unless the status is success: an out-of-memory error where that is the cause.
void check(int status, const char* action);
void check_cublas(int status, const char* action);
void check_cudnn(int status, const char* action);

}  // namespace mg::cuda
