import CMPSGraph
import Foundation

/// A program of tensors. One task edits a graph at a time.
public final class Graph {
  let handle: OpaquePointer

  private init(owning handle: OpaquePointer) { self.handle = handle }
  deinit { mpsg_free(UnsafeRawPointer(handle)) }

  public convenience init() throws { self.init(owning: try newHandle(mpsg_graph_new)) }

  /// Opens an `.mpsg` file, whose weights are mapped. `mpsgraph convert` makes one from an ONNX model.
  public convenience init(contentsOf url: URL) throws {
    self.init(owning: try newHandle { mpsg_graph_load(try filePath(url), $0) })
  }

  /// Reads the text that `dump()` gives.
  public convenience init(parsing text: String) throws {
    self.init(owning: try newHandle { mpsg_graph_parse(text, text.utf8.count, $0) })
  }

  /// Writes an `.mpsg` file.
  public func save(to url: URL) throws { try call { mpsg_graph_save(handle, try filePath(url)) } }

  public func dump() throws -> String {
    var text: UnsafeMutablePointer<CChar>?
    try call { mpsg_graph_dump(handle, &text) }
    defer { free(text) }
    return String(cString: text!)
  }

  /// Adds an input. Without a name, the inputs are `input0`, `input1`, ...
  public func placeholder(_ shape: [Dim], _ dtype: DType, name: String? = nil) throws -> Tensor {
    try Borrowed.during { borrowed in
      let dims = shape.map { dim in
        switch dim {
        case .fixed(let size): mpsg_dim(size: Int64(size), name: nil)
        case .named(let name): mpsg_dim(size: Int64(MPSG_OPEN), name: borrowed.text(name))
        case .unknown: mpsg_dim(size: Int64(MPSG_OPEN), name: nil)
        }
      }
      return try tensor { mpsg_placeholder(handle, dims, dims.count, dtype.rawValue, name, $0) }
    }
  }

  /// Always a copy, since borrowed memory may not outlive the graph.
  public func constant(_ value: TensorData) throws -> Tensor {
    try withExtendedLifetime(value) { try tensor { mpsg_constant(handle, value.handle, $0) } }
  }

  /// By default it is a vector. An empty shape makes a scalar.
  public func constant<Element: Scalar>(_ elements: [Element], shape: [Int]? = nil) throws -> Tensor {
    try constant(TensorData(elements, shape: shape))
  }

  public func inputs() throws -> [(name: String, tensor: Tensor)] { try named(mpsg_graph_inputs) }
  public func outputs() throws -> [(name: String, tensor: Tensor)] { try named(mpsg_graph_outputs) }

  /// Takes a dictionary literal, and keeps its order: `["y": y, "z": z]`.
  public func setOutputs(_ outputs: KeyValuePairs<String, Tensor>) throws {
    try setOutputs(pairs: outputs.map { ($0, $1) })
  }

  public func setOutputs(pairs outputs: [(name: String, tensor: Tensor)]) throws {
    try Borrowed.during { borrowed in
      let named = outputs.map { mpsg_named_tensor(name: borrowed.text($0.name), tensor: $0.tensor.handle) }
      try call { mpsg_graph_set_outputs(handle, named, named.count) }
    }
  }

  /// Inlines this graph into that of the arguments, one per input, sharing its weights. Gives its outputs.
  public func callAsFunction(_ arguments: [Tensor]) throws -> [Tensor] {
    try withExtendedLifetime(self) {
      try Graph.holding(arguments).tensors { mpsg_graph_call(handle, arguments.handles, arguments.count, $0) }
    }
  }
}

// How the other files call the C API. The graph owns its tensors' handles, so it must outlast each call.
extension Graph {
  static func holding(_ operands: [any Operand]) throws -> Graph {
    for case let tensor as Tensor in operands { return tensor.graph }
    throw GraphError(kind: .usage, description: "at least one operand must be a Tensor")
  }

  func call(_ function: () throws -> mpsg_status) throws {
    try withExtendedLifetime(self) { try check(function()) }
  }

  func tensor(_ function: (UnsafeMutablePointer<OpaquePointer?>) -> mpsg_status) throws -> Tensor {
    Tensor(graph: self, handle: try withExtendedLifetime(self) { try newHandle(function) })
  }

  func tensors(_ function: (UnsafeMutablePointer<mpsg_tensors>) -> mpsg_status) throws -> [Tensor] {
    var results = mpsg_tensors()
    try call { function(&results) }
    return tensors(in: results)
  }

  func tensors(in list: mpsg_tensors) -> [Tensor] {
    UnsafeBufferPointer(start: list.items, count: list.count).map { Tensor(graph: self, handle: $0!) }
  }

  private func named(
    _ function: (OpaquePointer?, UnsafeMutablePointer<UnsafePointer<mpsg_named_tensor>?>?, UnsafeMutablePointer<Int>?)
      -> mpsg_status
  ) throws -> [(name: String, tensor: Tensor)] {
    try list { function(handle, $0, $1) }.map { (String(cString: $0.name), Tensor(graph: self, handle: $0.tensor)) }
  }
}

func filePath(_ url: URL) throws -> String {
  guard url.isFileURL else { throw GraphError(kind: .usage, description: "\(url) is not a file URL") }
  return url.path(percentEncoded: false)
}
