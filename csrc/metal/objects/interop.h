// Exchanging live Apple objects with other native code. Plain C++: an object is an untyped pointer.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "device/device.h"

namespace mg::metal {

// In each function, `device` is the Metal device.

struct Adopted {
  enum class Kind : uint8_t {
    Bytes,  // of a whole MTLBuffer, which has no shape or dtype
    View,
    Copy,  // counted
  };
  Kind kind;
  TensorData data;
};

struct AdoptOptions {
  std::optional<int64_t> rank;  // for a matrix or a vector
  bool may_copy = true;
  bool readonly = false;
  std::shared_ptr<void> owner;  // lives as long as any view
};

// `objects` is one MTLBuffer, MPSMatrix, MPSVector, MPSNDArray, MTLTensor, MPSGraphTensorData or NSArray of
// MPSImages, or several MPSImages.
Adopted adopt(Device& device, std::span<void* const> objects, const AdoptOptions& options);

// The two kinds of MTLTensor are for the self-test, and take only what `new_tensor` does.
enum class ObjectKind : uint8_t { Buffer, Array, TensorData, Tensor, TensorCopy };

// An object over a view of the device's memory. The pointer retains it, and keeps the memory alive.
std::shared_ptr<void> object_for(const TensorData& view, ObjectKind kind);

// Which of the graph's inputs and outputs are at each position of the package's function.
struct PackageOrder {
  std::vector<size_t> inputs;
  std::vector<size_t> outputs;
};

// Writes a static graph, as a compiler would receive it, as an .mpsgraphpackage with its weights inside.
PackageOrder write_package(Device& device, const Graph& graph, const std::string& path);

// Loads a package as an app would and runs it, for the self-test. Nothing can check that the views, which are
// in the device's memory and which no other work uses, match its signature. Returns the seconds of each run:
// a bare loop that encodes, commits and waits.
std::vector<double> run_package(Device& device, const std::string& path, std::span<const TensorData> inputs,
                                std::span<const TensorData> outputs, int runs);

// Frees what the device keeps for reuse.
void trim(Device& device);

}  // namespace mg::metal
