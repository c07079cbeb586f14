// Convolutions through cuDNN's graph API. The numbers are those of cudnn_graph.h.
#include <algorithm>
#include <array>

#include "base/error.h"
#include "cuda/library_calls.h"

namespace mg::cuda {
namespace {

// cudnnBackendDescriptorType_t
constexpr int kPointwise = 0, kWindow = 1, kEngine = 2, kConfiguration = 3, kHeuristic = 4, kPlan = 5,
              kForward = 10, kBackwardData = 12, kPointwiseOperation = 13, kOperations = 15, kAddresses = 16,
              kTensor = 17;
// cudnnBackendAttributeType_t
constexpr int kAsHandle = 0, kAsDataType = 1, kAsBool = 2, kAsInt64 = 3, kAsFloat = 4, kAsPointer = 6,
              kAsWindowMode = 7, kAsHeuristicMode = 8, kAsNanRule = 10, kAsNumericalNote = 11,
              kAsPointwiseMode = 14, kAsDescriptor = 15, kAsBehaviorNote = 19;
constexpr int kFloat = 0;
constexpr int kAdd = 0, kRelu = 100;
constexpr int kRanked = 3, kFallback = 2;  // the heuristic's modes
// Only the first algorithm may ask for more.
constexpr int64_t kMostWorkspace = int64_t{256} << 20;

enum TensorId : uint8_t { kX = 1, kWeight, kResult, kResidual, kBias, kFirstVirtual };

class Backend {
 public:
  explicit Backend(int type) {
    Handle handle = nullptr;
    check_cudnn(cudnn().cudnnBackendCreateDescriptor(type, &handle), kDescribe);
    handle_ = Owned(handle, cudnn().cudnnBackendDestroyDescriptor);
  }

  Handle handle() const { return handle_.get(); }

  template <class T>
  Backend& set_array(int attribute, int type, size_t count, const T* values) {
    check_cudnn(cudnn().cudnnBackendSetAttribute(handle(), attribute, type, static_cast<int64_t>(count),
                                                 static_cast<const void*>(values)),
                kDescribe);
    return *this;
  }
  template <class T>
  Backend& set(int attribute, int type, T value) {
    return set_array(attribute, type, 1, &value);
  }
  Backend& set(int attribute, const Ints& values) {
    return set_array(attribute, kAsInt64, values.size(), values.data());
  }
  Backend& set(int attribute, const Backend& part) {
    parts_.push_back(part.handle_);
    parts_.insert(parts_.end(), part.parts_.begin(), part.parts_.end());
    return set(attribute, kAsDescriptor, part.handle());
  }

  // Returns how many values there are, which is 0 if cuDNN cannot say.
  int64_t get(int attribute, int type, size_t capacity, void* values) const {
    int64_t count = 0;
    const int status = cudnn().cudnnBackendGetAttribute(handle(), attribute, type,
                                                        static_cast<int64_t>(capacity), &count, values);
    return status == 0 ? count : 0;
  }

  bool try_finish() const { return cudnn().cudnnBackendFinalize(handle()) == 0; }
  Backend finish() const {
    check_cudnn(cudnn().cudnnBackendFinalize(handle()), kDescribe);
    return *this;
  }

 private:
  static constexpr const char* kDescribe = "describe a convolution";

  std::vector<Owned> parts_;  // which it may refer to
  Owned handle_;
};

Backend tensor(int64_t id, DType dtype, const Shape& shape) {
  constexpr int kAlignment = 900, kDataType = 901, kExtents = 902, kStrides = 903, kId = 906,
                kIsVirtual = 907;
  const int type = dtype == DType::Float32 ? kFloat : dtype == DType::Float16 ? 2 : 9;
  return Backend(kTensor)
      .set(kAlignment, kAsInt64, kVectorBytes)
      .set(kDataType, kAsDataType, type)
      .set(kExtents, shape)
      .set(kStrides, View::dense({}, dtype, shape, channels_last(shape.size())).strides)
      .set(kId, kAsInt64, id)
      .set(kIsVirtual, kAsBool, id >= kFirstVirtual)
      .finish();
}

// A transposed convolution is the gradient of a plain one's input.
Backend convolution(const ConvolutionCall& call, const Backend& result) {
  constexpr int kComputeType = 100, kMode = 101, kDilations = 102, kStrides = 103, kPadsAfter = 104,
                kPadsBefore = 105, kAxes = 106, kCrossCorrelation = 1;
  const Backend window = Backend(kWindow)
                             .set(kComputeType, kAsDataType, kFloat)
                             .set(kMode, kAsWindowMode, kCrossCorrelation)
                             .set(kAxes, kAsInt64, static_cast<int64_t>(call.pads.size()))
                             .set(kPadsBefore, call.pads)
                             .set(kPadsAfter, call.pads)
                             .set(kDilations, call.dilations)
                             .set(kStrides, call.strides)
                             .finish();
  const Backend x = tensor(kX, call.x.dtype, call.x.shape);
  // Both kinds number their attributes alike: alpha, beta, the window, the weight, the image and its map.
  const int first = call.is_transposed ? 706 : 700;
  return Backend(call.is_transposed ? kBackwardData : kForward)
      .set(first, kAsFloat, 1.0F)
      .set(first + 1, kAsFloat, 0.0F)
      .set(first + 2, window)
      .set(first + 3, tensor(kWeight, call.x.dtype, call.weight.shape))
      .set(first + 4, call.is_transposed ? result : x)
      .set(first + 5, call.is_transposed ? x : result)
      .finish();
}

Backend pointwise(int mode, const Backend& x, const Backend& result, const Backend* other, float factor = 1) {
  constexpr int kMode = 0, kPrecision = 1, kNanRule = 2, kPropagate = 1;
  constexpr int kFunction = 750, kFirst = 751, kSecond = 752, kOutput = 753, kFirstFactor = 754,
                kSecondFactor = 755;
  Backend function(kPointwise);
  function.set(kMode, kAsPointwiseMode, mode).set(kPrecision, kAsDataType, kFloat);
  if (mode == kRelu) function.set(kNanRule, kAsNanRule, kPropagate);
  Backend operation(kPointwiseOperation);
  operation.set(kFunction, function.finish()).set(kFirst, x).set(kOutput, result);
  operation.set(kFirstFactor, kAsFloat, 1.0F).set(kSecondFactor, kAsFloat, factor);
  if (other) operation.set(kSecond, *other);
  return operation.finish();
}

// cuDNN's ready-made fused kernels match only this sequence, so a missing residual has a factor of zero.
std::vector<Backend> operations_of(const ConvolutionCall& call) {
  const Epilogue& epilogue = call.epilogue;
  const DType dtype = call.x.dtype;
  const Shape& shape = call.result.shape;
  const Backend result = tensor(kResult, dtype, shape);
  if (!epilogue.bias) return {convolution(call, result)};
  Shape channels(shape.size(), 1);
  channels[1] = shape[1];
  const Backend residual = tensor(kResidual, dtype, shape);
  const Backend bias = tensor(kBias, dtype, channels);
  const Backend product = tensor(kFirstVirtual, DType::Float32, shape);
  const Backend sum = tensor(kFirstVirtual + 1, DType::Float32, shape);
  const Backend biased = epilogue.relu ? tensor(kFirstVirtual + 2, DType::Float32, shape) : result;
  std::vector<Backend> operations{convolution(call, product),
                                  pointwise(kAdd, product, sum, &residual, epilogue.residual ? 1 : 0),
                                  pointwise(kAdd, sum, biased, &bias)};
  if (epilogue.relu) operations.push_back(pointwise(kRelu, biased, result, nullptr));
  return operations;
}

std::vector<Handle> handles_of(const std::vector<Backend>& descriptors) {
  std::vector<Handle> handles(descriptors.size());
  std::transform(descriptors.begin(), descriptors.end(), handles.begin(), std::mem_fn(&Backend::handle));
  return handles;
}

// Leaves out the engines that lose precision, spread a NaN, vary from run to run, or take long to compile.
bool is_acceptable(const Backend& configuration, DType dtype) {
  constexpr int kItsEngine = 300, kNumericalNotes = 1303, kBehaviorNotes = 1305;
  constexpr int kTensorCores = 0, kDownConverts = 1, kWinograd = 5, kCompiles = 0;
  const Backend engine(kEngine);
  Handle handle = engine.handle();
  if (configuration.get(kItsEngine, kAsDescriptor, 1, static_cast<void*>(&handle)) == 0) return false;
  const auto has_note = [&](int attribute, int type, int lowest, int highest) {
    std::array<int, 32> notes{};
    const int64_t count = engine.get(attribute, type, notes.size(), notes.data());
    return std::any_of(notes.begin(), notes.begin() + count,
                       [&](int note) { return note >= lowest && note <= highest; });
  };
  const bool is_exact = dtype == DType::Float32 && !tf32_is_requested();
  return !has_note(kNumericalNotes, kAsNumericalNote, is_exact ? kTensorCores : kDownConverts, kWinograd) &&
         !has_note(kBehaviorNotes, kAsBehaviorNote, kCompiles, kCompiles);
}

}  // namespace

// The plans for one convolution, in cuDNN's order of promise. Each is made when it is first asked for.
class ConvolutionPlans::Engines {
 public:
  struct Built {
    Backend plan;
    int64_t workspace;
  };

  Engines(const ConvolutionCall& call, Handle library)
      : library_(library), dtype_(call.x.dtype), operations_(operations_of(call)) {
    constexpr int kLibrary = 800, kList = 801;
    const std::vector<Handle> handles = handles_of(operations_);
    graph_.set(kLibrary, kAsHandle, library).set_array(kList, kAsDescriptor, handles.size(), handles.data());
    if (!graph_.try_finish()) return;
    // The fallbacks take any problem, slowly. A fused call has the plain one to fall back on.
    if (!call.epilogue.bias) modes_.push_back(kFallback);
    modes_.push_back(kRanked);
  }

  const Built* find(size_t rank) {
    while (built_.size() <= rank) {
      if (next_ < configurations_.size()) {
        build(configurations_[next_++]);
      } else if (built_.empty() && !modes_.empty()) {
        ask_heuristic(modes_.back());
        modes_.pop_back();
      } else {
        return nullptr;
      }
    }
    return &built_[rank];
  }

 private:
  void ask_heuristic(int mode) {
    constexpr int kMode = 200, kGraph = 201, kResults = 202;
    Backend heuristic(kHeuristic);
    if (!heuristic.set(kGraph, graph_).set(kMode, kAsHeuristicMode, mode).try_finish()) return;
    std::vector<Backend> found;
    for (int64_t i = heuristic.get(kResults, kAsDescriptor, 0, nullptr); i > 0; --i)
      found.emplace_back(kConfiguration);
    std::vector<Handle> handles = handles_of(found);
    const int64_t count =
        heuristic.get(kResults, kAsDescriptor, handles.size(), static_cast<void*>(handles.data()));
    configurations_.insert(configurations_.end(), found.begin(),
                           found.begin() + std::min(count, std::ssize(found)));
  }

  void build(const Backend& configuration) {
    constexpr int kLibrary = 400, kItsConfiguration = 401, kWorkspace = 402;
    if (!is_acceptable(configuration, dtype_)) return;
    Backend plan(kPlan);
    if (!plan.set(kLibrary, kAsHandle, library_).set(kItsConfiguration, configuration).try_finish()) return;
    int64_t workspace = 0;
    plan.get(kWorkspace, kAsInt64, 1, &workspace);
    if (built_.empty() || workspace <= kMostWorkspace) built_.push_back({plan, workspace});
  }

  Handle library_;
  DType dtype_;
  std::vector<Backend> operations_;
  Backend graph_{kOperations};
  std::vector<int> modes_;  // not yet asked, the next one last
  std::vector<Backend> configurations_;
  size_t next_ = 0;
  std::vector<Built> built_;
};

std::string signature(const ConvolutionCall& call) {
  return str("convolution ", call.x.dtype, call.x.shape, call.weight.shape, call.result.shape, call.strides,
             call.dilations, call.pads, call.is_transposed, call.epilogue.bias.has_value(),
             call.epilogue.residual.has_value(), call.epilogue.relu, tf32_is_requested());
}

bool ConvolutionPlans::enqueue(const ConvolutionCall& call, int algorithm, const LaunchSite& site) {
  constexpr int kIds = 1000, kPointers = 1001, kWorkspace = 1003;
  Handle library = site.context.cudnn_handle();
  check_cudnn(cudnn().cudnnSetStream(library, site.stream), "convolve");
  std::shared_ptr<Engines>& engines = by_signature_[signature(call)];
  if (!engines) engines = std::make_shared<Engines>(call, library);
  const Engines::Built* built = engines->find(algorithm);
  if (!built) return false;

  Ints ids{kX, kWeight, kResult};
  std::vector<void*> pointers{site.address(call.x), site.address(call.weight), site.address(call.result)};
  if (call.epilogue.bias) {
    ids.push_back(kResidual);
    pointers.push_back(site.address(call.epilogue.residual.value_or(call.result)));
    ids.push_back(kBias);
    pointers.push_back(site.address(*call.epilogue.bias));
  }
  const Backend addresses = Backend(kAddresses)
                                .set(kIds, ids)
                                .set_array(kPointers, kAsPointer, pointers.size(), pointers.data())
                                .set(kWorkspace, kAsPointer, site.workspace(built->workspace))
                                .finish();
  check_cudnn(cudnn().cudnnBackendExecute(library, built->plan.handle(), addresses.handle()), "convolve");
  return true;
}

}  // namespace mg::cuda
