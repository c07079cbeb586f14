"""From a vector for each token to a vector for each sentence: [rows, width, n] to [rows, slots, n]."""

from __future__ import annotations

from collections.abc import Mapping

import mpsgraph as mg

from .._config import Config
from .encoders import columns_of

# Older files have a flag for each mode, in this order.
_FLAGS = {
    "cls": "cls_token",
    "max": "max_tokens",
    "mean": "mean_tokens",
    "mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "weightedmean": "weightedmean_tokens",
    "lasttoken": "lasttoken",
}


def read_modes(config: Config) -> list[str]:
    modes = config.items("pooling_mode", str)
    if not set(modes) <= _FLAGS.keys():
        raise config.invalid("pooling_mode", f"among {', '.join(_FLAGS)}")
    return modes or [mode for mode, flag in _FLAGS.items() if config.flag(f"pooling_mode_{flag}")] or ["mean"]


def pool(mode: str, hidden: mg.Tensor, inputs: Mapping[str, mg.Tensor]) -> mg.Tensor:
    starts, ends = inputs["pool_starts"], inputs["pool_ends"]
    rows = mg.arange(mg.shape(starts)[0], dtype=mg.int32)[:, None]
    if mode in ("cls", "lasttoken"):
        columns = starts if mode == "cls" else mg.maximum(ends - 1, 0)
        return mg.gather_nd(hidden, mg.stack(mg.broadcast_arrays(rows, columns), axis=-1))

    columns = columns_of(inputs["starts"])
    members = (starts[:, :, None] <= columns) & (columns < ends[:, :, None])
    weights = mg.astype(members, mg.float32)
    if mode == "max":
        slots = mg.astype(mg.argmax(weights, axis=1), mg.int32)
        values = mg.where(mg.any(members, axis=1)[:, :, None], hidden, -mg.inf)
        lowest = mg.full_like(pool("cls", hidden, inputs), -mg.inf)
        return mg.scatter_nd(
            lowest, mg.stack(mg.broadcast_arrays(rows, slots), axis=-1), values, reduction="max"
        )
    if mode == "weightedmean":
        weights = weights * mg.astype(columns - inputs["starts"] + 1, mg.float32)[:, None, :]
    total = mg.maximum(mg.sum(weights, axis=2, keepdims=True), 1)
    # Dividing first keeps the sums within the range of half precision.
    return (weights / (mg.sqrt(total) if mode == "mean_sqrt_len_tokens" else total)) @ hidden
