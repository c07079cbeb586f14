import CMPSGraph
import Dispatch

/// A graph compiled for one device, and specialised to each input shape on first use. Tasks may share one.
///
/// Feeds have exactly the inputs' dtypes, in any layout and on any device.
public final class Executable: @unchecked Sendable {
  /// An input or an output.
  public struct Port: Hashable, Sendable {
    public let name: String
    public let type: TensorType
  }

  private let handle: OpaquePointer
  // Blocking calls stay off Swift's own threads. One queue submits and one waits, so a GPU always has work.
  private let submitting = DispatchQueue(label: "mpsgraph.submitting")
  private let waiting = DispatchQueue(label: "mpsgraph.waiting")
  public let inputs: [Port]
  public let outputs: [Port]
  public let device: String

  fileprivate init(owning handle: OpaquePointer) throws {
    func port(_ port: mpsg_port) -> Port { Port(name: String(cString: port.name), type: TensorType(port.type)) }
    var name: UnsafePointer<CChar>?
    mpsg_executable_device(handle, &name)
    self.handle = handle
    inputs = try list { mpsg_executable_inputs(handle, $0, $1) }.map(port)
    outputs = try list { mpsg_executable_outputs(handle, $0, $1) }.map(port)
    device = String(cString: name!)
  }

  deinit { mpsg_free(UnsafeRawPointer(handle)) }

  /// Runs, and returns when the results are finished. `out` gives the memory for any of the outputs.
  @discardableResult
  public func run(_ feeds: [String: TensorData], out: [String: TensorData] = [:]) throws -> [String: TensorData] {
    byName(try run(feeds: feeds.map { ($0, $1) }, slots: slots(out)))
  }

  /// The same, without blocking the caller's thread. Cancelling stops a run only before it is submitted.
  @discardableResult
  public func run(_ feeds: [String: TensorData], out: [String: TensorData] = [:]) async throws -> [String: TensorData] {
    try Task.checkCancellation()
    let slots = try slots(out)
    return try await withCheckedThrowingContinuation { continuation in
      submitting.async {
        let submitted = Result { try self.submit(feeds: feeds.map { ($0, $1) }, slots: slots) }
        self.waiting.async {
          continuation.resume(with: Result { self.byName(try submitted.get().finish(self.outputs.count)) })
        }
      }
    }
  }

  /// Takes the inputs and gives the outputs by position.
  public func callAsFunction(_ feeds: TensorData...) throws -> [TensorData] {
    try run(feeds: feeds.map { (nil, $0) }, slots: slots([:]))
  }

  private typealias Feeds = [(name: String?, data: TensorData)]

  private func run(feeds: Feeds, slots: [TensorData?]) throws -> [TensorData] {
    var results = slots.map { $0?.handle }
    try withFeeds(feeds) { try check(mpsg_executable_run(handle, $0, $0.count, &results, slots.count)) }
    return zip(slots, results).map { $0 ?? TensorData(owning: $1!) }
  }

  private func submit(feeds: Feeds, slots: [TensorData?]) throws -> SubmittedRun {
    defer { withExtendedLifetime(slots) {} }
    let out = slots.map { $0?.handle }
    return try withFeeds(feeds) { feeds in
      SubmittedRun(handle: try newHandle { mpsg_executable_submit(handle, feeds, feeds.count, out, out.count, $0) })
    }
  }

  private func withFeeds<Result>(_ feeds: Feeds, _ body: ([mpsg_feed]) throws -> Result) rethrows -> Result {
    defer { withExtendedLifetime((self, feeds)) {} }
    return try Borrowed.during { borrowed in
      try body(feeds.map { mpsg_feed(name: borrowed.text($0.name), data: $0.data.handle) })
    }
  }

  private func slots(_ out: [String: TensorData]) throws -> [TensorData?] {
    let names = outputs.map(\.name)
    if let unknown = out.keys.first(where: { !names.contains($0) }) {
      throw GraphError(kind: .usage, description: "there is no output '\(unknown)'; the outputs are \(names)")
    }
    return names.map { out[$0] }
  }

  // Swift counts some names as equal whose bytes differ, and a repeated key would trap.
  private func byName(_ results: [TensorData]) -> [String: TensorData] {
    Dictionary(zip(outputs.map(\.name), results)) { first, _ in first }
  }
}

private struct SubmittedRun: @unchecked Sendable {
  let handle: OpaquePointer

  func finish(_ outputCount: Int) throws -> [TensorData] {
    defer { mpsg_free(UnsafeRawPointer(handle)) }
    var results = [OpaquePointer?](repeating: nil, count: outputCount)
    try check(mpsg_run_wait(handle, &results, outputCount))
    return results.map { TensorData(owning: $0!) }
  }
}

extension Graph {
  /// Compiles a snapshot of the graph: later edits do not reach the executable.
  ///
  /// - Parameters:
  ///   - threads: For the CPU. By default, the available cores.
  ///   - precision: `float16` or `bfloat16`. Inputs and outputs keep their dtypes.
  ///   - strict: Refuse feeds and outputs that would need a copy.
  ///   - int8Activations: Let a product with quantised weights round its input to 8 bits.
  ///   - roundShapes: Round extents that keep changing up to a few sizes. By default, the device decides.
  public func compile(
    device: String? = nil, threads: Int? = nil, precision: DType? = nil, maxSpecializations: Int? = nil,
    strict: Bool = false, int8Activations: Bool = false, roundShapes: Bool? = nil
  ) throws -> Executable {
    defer { withExtendedLifetime(self) {} }
    return try Borrowed.during { borrowed in
      var options = mpsg_compile_options(
        device: borrowed.text(device), threads: Int32(clamping: threads ?? 0), precision: precision.cValue,
        max_specializations: Int64(maxSpecializations ?? 0), strict: strict, int8_activations: int8Activations,
        round_shapes: Int32(roundShapes.map { $0 ? MPSG_ALWAYS : MPSG_NEVER } ?? MPSG_AUTOMATIC))
      return try Executable(owning: newHandle { mpsg_compile(handle, &options, $0) })
    }
  }
}
