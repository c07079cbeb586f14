import CMPSGraph

/// A tensor, or a number that takes its dtype from the tensors it meets. Do not add conformances.
public protocol Operand {
  /// For this package's own use.
  var cOperand: mpsg_operand { get }
}

/// A size, count or offset: an `Int`, or an integer tensor of one element.
public protocol Extent: Operand {}

extension Tensor: Extent { public var cOperand: mpsg_operand { mpsg_of(handle) } }
extension Int: Extent { public var cOperand: mpsg_operand { mpsg_int(Int64(self)) } }
extension Double: Operand { public var cOperand: mpsg_operand { mpsg_real(self) } }
extension Float: Operand { public var cOperand: mpsg_operand { mpsg_real(Double(self)) } }
extension Bool: Operand { public var cOperand: mpsg_operand { mpsg_bool(self) } }

func cOptional(_ operand: (any Operand)?) -> mpsg_operand { operand?.cOperand ?? mpsg_none() }

extension [any Extent] {
  var cOperands: [mpsg_operand] { map(\.cOperand) }
}

// The comparisons are elementwise, and so are spelt as those of Swift's SIMD types are.
extension Tensor {
  public static prefix func - (x: Tensor) throws -> Tensor { try x.negative() }

  public static func + (a: Tensor, b: any Operand) throws -> Tensor { try a.add(b) }
  public static func + (a: some Operand & Numeric, b: Tensor) throws -> Tensor { try .add(a, b) }

  public static func - (a: Tensor, b: any Operand) throws -> Tensor { try a.subtract(b) }
  public static func - (a: some Operand & Numeric, b: Tensor) throws -> Tensor { try .subtract(a, b) }

  public static func * (a: Tensor, b: any Operand) throws -> Tensor { try a.multiply(b) }
  public static func * (a: some Operand & Numeric, b: Tensor) throws -> Tensor { try .multiply(a, b) }

  public static func / (a: Tensor, b: any Operand) throws -> Tensor { try a.divide(b) }
  public static func / (a: some Operand & Numeric, b: Tensor) throws -> Tensor { try .divide(a, b) }

  public static func .== (a: Tensor, b: any Operand) throws -> Tensor { try a.equal(b) }
  public static func .== (a: some Operand & Numeric, b: Tensor) throws -> Tensor { try .equal(a, b) }

  public static func .!= (a: Tensor, b: any Operand) throws -> Tensor { try a.notEqual(b) }
  public static func .!= (a: some Operand & Numeric, b: Tensor) throws -> Tensor { try .notEqual(a, b) }

  public static func .< (a: Tensor, b: any Operand) throws -> Tensor { try a.less(b) }
  public static func .< (a: some Operand & Numeric, b: Tensor) throws -> Tensor { try .less(a, b) }

  public static func .<= (a: Tensor, b: any Operand) throws -> Tensor { try a.lessEqual(b) }
  public static func .<= (a: some Operand & Numeric, b: Tensor) throws -> Tensor { try .lessEqual(a, b) }

  public static func .> (a: Tensor, b: any Operand) throws -> Tensor { try a.greater(b) }
  public static func .> (a: some Operand & Numeric, b: Tensor) throws -> Tensor { try .greater(a, b) }

  public static func .>= (a: Tensor, b: any Operand) throws -> Tensor { try a.greaterEqual(b) }
  public static func .>= (a: some Operand & Numeric, b: Tensor) throws -> Tensor { try .greaterEqual(a, b) }
}
