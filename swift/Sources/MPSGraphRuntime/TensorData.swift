import CMPSGraph
import Foundation

#if canImport(Metal)
  import Metal
#endif

/// A strided view of memory on some device. Views share their memory, and keep it alive.
public final class TensorData: @unchecked Sendable, CustomStringConvertible {
  let handle: OpaquePointer
  public let dtype: DType
  public let shape: [Int]
  /// In bytes.
  public let strides: [Int]
  public let device: String

  /// The number of elements.
  public var count: Int { shape.contains(0) ? 0 : shape.reduce(1, *) }
  public var description: String { "\(dtype)\(shape) on \(device)" }

  init(owning handle: OpaquePointer) {
    var (layout, name): (mpsg_layout, UnsafePointer<CChar>?) = (mpsg_layout(), nil)
    mpsg_data_layout(handle, &layout)
    mpsg_data_device(handle, &name)
    self.handle = handle
    dtype = DType(rawValue: layout.dtype)!
    shape = UnsafeBufferPointer(start: layout.shape, count: layout.rank).map(Int.init)
    strides = UnsafeBufferPointer(start: layout.strides, count: layout.rank).map(Int.init)
    device = String(cString: name!)
  }

  deinit { mpsg_free(UnsafeRawPointer(handle)) }

  /// A copy of the elements, in row-major order, on the host. By default it is a vector.
  public convenience init<Element: Scalar>(_ elements: [Element], shape: [Int]? = nil) throws {
    let flat = TensorData(
      owning: try newHandle { mpsg_data_empty([Int64(elements.count)], 1, Element.dtype.rawValue, "cpu", $0) })
    try flat.withUnsafeMutableBytes { memory in elements.withUnsafeBytes(memory.copyMemory) }
    let shape = shape ?? [elements.count]
    self.init(owning: try flat.derived { mpsg_data_reshape($0, shape.int64s, shape.count, $1) })
  }

  public convenience init(zeros shape: [Int], dtype: DType, device: String? = nil) throws {
    self.init(owning: try newHandle { mpsg_data_zeros(shape.int64s, shape.count, dtype.rawValue, device, $0) })
  }

  /// Borrows host memory without a copy. `strides` and `offset` are in bytes.
  ///
  /// `deallocator` is called, on any thread, once nothing uses the memory. If this throws, it is never called.
  public convenience init(
    bytesNoCopy bytes: UnsafeMutableRawBufferPointer, dtype: DType, shape: [Int], strides: [Int]? = nil,
    offset: Int = 0, deallocator: @escaping @Sendable () -> Void
  ) throws {
    let loan = Unmanaged.passRetained(Loan(deallocator))
    var memory = mpsg_memory(
      address: bytes.baseAddress, size: bytes.count, offset: offset, writable: true,
      release: { Unmanaged<Loan>.fromOpaque($0!).takeRetainedValue().end() }, context: loan.toOpaque())
    let handle: OpaquePointer
    do {
      handle = try viewHandle(dtype, shape, strides) { mpsg_data_wrap(&memory, $0, $1) }
    } catch {
      loan.release()
      throw error
    }
    self.init(owning: handle)
  }

  /// A view if strides can express the shape, else a copy. One extent may be -1.
  public func reshaped(_ shape: [Int]) throws -> TensorData {
    TensorData(owning: try derived { mpsg_data_reshape($0, shape.int64s, shape.count, $1) })
  }

  public func transposed(_ axes: [Int]) throws -> TensorData {
    TensorData(owning: try derived { mpsg_data_transpose($0, axes.int64s, axes.count, $1) })
  }

  /// A view of `count` elements along an axis, from `start` on and `step` apart.
  public func sliced(axis: Int, start: Int, count: Int, step: Int = 1) throws -> TensorData {
    TensorData(
      owning: try derived { mpsg_data_slice($0, Int64(axis), Int64(start), Int64(count), Int64(step), $1) })
  }

  /// A view if the device can address the memory, else a copy.
  public func to(_ device: String) throws -> TensorData {
    TensorData(owning: try derived { mpsg_data_to($0, device, $1) })
  }

  /// Always a dense copy, on the same device.
  public func copy() throws -> TensorData { TensorData(owning: try derived(mpsg_data_copy)) }

  /// A copy in row-major order, from any device and layout. The type must be the data's.
  public func elements<Element: Scalar>(as type: Element.Type = Element.self) throws -> [Element] {
    // A broadcast view may stand for more elements than memory can hold, and Swift would trap.
    let dense = try strides.contains(0) ? copy() : self
    defer { withExtendedLifetime(dense) {} }
    return try Array(unsafeUninitializedCapacity: count) { memory, filled in
      try check(mpsg_data_read(dense.handle, type.dtype.rawValue, memory.baseAddress, count * dtype.itemSize))
      filled = count
    }
  }

  /// The memory itself, after pending work. The view must be dense, and visible to the host.
  public func withUnsafeBytes<Result>(_ body: (UnsafeRawBufferPointer) throws -> Result) throws -> Result {
    defer { withExtendedLifetime(self) {} }
    var (start, size): (UnsafeRawPointer?, Int) = (nil, 0)
    try check(mpsg_data_bytes(handle, &start, &size))
    return try body(UnsafeRawBufferPointer(start: start, count: size))
  }

  /// The same, for writing.
  public func withUnsafeMutableBytes<Result>(_ body: (UnsafeMutableRawBufferPointer) throws -> Result) throws
    -> Result
  {
    defer { withExtendedLifetime(self) {} }
    var (start, size): (UnsafeMutableRawPointer?, Int) = (nil, 0)
    try check(mpsg_data_mutable_bytes(handle, &start, &size))
    return try body(UnsafeMutableRawBufferPointer(start: start, count: size))
  }

  private func derived(_ call: (OpaquePointer?, UnsafeMutablePointer<OpaquePointer?>?) -> mpsg_status) throws
    -> OpaquePointer
  {
    try withExtendedLifetime(self) { try newHandle { call(handle, $0) } }
  }
}

#if canImport(Metal)
  extension TensorData {
    /// A view of a buffer of the `metal` device, which it retains. `strides` and `offset` are in bytes.
    public convenience init(
      buffer: any MTLBuffer, dtype: DType, shape: [Int], strides: [Int]? = nil, offset: Int = 0
    ) throws {
      defer { withExtendedLifetime(buffer) {} }
      let object = Unmanaged.passUnretained(buffer as AnyObject).toOpaque()
      self.init(owning: try viewHandle(dtype, shape, strides) { mpsg_data_wrap_metal(object, offset, $0, $1) })
    }

    /// The buffer of data on `metal`, and where its first element is, after pending work.
    ///
    /// Keep this object for as long as you use the buffer, since its memory is reused afterwards.
    public func metalBuffer() throws -> (buffer: any MTLBuffer, offset: Int) {
      defer { withExtendedLifetime(self) {} }
      var (object, offset): (UnsafeMutableRawPointer?, Int) = (nil, 0)
      try check(mpsg_data_metal_buffer(handle, &object, &offset))
      return (Unmanaged<AnyObject>.fromOpaque(object!).takeUnretainedValue() as! any MTLBuffer, offset)
    }
  }
#endif

private final class Loan {
  let end: @Sendable () -> Void
  init(_ end: @escaping @Sendable () -> Void) { self.end = end }
}

private func viewHandle(
  _ dtype: DType, _ shape: [Int], _ strides: [Int]?,
  wrap: (UnsafePointer<mpsg_layout>, UnsafeMutablePointer<OpaquePointer?>) -> mpsg_status
) throws -> OpaquePointer {
  if let strides, strides.count != shape.count {
    throw GraphError(kind: .shape, description: "the strides \(strides) do not fit the shape \(shape)")
  }
  return try Borrowed.during { borrowed in
    var layout = mpsg_layout(
      dtype: dtype.rawValue, shape: borrowed.copy(shape.int64s), rank: shape.count,
      strides: strides.flatMap { borrowed.copy($0.int64s) })
    return try newHandle { wrap(&layout, $0) }
  }
}
