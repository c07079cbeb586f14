"""The fused ops for sampling, spectra, determinants, sequences and boxes."""

import numpy as np

from mpsgraph import _ops

from .case import FLOATS, case, indices, x
from .primitives import primitive


def weighted_rows(a, chosen, weights):
    return (a[:, chosen] * weights[..., None]).sum(axis=1)


def spectrum(length, outputs, inverse):
    def reference(a):
        signal = a[..., 0] + 1j * a[..., 1:].sum(axis=-1)
        terms = np.fft.ifft(signal, length) * length if inverse else np.fft.fft(signal, length)
        return np.stack([terms.real, terms.imag], axis=-1)[:, :outputs]

    return reference


def fourier(inputs, parts, length, outputs, inverse):
    return case(
        f"fourier-{length}-{parts}",
        lambda _, a: _ops.primitive("fourier", [a, [length, outputs]], inverse=inverse),
        x("n", inputs, parts, low=-1, high=1),
        dtypes=FLOATS,
        reference=spectrum(length, outputs, inverse),
        floor=length**0.5,
    )


def rectified_steps(a, weight, bias, state):
    outputs = [state[0]]
    for step in a:
        outputs.append(np.maximum(step + outputs[-1] @ weight.T + bias, 0))
    return np.stack([*outputs[1:], outputs[-1]])


def greedy_picks(boxes, scores):
    low, high = np.minimum(boxes[..., :2], boxes[..., 2:]), np.maximum(boxes[..., :2], boxes[..., 2:])
    area, offsets = (high - low).prod(axis=-1), []
    for image, kind in np.ndindex(scores.shape[:2]):
        kept = []
        for box in np.argsort(-scores[image, kind], kind="stable"):
            sides = np.minimum(high[image, kept], high[image, box])
            shared = (sides - np.maximum(low[image, kept], low[image, box])).clip(0).prod(axis=-1)
            overlap = shared / (area[image, kept] + area[image, box] - shared)
            if scores[image, kind, box] > -2 and not (overlap > 0.25).any():
                kept.append(box)
        offsets += [np.ravel_multi_index((image, kind, box), scores.shape) for box in kept[:12]]
    return np.array(offsets + [-1] * (len(scores) * scores.shape[1] * 12 - len(offsets)), np.int64)


def suppress(_, boxes, scores):
    thresholds = [boxes.graph.constant(value, boxes.dtype) for value in (0.25, -2)]
    return _ops.primitive("non_max_suppression", [boxes, scores, *thresholds, [12]])


CASES = [
    case(
        "weighted_gather",
        primitive("weighted_gather", axis=1, skip_zeros=True),
        x("n", 6, "k"),
        indices(3, "m", below=6),
        x(3, "m", whole=True),
        dtypes=FLOATS,
        reference=weighted_rows,
        floor=4,
    ),
    fourier(50, 1, 60, 31, inverse=False),
    fourier(21, 2, 21, 21, inverse=True),
    case(
        "determinant",
        primitive("determinant"),
        x("n", 5, 5, low=-1, high=1),
        dtypes=FLOATS,
        reference=np.linalg.det,
    ),
    case(
        "recurrent",
        primitive("recurrent", mode="relu", order="h", reverse=False),
        x("n", 2, "m"),
        x("m", "m", low=-0.1, high=0.1),
        x("m"),
        x(1, 2, "m"),
        dtypes=FLOATS,
        reference=rectified_steps,
        floor=8,
    ),
    case(
        "non_max_suppression",
        suppress,
        x(2, "k", 4, whole=True),
        x(2, "n", "k", whole=True),
        dtypes=FLOATS,
        reference=greedy_picks,
    ),
]
