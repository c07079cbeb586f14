"""One or more cases for each MIL op.

A case's `x` arguments (`Fed`) are fed at run time and the rest are constants. The expected value is the one
given, from NumPy or PyTorch, or else what coremltools itself computes when every argument is a constant.
"""

from dataclasses import dataclass

import numpy as np
import torch
from coremltools.converters.mil.mil import types
from torch.nn import functional

rng = np.random.default_rng(0)


@dataclass
class Fed:
    array: np.ndarray


@dataclass
class Case:
    op: str
    arguments: dict
    expected: object
    opset: int


CASES = []


def case(op, expected=None, opset=18, **arguments):
    CASES.append(Case(op, arguments, expected, opset))


def floats(*shape, low=-2.0, high=2.0):
    return rng.uniform(low, high, shape).astype(np.float32)


def ints(*values):
    return np.array(values, np.int32)


def pytorch(function, *arrays, **options):
    return function(*map(torch.from_numpy, arrays), **options).numpy()


def narrow(values, name):
    return np.array(values, types.nptype_from_builtin(types.string_to_builtin(name)))


X, Y, UNIT, POSITIVE = floats(2, 3, 4), floats(3, 1), floats(2, 3, low=-0.9, high=0.9), floats(2, 3, low=0.1)
IMAGE, TRUTHS = floats(2, 4, 6, 8), floats(2, 3) > 0
x, image = Fed(X), Fed(IMAGE)

for name in [
    "abs",
    "atan",
    "ceil",
    "cos",
    "cosh",
    "erf",
    "exp",
    "exp2",
    "floor",
    "identity",
    "relu",
    "round",
    "sigmoid",
    "sign",
    "sin",
]:
    case(name, x=x)
for name in (
    "sinh",
    "softplus",
    "softsign",
    "square",
    "tanh",
    "gelu",
    "softmax",
    "cumsum",
    "flatten2d",
    "shape",
):
    case(name, x=x)
for name in ("acos", "asin", "atanh", "tan"):
    case(name, x=Fed(UNIT))
for name in ("sqrt", "rsqrt", "log", "inverse"):
    case(name, x=Fed(POSITIVE))
for name in [
    "add",
    "sub",
    "mul",
    "real_div",
    "floor_div",
    "mod",
    "maximum",
    "minimum",
    "equal",
    "not_equal",
    "less",
    "less_equal",
    "greater",
]:
    case(name, x=x, y=Fed(Y))
for name in ("floor_div", "mod", "greater_equal"):
    case(name, x=Fed(ints(-7, 7, 2)), y=ints(2, -2, 2))
for name in ("logical_and", "logical_or", "logical_xor"):
    case(name, x=Fed(TRUTHS), y=TRUTHS[::-1].copy())
for name in ("elu", "leaky_relu", "threshold", "thresholded_relu"):
    case(name, x=x, alpha=0.3)
for name in ("clamped_relu", "clip", "linear_activation", "scaled_tanh", "sigmoid_hard"):
    case(name, x=x, alpha=0.3, beta=0.7)
case("silu", pytorch(functional.silu, X), x=x)
case("logical_not", x=Fed(TRUTHS))
case("pow", x=Fed(POSITIVE), y=UNIT)
case("relu6", x=Fed(4 * X))
case("gelu", x=x, mode="TANH_APPROXIMATION")
case("gelu", x=x, mode="SIGMOID_APPROXIMATION")
case("prelu", x=image, alpha=floats(4))
case("softplus_parametric", x=image, alpha=floats(4), beta=floats(4))
case("select", cond=Fed(TRUTHS), a=Fed(UNIT), b=POSITIVE)
case("cast", x=x, dtype="int32")
case("cast", x=x, dtype="fp16")
case(
    "quantize",
    input=x,
    scale=floats(3, low=0.01, high=0.02),
    zero_point=np.int8([1, -3, 0]),
    axis=1,
    output_dtype="int8",
)
case(
    "dequantize", np.float32([-1.5, 123.5]), input=Fed(np.uint8([0, 250])), scale=0.5, zero_point=np.uint8(3)
)

for name in (
    "l1_norm",
    "l2_norm",
    "log_sum",
    "log_sum_exp",
    "max",
    "mean",
    "min",
    "prod",
    "sum",
    "sum_square",
):
    case(f"reduce_{name}", x=Fed(abs(X)), axes=[0, -1], keep_dims=len(name) % 2 == 0)
case("reduce_sum", x=Fed(ints(1, 2, 3)))
case("reduce_argmax", x=x, axis=1)
case("reduce_argmin", x=x, keep_dims=True)
case("cumsum", ints(5, 3, 0), x=Fed(ints(1, 2, 3)), exclusive=True, reverse=True)
case("argsort", x=x, axis=1)
case("topk", x=x, k=2, axis=1, ascending=True)
case("layer_norm", x=x, axes=[-1], gamma=floats(4), beta=floats(4))
case("layer_norm", x=image, axes=[1, 3], gamma=floats(4, 8), epsilon=0.1)
MEAN, VARIANCE, GAMMA, BETA = floats(4), floats(4, low=0.1), floats(4), floats(4)
BATCH_NORM = pytorch(functional.batch_norm, IMAGE, MEAN, VARIANCE, GAMMA, BETA)
case("batch_norm", BATCH_NORM, x=image, mean=MEAN, variance=VARIANCE, gamma=GAMMA, beta=BETA)
case("instance_norm", pytorch(functional.instance_norm, IMAGE) * GAMMA[:, None, None], x=image, gamma=GAMMA)
case("l2_norm", x=image)
case(
    "local_response_norm",
    pytorch(functional.local_response_norm, IMAGE, size=2, alpha=0.5),
    x=image,
    size=2,
    alpha=0.5,
)

case("reshape", x=x, shape=[1, 0, -1, 0], expected=X.reshape(1, 2, 3, 4))
case("reshape", X.reshape(2, 6, 2), opset=15, x=x, shape=[0, -1, 2])
case(
    "reshape_like",
    X.reshape(4, 6),
    x=x,
    ref_tensors=[image, image],
    begins=[1, 2],
    ends=[2, 3],
    end_masks=[False, False],
)
case("expand_dims", x=x, axes=[-1, 1])
case("squeeze", x=Fed(Y))
case("squeeze", Y[:, 0], x=Fed(Y), axes=[0, 1])
case("transpose", x=x, perm=[2, 0, -2])
case("concat", values=[x, X + 1], axis=-2)
case("concat", ints(1, 3, 2, 4), values=[Fed(ints(1, 2)), ints(3, 4)], axis=0, interleave=True)
case("stack", values=[x, X + 1], axis=1)
case("split", x=x, num_splits=2, axis=-1)
case("split", x=x, split_sizes=[1, 2], axis=1)
case("tile", x=x, reps=[1, 2, 3])
case("reverse", x=x, axes=[0, 2])
for mode in ("constant", "reflect", "replicate"):
    case("pad", x=x, pad=[1, 0, 2, 1], mode=mode, constant_val=0.5)
case("band_part", x=x, lower=1, upper=0)
case("pixel_shuffle", pytorch(functional.pixel_shuffle, IMAGE, upscale_factor=2), x=image, upscale_factor=2)
UNSHUFFLED = pytorch(functional.pixel_unshuffle, IMAGE, downscale_factor=2)
case("pixel_unshuffle", UNSHUFFLED, x=image, downscale_factor=np.uint32(2))
TILES = [IMAGE[..., row::2, column::2] for row in (0, 1) for column in (0, 1)]
case("space_to_depth", np.concatenate(TILES, 1), x=image, block_size=2)
case("depth_to_space", IMAGE, x=Fed(np.concatenate(TILES, 1)), block_size=2)
BATCHED = np.concatenate(TILES)
case("space_to_batch", BATCHED, x=image, block_shape=[2, 2], paddings=np.zeros((2, 2), np.int32))
case("batch_to_space", IMAGE[..., 1:, :-2], x=Fed(BATCHED), block_shape=[2, 2], crops=ints([1, 0], [0, 2]))
case("crop", IMAGE[..., 1:-2, :-3], x=image, crop_height=[1, 2], crop_width=[0, 3])

SLICE = {"begin": [-1, 0, 9], "end": [0, -1, 0], "stride": [1, 1, -2], "squeeze_mask": [True, False, False]}
SLICE |= {"begin_mask": [False, False, True], "end_mask": [False, False, True]}
case("slice_by_index", X[-1, :-1, ::-2], x=x, **SLICE)
case("slice_by_index", X[1:, :2, 1:3], x=x, begin=Fed(ints(1, 0, 1)), end=Fed(ints(2, -1, 3)))
case("slice_by_size", x=x, begin=Fed(ints(1, -2, 1)), size=[1, -1, 2])
UPDATED, STRIDED = X.copy(), X.copy()
UPDATED[1:, 1:, :3], STRIDED[-1, :-1, ::-2] = UNIT, UNIT[:, :2]
case("slice_update", UPDATED, x=x, update=UNIT[None], begin=Fed(ints(1, -2, 0)), end=[2, 3, 3])
case("slice_update", STRIDED, x=x, update=UNIT[:, :2].copy(), **SLICE)
case("gather", x=x, indices=Fed(ints([0, 2], [1, 1])), axis=1)
case(
    "gather",
    np.stack([X[0][:, [3, 0]], X[1][:, [1, 1]]]),
    x=x,
    indices=Fed(ints([3, 0], [1, 1])),
    axis=2,
    batch_dims=1,
)
case("gather_along_axis", x=Fed(UNIT), indices=Fed(ints([2, 0], [1, 1])), axis=1)
case("gather_nd", X[[1, 0], [2, 1]], x=x, indices=Fed(ints([1, 2], [0, 1])))
DATA = Fed(np.float32([[1, 2, 3], [4, 5, 6]]))
for mode, combine in {
    "update": lambda _, b: b,
    "add": np.add,
    "sub": np.subtract,
    "div": np.divide,
    "max": max,
}.items():
    SCATTERED = np.float32([[1, 2, combine(3, 4)], [4, 5, combine(6, 2)]])
    case("scatter", SCATTERED, data=DATA, indices=ints(2), updates=np.float32([[4], [2]]), axis=1, mode=mode)
case(
    "scatter_nd",
    np.float32([[1, 2, 3], [4, 45, 6]]),
    data=DATA,
    indices=ints([1, 1]),
    updates=[9.0],
    mode="mul",
)
ALONG = np.float32([[1, 9, 3], [12, 5, 6]])
case("scatter_along_axis", ALONG, data=DATA, indices=ints([1], [0]), updates=np.float32([[7], [8]]), axis=1)
case("non_zero", x=Fed(TRUTHS.astype(np.float32)))
case(
    "one_hot",
    ints([0, 5], [0, 0], [5, 0]),
    indices=Fed(ints(2, 0)),
    one_hot_vector_size=3,
    axis=0,
    on_value=5,
)
case("sliding_windows", np.stack([X[..., :2], X[..., 2:]], 2), x=x, axis=2, size=2, stride=2)
case(
    "reverse_sequence",
    np.float32([[2, 1, 3], [6, 5, 4]]),
    x=DATA,
    lengths=ints(2, 3),
    seq_axis=1,
    batch_axis=0,
)
case("fill", np.full((2, 3), 1.5, np.float32), shape=Fed(ints(2, 3)), value=1.5)
case("fill_like", np.full(X.shape, 7, np.int32), ref_tensor=x, value=7)
case("range_1d", start=1, end=8, step=3)
case("range_1d", start=0.5, end=-1.0, step=-0.5)

WEIGHT, KERNEL, BIAS = floats(5, 4), floats(6, 2, 3, 2), floats(6)
case("linear", x=x, weight=WEIGHT, bias=floats(5))
case("matmul", x=x, y=WEIGHT, transpose_y=True)
case("matmul", x=x, y=Fed(Y), transpose_x=True)
case("einsum", np.einsum("chw,whr->chr", X, X.T), values=(x, Fed(X.T.copy())), equation="chw,whr->chr")
MASK = floats(6, 6)
ATTENDED = pytorch(functional.scaled_dot_product_attention, IMAGE, -IMAGE, IMAGE + 1, MASK)
case("scaled_dot_product_attention", ATTENDED, query=image, key=-IMAGE, value=IMAGE + 1, attn_mask=MASK)
for pad_type, (top, bottom, left, right) in {
    "valid": (0, 0, 0, 0),
    "custom": (1, 0, 2, 3),
    "same": (0, 1, 1, 1),
    "same_lower": (1, 0, 1, 1),
}.items():
    PADDED = np.pad(IMAGE, [(0, 0), (0, 0), (top, bottom), (left, right)])
    CONVOLVED = pytorch(functional.conv2d, PADDED, KERNEL, BIAS, stride=(2, 1), dilation=(1, 2), groups=2)
    PADDING = {"pad_type": pad_type} | ({"pad": [top, bottom, left, right]} if pad_type == "custom" else {})
    case(
        "conv",
        CONVOLVED,
        x=image,
        weight=KERNEL,
        bias=BIAS,
        strides=[2, 1],
        dilations=[1, 2],
        groups=2,
        **PADDING,
    )
SPREADER = {"x": image, "weight": floats(4, 6, 3, 3), "bias": BIAS, "strides": [2, 2]}
SPREAD = pytorch(functional.conv_transpose2d, IMAGE, SPREADER["weight"], BIAS, stride=2, output_padding=1)
case("conv_transpose", SPREAD[..., 1:-1, :-3], **SPREADER, pad_type="custom", pad=[1, 0, 0, 2])
case("conv_transpose", SPREAD[..., :12, :16], **SPREADER, pad_type="same")
case("conv_transpose", SPREAD, **SPREADER, output_shape=list(SPREAD.shape))
WINDOW = {"x": image, "kernel_sizes": [3, 3], "strides": [2, 2], "pad_type": "custom", "pad": [1, 1, 1, 1]}
TORCH_WINDOW = {"kernel_size": 3, "stride": 2, "padding": 1}
case(
    "max_pool",
    pytorch(functional.max_pool2d, IMAGE, **TORCH_WINDOW, ceil_mode=True),
    **WINDOW,
    ceil_mode=True,
)
for exclude in (False, True):
    AVERAGED = pytorch(functional.avg_pool2d, IMAGE, **TORCH_WINDOW, count_include_pad=not exclude)
    case("avg_pool", AVERAGED, **WINDOW, exclude_padding_from_average=exclude)
L2_POOLED = pytorch(functional.lp_pool2d, IMAGE, norm_type=2, kernel_size=2)
case("l2_pool", L2_POOLED, x=image, kernel_sizes=[2, 2], strides=[2, 2], pad_type="valid")

NEAREST = pytorch(functional.interpolate, IMAGE, size=(9, 16))
case("upsample_nearest_neighbor", NEAREST, x=image, scale_factor_height=1.5, scale_factor_width=2.0)
CENTRED = pytorch(functional.interpolate, IMAGE, size=(9, 3), mode="nearest-exact")
case("resize_nearest_neighbor", CENTRED, x=image, target_size_height=9, target_size_width=3)
case(
    "resize",
    CENTRED,
    x=image,
    shape=ints(9, 3),
    resized_dims=np.uint32(2),
    interpolation_mode="NEAREST_NEIGHBOR",
)
case(
    "resize_bilinear",
    IMAGE[..., 2:4, 3:5].mean((2, 3), keepdims=True),
    x=image,
    sampling_mode="ALIGN_CORNERS",
)
for corners in (False, True):
    BILINEAR = pytorch(functional.interpolate, IMAGE, size=(9, 16), mode="bilinear", align_corners=corners)
    case(
        "upsample_bilinear",
        BILINEAR,
        x=image,
        scale_factor_height=1.5,
        scale_factor_width=2.0,
        align_corners=corners,
    )
case(
    "resize",
    BILINEAR,
    x=image,
    shape=Fed(ints(9, 16)),
    resized_dims=np.uint32(2),
    sampling_mode="ALIGN_CORNERS",
)
for mode, points in {"DEFAULT": [0, 0.4, 0.8, 1, 1], "OFFSET_CORNERS": [0.1, 0.3, 0.5, 0.7, 0.9]}.items():
    LINE = Fed(np.float32([[[0, 1]]]))
    case("resize_bilinear", np.float32([[points]]), x=LINE, target_size_width=5, sampling_mode=mode)
GRID = floats(2, 3, 5, 2, low=-1.4, high=1.4)
for mode, padding, torch_padding, corners in [
    ("bilinear", "constant", "zeros", False),
    ("nearest", "border", "border", True),
    ("bilinear", "reflection", "reflection", True),
    ("bilinear", "symmetric", "reflection", False),
]:
    SAMPLED = pytorch(
        functional.grid_sample, IMAGE, GRID, mode=mode, padding_mode=torch_padding, align_corners=corners
    )
    SAMPLING = {
        "sampling_mode": mode,
        "padding_mode": padding,
        "padding_value": 0.0,
        "align_corners": corners,
    }
    case(
        "resample",
        SAMPLED,
        x=image,
        coordinates=Fed(GRID),
        coordinates_mode="normalized_minus_one_to_one",
        **SAMPLING,
    )


def recurrent_weights(layer, order, suffix=""):
    """A PyTorch layer's weights, with its gates in MIL's order."""

    def ordered(name):
        gates = np.split(getattr(layer, f"{name}_l0{suffix and '_reverse'}").detach().numpy(), len(order))
        return np.concatenate([gates[gate] for gate in order])

    weights = {f"{name}{suffix}": ordered(name) for name in ("weight_ih", "weight_hh")}
    return weights | {f"bias{suffix}": ordered("bias_ih") + ordered("bias_hh")}


def gated_recurrence(inputs, hidden, weight_ih, weight_hh):
    """PyTorch's GRU applies its reset gate later than MIL's does."""
    for step in inputs:
        reset, new, update = np.split(step @ weight_ih.T, 3, axis=-1)
        for_reset, for_new, for_update = np.split(weight_hh.T, 3, axis=-1)
        reset, update = (
            1 / (1 + np.exp(-z)) for z in (reset + hidden @ for_reset, update + hidden @ for_update)
        )
        hidden = (1 - update) * np.tanh(new + (reset * hidden) @ for_new) + update * hidden
    return hidden[None], hidden


torch.manual_seed(0)
with torch.no_grad():
    HIDDEN, LAYER = floats(3, 5), torch.nn.RNN(4, 5)
    STEPS, LAST = (value.numpy() for value in LAYER(torch.from_numpy(X), torch.from_numpy(HIDDEN[None])))
    case(
        "rnn", (STEPS, LAST[0]), x=x, initial_h=HIDDEN, output_sequence=True, **recurrent_weights(LAYER, [0])
    )
    STEPS, LAST = (v.numpy() for v in LAYER(torch.from_numpy(X[::-1].copy()), torch.from_numpy(HIDDEN[None])))
    case(
        "rnn",
        (STEPS, LAST[0]),
        x=x,
        initial_h=HIDDEN,
        output_sequence=True,
        direction="reverse",
        **recurrent_weights(LAYER, [0]),
    )
    LAYER, START = torch.nn.LSTM(4, 5, bidirectional=True), np.zeros((3, 10), np.float32)
    STEPS, STATES = LAYER(torch.from_numpy(X))
    BOTH_WAYS = recurrent_weights(LAYER, [0, 1, 3, 2]) | recurrent_weights(LAYER, [0, 1, 3, 2], "_back")
    RESULTS = (STEPS.numpy(), *(np.concatenate(state.numpy(), axis=-1) for state in STATES))
    case(
        "lstm",
        RESULTS,
        x=x,
        initial_h=START,
        initial_c=START,
        direction="bidirectional",
        output_sequence=True,
        **BOTH_WAYS,
    )
    STEPS, STATES = LAYER(torch.from_numpy(X[::-1].copy()))
    case(
        "lstm",
        (STEPS.numpy()[..., :5], *(state.numpy()[0] for state in STATES)),
        x=x,
        initial_h=START[:, :5],
        initial_c=START[:, :5],
        direction="reverse",
        output_sequence=True,
        **recurrent_weights(LAYER, [0, 1, 3, 2]),
    )
    LAYER = torch.nn.GRU(4, 5)
    STEPS, LAST = (value.numpy() for value in LAYER(torch.from_numpy(X), torch.from_numpy(HIDDEN[None])))
    INPUT_BIAS = LAYER.bias_ih_l0.numpy().reshape(3, 5)[[0, 2, 1]].ravel()
    GATES = recurrent_weights(LAYER, [0, 2, 1])
    GATES |= {"input_bias": INPUT_BIAS, "bias": GATES["bias"] - INPUT_BIAS}
    case("gru", (STEPS, LAST[0]), x=x, initial_h=HIDDEN, output_sequence=True, reset_after=True, **GATES)
GATES = {"weight_ih": floats(15, 4), "weight_hh": floats(15, 5)}
case("gru", gated_recurrence(X[::-1], HIDDEN, **GATES), x=x, initial_h=HIDDEN, direction="reverse", **GATES)

BYTES, SPARSE = rng.integers(-128, 128, (4, 6)).astype(np.int8), narrow([[1, 0, 1, 1], [0, 0, 1, 0]], "uint1")
case("constexpr_affine_dequantize", quantized_data=BYTES, zero_point=np.int8(3), scale=floats(6), axis=1)
case(
    "constexpr_blockwise_shift_scale",
    data=narrow(BYTES >> 4, "int4"),
    scale=floats(2, 3),
    offset=floats(2, 3),
)
case("constexpr_cast", source_val=X.astype(np.float16), output_dtype="fp32")
for bits in (1, 2, 3, 4, 6, 8):
    INDICES = narrow(rng.integers(0, 1 << bits, (4, 5)), f"uint{bits}")
    case("constexpr_lut_to_dense", indices=INDICES, lut=floats(2, 1, 1 << bits, 1))
case("constexpr_lut_to_dense", indices=INDICES, lut=floats(1, 5, 256, 2), vector_axis=0)
case(
    "constexpr_lut_to_dense",
    opset=16,
    indices=BYTES[0, :4].view(np.uint8),
    lut=floats(64),
    shape=np.uint32([5]),
)
case("constexpr_sparse_to_dense", nonzero_data=floats(4), mask=SPARSE)
case(
    "constexpr_sparse_to_dense",
    opset=16,
    nonzero_data=floats(3),
    mask=np.uint8([0b100110]),
    shape=np.uint32([2, 3]),
)
NONZERO = narrow([3, 0, 1, 2], "uint2")
case("constexpr_lut_to_sparse", indices_mask=SPARSE, indices_nonzero_data=NONZERO, lut=floats(2, 1, 4, 1))
case(
    "constexpr_sparse_blockwise_shift_scale", data_mask=SPARSE, nonzero_data=BYTES[0, :4], scale=floats(1, 2)
)
