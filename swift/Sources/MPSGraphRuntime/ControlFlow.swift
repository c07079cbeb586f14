import CMPSGraph

// A closure may use any earlier tensor, and may be called more than once while the graph is built. A predicate
// or count has one element. A carried value keeps its dtype and rank, but its shape may change.
extension Graph {
  public func cond(_ predicate: Tensor, then ifTrue: () throws -> [Tensor], else ifFalse: () throws -> [Tensor])
    throws -> [Tensor]
  {
    try withRegions({ _ in try ifTrue() }, { _ in try ifFalse() }) { first, second, context, results in
      mpsg_cond(predicate.handle, first, second, context, results)
    }
  }

  public func whileLoop(
    _ initial: [Tensor], condition: ([Tensor]) throws -> Tensor, body: ([Tensor]) throws -> [Tensor]
  ) throws -> [Tensor] {
    try withRegions({ [try condition($0)] }, body) { first, second, context, results in
      mpsg_while_loop(first, second, context, initial.handles, initial.count, results)
    }
  }

  /// The body takes the iteration's number, and the carried values.
  public func forLoop(
    _ count: any Extent, initial: [Tensor], body: (Tensor, [Tensor]) throws -> [Tensor]
  ) throws -> [Tensor] {
    let iterations = try count as? Tensor ?? full(shape: [], value: count, dtype: .int64)
    return try withRegions({ try body($0[0], Array($0.dropFirst())) }, { $0 }) { first, _, context, results in
      mpsg_for_loop(iterations.handle, first, context, initial.handles, initial.count, results)
    }
  }

  /// Offers two closures to a C function as its callbacks, and throws what either of them throws.
  private func withRegions(
    _ first: Regions.Builder, _ second: Regions.Builder,
    _ function: (mpsg_callback, mpsg_callback, UnsafeMutableRawPointer, UnsafeMutablePointer<mpsg_tensors>)
      -> mpsg_status
  ) throws -> [Tensor] {
    try withoutActuallyEscaping(first) { first in
      try withoutActuallyEscaping(second) { second in
        let regions = Regions(graph: self, builders: [first, second])
        defer { withExtendedLifetime(regions) {} }
        do {
          return try tensors { results in
            function(
              { Regions.build(0, $0, $1, $2) }, { Regions.build(1, $0, $1, $2) },
              Unmanaged.passUnretained(regions).toOpaque(), results)
          }
        } catch {
          throw regions.error ?? error
        }
      }
    }
  }
}

private final class Regions {
  typealias Builder = ([Tensor]) throws -> [Tensor]

  let graph: Graph
  let builders: [Builder]
  var error: (any Error)?

  init(graph: Graph, builders: [Builder]) { (self.graph, self.builders) = (graph, builders) }

  static func build(
    _ index: Int, _ context: UnsafeMutableRawPointer?, _ arguments: mpsg_tensors, _ region: OpaquePointer?
  ) -> mpsg_status {
    let regions = Unmanaged<Regions>.fromOpaque(context!).takeUnretainedValue()
    do {
      for result in try regions.builders[index](regions.graph.tensors(in: arguments)) {
        try result.graph.call { mpsg_yield(region, result.handle) }
      }
      return mpsg_status(MPSG_OK)
    } catch {
      regions.error = error
      return mpsg_status(MPSG_USAGE_ERROR)
    }
  }
}
