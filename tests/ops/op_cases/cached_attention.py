"""Attention over ranges of a cache, against NumPy on each query's own keys."""

import numpy as np

from .case import FLOATS, indices, x
from .layers import ONE, layer, unit


def over_ranges(
    query, keys, values, *, ends, starts=0, pages=None, mask=None, sinks=None, scale=None, softcap=0
):
    batch, heads, length, features = query.shape
    pages = np.arange(batch)[:, None] if pages is None else pages
    places = np.arange(pages.shape[1] * keys.shape[2])
    starts, ends = (np.broadcast_to(limit, (batch, length)) for limit in (starts, ends))
    mask = 0.0 if mask is None else np.where(mask, 0, -np.inf) if mask.dtype == bool else mask.astype(float)
    mask = np.broadcast_to(mask, (batch, heads, length, len(places)))
    result = np.zeros((batch, heads, length, values.shape[3]))
    for b, head, i in np.ndindex(batch, heads, length):
        seen = places[(places >= starts[b, i]) & (places < ends[b, i]) & (mask[b, head, i] != -np.inf)]
        if len(seen) == 0:
            continue
        rows = pages[b, seen // keys.shape[2]], head * keys.shape[1] // heads, seen % keys.shape[2]
        scores = keys[rows].astype(float) @ query[b, head, i].astype(float) * (scale or features**-0.5)
        scores = (softcap * np.tanh(scores / softcap) if softcap else scores) + mask[b, head, i, seen]
        logits = np.append(scores, -np.inf if sinks is None else float(sinks[head]))
        weights = np.exp(logits - logits.max())
        result[b, head, i] = (weights[:-1, None] * values[rows].astype(float)).sum(0) / weights.sum()
    return result


def cached(name, query, keys, values=None, *, dtypes=FLOATS, options=None, **operands):
    def calling(function, *arrays):
        return function(*arrays[:3], **dict(zip(operands, arrays[3:], strict=True)), **(options or {}))

    return layer(
        f"cached_attention-{name}",
        lambda nn, *tensors: calling(nn.cached_attention, *tensors),
        query,
        keys,
        values or keys,
        *operands.values(),
        dtypes=dtypes,
        reference=lambda *arrays: calling(over_ranges, *arrays),
    )


def places(*shape, low=-2, high=40, dtype="int64"):
    return x(*shape, low=low, high=high, dtype=dtype)


CACHE = unit(2, 2, "k", 16)
CASES = [
    cached("lengths", unit(2, 4, "n", 16), CACHE, ends=places(2, 1, low=1, dtype="int32")),
    cached("one-query", unit(2, 6, 1, 16), CACHE, ends=places(2, 1, low=1)),
    cached("windows", unit(2, 2, "m", 16), CACHE, starts=places("m", high=6), ends=places(2, "m")),
    cached("no-keys", unit(1, 2, "m", 16), unit(1, 1, "n", 16), options={"ends": 5}, dtypes=ONE),
    cached("no-pages", unit(2, 2, 3, 16), CACHE, pages=indices(2, "n", below=2), ends=places(), dtypes=ONE),
    cached(
        "pages",
        unit(3, 4, "m", 32),
        unit(6, 2, 5, 32),
        pages=indices(3, "k", below=6),
        starts=places(3, "m", high=12),
        ends=places(3, "m", high=180),
    ),
    cached("sinks", unit(2, 4, "m", 16), CACHE, ends=places(2, "m"), sinks=x(4)),
    cached("softcap", x(2, 2, "m", 16), CACHE, ends=places("m"), options={"softcap": 1.5, "scale": 0.5}),
    cached("bool-mask", unit(2, 2, "m", 16), CACHE, ends=places("m"), mask=x(2, 1, 1, "k", dtype="bool")),
    cached("float-mask", unit(2, 4, "m", 16), CACHE, ends=places("m"), mask=x(4, "m", "k"), sinks=x(4)),
    cached("other-features", unit(2, 2, "m", 5), unit(2, 1, "k", 5), unit(2, 1, "k", 7), ends=places("m")),
]
