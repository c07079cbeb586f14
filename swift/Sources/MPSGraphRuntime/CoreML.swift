import CMPSGraph
import Foundation

#if canImport(CoreML)
  import CoreML
#endif

/// How a graph is written for Core ML.
public struct CoreMLOptions: Sendable {
  /// The extent of one axis of an input: a number, or a range.
  public struct Size: Sendable, ExpressibleByIntegerLiteral {
    fileprivate var value: mpsg_coreml_size

    public init(_ extent: Int) { self = .range(extent, extent, preferred: extent) }
    public init(integerLiteral extent: Int) { self.init(extent) }
    private init(value: mpsg_coreml_size) { self.value = value }

    /// Both bounds count, and `nil` is no bound. Core ML prepares for the preferred extent, by default the lowest.
    public static func range(_ lower: Int, _ upper: Int?, preferred: Int? = nil) -> Size {
      Size(value: mpsg_coreml_size(lower: Int64(lower), upper: Int64(upper ?? MPSG_OPEN), preferred: Int64(preferred ?? 0)))
    }
  }

  /// By input: one shape, which may hold ranges, or several fixed ones. Other open extents have no upper bound.
  public var shapes: [String: [[Size]]]
  /// `float16` is what the Neural Engine needs. Inputs and outputs keep their dtypes.
  public var precision: DType?

  public init(shapes: [String: [[Size]]] = [:], precision: DType? = nil) {
    (self.shapes, self.precision) = (shapes, precision)
  }

  fileprivate func withCValue(_ body: (UnsafePointer<mpsg_coreml_options>) throws -> mpsg_status) rethrows
    -> mpsg_status
  {
    try Borrowed.during { borrowed in
      let listed = shapes.flatMap { input, shapes in
        shapes.map { mpsg_input_shape(input: borrowed.text(input), shape: borrowed.copy($0.map(\.value)), rank: $0.count) }
      }
      var options = mpsg_coreml_options(
        shapes: borrowed.copy(listed), shape_count: listed.count, precision: precision.cValue)
      return try body(&options)
    }
  }
}

/// An ML program in memory.
public struct CoreMLProgram: Sendable {
  /// Where the specification looks for its weights, from its own folder.
  public static let weightsPath = "weights/weight.bin"

  public let specification: Data
  public let weights: Data
}

extension Graph {
  /// Writes an `.mlpackage` folder.
  public func saveCoreML(to url: URL, options: CoreMLOptions = CoreMLOptions()) throws {
    try call { try options.withCValue { mpsg_coreml_save(handle, try filePath(url), $0) } }
  }

  /// The same, in memory.
  public func coreMLProgram(options: CoreMLOptions = CoreMLOptions()) throws -> CoreMLProgram {
    var (specification, weights): (OpaquePointer?, OpaquePointer?) = (nil, nil)
    try call { options.withCValue { mpsg_coreml_serialize(handle, $0, &specification, &weights) } }
    let parts = try [specification!, weights!].map(TensorData.init(owning:)).map { bytes in
      try bytes.withUnsafeMutableBytes { memory in
        guard let start = memory.baseAddress else { return Data() }
        return Data(bytesNoCopy: start, count: memory.count, deallocator: .custom { _, _ in _ = bytes })
      }
    }
    return CoreMLProgram(specification: parts[0], weights: parts[1])
  }
}

#if canImport(CoreML)
  extension CoreMLProgram {
    /// Loads the program from memory.
    public func load(configuration: MLModelConfiguration = MLModelConfiguration()) async throws -> sending MLModel {
      let asset = try MLModelAsset(
        specification: specification, blobMapping: [URL(fileURLWithPath: Self.weightsPath): weights])
      // The model is new, so nothing else refers to it.
      nonisolated(unsafe) let model = try await MLModel.load(asset: asset, configuration: configuration)
      return model
    }
  }

  extension Graph {
    /// Compiles the graph with Core ML, into a temporary `.mlmodelc` folder for `MLModel(contentsOf:)`.
    ///
    /// Move the folder to a lasting place, and later launches need not compile again.
    public func compileCoreML(options: CoreMLOptions = CoreMLOptions()) throws -> URL {
      let package = FileManager.default.temporaryDirectory.appending(path: "\(UUID()).mlpackage")
      try saveCoreML(to: package, options: options)
      defer { try? FileManager.default.removeItem(at: package) }
      return try MLModel.compileModel(at: package)
    }
  }
#endif
