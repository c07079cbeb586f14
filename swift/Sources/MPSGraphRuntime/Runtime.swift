import CMPSGraph

/// What belongs to the whole process.
public enum Runtime {
  /// Counters, for finding copies and leaks.
  public struct Statistics: Equatable, Sendable {
    /// Since the process started.
    public let bytesCopied: Int
    /// Live.
    public let bytesAllocated: Int
    /// Live graphs, tensors, data and executables.
    public let objects: Int
  }

  /// The names of this machine's devices, best first. Wherever a device is named, `nil` is the default one.
  public static func devices() throws -> [String] {
    try list(mpsg_devices).map { String(cString: $0!) }
  }

  public static func statistics() throws -> Statistics {
    var now = mpsg_statistics()
    try check(mpsg_stats(&now))
    return Statistics(
      bytesCopied: Int(now.bytes_copied), bytesAllocated: Int(now.bytes_allocated), objects: Int(now.handles))
  }
}
