// Matrix products through cuBLASLt.
#include <array>
#include <cstdlib>
#include <numeric>

#include "base/error.h"
#include "cuda/library_calls.h"

namespace mg::cuda {
namespace {

// What NVIDIA recommends for Hopper.
constexpr int64_t kMatmulWorkspace = int64_t{32} << 20;

// A descriptor, which the library copies from during a call.
class Descriptor {
 public:
  explicit Descriptor(int (*destroy)(Handle)) : destroy_(destroy) {}
  Descriptor(int (*create)(Handle*), int (*destroy)(Handle)) : destroy_(destroy) {
    if (create(&handle) != 0) fail(ErrorKind::OutOfMemory, "cuda: cannot make a descriptor");
  }
  Descriptor(Descriptor&& other) noexcept
      : handle(std::exchange(other.handle, nullptr)), destroy_(other.destroy_) {}
  ~Descriptor() {
    if (handle) destroy_(handle);
  }

  Handle handle = nullptr;

 private:
  int (*destroy_)(Handle);
};

// The values of cudaDataType.
int data_type(DType dtype) {
  return dtype == DType::Float32 ? 0 : dtype == DType::Float64 ? 1 : dtype == DType::Float16 ? 2 : 14;
}

constexpr int kCompute32 = 68, kCompute64 = 70, kComputeTf32 = 77;
constexpr int kBatchCount = 5, kBatchStride = 6;
constexpr int kTransposeA = 3, kTransposeB = 4, kEpilogue = 7, kBiasPointer = 8;
constexpr uint32_t kNoEpilogue = 1, kRelu = 2, kBias = 4;
constexpr int kMaxWorkspace = 1, kReductionSchemes = 3, kAlignmentOfA = 5;
constexpr uint32_t kReduceInComputeType = 2;

template <class T>
void set(int (*setter)(Handle, int, const void*, size_t), const Descriptor& target, int attribute, T value) {
  check_cublas(setter(target.handle, attribute, static_cast<const void*>(&value), sizeof(value)),
               "describe a matrix product");
}

// cuBLASLt is column-major, so it sees a row-major matrix as its transpose, and computes result' = b' a'.
struct MatrixDescriptor {
  Descriptor layout{cublas().cublasLtMatrixLayoutDestroy};
  int32_t transposed;
  uint32_t alignment;

  MatrixDescriptor(const View& view, const std::byte* address) {
    const bool row_major = (view.shape[2] == 1 || view.stride(2) == 1) &&
                           (view.shape[1] == 1 || view.stride(1) >= view.shape[2]);
    transposed = row_major ? 0 : 1;
    const size_t inner = row_major ? 2 : 1;
    const size_t outer = 3 - inner;
    const int64_t leading = view.shape[outer] == 1 ? view.shape[inner] : view.stride(outer);
    const int64_t batch_stride = view.shape[0] == 1 ? 0 : view.stride(0);
    check_cublas(cublas().cublasLtMatrixLayoutCreate(&layout.handle, data_type(view.dtype), view.shape[inner],
                                                     view.shape[outer], leading),
                 "describe a matrix");
    set(cublas().cublasLtMatrixLayoutSetAttribute, layout, kBatchCount, static_cast<int32_t>(view.shape[0]));
    set(cublas().cublasLtMatrixLayoutSetAttribute, layout, kBatchStride, batch_stride);
    const int64_t pitch = std::gcd(leading, batch_stride) * itemsize(view.dtype);
    alignment = std::gcd<int64_t, int64_t>(std::gcd(pitch, reinterpret_cast<intptr_t>(address)), 256);
  }
};

}  // namespace

bool tf32_is_requested() {
  const char* value = std::getenv("MPSGRAPH_CUDA_TF32");
  return value && std::string_view(value) == "1";
}

std::string signature(const MatmulCall& call) {
  return str("matmul ", call.a.dtype, call.a.shape, call.a.strides, call.b.shape, call.b.strides,
             call.result.strides, call.epilogue.bias.has_value(), call.epilogue.residual.has_value(),
             call.epilogue.relu, tf32_is_requested());
}

bool enqueue(const MatmulCall& call, int algorithm, const LaunchSite& site) {
  const Cublas& api = cublas();
  const Epilogue& epilogue = call.epilogue;
  const bool wide = call.result.dtype == DType::Float64;
  std::byte* const result = site.address(call.result);
  const std::byte* const addend = epilogue.residual ? site.address(*epilogue.residual) : result;
  const MatrixDescriptor first(call.b, site.address(call.b));
  const MatrixDescriptor second(call.a, site.address(call.a));
  const MatrixDescriptor third(call.result, addend);
  const MatrixDescriptor fourth(call.result, result);

  Descriptor operation(api.cublasLtMatmulDescDestroy);
  const int compute = wide                                                         ? kCompute64
                      : call.result.dtype == DType::Float32 && tf32_is_requested() ? kComputeTf32
                                                                                   : kCompute32;
  check_cublas(api.cublasLtMatmulDescCreate(&operation.handle, compute, wide ? 1 : 0),
               "describe a matrix product");
  set(api.cublasLtMatmulDescSetAttribute, operation, kTransposeA, first.transposed);
  set(api.cublasLtMatmulDescSetAttribute, operation, kTransposeB, second.transposed);
  const uint32_t steps = (epilogue.bias ? kBias : 0) | (epilogue.relu ? kRelu : 0);
  set(api.cublasLtMatmulDescSetAttribute, operation, kEpilogue, steps ? steps : kNoEpilogue);
  if (epilogue.bias)
    set(api.cublasLtMatmulDescSetAttribute, operation, kBiasPointer, site.address(*epilogue.bias));

  const Descriptor preference(api.cublasLtMatmulPreferenceCreate, api.cublasLtMatmulPreferenceDestroy);
  set(api.cublasLtMatmulPreferenceSetAttribute, preference, kMaxWorkspace, uint64_t{kMatmulWorkspace});
  set(api.cublasLtMatmulPreferenceSetAttribute, preference, kReductionSchemes, kReduceInComputeType);
  int attribute = kAlignmentOfA;
  for (const MatrixDescriptor* matrix : {&first, &second, &third, &fourth}) {
    set(api.cublasLtMatmulPreferenceSetAttribute, preference, attribute++, matrix->alignment);
  }
  std::array<MatmulHeuristic, kMostAlgorithms> choices{};
  int found = 0;
  Handle handle = site.context.cublas_handle();
  check_cublas(api.cublasLtMatmulAlgoGetHeuristic(
                   handle, operation.handle, first.layout.handle, second.layout.handle, third.layout.handle,
                   fourth.layout.handle, preference.handle, kMostAlgorithms, choices.data(), &found),
               "choose a matrix product");
  if (found == 0)
    fail(ErrorKind::Unsupported, "cuda: cuBLASLt cannot multiply ", call.a.dtype, call.a.shape, " by ",
         call.b.shape);
  if (algorithm >= found) return false;
  const MatmulHeuristic& choice = choices[algorithm];

  const double doubles[] = {1, epilogue.residual ? 1.0 : 0.0};
  const float floats[] = {1, static_cast<float>(doubles[1])};
  const auto factor = [&](int i) { return wide ? static_cast<const void*>(&doubles[i]) : &floats[i]; };
  check_cublas(api.cublasLtMatmul(handle, operation.handle, factor(0), site.address(call.b),
                                  first.layout.handle, site.address(call.a), second.layout.handle, factor(1),
                                  addend, third.layout.handle, result, fourth.layout.handle, choice.algorithm,
                                  site.workspace(static_cast<int64_t>(choice.workspace_size)),
                                  choice.workspace_size, site.stream),
               "multiply matrices");
  return true;
}

}  // namespace mg::cuda
