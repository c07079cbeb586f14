"""Facts about Apple's frameworks that public evidence leaves open.

The stand-in plays the likelier reading of each unless the name below is chosen. A fact whose other reading is
simply an abort, such as a buffer of zero length, has no entry: the stand-in always aborts.
"""

READINGS = {
    "rows_padded_to_64": "Unpacked rows are padded to 64 bytes, not 16.",
    "last_row_is_padded": "A buffer must hold the padding of its last row too.",
    "bytes_are_copied_late": "initWithDevice:data: reads its NSData at first use, not at once.",
    "single_matrix_keeps_batch_axis": "One matrix or vector keeps a leading axis of length 1.",
    "rank_adds_trailing_axes": "The rank: initialisers add axes at the end, not the front.",
    "matrix_data_is_copied": "Tensor data copies a matrix or vector, and does not alias it.",
    "tensor_extents_not_reversed": "Tensor data lists an MTLTensor's extents innermost first.",
    "mpsndarray_copies": "mpsndarray copies unless the data was made from an array.",
    "identity_sizes_outermost_first": "MPSNDArrayIdentity takes dimensionSizes outermost first.",
    "reshape_rarely_aliases": "A strided view can be reshaped only by dropping trailing unit axes.",
    "unused_feeds_are_dropped": "feedTensors leaves out a placeholder that no target needs.",
    "integer_division_floors": "Integer division rounds down, not toward zero.",
    "modulo_takes_divisors_sign": "modulo takes the divisor's sign, not the dividend's.",
    "sign_drops_nan": "sign gives 0 for NaN.",
    "sort_reverses_ties": "Sorting reverses equal values, and is not stable.",
    "no_axes_reduces_all": "An empty list of axes reduces every axis, not none.",
    "halves_accumulate_in_half": "Sums of float16 and bfloat16 round after every term.",
    "right_shift_drops_sign": "A right shift fills with zeros, whatever the sign.",
    "cast_to_bool_truncates": "A cast to bool goes through an 8-bit integer.",
    "views_reach_kernels": "A slice, broadcast or transpose in a graph is a strided view, not a copy.",
    "aliases_are_not_written": "A result that renames a feed, a constant or another result is not written.",
    "matmul_drops_bias": "A [B, 1, K] by [K, N] product loses its bias, as does a batch over 65536.",
}

# The device probes these once in a process, so they are named before it starts. "all" leaves them out.
PROBED = {
    "copying_select_is_removed": "select(x == c, c, x) becomes another name for x.",
    "sort_rounds_keys": "argSort takes integers through float32.",
    "leading_mask_gives_nan": "Attention gives NaN for a row whose first key has a mask of -inf.",
    "angles_are_fast": "sin and cos reduce their angle with one float32 product.",
    "high_nibble_comes_first": "The first of two 4-bit codes is the high half of their byte.",
    "floor_does_not_round": "floor and ceil return their operand.",
}
