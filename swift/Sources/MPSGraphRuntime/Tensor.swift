import CMPSGraph

/// The extent of an axis. Write it as a number, a name or `nil`: `["batch", 3, nil]`.
public enum Dim: Hashable, Sendable, CustomStringConvertible {
  case fixed(Int)
  /// Known when the graph runs, and equal wherever the name is.
  case named(String)
  /// Known when the graph runs.
  case unknown

  public var description: String {
    switch self {
    case .fixed(let size): "\(size)"
    case .named(let name): name
    case .unknown: "?"
    }
  }
}

extension Dim: ExpressibleByIntegerLiteral, ExpressibleByStringLiteral, ExpressibleByNilLiteral {
  public init(integerLiteral size: Int) { self = .fixed(size) }
  public init(stringLiteral name: String) { self = .named(name) }
  public init(nilLiteral: ()) { self = .unknown }
}

/// A dtype and a shape. It prints as `float32[batch, 3]`.
public struct TensorType: Hashable, Sendable, CustomStringConvertible {
  public let dtype: DType
  public let shape: [Dim]
  public var description: String { "\(dtype)\(shape)" }

  init(_ type: mpsg_type) {
    dtype = DType(rawValue: type.dtype)!
    shape = UnsafeBufferPointer(start: type.shape, count: type.rank).map { dim in
      dim.size != MPSG_OPEN ? .fixed(Int(dim.size)) : dim.name.map { .named(String(cString: $0)) } ?? .unknown
    }
  }
}

/// A value of a graph, which it keeps alive. Its methods add ops to that graph.
public struct Tensor: CustomStringConvertible {
  public let graph: Graph
  let handle: OpaquePointer

  public var type: TensorType {
    var type = mpsg_type()
    return withExtendedLifetime(graph) {
      mpsg_tensor_type(handle, &type)
      return TensorType(type)
    }
  }
  public var dtype: DType { type.dtype }
  public var shape: [Dim] { type.shape }
  public var rank: Int { shape.count }
  public var description: String { type.description }
}

extension [Tensor] {
  var handles: [OpaquePointer?] { map(\.handle) }
}
