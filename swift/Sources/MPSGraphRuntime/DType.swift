import CMPSGraph

/// The type of a tensor's elements. It prints as its name, such as `float32`.
public enum DType: Int32, CaseIterable, Sendable, CustomStringConvertible {
  // In the order of the C API's dtypes.
  case bool = 1
  case int8, int16, int32, int64, uint8, uint16, uint32, uint64, float16, bfloat16, float32, float64

  public var description: String {
    var name: UnsafePointer<CChar>?
    mpsg_dtype_name(rawValue, &name)
    return String(cString: name!)
  }

  /// The bytes in one element.
  public var itemSize: Int {
    var bytes = 0
    mpsg_dtype_size(rawValue, &bytes)
    return bytes
  }
}

extension DType? {
  var cValue: mpsg_dtype { self?.rawValue ?? mpsg_dtype(MPSG_NO_DTYPE) }
}

/// A Swift type that a tensor's elements can have. Swift has none for `bfloat16`.
public protocol Scalar: BitwiseCopyable, Sendable {
  static var dtype: DType { get }
}

extension Bool: Scalar { public static var dtype: DType { .bool } }
extension Int8: Scalar { public static var dtype: DType { .int8 } }
extension Int16: Scalar { public static var dtype: DType { .int16 } }
extension Int32: Scalar { public static var dtype: DType { .int32 } }
extension Int64: Scalar { public static var dtype: DType { .int64 } }
extension Int: Scalar { public static var dtype: DType { .int64 } }
extension UInt8: Scalar { public static var dtype: DType { .uint8 } }
extension UInt16: Scalar { public static var dtype: DType { .uint16 } }
extension UInt32: Scalar { public static var dtype: DType { .uint32 } }
extension UInt64: Scalar { public static var dtype: DType { .uint64 } }
extension Float: Scalar { public static var dtype: DType { .float32 } }
extension Double: Scalar { public static var dtype: DType { .float64 } }
#if !(os(macOS) && arch(x86_64))
  extension Float16: Scalar { public static var dtype: DType { .float16 } }
#endif
