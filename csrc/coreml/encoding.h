// The bytes of a Core ML model: its specification, which is a protobuf, and its file of weights.
#pragma once

#include <functional>
#include <map>

#include "coreml/input_shapes.h"
#include "coreml/mil.h"

namespace mg::coreml {

inline constexpr std::string_view kWeightsFileName = "@model_path/weights/weight.bin";

// Apple's blob storage. It shares the tensors' memory, so a mapped weight is never copied.
class WeightFile {
 public:
  // The offset that a specification names. Memory that is added twice is stored once.
  uint64_t add(const MilValue& constant);
  uint64_t size() const { return size_; }
  void write(const std::function<void(std::string_view)>& sink) const;

 private:
  static constexpr uint64_t kAlignment = 64;

  struct Blob {
    MilType type;
    TensorData data;
    uint64_t offset;
  };

  std::vector<Blob> blobs_;
  std::multimap<const std::byte*, size_t> by_address_;
  uint64_t size_ = kAlignment;
};

struct EncodedModel {
  std::string specification;
  WeightFile weights;
};

// An input or an output of the model.
struct ModelFeature {
  std::string name;  // in the graph
  ShapeChoices shapes;
};

// The features go with the body's parameters and results. They keep their names where Core ML allows.
EncodedModel encode_model(MilProgram& program, const MilBlock& body, const std::vector<ModelFeature>& inputs,
                          const std::vector<ModelFeature>& outputs);

}  // namespace mg::coreml
