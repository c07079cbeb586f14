// Written by scripts/generate from the public C++ functions. Do not edit.
import CMPSGraph

extension Graph {
  public func full(shape: [any Extent], value: any Operand, dtype: DType? = nil) throws -> Tensor {
    try tensor { mpsg_full(self.handle, shape.cOperands, shape.count, value.cOperand, dtype.cValue, $0) }
  }
  public func arange(start: any Operand, stop: any Operand, step: any Operand = 1,
                     dtype: DType? = nil) throws -> Tensor {
    try tensor { mpsg_arange(self.handle, start.cOperand, stop.cOperand, step.cOperand, dtype.cValue, $0) }
  }
  public func linspace(start: any Operand, stop: any Operand, count: any Extent, dtype: DType,
                       endpoint: Bool = true) throws -> Tensor {
    try tensor { mpsg_linspace(self.handle, start.cOperand, stop.cOperand, count.cOperand, dtype.rawValue,
                               endpoint, $0) }
  }
  public func eye(rows: any Extent, columns: any Extent, diagonal: any Extent,
                  dtype: DType) throws -> Tensor {
    try tensor { mpsg_eye(self.handle, rows.cOperand, columns.cOperand, diagonal.cOperand, dtype.rawValue,
                          $0) }
  }
}

extension Tensor {
  public func abs() throws -> Tensor {
    try graph.tensor { mpsg_abs(self.handle, $0) }
  }
  public func acos() throws -> Tensor {
    try graph.tensor { mpsg_acos(self.handle, $0) }
  }
  public func acosh() throws -> Tensor {
    try graph.tensor { mpsg_acosh(self.handle, $0) }
  }
  public func asin() throws -> Tensor {
    try graph.tensor { mpsg_asin(self.handle, $0) }
  }
  public func asinh() throws -> Tensor {
    try graph.tensor { mpsg_asinh(self.handle, $0) }
  }
  public func atan() throws -> Tensor {
    try graph.tensor { mpsg_atan(self.handle, $0) }
  }
  public func atanh() throws -> Tensor {
    try graph.tensor { mpsg_atanh(self.handle, $0) }
  }
  public func bitwiseInvert() throws -> Tensor {
    try graph.tensor { mpsg_bitwise_invert(self.handle, $0) }
  }
  public func ceil() throws -> Tensor {
    try graph.tensor { mpsg_ceil(self.handle, $0) }
  }
  public func cos() throws -> Tensor {
    try graph.tensor { mpsg_cos(self.handle, $0) }
  }
  public func cosh() throws -> Tensor {
    try graph.tensor { mpsg_cosh(self.handle, $0) }
  }
  public func erf() throws -> Tensor {
    try graph.tensor { mpsg_erf(self.handle, $0) }
  }
  public func exp() throws -> Tensor {
    try graph.tensor { mpsg_exp(self.handle, $0) }
  }
  public func expm1() throws -> Tensor {
    try graph.tensor { mpsg_expm1(self.handle, $0) }
  }
  public func floor() throws -> Tensor {
    try graph.tensor { mpsg_floor(self.handle, $0) }
  }
  public func isfinite() throws -> Tensor {
    try graph.tensor { mpsg_isfinite(self.handle, $0) }
  }
  public func isinf() throws -> Tensor {
    try graph.tensor { mpsg_isinf(self.handle, $0) }
  }
  public func isnan() throws -> Tensor {
    try graph.tensor { mpsg_isnan(self.handle, $0) }
  }
  public func log() throws -> Tensor {
    try graph.tensor { mpsg_log(self.handle, $0) }
  }
  public func log10() throws -> Tensor {
    try graph.tensor { mpsg_log10(self.handle, $0) }
  }
  public func log1p() throws -> Tensor {
    try graph.tensor { mpsg_log1p(self.handle, $0) }
  }
  public func log2() throws -> Tensor {
    try graph.tensor { mpsg_log2(self.handle, $0) }
  }
  public func logicalNot() throws -> Tensor {
    try graph.tensor { mpsg_logical_not(self.handle, $0) }
  }
  public func negative() throws -> Tensor {
    try graph.tensor { mpsg_negative(self.handle, $0) }
  }
  public func positive() throws -> Tensor {
    try graph.tensor { mpsg_positive(self.handle, $0) }
  }
  public func reciprocal() throws -> Tensor {
    try graph.tensor { mpsg_reciprocal(self.handle, $0) }
  }
  public func round() throws -> Tensor {
    try graph.tensor { mpsg_round(self.handle, $0) }
  }
  public func sign() throws -> Tensor {
    try graph.tensor { mpsg_sign(self.handle, $0) }
  }
  public func signbit() throws -> Tensor {
    try graph.tensor { mpsg_signbit(self.handle, $0) }
  }
  public func sin() throws -> Tensor {
    try graph.tensor { mpsg_sin(self.handle, $0) }
  }
  public func sinh() throws -> Tensor {
    try graph.tensor { mpsg_sinh(self.handle, $0) }
  }
  public func sqrt() throws -> Tensor {
    try graph.tensor { mpsg_sqrt(self.handle, $0) }
  }
  public func square() throws -> Tensor {
    try graph.tensor { mpsg_square(self.handle, $0) }
  }
  public func tan() throws -> Tensor {
    try graph.tensor { mpsg_tan(self.handle, $0) }
  }
  public func tanh() throws -> Tensor {
    try graph.tensor { mpsg_tanh(self.handle, $0) }
  }
  public func trunc() throws -> Tensor {
    try graph.tensor { mpsg_trunc(self.handle, $0) }
  }
  public func add(_ b: any Operand) throws -> Tensor {
    try graph.tensor { mpsg_add(self.cOperand, b.cOperand, $0) }
  }
  public static func add(_ a: any Operand, _ b: any Operand) throws -> Tensor {
    try Graph.holding([a, b]).tensor { mpsg_add(a.cOperand, b.cOperand, $0) }
  }
  public func atan2(_ b: any Operand) throws -> Tensor {
    try graph.tensor { mpsg_atan2(self.cOperand, b.cOperand, $0) }
  }
  public static func atan2(_ a: any Operand, _ b: any Operand) throws -> Tensor {
    try Graph.holding([a, b]).tensor { mpsg_atan2(a.cOperand, b.cOperand, $0) }
  }
  public func bitwiseAnd(_ b: any Operand) throws -> Tensor {
    try graph.tensor { mpsg_bitwise_and(self.cOperand, b.cOperand, $0) }
  }
  public static func bitwiseAnd(_ a: any Operand, _ b: any Operand) throws -> Tensor {
    try Graph.holding([a, b]).tensor { mpsg_bitwise_and(a.cOperand, b.cOperand, $0) }
  }
  public func bitwiseLeftShift(_ b: any Operand) throws -> Tensor {
    try graph.tensor { mpsg_bitwise_left_shift(self.cOperand, b.cOperand, $0) }
  }
  public static func bitwiseLeftShift(_ a: any Operand, _ b: any Operand) throws -> Tensor {
    try Graph.holding([a, b]).tensor { mpsg_bitwise_left_shift(a.cOperand, b.cOperand, $0) }
  }
  public func bitwiseOr(_ b: any Operand) throws -> Tensor {
    try graph.tensor { mpsg_bitwise_or(self.cOperand, b.cOperand, $0) }
  }
  public static func bitwiseOr(_ a: any Operand, _ b: any Operand) throws -> Tensor {
    try Graph.holding([a, b]).tensor { mpsg_bitwise_or(a.cOperand, b.cOperand, $0) }
  }
  public func bitwiseRightShift(_ b: any Operand) throws -> Tensor {
    try graph.tensor { mpsg_bitwise_right_shift(self.cOperand, b.cOperand, $0) }
  }
  public static func bitwiseRightShift(_ a: any Operand, _ b: any Operand) throws -> Tensor {
    try Graph.holding([a, b]).tensor { mpsg_bitwise_right_shift(a.cOperand, b.cOperand, $0) }
  }
  public func bitwiseXor(_ b: any Operand) throws -> Tensor {
    try graph.tensor { mpsg_bitwise_xor(self.cOperand, b.cOperand, $0) }
  }
  public static func bitwiseXor(_ a: any Operand, _ b: any Operand) throws -> Tensor {
    try Graph.holding([a, b]).tensor { mpsg_bitwise_xor(a.cOperand, b.cOperand, $0) }
  }
  public func copysign(_ b: any Operand) throws -> Tensor {
    try graph.tensor { mpsg_copysign(self.cOperand, b.cOperand, $0) }
  }
  public static func copysign(_ a: any Operand, _ b: any Operand) throws -> Tensor {
    try Graph.holding([a, b]).tensor { mpsg_copysign(a.cOperand, b.cOperand, $0) }
  }
  public func divide(_ b: any Operand) throws -> Tensor {
    try graph.tensor { mpsg_divide(self.cOperand, b.cOperand, $0) }
  }
  public static func divide(_ a: any Operand, _ b: any Operand) throws -> Tensor {
    try Graph.holding([a, b]).tensor { mpsg_divide(a.cOperand, b.cOperand, $0) }
  }
  public func equal(_ b: any Operand) throws -> Tensor {
    try graph.tensor { mpsg_equal(self.cOperand, b.cOperand, $0) }
  }
  public static func equal(_ a: any Operand, _ b: any Operand) throws -> Tensor {
    try Graph.holding([a, b]).tensor { mpsg_equal(a.cOperand, b.cOperand, $0) }
  }
  public func floorDivide(_ b: any Operand) throws -> Tensor {
    try graph.tensor { mpsg_floor_divide(self.cOperand, b.cOperand, $0) }
  }
  public static func floorDivide(_ a: any Operand, _ b: any Operand) throws -> Tensor {
    try Graph.holding([a, b]).tensor { mpsg_floor_divide(a.cOperand, b.cOperand, $0) }
  }
  public func greater(_ b: any Operand) throws -> Tensor {
    try graph.tensor { mpsg_greater(self.cOperand, b.cOperand, $0) }
  }
  public static func greater(_ a: any Operand, _ b: any Operand) throws -> Tensor {
    try Graph.holding([a, b]).tensor { mpsg_greater(a.cOperand, b.cOperand, $0) }
  }
  public func greaterEqual(_ b: any Operand) throws -> Tensor {
    try graph.tensor { mpsg_greater_equal(self.cOperand, b.cOperand, $0) }
  }
  public static func greaterEqual(_ a: any Operand, _ b: any Operand) throws -> Tensor {
    try Graph.holding([a, b]).tensor { mpsg_greater_equal(a.cOperand, b.cOperand, $0) }
  }
  public func hypot(_ b: any Operand) throws -> Tensor {
    try graph.tensor { mpsg_hypot(self.cOperand, b.cOperand, $0) }
  }
  public static func hypot(_ a: any Operand, _ b: any Operand) throws -> Tensor {
    try Graph.holding([a, b]).tensor { mpsg_hypot(a.cOperand, b.cOperand, $0) }
  }
  public func less(_ b: any Operand) throws -> Tensor {
    try graph.tensor { mpsg_less(self.cOperand, b.cOperand, $0) }
  }
  public static func less(_ a: any Operand, _ b: any Operand) throws -> Tensor {
    try Graph.holding([a, b]).tensor { mpsg_less(a.cOperand, b.cOperand, $0) }
  }
  public func lessEqual(_ b: any Operand) throws -> Tensor {
    try graph.tensor { mpsg_less_equal(self.cOperand, b.cOperand, $0) }
  }
  public static func lessEqual(_ a: any Operand, _ b: any Operand) throws -> Tensor {
    try Graph.holding([a, b]).tensor { mpsg_less_equal(a.cOperand, b.cOperand, $0) }
  }
  public func logaddexp(_ b: any Operand) throws -> Tensor {
    try graph.tensor { mpsg_logaddexp(self.cOperand, b.cOperand, $0) }
  }
  public static func logaddexp(_ a: any Operand, _ b: any Operand) throws -> Tensor {
    try Graph.holding([a, b]).tensor { mpsg_logaddexp(a.cOperand, b.cOperand, $0) }
  }
  public func logicalAnd(_ b: any Operand) throws -> Tensor {
    try graph.tensor { mpsg_logical_and(self.cOperand, b.cOperand, $0) }
  }
  public static func logicalAnd(_ a: any Operand, _ b: any Operand) throws -> Tensor {
    try Graph.holding([a, b]).tensor { mpsg_logical_and(a.cOperand, b.cOperand, $0) }
  }
  public func logicalOr(_ b: any Operand) throws -> Tensor {
    try graph.tensor { mpsg_logical_or(self.cOperand, b.cOperand, $0) }
  }
  public static func logicalOr(_ a: any Operand, _ b: any Operand) throws -> Tensor {
    try Graph.holding([a, b]).tensor { mpsg_logical_or(a.cOperand, b.cOperand, $0) }
  }
  public func logicalXor(_ b: any Operand) throws -> Tensor {
    try graph.tensor { mpsg_logical_xor(self.cOperand, b.cOperand, $0) }
  }
  public static func logicalXor(_ a: any Operand, _ b: any Operand) throws -> Tensor {
    try Graph.holding([a, b]).tensor { mpsg_logical_xor(a.cOperand, b.cOperand, $0) }
  }
  public func maximum(_ b: any Operand) throws -> Tensor {
    try graph.tensor { mpsg_maximum(self.cOperand, b.cOperand, $0) }
  }
  public static func maximum(_ a: any Operand, _ b: any Operand) throws -> Tensor {
    try Graph.holding([a, b]).tensor { mpsg_maximum(a.cOperand, b.cOperand, $0) }
  }
  public func minimum(_ b: any Operand) throws -> Tensor {
    try graph.tensor { mpsg_minimum(self.cOperand, b.cOperand, $0) }
  }
  public static func minimum(_ a: any Operand, _ b: any Operand) throws -> Tensor {
    try Graph.holding([a, b]).tensor { mpsg_minimum(a.cOperand, b.cOperand, $0) }
  }
  public func multiply(_ b: any Operand) throws -> Tensor {
    try graph.tensor { mpsg_multiply(self.cOperand, b.cOperand, $0) }
  }
  public static func multiply(_ a: any Operand, _ b: any Operand) throws -> Tensor {
    try Graph.holding([a, b]).tensor { mpsg_multiply(a.cOperand, b.cOperand, $0) }
  }
  public func nextafter(_ b: any Operand) throws -> Tensor {
    try graph.tensor { mpsg_nextafter(self.cOperand, b.cOperand, $0) }
  }
  public static func nextafter(_ a: any Operand, _ b: any Operand) throws -> Tensor {
    try Graph.holding([a, b]).tensor { mpsg_nextafter(a.cOperand, b.cOperand, $0) }
  }
  public func notEqual(_ b: any Operand) throws -> Tensor {
    try graph.tensor { mpsg_not_equal(self.cOperand, b.cOperand, $0) }
  }
  public static func notEqual(_ a: any Operand, _ b: any Operand) throws -> Tensor {
    try Graph.holding([a, b]).tensor { mpsg_not_equal(a.cOperand, b.cOperand, $0) }
  }
  public func pow(_ b: any Operand) throws -> Tensor {
    try graph.tensor { mpsg_pow(self.cOperand, b.cOperand, $0) }
  }
  public static func pow(_ a: any Operand, _ b: any Operand) throws -> Tensor {
    try Graph.holding([a, b]).tensor { mpsg_pow(a.cOperand, b.cOperand, $0) }
  }
  public func remainder(_ b: any Operand) throws -> Tensor {
    try graph.tensor { mpsg_remainder(self.cOperand, b.cOperand, $0) }
  }
  public static func remainder(_ a: any Operand, _ b: any Operand) throws -> Tensor {
    try Graph.holding([a, b]).tensor { mpsg_remainder(a.cOperand, b.cOperand, $0) }
  }
  public func subtract(_ b: any Operand) throws -> Tensor {
    try graph.tensor { mpsg_subtract(self.cOperand, b.cOperand, $0) }
  }
  public static func subtract(_ a: any Operand, _ b: any Operand) throws -> Tensor {
    try Graph.holding([a, b]).tensor { mpsg_subtract(a.cOperand, b.cOperand, $0) }
  }
  public func `where`(_ a: any Operand, _ b: any Operand) throws -> Tensor {
    try graph.tensor { mpsg_where(self.handle, a.cOperand, b.cOperand, $0) }
  }
  /// Keeps x's dtype, unless x is an integer and a bound is a float.
  public func clip(low: (any Operand)? = nil, high: (any Operand)? = nil) throws -> Tensor {
    try graph.tensor { mpsg_clip(self.handle, cOptional(low), cOptional(high), $0) }
  }
  public func astype(_ dtype: DType) throws -> Tensor {
    try graph.tensor { mpsg_astype(self.handle, dtype.rawValue, $0) }
  }
  public func fullLike(_ value: any Operand, dtype: DType? = nil) throws -> Tensor {
    try graph.tensor { mpsg_full_like(self.handle, value.cOperand, dtype.cValue, $0) }
  }
  public func tril(diagonal: any Extent = 0) throws -> Tensor {
    try graph.tensor { mpsg_tril(self.handle, diagonal.cOperand, $0) }
  }
  public func triu(diagonal: any Extent = 0) throws -> Tensor {
    try graph.tensor { mpsg_triu(self.handle, diagonal.cOperand, $0) }
  }
  public func shapeTensor() throws -> Tensor {
    try graph.tensor { mpsg_shape(self.handle, $0) }
  }
  public func reshape(_ shape: [any Extent]) throws -> Tensor {
    try graph.tensor { mpsg_reshape(self.handle, shape.cOperands, shape.count, $0) }
  }
  /// The axes are positions in the result.
  public func expandDims(_ axes: [Int]) throws -> Tensor {
    try graph.tensor { mpsg_expand_dims(self.handle, axes.int64s, axes.count, $0) }
  }
  public func squeeze(_ axes: [Int]) throws -> Tensor {
    try graph.tensor { mpsg_squeeze(self.handle, axes.int64s, axes.count, $0) }
  }
  public func broadcastTo(_ shape: [any Extent]) throws -> Tensor {
    try graph.tensor { mpsg_broadcast_to(self.handle, shape.cOperands, shape.count, $0) }
  }
  public static func broadcastArrays(_ tensors: [Tensor]) throws -> [Tensor] {
    try Graph.holding(tensors).tensors { mpsg_broadcast_arrays(tensors.handles, tensors.count, $0) }
  }
  public func permuteDims(_ axes: [Int]) throws -> Tensor {
    try graph.tensor { mpsg_permute_dims(self.handle, axes.int64s, axes.count, $0) }
  }
  public func moveaxis(source: [Int], destination: [Int]) throws -> Tensor {
    try graph.tensor { mpsg_moveaxis(self.handle, source.int64s, source.count,
                                     destination.int64s, destination.count, $0) }
  }
  public func matrixTranspose() throws -> Tensor {
    try graph.tensor { mpsg_matrix_transpose(self.handle, $0) }
  }
  public static func stack(_ operands: [Tensor], axis: Int = 0) throws -> Tensor {
    try Graph.holding(operands).tensor { mpsg_stack(operands.handles, operands.count, Int64(axis), $0) }
  }
  public func unstack(axis: Int = 0) throws -> [Tensor] {
    try graph.tensors { mpsg_unstack(self.handle, Int64(axis), $0) }
  }
  public func flip(axes: [Int] = []) throws -> Tensor {
    try graph.tensor { mpsg_flip(self.handle, axes.int64s, axes.count, $0) }
  }
  public func roll(_ shifts: [any Extent], axes: [Int] = []) throws -> Tensor {
    try graph.tensor { mpsg_roll(self.handle, shifts.cOperands, shifts.count, axes.int64s, axes.count, $0) }
  }
  public func tile(_ repetitions: [any Extent]) throws -> Tensor {
    try graph.tensor { mpsg_tile(self.handle, repetitions.cOperands, repetitions.count, $0) }
  }
  /// Repeats each element, by one count or by a count for each.
  public func `repeat`(_ repeats: any Operand, axis: Int? = nil) throws -> Tensor {
    try graph.tensor { mpsg_repeat(self.handle, repeats.cOperand, cOptional(axis), $0) }
  }
  /// One entry per axis. The modes are NumPy's constant, edge, reflect, symmetric and wrap.
  public func pad(before: [any Extent], after: [any Extent], mode: String = "constant",
                  value: any Operand = 0) throws -> Tensor {
    try graph.tensor { mpsg_pad(self.handle, before.cOperands, before.count, after.cOperands, after.count,
                                mode, value.cOperand, $0) }
  }
  public func take(_ indices: Tensor, axis: Int? = nil) throws -> Tensor {
    try graph.tensor { mpsg_take(self.handle, indices.handle, cOptional(axis), $0) }
  }
  public func takeAlongAxis(_ indices: Tensor, axis: Int = -1) throws -> Tensor {
    try graph.tensor { mpsg_take_along_axis(self.handle, indices.handle, Int64(axis), $0) }
  }
  public func gatherNd(_ indices: Tensor, batchDims: Int = 0) throws -> Tensor {
    try graph.tensor { mpsg_gather_nd(self.handle, indices.handle, Int64(batchDims), $0) }
  }
  public func scatterNd(indices: Tensor, updates: any Operand, reduction: String = "none") throws -> Tensor {
    try graph.tensor { mpsg_scatter_nd(self.handle, indices.handle, updates.cOperand, reduction, $0) }
  }
  public func dynamicSlice(starts: [any Extent], sizes: [any Extent]) throws -> Tensor {
    try graph.tensor { mpsg_dynamic_slice(self.handle, starts.cOperands, starts.count,
                                          sizes.cOperands, sizes.count, $0) }
  }
  public func updateSlice(update: any Operand, starts: [any Extent]) throws -> Tensor {
    try graph.tensor { mpsg_update_slice(self.handle, update.cOperand, starts.cOperands, starts.count, $0) }
  }
  public func mean(axes: [Int] = [], keepdims: Bool = false) throws -> Tensor {
    try graph.tensor { mpsg_mean(self.handle, axes.int64s, axes.count, keepdims, $0) }
  }
  public func min(axes: [Int] = [], keepdims: Bool = false) throws -> Tensor {
    try graph.tensor { mpsg_min(self.handle, axes.int64s, axes.count, keepdims, $0) }
  }
  public func max(axes: [Int] = [], keepdims: Bool = false) throws -> Tensor {
    try graph.tensor { mpsg_max(self.handle, axes.int64s, axes.count, keepdims, $0) }
  }
  public func all(axes: [Int] = [], keepdims: Bool = false) throws -> Tensor {
    try graph.tensor { mpsg_all(self.handle, axes.int64s, axes.count, keepdims, $0) }
  }
  public func any(axes: [Int] = [], keepdims: Bool = false) throws -> Tensor {
    try graph.tensor { mpsg_any(self.handle, axes.int64s, axes.count, keepdims, $0) }
  }
  public func countNonzero(axes: [Int] = [], keepdims: Bool = false) throws -> Tensor {
    try graph.tensor { mpsg_count_nonzero(self.handle, axes.int64s, axes.count, keepdims, $0) }
  }
  public func variance(axes: [Int] = [], keepdims: Bool = false, correction: Double = 0) throws -> Tensor {
    try graph.tensor { mpsg_variance(self.handle, axes.int64s, axes.count, keepdims, correction, $0) }
  }
  public func standardDeviation(axes: [Int] = [], keepdims: Bool = false,
                                correction: Double = 0) throws -> Tensor {
    try graph.tensor { mpsg_standard_deviation(self.handle, axes.int64s, axes.count, keepdims, correction,
                                               $0) }
  }
  public func argmin(axis: Int? = nil, keepdims: Bool = false) throws -> Tensor {
    try graph.tensor { mpsg_argmin(self.handle, cOptional(axis), keepdims, $0) }
  }
  public func argmax(axis: Int? = nil, keepdims: Bool = false) throws -> Tensor {
    try graph.tensor { mpsg_argmax(self.handle, cOptional(axis), keepdims, $0) }
  }
  public func diff(axis: Int = -1, order: Int = 1, prepend: (any Operand)? = nil,
                   append: (any Operand)? = nil) throws -> Tensor {
    try graph.tensor { mpsg_diff(self.handle, Int64(axis), Int64(order), cOptional(prepend),
                                 cOptional(append), $0) }
  }
  /// Values, then indices.
  public func topK(_ k: any Extent, axis: Int = -1, largest: Bool = true) throws -> [Tensor] {
    try graph.tensors { mpsg_top_k(self.handle, k.cOperand, Int64(axis), largest, $0) }
  }
  public func argsort(axis: Int = -1, descending: Bool = false) throws -> Tensor {
    try graph.tensor { mpsg_argsort(self.handle, Int64(axis), descending, $0) }
  }
  public func sort(axis: Int = -1, descending: Bool = false) throws -> Tensor {
    try graph.tensor { mpsg_sort(self.handle, Int64(axis), descending, $0) }
  }
  public func nonzero() throws -> [Tensor] {
    try graph.tensors { mpsg_nonzero(self.handle, $0) }
  }
  /// Where each value would go in a sorted vector: before its equals, or with `right` after them.
  public func searchsorted(_ values: any Operand, right: Bool = false) throws -> Tensor {
    try graph.tensor { mpsg_searchsorted(self.cOperand, values.cOperand, right, $0) }
  }
  /// Where each value would go in a sorted vector: before its equals, or with `right` after them.
  public static func searchsorted(sorted: any Operand, values: any Operand,
                                  right: Bool = false) throws -> Tensor {
    try Graph.holding([sorted, values]).tensor { mpsg_searchsorted(sorted.cOperand, values.cOperand, right,
                                                                   $0) }
  }
  /// Sorted values, their first indices, the inverse indices, and counts.
  public func uniqueAll() throws -> [Tensor] {
    try graph.tensors { mpsg_unique_all(self.handle, $0) }
  }
  public func isin(_ members: any Operand) throws -> Tensor {
    try graph.tensor { mpsg_isin(self.cOperand, members.cOperand, $0) }
  }
  public static func isin(values: any Operand, members: any Operand) throws -> Tensor {
    try Graph.holding([values, members]).tensor { mpsg_isin(values.cOperand, members.cOperand, $0) }
  }
  public func vecdot(_ b: any Operand, axis: Int = -1) throws -> Tensor {
    try graph.tensor { mpsg_vecdot(self.cOperand, b.cOperand, Int64(axis), $0) }
  }
  public static func vecdot(_ a: any Operand, _ b: any Operand, axis: Int = -1) throws -> Tensor {
    try Graph.holding([a, b]).tensor { mpsg_vecdot(a.cOperand, b.cOperand, Int64(axis), $0) }
  }
  /// Contracts in the order that is estimated to cost least.
  public static func einsum(equation: String, operands: [Tensor]) throws -> Tensor {
    try Graph.holding(operands).tensor { mpsg_einsum(equation, operands.handles, operands.count, $0) }
  }
  public static func concat(_ tensors: [Tensor], axis: Int = 0) throws -> Tensor {
    try Graph.holding(tensors).tensor { mpsg_concat(tensors.handles, tensors.count, Int64(axis), $0) }
  }
  /// Python's x[start:stop:step] on one axis.
  public func slice(axis: Int, start: any Extent, stop: any Extent, step: any Extent = 1) throws -> Tensor {
    try graph.tensor { mpsg_slice(self.handle, Int64(axis), start.cOperand, stop.cOperand, step.cOperand,
                                  $0) }
  }
  public func sum(axes: [Int] = [], keepdims: Bool = false) throws -> Tensor {
    try graph.tensor { mpsg_sum(self.handle, axes.int64s, axes.count, keepdims, $0) }
  }
  public func prod(axes: [Int] = [], keepdims: Bool = false) throws -> Tensor {
    try graph.tensor { mpsg_prod(self.handle, axes.int64s, axes.count, keepdims, $0) }
  }
  public func cumulativeSum(axis: Int? = nil) throws -> Tensor {
    try graph.tensor { mpsg_cumulative_sum(self.handle, cOptional(axis), $0) }
  }
  public func cumulativeProd(axis: Int? = nil) throws -> Tensor {
    try graph.tensor { mpsg_cumulative_prod(self.handle, cOptional(axis), $0) }
  }
  public func matmul(_ b: Tensor) throws -> Tensor {
    try graph.tensor { mpsg_matmul(self.handle, b.handle, $0) }
  }
  public func tensordot(_ b: Tensor, aAxes: [Int], bAxes: [Int]) throws -> Tensor {
    try graph.tensor { mpsg_tensordot(self.handle, b.handle, aAxes.int64s, aAxes.count,
                                      bAxes.int64s, bAxes.count, $0) }
  }
  /// The extent of one axis, as an int64 of rank 0.
  public func extent(axis: Int) throws -> Tensor {
    try graph.tensor { mpsg_extent(self.handle, Int64(axis), $0) }
  }
  public func relu() throws -> Tensor {
    try graph.tensor { mpsg_nn_relu(self.handle, $0) }
  }
  public func leakyRelu(slope: Double = 0.01) throws -> Tensor {
    try graph.tensor { mpsg_nn_leaky_relu(self.handle, slope, $0) }
  }
  public func elu(alpha: Double = 1) throws -> Tensor {
    try graph.tensor { mpsg_nn_elu(self.handle, alpha, $0) }
  }
  public func gelu(approximate: Bool = false) throws -> Tensor {
    try graph.tensor { mpsg_nn_gelu(self.handle, approximate, $0) }
  }
  public func silu() throws -> Tensor {
    try graph.tensor { mpsg_nn_silu(self.handle, $0) }
  }
  public func softplus(beta: Double = 1, threshold: Double = 20) throws -> Tensor {
    try graph.tensor { mpsg_nn_softplus(self.handle, beta, threshold, $0) }
  }
  public func mish() throws -> Tensor {
    try graph.tensor { mpsg_nn_mish(self.handle, $0) }
  }
  public func hardsigmoid() throws -> Tensor {
    try graph.tensor { mpsg_nn_hardsigmoid(self.handle, $0) }
  }
  public func hardswish() throws -> Tensor {
    try graph.tensor { mpsg_nn_hardswish(self.handle, $0) }
  }
  public func softmax(axis: Int = -1) throws -> Tensor {
    try graph.tensor { mpsg_nn_softmax(self.handle, Int64(axis), $0) }
  }
  public func logSoftmax(axis: Int = -1) throws -> Tensor {
    try graph.tensor { mpsg_nn_log_softmax(self.handle, Int64(axis), $0) }
  }
  public func embedding(_ weight: Tensor) throws -> Tensor {
    try graph.tensor { mpsg_nn_embedding(self.handle, weight.handle, $0) }
  }
  /// (decoded - zero_points) * scales + biases, for rows of bytes in a packed format such as "u4" or
  /// "gguf:q4_k". Each of the three has rank 0, or one value for each block of a row. Absent ones change
  /// nothing.
  public func dequantize(_ format: String, scales: Tensor? = nil, zeroPoints: Tensor? = nil,
                         biases: Tensor? = nil, blockSize: Int? = nil,
                         dtype: DType = .float32) throws -> Tensor {
    try graph.tensor { mpsg_nn_dequantize(self.handle, format, scales?.handle, zeroPoints?.handle,
                                          biases?.handle, cOptional(blockSize), dtype.rawValue, $0) }
  }
  /// These two normalise the last `axis_count` axes.
  public func layerNorm(axisCount: Int, weight: Tensor? = nil, bias: Tensor? = nil,
                        epsilon: Double = 1e-5) throws -> Tensor {
    try graph.tensor { mpsg_nn_layer_norm(self.handle, Int64(axisCount), weight?.handle, bias?.handle,
                                          epsilon, $0) }
  }
  public func rmsNorm(axisCount: Int, weight: Tensor? = nil, epsilon: Double) throws -> Tensor {
    try graph.tensor { mpsg_nn_rms_norm(self.handle, Int64(axisCount), weight?.handle, epsilon, $0) }
  }
  public func groupNorm(groups: Int, weight: Tensor? = nil, bias: Tensor? = nil,
                        epsilon: Double = 1e-5) throws -> Tensor {
    try graph.tensor { mpsg_nn_group_norm(self.handle, Int64(groups), weight?.handle, bias?.handle, epsilon,
                                          $0) }
  }
  /// Uses the batch's own statistics when there is no mean and no variance.
  public func batchNorm(mean: Tensor? = nil, variance: Tensor? = nil, weight: Tensor? = nil,
                        bias: Tensor? = nil, epsilon: Double = 1e-5) throws -> Tensor {
    try graph.tensor { mpsg_nn_batch_norm(self.handle, mean?.handle, variance?.handle, weight?.handle,
                                          bias?.handle, epsilon, $0) }
  }
  /// Attention of [batch, heads, queries, features] over a cache of [pages, key heads, page size, features],
  /// which keeps its dtype. Query i of sequence b sees the keys from starts[b, i] to ends[b, i] - 1, and key j
  /// lies in page pages[b, j / page size]. Without `pages`, sequence b has page b. A sink is one more logit for
  /// a head.
  public func cachedAttention(keys: Tensor, values: Tensor, ends: Tensor, starts: Tensor? = nil,
                              pages: Tensor? = nil, mask: Tensor? = nil, sinks: Tensor? = nil,
                              scale: Double? = nil, softcap: Double = 0) throws -> Tensor {
    try graph.tensor { mpsg_nn_cached_attention(self.handle, keys.handle, values.handle, ends.handle,
                                                starts?.handle, pages?.handle, mask?.handle, sinks?.handle,
                                                cOptional(scale), softcap, $0) }
  }
  public func sigmoid() throws -> Tensor {
    try graph.tensor { mpsg_nn_sigmoid(self.handle, $0) }
  }
  public func linear(_ weight: Tensor, bias: Tensor? = nil) throws -> Tensor {
    try graph.tensor { mpsg_nn_linear(self.handle, weight.handle, bias?.handle, $0) }
  }
  public func scaledDotProductAttention(key: Tensor, value: Tensor, mask: Tensor? = nil,
                                        isCausal: Bool = false, scale: Double? = nil,
                                        enableGqa: Bool = false) throws -> Tensor {
    try graph.tensor { mpsg_nn_scaled_dot_product_attention(self.handle, key.handle, value.handle,
                                                            mask?.handle, isCausal, cOptional(scale),
                                                            enableGqa, $0) }
  }
  /// On [batch, channels, 1 to 3 spatial axes]. A pool's strides default to its size.
  public func conv(_ weight: Tensor, bias: Tensor? = nil, strides: [Int] = [], padding: [Int] = [],
                   dilations: [Int] = [], groups: Int = 1) throws -> Tensor {
    try graph.tensor { mpsg_nn_conv(self.handle, weight.handle, bias?.handle, strides.int64s, strides.count,
                                    padding.int64s, padding.count, dilations.int64s, dilations.count,
                                    Int64(groups), $0) }
  }
  public func convTranspose(_ weight: Tensor, bias: Tensor? = nil, strides: [Int] = [], padding: [Int] = [],
                            dilations: [Int] = [], outputPadding: [Int] = [],
                            groups: Int = 1) throws -> Tensor {
    try graph.tensor { mpsg_nn_conv_transpose(self.handle, weight.handle, bias?.handle,
                                              strides.int64s, strides.count, padding.int64s, padding.count,
                                              dilations.int64s, dilations.count,
                                              outputPadding.int64s, outputPadding.count, Int64(groups), $0) }
  }
  public func maxPool(_ size: [Int], strides: [Int] = [], padding: [Int] = [], dilations: [Int] = [],
                      ceilMode: Bool = false) throws -> Tensor {
    try graph.tensor { mpsg_nn_max_pool(self.handle, size.int64s, size.count, strides.int64s, strides.count,
                                        padding.int64s, padding.count, dilations.int64s, dilations.count,
                                        ceilMode, $0) }
  }
  /// Where the first maximum of each window is, in the flattened spatial axes.
  public func maxPoolIndices(_ size: [Int], strides: [Int] = [], padding: [Int] = [], dilations: [Int] = [],
                             ceilMode: Bool = false) throws -> Tensor {
    try graph.tensor { mpsg_nn_max_pool_indices(self.handle, size.int64s, size.count,
                                                strides.int64s, strides.count, padding.int64s, padding.count,
                                                dilations.int64s, dilations.count, ceilMode, $0) }
  }
  public func avgPool(_ size: [Int], strides: [Int] = [], padding: [Int] = [], dilations: [Int] = [],
                      ceilMode: Bool = false, countIncludePad: Bool = true) throws -> Tensor {
    try graph.tensor { mpsg_nn_avg_pool(self.handle, size.int64s, size.count, strides.int64s, strides.count,
                                        padding.int64s, padding.count, dilations.int64s, dilations.count,
                                        ceilMode, countIncludePad, $0) }
  }
  public func interpolate(_ size: [any Extent], mode: String = "nearest",
                          alignCorners: Bool = false) throws -> Tensor {
    try graph.tensor { mpsg_nn_interpolate(self.handle, size.cOperands, size.count, mode, alignCorners, $0) }
  }
}
