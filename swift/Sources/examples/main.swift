// Runs the examples. Given a BERT-like model, also runs that and writes it for Core ML:
//
//   mpsgraph convert hf://Xenova/all-MiniLM-L6-v2/onnx/model.onnx minilm.mpsg
//   swift run -c release examples minilm.mpsg minilm.mlpackage
import Foundation
import MPSGraphRuntime

/// Dtypes, and the types of tensors, print their names.
func printTypes() throws {
  let graph = try Graph()
  print("dtype:", try graph.constant([Float(23)]).dtype)
  print("type:", try graph.placeholder(["batch", 3], .float16))
}

/// The new shape is computed inside the graph, from the shape of the feed.
func computedReshape() throws {
  let graph = try Graph()
  let x = try graph.placeholder(["batch", 6], .float32)
  try graph.setOutputs(["y": x.reshape([x.extent(axis: 0) * 2, 3])])
  let y = try graph.compile()(TensorData(zeros: [4, 6], dtype: .float32))[0]
  print("computed reshape:", y.shape)
}

/// `graph.arange` does this in one op.
func arangeByALoop() throws {
  let graph = try Graph()
  let length = try graph.placeholder([], .int32)
  let zeros = try graph.full(shape: [length], value: 0, dtype: .int32)
  let results = try graph.forLoop(length, initial: [zeros]) { i, values in
    [try values[0].updateSlice(update: i.astype(.int32).reshape([1]), starts: [i])]
  }
  try graph.setOutputs(["range": results[0]])
  let range = try graph.compile()(TensorData([Int32(9)], shape: []))[0]
  print("arange:", try range.elements(as: Int32.self))
}

/// The carried value gets longer in each iteration.
func growingLoop() throws {
  let graph = try Graph()
  let results = try graph.forLoop(4, initial: [graph.constant([-1])]) { i, values in
    [try .concat([values[0], (i * i).reshape([1])])]
  }
  try graph.setOutputs(["squares": results[0]])
  print("growing loop:", try graph.compile()()[0].elements(as: Int.self))
}

func useAModel(at model: URL, writing package: URL) async throws {
  let graph = try Graph(contentsOf: model)
  let results = try await graph.compile().run([
    "input_ids": TensorData([101, 7592, 2088, 102], shape: [1, 4]),
    "attention_mask": TensorData([1, 1, 1, 1], shape: [1, 4]),
    "token_type_ids": TensorData([0, 0, 0, 0], shape: [1, 4]),
  ])
  for (name, result) in results { print("\(name):", try result.elements(as: Float.self).prefix(6)) }
  try graph.saveCoreML(to: package)
}

let paths = CommandLine.arguments.dropFirst().map { URL(filePath: $0) }
do {
  try printTypes()
  try computedReshape()
  try arangeByALoop()
  try growingLoop()
  if paths.count == 2 { try await useAModel(at: paths[0], writing: paths[1]) }
} catch {
  print("error:", error)
  exit(1)
}
