#include "metal/objects/interop.h"

#include <chrono>

#include <objc/runtime.h>

#include <algorithm>

#include "memory/stats.h"
#include "memory/views.h"
#include "metal/device.h"
#include "metal/graph/segment.h"
#include "metal/objects/tensors.h"
#include "metal/objects/views.h"
#include "metal/workarounds/workarounds.h"

namespace mg::metal {
namespace {

class Adopter {
 public:
  Adopter(MetalDevice& device, const AdoptOptions& options) : device_(device), options_(options) {}

  Adopted adopt(id object) {
    if ([object isKindOfClass:[MPSMatrix class]]) return matrix(object);
    if ([object isKindOfClass:[MPSVector class]]) return vector(object);
    if (options_.rank) fail(ErrorKind::Usage, "rank applies only to an MPSMatrix or an MPSVector");
    if ([object isKindOfClass:[MPSImage class]]) return images(@[ object ]);
    if ([object isKindOfClass:[NSArray class]]) return images(object);
    if ([object isKindOfClass:[MPSNDArray class]]) {
      return copy(to_tensor_data(static_cast<MPSNDArray*>(object)), "an MPSNDArray");
    }
    if ([object isKindOfClass:[MPSGraphTensorData class]]) return copy(object, "an MPSGraphTensorData");
    if ([object conformsToProtocol:@protocol(MTLBuffer)]) {
      const BufferPtr buffer = borrow(object);
      return {Adopted::Kind::Bytes, TensorData::dense(buffer, DType::UInt8, {buffer->size()})};
    }
    if (const std::optional<TensorLayout> layout = layout_of_tensor(object)) return tensor(*layout);
    fail(ErrorKind::DType, "cannot adopt a ", class_getName([object class]), ": expected an MTLBuffer, ",
         "MPSMatrix, MPSVector, MPSNDArray, MPSImage batch, MTLTensor or MPSGraphTensorData");
  }

 private:
  BufferPtr borrow(id<MTLBuffer> buffer) {
    return device_.import_handle((__bridge void*)buffer, options_.readonly, options_.owner);
  }

  // The layouts count from the buffer's start, and a matrix or a vector may lie further in.
  static TensorData shifted(const TensorData& view, NSUInteger offset) {
    return strided_view(view.buffer, view.dtype, view.shape, view.strides, static_cast<int64_t>(offset));
  }

  // Programs never bind `native`: nothing promises that it has the view's shape, or even its memory.
  static Adopted as_view(TensorData view, MPSGraphTensorData* native) {
    if (native) view.native = std::make_shared<MetalView>(native, false);
    return {Adopted::Kind::View, std::move(view)};
  }

  Adopted matrix(MPSMatrix* matrix) {
    MatrixLayout layout;
    layout.rows = static_cast<int64_t>(matrix.rows);
    layout.columns = static_cast<int64_t>(matrix.columns);
    layout.row_bytes = matrix.rowBytes;
    layout.matrices = static_cast<int64_t>(matrix.matrices);
    if (layout.matrices > 1) layout.matrix_bytes = matrix.matrixBytes;
    layout.rank = options_.rank;
    TensorData view =
        shifted(matrix_view(borrow(matrix.data), from_mps(matrix.dataType), layout), matrix.offset);
    return as_view(std::move(view), to_tensor_data(matrix, options_.rank));
  }

  Adopted vector(MPSVector* vector) {
    VectorLayout layout;
    layout.length = static_cast<int64_t>(vector.length);
    layout.vectors = static_cast<int64_t>(vector.vectors);
    if (layout.vectors > 1) layout.vector_bytes = vector.vectorBytes;
    layout.rank = options_.rank;
    TensorData view =
        shifted(vector_view(borrow(vector.data), from_mps(vector.dataType), layout), vector.offset);
    return as_view(std::move(view), to_tensor_data(vector, options_.rank));
  }

  Adopted images(NSArray* images) {
    MPSImage* first = images.firstObject;
    if (!first) fail(ErrorKind::Shape, "the image batch is empty");
    for (MPSImage* image in images) {
      if (![image isKindOfClass:[MPSImage class]]) fail(ErrorKind::DType, "a batch may hold only MPSImages");
      device_.require_same(image.device);
      if (image.width != first.width || image.height != first.height ||
          image.featureChannels != first.featureChannels ||
          image.featureChannelFormat != first.featureChannelFormat) {
        fail(ErrorKind::Shape, "the images of a batch must have one size and format");
      }
    }
    return copy(made([[MPSGraphTensorData alloc] initWithMPSImageBatch:images], "an image batch"),
                "an MPSImage");
  }

  Adopted tensor(const TensorLayout& tensor) {
    if (tensor.buffer) {
      return as_view(
          strided_view(borrow(tensor.buffer), tensor.dtype, tensor.shape, tensor.strides, tensor.offset),
          tensor.data);
    }
    if (!tensor.data) {
      fail(ErrorKind::Usage, "an MTLTensor without a buffer needs MTLTensorUsageMachineLearning");
    }
    Adopted adopted = copy(tensor.data, "an MTLTensor without a buffer");
    const Shape& shape = tensor.shape;
    const bool is_palindrome = std::equal(shape.begin(), shape.end(), std::reverse_iterator(shape.end()));
    if (is_palindrome ? tensor_data_starts_innermost(device_.object()) : adopted.data.shape != shape) {
      std::reverse(adopted.data.shape.begin(), adopted.data.shape.end());
      std::reverse(adopted.data.strides.begin(), adopted.data.strides.end());
    }
    return adopted;
  }

  Adopted copy(MPSGraphTensorData* data, const char* what) {
    if (!options_.may_copy) {
      fail(ErrorKind::Usage, "adopting ", what,
           " needs a copy, as Apple does not say where its elements lie; ",
           "adopt an MTLBuffer to share memory");
    }
    TensorData result = device_.copy_out(data);
    count_copy(result.nbytes());
    return {Adopted::Kind::Copy, std::move(result)};
  }

  MetalDevice& device_;
  const AdoptOptions& options_;
};

id make_object(const TensorData& view, ObjectKind kind) {
  if (kind == ObjectKind::Buffer) return buffer_of(view).object();
  if (kind == ObjectKind::Tensor || kind == ObjectKind::TensorCopy) {
    return new_tensor(view, kind == ObjectKind::Tensor);
  }
  if (!is_expressible(view)) {
    fail(ErrorKind::Unsupported, "no MPSNDArray can stand for ", view.dtype, view.shape, " with strides ",
         view.strides,
         ": it must be aligned, not empty, not float64, under 4 GiB, and have positive strides");
  }
  // Tensor data that is not backed by an array may copy when asked for one.
  if (kind == ObjectKind::Array) return made([to_tensor_data(to_array(view)) mpsndarray], "an MPSNDArray");
  const auto* own = dynamic_cast<const MetalView*>(view.native.get());
  return own ? own->data() : to_tensor_data(view);
}

NSURL* package_url(const std::string& path) {
  NSString* text = [NSString stringWithUTF8String:path.c_str()];
  if (!text) fail(ErrorKind::Usage, "the package's path must be UTF-8");
  return [NSURL fileURLWithPath:text];
}

}  // namespace

Adopted adopt(Device& device, std::span<void* const> objects, const AdoptOptions& options) {
  return guarded([&] {
    NSMutableArray* all = [NSMutableArray array];
    for (void* object : objects) {
      if (!object) fail(ErrorKind::Usage, "cannot adopt a null pointer");
      [all addObject:(__bridge id)object];
    }
    return Adopter(static_cast<MetalDevice&>(device), options).adopt(all.count == 1 ? all[0] : all);
  });
}

std::shared_ptr<void> object_for(const TensorData& view, ObjectKind kind) {
  struct Owner {
    BufferPtr memory;
    Held<id> object;
  };
  view.buffer->native_handle();  // keeps it out of the pool
  return guarded([&] {
    id object = make_object(view, kind);
    return std::shared_ptr<void>(std::make_shared<Owner>(Owner{view.buffer, Held<id>(object)}),
                                 (__bridge void*)object);
  });
}

PackageOrder write_package(Device& device, const Graph& graph, const std::string& path) {
  return guarded([&] {
    NSURL* location = package_url(path);
    // An app has none of our kernels, so the whole graph is one segment. It may run on any system.
    const Segment segment(static_cast<MetalDevice&>(device).object(), apply_workarounds(graph, {}));
    MPSGraphExecutableSerializationDescriptor* descriptor = [MPSGraphExecutableSerializationDescriptor new];
    descriptor.deploymentPlatform = MPSGraphDeploymentPlatformMacOS;
    descriptor.minimumDeploymentTarget = @"15.0.0";  // the default is the newest system
    [segment.executable() serializeToMPSGraphPackageAtURL:location descriptor:descriptor];
    return PackageOrder{segment.feeds(), segment.results()};
  });
}

std::vector<double> run_package(Device& device, const std::string& path, std::span<const TensorData> inputs,
                                std::span<const TensorData> outputs, int runs) {
  return guarded([&] {
    MPSGraphExecutable* executable =
        made([[MPSGraphExecutable alloc] initWithMPSGraphPackageAtURL:package_url(path)
                                                compilationDescriptor:compilation_descriptor()],
             "an executable for the package");
    NSArray<MPSGraphTensorData*>* fed = bind_all(inputs);
    NSArray<MPSGraphTensorData*>* results = bind_all(outputs);
    id<MTLCommandQueue> queue = static_cast<MetalDevice&>(device).queue().object();
    std::vector<double> seconds;
    while (std::ssize(seconds) < runs) {
      const auto start = std::chrono::steady_clock::now();
      guarded([&] {
        MPSCommandBuffer* commands =
            made([MPSCommandBuffer commandBufferFromCommandQueue:queue], "a command buffer");
        [executable encodeToCommandBuffer:commands
                              inputsArray:fed
                             resultsArray:results
                      executionDescriptor:nil];
        id<MTLCommandBuffer> last = commands.rootCommandBuffer;
        [commands commit];
        [last waitUntilCompleted];
        if (last.error)
          fail(ErrorKind::Device,
               "a Metal command buffer failed: ", to_text(last.error.localizedDescription));
      });
      seconds.push_back(std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
    }
    return seconds;
  });
}

void trim(Device& device) { static_cast<MetalDevice&>(device).trim(); }

}  // namespace mg::metal
