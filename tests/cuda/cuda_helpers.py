import numpy as np
import torch
import torch.nn.functional as F

import mpsgraph as mg
from ops.packed_formats import sample

TOLERANCES = {torch.float32: 2e-5, torch.float16: 4e-3, torch.bfloat16: 3e-2}


def normal(*shape, dtype=torch.float32):
    generator = torch.Generator().manual_seed(sum(shape) + len(shape))
    return torch.randn(shape, generator=generator).to(dtype)


def compiled(function, *tensors):
    g = mg.Graph()
    inputs = [g.placeholder(t.shape, str(t.dtype).removeprefix("torch.")) for t in tensors]
    return g.compile(function(*inputs), device="cuda")


def run(function, *tensors):
    exe = compiled(function, *tensors)
    # The first run goes step by step, and the second replays the graph.
    first, second = (torch.from_dlpack(exe(*(t.cuda() for t in tensors))).cpu() for _ in range(2))
    torch.testing.assert_close(first, second, rtol=0, atol=0, equal_nan=True)
    return second


def assert_close(got, expected):
    tolerance = TOLERANCES[got.dtype]
    floor = expected.nan_to_num(posinf=0, neginf=0).abs().max().item()
    torch.testing.assert_close(got.double(), expected, rtol=tolerance, atol=tolerance * floor, equal_nan=True)


def check(layers, x, *weights):
    """`layers(nn, x, *weights)` is written for both `mg.nn` and PyTorch."""
    got = run(lambda x: layers(mg.nn, x, *map(x.graph.constant, weights)), x)
    assert_close(got, layers(F, x.double(), *(w.double() for w in weights)))


def check_packed(format, rows, depth, columns, dtype, parts=()):
    data, values = sample(format, (columns, depth))
    if parts:
        scales, zero_points, biases = (
            np.repeat(p, depth // p.shape[1], 1) if np.ndim(p) else p for p in parts
        )
        values = (values - zero_points) * scales + biases
    x, bias = normal(rows, depth, dtype=dtype) / depth, normal(columns, dtype=dtype) / 8

    def layer(x):
        weight = mg.nn.dequantize(x.graph.constant(data), *parts, format=format, dtype=x.dtype)
        return mg.abs(mg.nn.linear(x, weight, bias))

    assert_close(run(layer, x), F.linear(x.double(), torch.from_numpy(values).double(), bias.double()).abs())
