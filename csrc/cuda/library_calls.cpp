#include "cuda/library_calls.h"

#include <cstdlib>
#include <numeric>

#include "base/error.h"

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

bool tf32_is_requested() {
  const char* value = std::getenv("MPSGRAPH_CUDA_TF32");
  return value && std::string_view(value) == "1";
}

// The values of cudaDataType, and of cudnnDataType_t, which differs only for bfloat16.
int data_type(DType dtype, int bfloat16) {
  return dtype == DType::Float32 ? 0 : dtype == DType::Float64 ? 1 : dtype == DType::Float16 ? 2 : bfloat16;
}

namespace lt {

constexpr int kBFloat16 = 14;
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
    check_cublas(cublas().cublasLtMatrixLayoutCreate(&layout.handle, data_type(view.dtype, kBFloat16),
                                                     view.shape[inner], view.shape[outer], leading),
                 "describe a matrix");
    set(cublas().cublasLtMatrixLayoutSetAttribute, layout, kBatchCount, static_cast<int32_t>(view.shape[0]));
    set(cublas().cublasLtMatrixLayoutSetAttribute, layout, kBatchStride, batch_stride);
    const int64_t pitch = std::gcd(leading, batch_stride) * itemsize(view.dtype);
    alignment = std::gcd<int64_t, int64_t>(std::gcd(pitch, reinterpret_cast<intptr_t>(address)), 256);
  }
};

}  // namespace lt

namespace dnn {

constexpr int kBFloat16 = 9, kFloat = 0, kChannelsLast = 1, kCrossCorrelation = 1;
constexpr int kTensorCoreMath = 1, kExactMath = 3, kImplicitPrecomputedGemm = 1;
constexpr int kRelu = 1, kIdentity = 5, kPropagateNan = 1;
constexpr const char* kDescribe = "describe a convolution";

Descriptor tensor(DType dtype, const Shape& shape) {
  Descriptor result(cudnn().cudnnCreateTensorDescriptor, cudnn().cudnnDestroyTensorDescriptor);
  check_cudnn(cudnn().cudnnSetTensor4dDescriptor(result.handle, kChannelsLast, data_type(dtype, kBFloat16),
                                                 shape[0], shape[1], shape[2], shape[3]),
              kDescribe);
  return result;
}

}  // namespace dnn

}  // namespace

void enqueue(const MatmulCall& call, const LaunchSite& site) {
  using namespace lt;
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
  MatmulHeuristic choice{};
  int found = 0;
  Handle handle = site.context.cublas_handle();
  check_cublas(api.cublasLtMatmulAlgoGetHeuristic(
                   handle, operation.handle, first.layout.handle, second.layout.handle, third.layout.handle,
                   fourth.layout.handle, preference.handle, 1, &choice, &found),
               "choose a matrix product");
  if (found == 0)
    fail(ErrorKind::Unsupported, "cuda: cuBLASLt cannot multiply ", call.a.dtype, call.a.shape, " by ",
         call.b.shape);

  const double doubles[] = {1, epilogue.residual ? 1.0 : 0.0};
  const float floats[] = {1, static_cast<float>(doubles[1])};
  const auto factor = [&](int i) { return wide ? static_cast<const void*>(&doubles[i]) : &floats[i]; };
  check_cublas(api.cublasLtMatmul(handle, operation.handle, factor(0), site.address(call.b),
                                  first.layout.handle, site.address(call.a), second.layout.handle, factor(1),
                                  addend, third.layout.handle, result, fourth.layout.handle, choice.algorithm,
                                  site.workspace(static_cast<int64_t>(choice.workspace_size)),
                                  choice.workspace_size, site.stream),
               "multiply matrices");
}

void enqueue(const ConvolutionCall& call, const LaunchSite& site) {
  using namespace dnn;
  const Cudnn& api = cudnn();
  const DType dtype = call.x.dtype;
  const Descriptor x = tensor(dtype, call.x.shape);
  const Descriptor result = tensor(dtype, call.result.shape);
  const Descriptor bias = tensor(dtype, {1, call.result.shape[1], 1, 1});
  const Descriptor filter(api.cudnnCreateFilterDescriptor, api.cudnnDestroyFilterDescriptor);
  const Shape& taps = call.weight.shape;
  check_cudnn(api.cudnnSetFilter4dDescriptor(filter.handle, data_type(dtype, kBFloat16), kChannelsLast,
                                             taps[0], taps[1], taps[2], taps[3]),
              kDescribe);
  const Descriptor window(api.cudnnCreateConvolutionDescriptor, api.cudnnDestroyConvolutionDescriptor);
  check_cudnn(api.cudnnSetConvolution2dDescriptor(window.handle, call.pads[0], call.pads[1], call.strides[0],
                                                  call.strides[1], call.dilations[0], call.dilations[1],
                                                  kCrossCorrelation, kFloat),
              kDescribe);
  check_cudnn(
      api.cudnnSetConvolutionMathType(
          window.handle, dtype == DType::Float32 && !tf32_is_requested() ? kExactMath : kTensorCoreMath),
      kDescribe);
  const Descriptor activation(api.cudnnCreateActivationDescriptor, api.cudnnDestroyActivationDescriptor);
  check_cudnn(api.cudnnSetActivationDescriptor(activation.handle, call.epilogue.relu ? kRelu : kIdentity,
                                               kPropagateNan, 0),
              kDescribe);

  Handle handle = site.context.cudnn_handle();
  size_t workspace = 0;
  check_cudnn(api.cudnnSetStream(handle, site.stream), kDescribe);
  check_cudnn(
      api.cudnnGetConvolutionForwardWorkspaceSize(handle, x.handle, filter.handle, window.handle,
                                                  result.handle, kImplicitPrecomputedGemm, &workspace),
      "choose a convolution");
  const float one = 1;
  const float residual_factor = call.epilogue.residual ? 1 : 0;
  check_cudnn(
      api.cudnnConvolutionBiasActivationForward(
          handle, &one, x.handle, site.address(call.x), filter.handle, site.address(call.weight),
          window.handle, kImplicitPrecomputedGemm, site.workspace(static_cast<int64_t>(workspace)), workspace,
          &residual_factor, result.handle, site.address(call.epilogue.residual.value_or(call.result)),
          bias.handle, site.address(*call.epilogue.bias), activation.handle, result.handle,
          site.address(call.result)),
      "convolve");
}

}  // namespace mg::cuda
