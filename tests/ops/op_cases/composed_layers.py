"""The layers that are composed in Python: against PyTorch, and rotation against complex numbers."""

import itertools

import numpy as np

from .case import FLOATS, call, x
from .layers import ONE, layer, unit

HIDDEN = 3
GATES = {"lstm": 4, "gru": 3}
PARAMETERS = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")


def through_torch(kind, inputs, parameters, state, reverse=False, lengths=None, batch_first=False):
    """The reverse direction is the second half of a bidirectional module."""
    import torch

    if inputs.ndim == 2:
        lengths = None if lengths is None else lengths[None]
        output, *finals = through_torch(
            kind, inputs[:, None], parameters, [s[None] for s in state], reverse, lengths
        )
        return output[:, 0], *(final[0] for final in finals)
    steps, batch = inputs.shape[1::-1] if batch_first else inputs.shape[:2]
    size = parameters[1].shape[1]
    state = state or [np.zeros((batch, size))] * (GATES[kind] - 2)
    if steps == 0:
        return np.zeros((*inputs.shape[:2], size)), *state
    module = getattr(torch.nn, kind.upper())(
        inputs.shape[2], size, batch_first=batch_first, bidirectional=True, dtype=torch.float64
    ).requires_grad_(False)
    for name, value in itertools.zip_longest(PARAMETERS, parameters, fillvalue=0):
        getattr(module, f"{name}_l0{'_reverse' * reverse}").copy_(torch.as_tensor(value))
    sequences, initial = torch.from_numpy(inputs), [torch.from_numpy(np.stack([s, s])) for s in state]
    if lengths is not None:
        sequences = torch.nn.utils.rnn.pack_padded_sequence(sequences, lengths, batch_first, False)
    output, finals = module(sequences, tuple(initial) if kind == "lstm" else initial[0])
    if lengths is not None:
        output, _ = torch.nn.utils.rnn.pad_packed_sequence(output, batch_first, total_length=steps)
    half = int(reverse)
    return output.chunk(2, -1)[half], *(final[half] for final in (finals if kind == "lstm" else [finals]))


def recurrent(kind, name, shape, *, biases=2, state=None, lengths=None, dtypes=ONE, **options):
    """`state` is the shape of each initial state."""
    rows = GATES[kind] * HIDDEN
    inputs = [
        unit(*shape),
        x(rows, shape[-1], low=-0.5, high=0.5),
        unit(rows, HIDDEN),
        *[unit(rows)] * biases,
    ]
    inputs += [unit(*state)] * (GATES[kind] - 2) if state else []

    def function(nn, sequences, *rest):
        parameters, initial = rest[: 2 + biases], rest[2 + biases :]
        hx = None if not initial else initial if kind == "lstm" else initial[0]
        output, finals = getattr(nn, kind)(sequences, *parameters, hx=hx, lengths=lengths, **options)
        return output, *(finals if kind == "lstm" else [finals])

    def reference(sequences, *rest):
        return through_torch(
            kind, sequences, rest[: 2 + biases], rest[2 + biases :], lengths=lengths, **options
        )

    return layer(f"{kind}-{name}", function, *inputs, dtypes=dtypes, reference=reference)


def rotated(values, cos, sin, positions=None, interleaved=False, rotary_dim=None):
    turns = (cos + 1j * sin)[..., : rotary_dim and rotary_dim // 2]
    turns = turns if positions is None else turns[positions]
    turns = turns[:, None] if turns.ndim == 3 and values.ndim == 4 else turns
    pairs = np.arange(turns.shape[-1])
    real, imaginary = (2 * pairs, 2 * pairs + 1) if interleaved else (pairs, pairs + len(pairs))
    product, result = (values[..., real] + 1j * values[..., imaginary]) * turns, values.copy()
    result[..., real], result[..., imaginary] = product.real, product.imag
    return result


def rotary(name, shape, table, *positions, dtypes=ONE, **options):
    inputs = x(*shape), unit(*table), unit(*table), *positions
    function, reference = call("rotary_embedding", **options), lambda *arrays: rotated(*arrays, **options)
    return layer(f"rotary_embedding-{name}", function, *inputs, dtypes=dtypes, reference=reference)


def sampled(shape, places, dtypes=ONE, **options):
    name = "-".join(["grid_sample", f"{len(places)}d", *map(str, options.values())])
    inputs = unit(*shape), x(shape[0], *places, len(places), low=-2.5, high=2.5)
    return layer(name, call("grid_sample", **options), *inputs, dtypes=dtypes, floor=2)


PADDINGS = ("zeros", "border", "reflection")

CASES = [
    *(
        case
        for kind in GATES
        for case in [
            recurrent(kind, "plain", ("n", "m", "k"), state=("m", HIDDEN), dtypes=FLOATS),
            recurrent(kind, "reverse", ("m", "n", 2), biases=0, reverse=True),
            recurrent(kind, "lengths", (3, 4, "k"), biases=1, lengths=np.array([4, 1, 2]), batch_first=True),
            recurrent(
                kind,
                "reverse-lengths",
                (4, 3, 2),
                state=(3, HIDDEN),
                lengths=np.array([2, 4, 1]),
                reverse=True,
            ),
            recurrent(kind, "unbatched", ("m", 2), state=(HIDDEN,), lengths=np.array(3)),
        ]
    ),
    rotary("plain", (2, 3, "n", 8), ("n", 4), dtypes=FLOATS),
    rotary("interleaved", ("n", 2, "m", 6), ("n", "m", 3), interleaved=True),
    rotary("narrow-tables", (2, "m", "k"), (2, "m", 2)),
    rotary("partial", ("m", "k"), ("m", "k"), interleaved=True, rotary_dim=4),
    rotary("positions", (2, 2, "m", 8), ("k", 4), x(2, "m", low=0, high=4, dtype="int64"), dtypes=FLOATS),
    rotary("shared-positions", (2, 3, "n", 7), (9, 3), x("n", low=0, high=8, dtype="int32"), rotary_dim=2),
    sampled(("n", 2, "m", "k"), (3, "m"), dtypes=FLOATS, align_corners=False),
    *(
        layer(
            f"grid_sample-{mode}-{value}",
            call("grid_sample", mode, "border", False),
            unit(1, 2, "m", "k"),
            np.array([[[[value, 0.3], [0.3, value], [-value, -value]]]], np.float32),
            dtypes=ONE,
        )
        for mode, value in [("bicubic", 1e8), ("bilinear", np.inf), ("bilinear", np.nan), ("nearest", np.nan)]
    ),
    *(
        sampled((2, 2, "m", "k"), (5, 6), mode=mode, padding_mode=padding, align_corners=aligned)
        for mode, padding, aligned in itertools.product(
            ("bilinear", "nearest", "bicubic"), PADDINGS, (False, True)
        )
    ),
    *(
        sampled(
            (2, 2, 1, "m", 3), (2, 3, 4), mode=mode, padding_mode=padding, align_corners=mode == "nearest"
        )
        for mode, padding in itertools.product(("bilinear", "nearest"), PADDINGS)
    ),
]
