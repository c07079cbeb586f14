"""Random data in each packed format, with the values that it stands for."""

import gguf
import ml_dtypes
import numpy as np

# From bitsandbytes' `get_4bit_type`.
BNB_LEVELS = {
    "bnb:fp4": np.array([0, 0.0625, 8, 12, 4, 6, 2, 3, 0, -0.0625, -8, -12, -4, -6, -2, -3]) / 12,
    "bnb:nf4": np.array([
        -1.0, -0.6961928009986877, -0.5250730514526367, -0.39491748809814453, -0.28444138169288635,
        -0.18477343022823334, -0.09105003625154495, 0.0, 0.07958029955625534, 0.16093020141124725,
        0.24611230194568634, 0.33791524171829224, 0.44070982933044434, 0.5626170039176941,
        0.7229568362236023, 1.0,
    ]),
}  # fmt: skip


def integers(rng, shape, format):
    width, is_signed = int(format[1:]), format[0] == "i"
    codes = rng.integers(0, 2**width, shape)
    bits = (codes[..., None] >> np.arange(width) & 1).reshape(*shape[:-1], -1)
    values = np.where(is_signed & (codes >= 2 ** (width - 1)), codes - 2**width, codes)
    return np.packbits(bits, axis=-1, bitorder="little"), values


def halves(rng, shape, format):
    values = rng.normal(size=shape).astype(np.float16 if format == "f16" else ml_dtypes.bfloat16)
    return values.view(np.uint8), values


def bitsandbytes(rng, shape, format):
    codes = rng.integers(0, 16, shape, np.uint8)
    return codes[..., ::2] << 4 | codes[..., 1::2], BNB_LEVELS[format][codes]


def gguf_blocks(rng, shape, format):
    """Random bytes, less the blocks whose scales came out huge, tiny or not a number."""
    if format == "gguf:q8_1":
        # The package cannot read it. It is Q8_0 with a sum, which decoding ignores, after the scale.
        data, values = gguf_blocks(rng, shape, "gguf:q8_0")
        return np.insert(data.reshape(-1, 34), [2, 2], 99, axis=1).reshape(*shape[:-1], -1), values
    kind = gguf.GGMLQuantizationType[format.removeprefix("gguf:").upper()]
    elements, size = gguf.GGML_QUANT_SIZES[kind]
    count = np.prod(shape) // elements
    blocks = rng.integers(0, 256, (60 * count + 200, size), np.uint8)
    with np.errstate(all="ignore"):
        largest = np.abs(gguf.dequantize(blocks, kind)).max(axis=1)
    data = blocks[(largest > 0.01) & (largest < 30)][:count].reshape(*shape[:-1], -1)
    return data, gguf.dequantize(data, kind)


CASES = {
    **dict.fromkeys(["u2", "u3", "u4", "u5", "u6", "u7", "u8", "i2", "i4", "i8"], integers),
    **dict.fromkeys(["f16", "bf16"], halves),
    **dict.fromkeys(BNB_LEVELS, bitsandbytes),
    **dict.fromkeys(
        ["gguf:q4_0", "gguf:q4_1", "gguf:q5_0", "gguf:q5_1", "gguf:q8_0", "gguf:q8_1"], gguf_blocks
    ),
    **dict.fromkeys(["gguf:q2_k", "gguf:q3_k", "gguf:q4_k", "gguf:q5_k", "gguf:q6_k"], gguf_blocks),
    **dict.fromkeys(["gguf:iq4_nl", "gguf:iq4_xs", "gguf:mxfp4"], gguf_blocks),
}


def sample(format, shape):
    """The bytes, and their float32 values, which have this shape."""
    data, values = CASES[format](np.random.default_rng(0), shape, format)
    return data, values.astype(np.float32)
