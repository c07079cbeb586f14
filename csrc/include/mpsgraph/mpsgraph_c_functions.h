// Written by scripts/generate from the public C++ functions. Do not edit.
// clang-format off
//
// A part of mpsgraph_c.h. Each function is that of its name in the C++ API, with every argument given.
// An absent argument is null, an empty list, `mpsg_none()` or MPSG_NO_DTYPE. No axes means all of them.

mpsg_status mpsg_full(mpsg_graph* graph, const mpsg_operand* shape, size_t shape_count, mpsg_operand value,
                      mpsg_dtype dtype, mpsg_tensor** result);
// Usually step = 1.
mpsg_status mpsg_arange(mpsg_graph* graph, mpsg_operand start, mpsg_operand stop, mpsg_operand step,
                        mpsg_dtype dtype, mpsg_tensor** result);
mpsg_status mpsg_abs(const mpsg_tensor* x, mpsg_tensor** result);
mpsg_status mpsg_acos(const mpsg_tensor* x, mpsg_tensor** result);
mpsg_status mpsg_acosh(const mpsg_tensor* x, mpsg_tensor** result);
mpsg_status mpsg_asin(const mpsg_tensor* x, mpsg_tensor** result);
mpsg_status mpsg_asinh(const mpsg_tensor* x, mpsg_tensor** result);
mpsg_status mpsg_atan(const mpsg_tensor* x, mpsg_tensor** result);
mpsg_status mpsg_atanh(const mpsg_tensor* x, mpsg_tensor** result);
mpsg_status mpsg_bitwise_invert(const mpsg_tensor* x, mpsg_tensor** result);
mpsg_status mpsg_ceil(const mpsg_tensor* x, mpsg_tensor** result);
mpsg_status mpsg_cos(const mpsg_tensor* x, mpsg_tensor** result);
mpsg_status mpsg_cosh(const mpsg_tensor* x, mpsg_tensor** result);
mpsg_status mpsg_erf(const mpsg_tensor* x, mpsg_tensor** result);
mpsg_status mpsg_exp(const mpsg_tensor* x, mpsg_tensor** result);
mpsg_status mpsg_expm1(const mpsg_tensor* x, mpsg_tensor** result);
mpsg_status mpsg_floor(const mpsg_tensor* x, mpsg_tensor** result);
mpsg_status mpsg_isfinite(const mpsg_tensor* x, mpsg_tensor** result);
mpsg_status mpsg_isinf(const mpsg_tensor* x, mpsg_tensor** result);
mpsg_status mpsg_isnan(const mpsg_tensor* x, mpsg_tensor** result);
mpsg_status mpsg_log(const mpsg_tensor* x, mpsg_tensor** result);
mpsg_status mpsg_log10(const mpsg_tensor* x, mpsg_tensor** result);
mpsg_status mpsg_log1p(const mpsg_tensor* x, mpsg_tensor** result);
mpsg_status mpsg_log2(const mpsg_tensor* x, mpsg_tensor** result);
mpsg_status mpsg_logical_not(const mpsg_tensor* x, mpsg_tensor** result);
mpsg_status mpsg_negative(const mpsg_tensor* x, mpsg_tensor** result);
mpsg_status mpsg_positive(const mpsg_tensor* x, mpsg_tensor** result);
mpsg_status mpsg_reciprocal(const mpsg_tensor* x, mpsg_tensor** result);
mpsg_status mpsg_round(const mpsg_tensor* x, mpsg_tensor** result);
mpsg_status mpsg_sign(const mpsg_tensor* x, mpsg_tensor** result);
mpsg_status mpsg_signbit(const mpsg_tensor* x, mpsg_tensor** result);
mpsg_status mpsg_sin(const mpsg_tensor* x, mpsg_tensor** result);
mpsg_status mpsg_sinh(const mpsg_tensor* x, mpsg_tensor** result);
mpsg_status mpsg_sqrt(const mpsg_tensor* x, mpsg_tensor** result);
mpsg_status mpsg_square(const mpsg_tensor* x, mpsg_tensor** result);
mpsg_status mpsg_tan(const mpsg_tensor* x, mpsg_tensor** result);
mpsg_status mpsg_tanh(const mpsg_tensor* x, mpsg_tensor** result);
mpsg_status mpsg_trunc(const mpsg_tensor* x, mpsg_tensor** result);
mpsg_status mpsg_add(mpsg_operand a, mpsg_operand b, mpsg_tensor** result);
mpsg_status mpsg_atan2(mpsg_operand a, mpsg_operand b, mpsg_tensor** result);
mpsg_status mpsg_bitwise_and(mpsg_operand a, mpsg_operand b, mpsg_tensor** result);
mpsg_status mpsg_bitwise_left_shift(mpsg_operand a, mpsg_operand b, mpsg_tensor** result);
mpsg_status mpsg_bitwise_or(mpsg_operand a, mpsg_operand b, mpsg_tensor** result);
mpsg_status mpsg_bitwise_right_shift(mpsg_operand a, mpsg_operand b, mpsg_tensor** result);
mpsg_status mpsg_bitwise_xor(mpsg_operand a, mpsg_operand b, mpsg_tensor** result);
mpsg_status mpsg_copysign(mpsg_operand a, mpsg_operand b, mpsg_tensor** result);
mpsg_status mpsg_divide(mpsg_operand a, mpsg_operand b, mpsg_tensor** result);
mpsg_status mpsg_equal(mpsg_operand a, mpsg_operand b, mpsg_tensor** result);
mpsg_status mpsg_floor_divide(mpsg_operand a, mpsg_operand b, mpsg_tensor** result);
mpsg_status mpsg_greater(mpsg_operand a, mpsg_operand b, mpsg_tensor** result);
mpsg_status mpsg_greater_equal(mpsg_operand a, mpsg_operand b, mpsg_tensor** result);
mpsg_status mpsg_hypot(mpsg_operand a, mpsg_operand b, mpsg_tensor** result);
mpsg_status mpsg_less(mpsg_operand a, mpsg_operand b, mpsg_tensor** result);
mpsg_status mpsg_less_equal(mpsg_operand a, mpsg_operand b, mpsg_tensor** result);
mpsg_status mpsg_logaddexp(mpsg_operand a, mpsg_operand b, mpsg_tensor** result);
mpsg_status mpsg_logical_and(mpsg_operand a, mpsg_operand b, mpsg_tensor** result);
mpsg_status mpsg_logical_or(mpsg_operand a, mpsg_operand b, mpsg_tensor** result);
mpsg_status mpsg_logical_xor(mpsg_operand a, mpsg_operand b, mpsg_tensor** result);
mpsg_status mpsg_maximum(mpsg_operand a, mpsg_operand b, mpsg_tensor** result);
mpsg_status mpsg_minimum(mpsg_operand a, mpsg_operand b, mpsg_tensor** result);
mpsg_status mpsg_multiply(mpsg_operand a, mpsg_operand b, mpsg_tensor** result);
mpsg_status mpsg_nextafter(mpsg_operand a, mpsg_operand b, mpsg_tensor** result);
mpsg_status mpsg_not_equal(mpsg_operand a, mpsg_operand b, mpsg_tensor** result);
mpsg_status mpsg_pow(mpsg_operand a, mpsg_operand b, mpsg_tensor** result);
mpsg_status mpsg_remainder(mpsg_operand a, mpsg_operand b, mpsg_tensor** result);
mpsg_status mpsg_subtract(mpsg_operand a, mpsg_operand b, mpsg_tensor** result);
mpsg_status mpsg_where(const mpsg_tensor* condition, mpsg_operand a, mpsg_operand b, mpsg_tensor** result);
// Keeps x's dtype, unless x is an integer and a bound is a float.
mpsg_status mpsg_clip(const mpsg_tensor* x, mpsg_operand low, mpsg_operand high, mpsg_tensor** result);
mpsg_status mpsg_astype(const mpsg_tensor* x, mpsg_dtype dtype, mpsg_tensor** result);
// Usually endpoint = true.
mpsg_status mpsg_linspace(mpsg_graph* graph, mpsg_operand start, mpsg_operand stop, mpsg_operand count,
                          mpsg_dtype dtype, bool endpoint, mpsg_tensor** result);
mpsg_status mpsg_full_like(const mpsg_tensor* x, mpsg_operand value, mpsg_dtype dtype, mpsg_tensor** result);
mpsg_status mpsg_eye(mpsg_graph* graph, mpsg_operand rows, mpsg_operand columns, mpsg_operand diagonal,
                     mpsg_dtype dtype, mpsg_tensor** result);
// Usually diagonal = 0.
mpsg_status mpsg_tril(const mpsg_tensor* x, mpsg_operand diagonal, mpsg_tensor** result);
// Usually diagonal = 0.
mpsg_status mpsg_triu(const mpsg_tensor* x, mpsg_operand diagonal, mpsg_tensor** result);
mpsg_status mpsg_shape(const mpsg_tensor* x, mpsg_tensor** result);
mpsg_status mpsg_reshape(const mpsg_tensor* x, const mpsg_operand* shape, size_t shape_count,
                         mpsg_tensor** result);
// The axes are positions in the result.
mpsg_status mpsg_expand_dims(const mpsg_tensor* x, const int64_t* axes, size_t axes_count,
                             mpsg_tensor** result);
mpsg_status mpsg_squeeze(const mpsg_tensor* x, const int64_t* axes, size_t axes_count, mpsg_tensor** result);
mpsg_status mpsg_broadcast_to(const mpsg_tensor* x, const mpsg_operand* shape, size_t shape_count,
                              mpsg_tensor** result);
mpsg_status mpsg_broadcast_arrays(mpsg_tensor* const* tensors, size_t tensors_count, mpsg_tensors* result);
mpsg_status mpsg_permute_dims(const mpsg_tensor* x, const int64_t* axes, size_t axes_count,
                              mpsg_tensor** result);
mpsg_status mpsg_moveaxis(const mpsg_tensor* x, const int64_t* source, size_t source_count,
                          const int64_t* destination, size_t destination_count, mpsg_tensor** result);
mpsg_status mpsg_matrix_transpose(const mpsg_tensor* x, mpsg_tensor** result);
// Usually axis = 0.
mpsg_status mpsg_stack(mpsg_tensor* const* operands, size_t operands_count, int64_t axis,
                       mpsg_tensor** result);
// Usually axis = 0.
mpsg_status mpsg_unstack(const mpsg_tensor* x, int64_t axis, mpsg_tensors* result);
mpsg_status mpsg_flip(const mpsg_tensor* x, const int64_t* axes, size_t axes_count, mpsg_tensor** result);
mpsg_status mpsg_roll(const mpsg_tensor* x, const mpsg_operand* shifts, size_t shifts_count,
                      const int64_t* axes, size_t axes_count, mpsg_tensor** result);
mpsg_status mpsg_tile(const mpsg_tensor* x, const mpsg_operand* repetitions, size_t repetitions_count,
                      mpsg_tensor** result);
// Repeats each element, by one count or by a count for each.
mpsg_status mpsg_repeat(const mpsg_tensor* x, mpsg_operand repeats, mpsg_operand axis, mpsg_tensor** result);
// One entry per axis. The modes are NumPy's constant, edge, reflect, symmetric and wrap.
// Usually mode = "constant", value = 0.
mpsg_status mpsg_pad(const mpsg_tensor* x, const mpsg_operand* before, size_t before_count,
                     const mpsg_operand* after, size_t after_count, const char* mode, mpsg_operand value,
                     mpsg_tensor** result);
mpsg_status mpsg_take(const mpsg_tensor* x, const mpsg_tensor* indices, mpsg_operand axis,
                      mpsg_tensor** result);
// Usually axis = -1.
mpsg_status mpsg_take_along_axis(const mpsg_tensor* x, const mpsg_tensor* indices, int64_t axis,
                                 mpsg_tensor** result);
// Usually batch_dims = 0.
mpsg_status mpsg_gather_nd(const mpsg_tensor* x, const mpsg_tensor* indices, int64_t batch_dims,
                           mpsg_tensor** result);
// Usually reduction = "none".
mpsg_status mpsg_scatter_nd(const mpsg_tensor* x, const mpsg_tensor* indices, mpsg_operand updates,
                            const char* reduction, mpsg_tensor** result);
mpsg_status mpsg_dynamic_slice(const mpsg_tensor* x, const mpsg_operand* starts, size_t starts_count,
                               const mpsg_operand* sizes, size_t sizes_count, mpsg_tensor** result);
mpsg_status mpsg_update_slice(const mpsg_tensor* x, mpsg_operand update, const mpsg_operand* starts,
                              size_t starts_count, mpsg_tensor** result);
// Usually keepdims = false.
mpsg_status mpsg_mean(const mpsg_tensor* x, const int64_t* axes, size_t axes_count, bool keepdims,
                      mpsg_tensor** result);
// Usually keepdims = false.
mpsg_status mpsg_min(const mpsg_tensor* x, const int64_t* axes, size_t axes_count, bool keepdims,
                     mpsg_tensor** result);
// Usually keepdims = false.
mpsg_status mpsg_max(const mpsg_tensor* x, const int64_t* axes, size_t axes_count, bool keepdims,
                     mpsg_tensor** result);
// Usually keepdims = false.
mpsg_status mpsg_all(const mpsg_tensor* x, const int64_t* axes, size_t axes_count, bool keepdims,
                     mpsg_tensor** result);
// Usually keepdims = false.
mpsg_status mpsg_any(const mpsg_tensor* x, const int64_t* axes, size_t axes_count, bool keepdims,
                     mpsg_tensor** result);
// Usually keepdims = false.
mpsg_status mpsg_count_nonzero(const mpsg_tensor* x, const int64_t* axes, size_t axes_count, bool keepdims,
                               mpsg_tensor** result);
// Usually keepdims = false, correction = 0.
mpsg_status mpsg_variance(const mpsg_tensor* x, const int64_t* axes, size_t axes_count, bool keepdims,
                          double correction, mpsg_tensor** result);
// Usually keepdims = false, correction = 0.
mpsg_status mpsg_standard_deviation(const mpsg_tensor* x, const int64_t* axes, size_t axes_count,
                                    bool keepdims, double correction, mpsg_tensor** result);
// Usually keepdims = false.
mpsg_status mpsg_argmin(const mpsg_tensor* x, mpsg_operand axis, bool keepdims, mpsg_tensor** result);
// Usually keepdims = false.
mpsg_status mpsg_argmax(const mpsg_tensor* x, mpsg_operand axis, bool keepdims, mpsg_tensor** result);
// Usually axis = -1, order = 1.
mpsg_status mpsg_diff(const mpsg_tensor* x, int64_t axis, int64_t order, mpsg_operand prepend,
                      mpsg_operand append, mpsg_tensor** result);
// Values, then indices.
// Usually axis = -1, largest = true.
mpsg_status mpsg_top_k(const mpsg_tensor* x, mpsg_operand k, int64_t axis, bool largest,
                       mpsg_tensors* result);
// Usually axis = -1, descending = false.
mpsg_status mpsg_argsort(const mpsg_tensor* x, int64_t axis, bool descending, mpsg_tensor** result);
// Usually axis = -1, descending = false.
mpsg_status mpsg_sort(const mpsg_tensor* x, int64_t axis, bool descending, mpsg_tensor** result);
mpsg_status mpsg_nonzero(const mpsg_tensor* x, mpsg_tensors* result);
// Where each value would go in a sorted vector: before its equals, or with `right` after them.
// Usually right = false.
mpsg_status mpsg_searchsorted(mpsg_operand sorted, mpsg_operand values, bool right, mpsg_tensor** result);
// Sorted values, their first indices, the inverse indices, and counts.
mpsg_status mpsg_unique_all(const mpsg_tensor* x, mpsg_tensors* result);
mpsg_status mpsg_isin(mpsg_operand values, mpsg_operand members, mpsg_tensor** result);
// Usually axis = -1.
mpsg_status mpsg_vecdot(mpsg_operand a, mpsg_operand b, int64_t axis, mpsg_tensor** result);
// Contracts in the order that is estimated to cost least.
mpsg_status mpsg_einsum(const char* equation, mpsg_tensor* const* operands, size_t operands_count,
                        mpsg_tensor** result);
// Usually axis = 0.
mpsg_status mpsg_concat(mpsg_tensor* const* tensors, size_t tensors_count, int64_t axis,
                        mpsg_tensor** result);
// Python's x[start:stop:step] on one axis.
// Usually step = 1.
mpsg_status mpsg_slice(const mpsg_tensor* x, int64_t axis, mpsg_operand start, mpsg_operand stop,
                       mpsg_operand step, mpsg_tensor** result);
// Usually keepdims = false.
mpsg_status mpsg_sum(const mpsg_tensor* x, const int64_t* axes, size_t axes_count, bool keepdims,
                     mpsg_tensor** result);
// Usually keepdims = false.
mpsg_status mpsg_prod(const mpsg_tensor* x, const int64_t* axes, size_t axes_count, bool keepdims,
                      mpsg_tensor** result);
mpsg_status mpsg_cumulative_sum(const mpsg_tensor* x, mpsg_operand axis, mpsg_tensor** result);
mpsg_status mpsg_cumulative_prod(const mpsg_tensor* x, mpsg_operand axis, mpsg_tensor** result);
mpsg_status mpsg_matmul(const mpsg_tensor* a, const mpsg_tensor* b, mpsg_tensor** result);
mpsg_status mpsg_tensordot(const mpsg_tensor* a, const mpsg_tensor* b, const int64_t* a_axes,
                           size_t a_axes_count, const int64_t* b_axes, size_t b_axes_count,
                           mpsg_tensor** result);
// The extent of one axis, as an int64 of rank 0.
mpsg_status mpsg_extent(const mpsg_tensor* x, int64_t axis, mpsg_tensor** result);
mpsg_status mpsg_nn_relu(const mpsg_tensor* x, mpsg_tensor** result);
// Usually slope = 0.01.
mpsg_status mpsg_nn_leaky_relu(const mpsg_tensor* x, double slope, mpsg_tensor** result);
// Usually alpha = 1.
mpsg_status mpsg_nn_elu(const mpsg_tensor* x, double alpha, mpsg_tensor** result);
// Usually approximate = false.
mpsg_status mpsg_nn_gelu(const mpsg_tensor* x, bool approximate, mpsg_tensor** result);
mpsg_status mpsg_nn_silu(const mpsg_tensor* x, mpsg_tensor** result);
// Usually beta = 1, threshold = 20.
mpsg_status mpsg_nn_softplus(const mpsg_tensor* x, double beta, double threshold, mpsg_tensor** result);
mpsg_status mpsg_nn_mish(const mpsg_tensor* x, mpsg_tensor** result);
mpsg_status mpsg_nn_hardsigmoid(const mpsg_tensor* x, mpsg_tensor** result);
mpsg_status mpsg_nn_hardswish(const mpsg_tensor* x, mpsg_tensor** result);
// Usually axis = -1.
mpsg_status mpsg_nn_softmax(const mpsg_tensor* x, int64_t axis, mpsg_tensor** result);
// Usually axis = -1.
mpsg_status mpsg_nn_log_softmax(const mpsg_tensor* x, int64_t axis, mpsg_tensor** result);
mpsg_status mpsg_nn_embedding(const mpsg_tensor* indices, const mpsg_tensor* weight, mpsg_tensor** result);
// (decoded - zero_points) * scales + biases, for rows of bytes in a packed format such as "u4" or
// "gguf:q4_k". Each of the three has rank 0, or one value for each block of a row. Absent ones change
// nothing.
// Usually dtype = DType::Float32.
mpsg_status mpsg_nn_dequantize(const mpsg_tensor* data, const char* format, const mpsg_tensor* scales,
                               const mpsg_tensor* zero_points, const mpsg_tensor* biases,
                               mpsg_operand block_size, mpsg_dtype dtype, mpsg_tensor** result);
// These two normalise the last `axis_count` axes.
// Usually epsilon = 1e-5.
mpsg_status mpsg_nn_layer_norm(const mpsg_tensor* x, int64_t axis_count, const mpsg_tensor* weight,
                               const mpsg_tensor* bias, double epsilon, mpsg_tensor** result);
mpsg_status mpsg_nn_rms_norm(const mpsg_tensor* x, int64_t axis_count, const mpsg_tensor* weight,
                             double epsilon, mpsg_tensor** result);
// Usually epsilon = 1e-5.
mpsg_status mpsg_nn_group_norm(const mpsg_tensor* x, int64_t groups, const mpsg_tensor* weight,
                               const mpsg_tensor* bias, double epsilon, mpsg_tensor** result);
// Uses the batch's own statistics when there is no mean and no variance.
// Usually epsilon = 1e-5.
mpsg_status mpsg_nn_batch_norm(const mpsg_tensor* x, const mpsg_tensor* mean, const mpsg_tensor* variance,
                               const mpsg_tensor* weight, const mpsg_tensor* bias, double epsilon,
                               mpsg_tensor** result);
// Attention of [batch, heads, queries, features] over a cache of [pages, key heads, page size, features],
// which keeps its dtype. Query i of sequence b sees the keys from starts[b, i] to ends[b, i] - 1, and key j
// lies in page pages[b, j / page size]. Without `pages`, sequence b has page b. A sink is one more logit for
// a head.
// Usually softcap = 0.
mpsg_status mpsg_nn_cached_attention(const mpsg_tensor* query, const mpsg_tensor* keys,
                                     const mpsg_tensor* values, const mpsg_tensor* ends,
                                     const mpsg_tensor* starts, const mpsg_tensor* pages,
                                     const mpsg_tensor* mask, const mpsg_tensor* sinks, mpsg_operand scale,
                                     double softcap, mpsg_tensor** result);
mpsg_status mpsg_nn_sigmoid(const mpsg_tensor* x, mpsg_tensor** result);
mpsg_status mpsg_nn_linear(const mpsg_tensor* x, const mpsg_tensor* weight, const mpsg_tensor* bias,
                           mpsg_tensor** result);
// Usually is_causal = false, enable_gqa = false.
mpsg_status mpsg_nn_scaled_dot_product_attention(const mpsg_tensor* query, const mpsg_tensor* key,
                                                 const mpsg_tensor* value, const mpsg_tensor* mask,
                                                 bool is_causal, mpsg_operand scale, bool enable_gqa,
                                                 mpsg_tensor** result);
// On [batch, channels, 1 to 3 spatial axes]. A pool's strides default to its size.
// Usually groups = 1.
mpsg_status mpsg_nn_conv(const mpsg_tensor* x, const mpsg_tensor* weight, const mpsg_tensor* bias,
                         const int64_t* strides, size_t strides_count, const int64_t* padding,
                         size_t padding_count, const int64_t* dilations, size_t dilations_count,
                         int64_t groups, mpsg_tensor** result);
// Usually groups = 1.
mpsg_status mpsg_nn_conv_transpose(const mpsg_tensor* x, const mpsg_tensor* weight, const mpsg_tensor* bias,
                                   const int64_t* strides, size_t strides_count, const int64_t* padding,
                                   size_t padding_count, const int64_t* dilations, size_t dilations_count,
                                   const int64_t* output_padding, size_t output_padding_count, int64_t groups,
                                   mpsg_tensor** result);
// Usually ceil_mode = false.
mpsg_status mpsg_nn_max_pool(const mpsg_tensor* x, const int64_t* size, size_t size_count,
                             const int64_t* strides, size_t strides_count, const int64_t* padding,
                             size_t padding_count, const int64_t* dilations, size_t dilations_count,
                             bool ceil_mode, mpsg_tensor** result);
// Where the first maximum of each window is, in the flattened spatial axes.
// Usually ceil_mode = false.
mpsg_status mpsg_nn_max_pool_indices(const mpsg_tensor* x, const int64_t* size, size_t size_count,
                                     const int64_t* strides, size_t strides_count, const int64_t* padding,
                                     size_t padding_count, const int64_t* dilations, size_t dilations_count,
                                     bool ceil_mode, mpsg_tensor** result);
// Usually ceil_mode = false, count_include_pad = true.
mpsg_status mpsg_nn_avg_pool(const mpsg_tensor* x, const int64_t* size, size_t size_count,
                             const int64_t* strides, size_t strides_count, const int64_t* padding,
                             size_t padding_count, const int64_t* dilations, size_t dilations_count,
                             bool ceil_mode, bool count_include_pad, mpsg_tensor** result);
// Usually mode = "nearest", align_corners = false.
mpsg_status mpsg_nn_interpolate(const mpsg_tensor* x, const mpsg_operand* size, size_t size_count,
                                const char* mode, bool align_corners, mpsg_tensor** result);
