import CMPSGraph
import Foundation

/// What every function throws for bad input or a failed device.
public struct GraphError: Error, CustomStringConvertible, LocalizedError {
  public enum Kind: Int32, Sendable {
    // In the order of the C API's statuses.
    case usage = 1
    case shape, dtype, bounds, format, unsupported, outOfMemory, device
  }

  public let kind: Kind
  public let description: String
  public var errorDescription: String? { description }
}

func check(_ status: mpsg_status) throws {
  guard let kind = GraphError.Kind(rawValue: status) else { return }
  // The message starts with the name of a C function, which the caller never saw.
  let message = String(cString: mpsg_last_error()).trimmingPrefix(#/mpsg_\w+: /#)
  throw GraphError(kind: kind, description: String(message))
}

/// The handle that a C call makes.
func newHandle(_ call: (UnsafeMutablePointer<OpaquePointer?>) throws -> mpsg_status) throws -> OpaquePointer {
  var handle: OpaquePointer?
  try check(call(&handle))
  return handle!
}

/// The list that a C call gives as a pointer and a count.
func list<Item>(
  _ call: (UnsafeMutablePointer<UnsafePointer<Item>?>, UnsafeMutablePointer<Int>) -> mpsg_status
) throws -> [Item] {
  var (items, count): (UnsafePointer<Item>?, Int) = (nil, 0)
  try check(call(&items, &count))
  return Array(UnsafeBufferPointer(start: items, count: count))
}

/// Keeps C copies of strings and arrays for the length of a call that takes them inside structs.
final class Borrowed {
  private var allocations: [UnsafeRawPointer] = []

  static func during<Result>(_ call: (Borrowed) throws -> Result) rethrows -> Result {
    let borrowed = Borrowed()
    defer { borrowed.allocations.forEach { $0.deallocate() } }
    return try call(borrowed)
  }

  func copy<Item: BitwiseCopyable>(_ items: some Collection<Item>) -> UnsafePointer<Item>? {
    let memory = UnsafeMutableBufferPointer<Item>.allocate(capacity: items.count)
    _ = memory.initialize(fromContentsOf: items)
    allocations += [UnsafeRawPointer(memory.baseAddress)].compactMap { $0 }
    return UnsafePointer(memory.baseAddress)
  }

  func text(_ string: String?) -> UnsafePointer<CChar>? { string.flatMap { copy($0.utf8CString) } }
}

extension [Int] {
  var int64s: [Int64] { map(Int64.init) }
}
