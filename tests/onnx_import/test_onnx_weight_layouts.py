"""The importers' shared way from codes with blocks on any axis to `dequantize`."""

import numpy as np
import pytest

import mpsgraph as mg
from mpsgraph._frontend import weights

LAYOUTS = [
    ((), ()),
    ((7,), (1,)),
    ((21, 35), (21, 35)),
    ((21, 35), (1, 35)),
    ((21, 35), (21, 1)),
    ((21, 35), (1, 16)),
    ((35, 21), (16, 1)),
    ((20, 36), (4, 9)),
    ((6, 8, 3, 3), (1, 8, 3, 3)),
    ((6, 8, 3, 3), (2, 4, 3, 3)),
    ((6, 8, 3, 3), (6, 1, 3, 3)),
    ((6, 64, 1, 1), (1, 32, 1, 1)),
    ((4, 1, 9, 10), (4, 1, 2, 1)),
    ((3, 0), (1, 4)),
]


@pytest.mark.parametrize(("shape", "blocks"), LAYOUTS, ids=str)
@pytest.mark.parametrize(("bits", "dtype"), [(2, np.uint8), (3, np.uint8), (4, np.int8), (8, np.int8)])
def test_values(shape, blocks, bits, dtype):
    rng = np.random.default_rng(0)
    lowest = -(2 ** (bits - 1)) if dtype == np.int8 else 0
    counts = [-(-extent // size) for extent, size in zip(shape, blocks, strict=True)]
    codes, zero_points = (rng.integers(lowest, lowest + 2**bits, each, dtype) for each in (shape, counts))
    scales = rng.random(counts, np.float32)
    g = mg.Graph()
    y = weights.dequantized(
        weights.Codes.of_array(g, codes, bits),
        g.constant(scales),
        g.constant(zero_points),
        blocks,
        mg.float32,
    )
    place = np.ix_(*(np.arange(extent) // size for extent, size in zip(shape, blocks, strict=True)))
    expected = (codes.astype(np.float32) - zero_points[place]) * scales[place]
    np.testing.assert_array_equal(g.compile([y], device="cpu")()[0].numpy(), expected, strict=True)
