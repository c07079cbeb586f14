import torch

import mpsgraph as mg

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
