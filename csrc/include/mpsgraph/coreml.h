// Writing a graph as a Core ML program, for macOS 15 and iOS 18. It works on any operating system.
#pragma once

#include <map>

#include "mpsgraph/graph.h"

namespace mpsgraph::coreml {

// The extent of one axis of an input: a number, or a range.
struct Size {
  static constexpr int64_t kUnbounded = -1;

  // NOLINTNEXTLINE(google-explicit-constructor): `{1, 128}` is the point
  Size(std::integral auto extent) : lower(static_cast<int64_t>(extent)), upper(lower), preferred(lower) {}
  // Both bounds count. Core ML prepares the model for the preferred extent, by default the lowest above 0.
  static Size range(int64_t lower, int64_t upper, std::optional<int64_t> preferred = {}) {
    Size size(lower);
    size.upper = upper;
    size.preferred = preferred.value_or(lower > 0 ? lower : 1);
    return size;
  }

  int64_t lower;
  int64_t upper;
  int64_t preferred;
};

using Shape = std::vector<Size>;

struct Options {
  // By input: one shape, which may hold ranges, or up to 128 fixed ones, of which the first is the default.
  // An axis with a name follows other inputs' axes of that name. Any other flexible axis has no upper bound.
  std::map<std::string, std::vector<Shape>> shapes;
  std::optional<DType> precision;  // Float16; inputs and outputs keep their dtypes
};

// The file name under which a specification refers to its weights. For the key in
// `MLModelAsset(specification:blobMapping:)`, coremltools makes a file URL of the part after "@model_path/".
inline constexpr const char* kWeightsFileName = "@model_path/weights/weight.bin";

struct Program {
  std::string specification;  // the bytes of `model.mlmodel`
  std::string weights;        // the bytes of `weight.bin`
};

// Both throw one error of the kind `Unsupported` that lists all that Core ML cannot express.
Program serialize(const Graph& graph, const Options& options = {});
// Writes an `.mlpackage`. A package that is already there is replaced only once the new one is complete.
void save(const Graph& graph, const std::string& path, const Options& options = {});

}  // namespace mpsgraph::coreml
