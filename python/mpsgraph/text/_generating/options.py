"""What `Generator` chooses where its caller does not: the precision, and the size of the cache."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import mpsgraph as mg
from mpsgraph._executable import checked_options

from .families.llama import Llama
from .settings import checked_integer
from .step import PAGE_SIZE, CacheLayout

_DEFAULT_CONTEXT = 8192
_DEFAULT_CACHE_BYTES = 1 << 30
_MAX_CACHE_TOKENS = 1 << 24
# With these features, a CPU multiplies bfloat16 faster than float32.
_BFLOAT16_FEATURES = {"amx", "avx512_bf16", "bf16"}


def check_options(options: Mapping[str, Any]) -> mg.Device:
    """Finds mistakes before what may be a long download."""
    checked_options({name: value for name, value in options.items() if not _is_auto(name, value)})
    return mg.Device(options.get("device"))


def resolve_options(
    model: Llama, device: mg.Device, given: Mapping[str, Any]
) -> tuple[dict[str, Any], mg.DType]:
    """The options for `mg.compile`, and the dtype of the cache."""
    # Steps come in a few sizes already, and rounding those would copy the cache.
    options = {"precision": "auto", "activations": "auto", "round_shapes": False, **given}
    is_quantized = any(weight.format for weight in model.checkpoint.weights.values())
    if _is_auto("activations", options["activations"]):
        options["activations"] = "int8" if is_quantized and device.name == "cpu" else None
    if not _is_auto("precision", options["precision"]):
        dtype = mg.dtype(mg.float32 if options["precision"] is None else options["precision"])
        if dtype not in (mg.float32, mg.float16, mg.bfloat16):
            raise mg.DTypeError(f'precision must be "auto", None, "float16" or "bfloat16", not {dtype.name}')
        return options, dtype
    own = model.checkpoint.dtype
    half = mg.bfloat16 if own == mg.float16 and not model.FITS_FLOAT16 else own
    gains_from_half = device.name != "cpu" or bool(
        half == mg.bfloat16 and not is_quantized and _BFLOAT16_FEATURES & set(device.description.split())
    )
    options["precision"] = half.name if half != mg.float32 and gains_from_half else None
    return options, own


def checked_context(model: Llama, context: int | None) -> int:
    if context is None:
        return min(model.context, _DEFAULT_CONTEXT)
    if checked_integer("context", context, 1) > min(model.context, _MAX_CACHE_TOKENS):
        raise mg.ShapeError(
            f"{model.checkpoint.name} has a context of at most {model.context} tokens, not {context}"
        )
    return int(context)


def cache_layout(
    model: Llama, dtype: mg.DType, context: int, sequences: int, tokens: int | None
) -> CacheLayout:
    """By default there is room for every sequence to fill its context, if that takes little memory."""
    pages_per_sequence = -(-context // PAGE_SIZE)
    if tokens is None:
        page_bytes = PAGE_SIZE * 2 * model.layers * model.key_heads * model.head_size * dtype.itemsize
        pages = max(
            pages_per_sequence, min(sequences * pages_per_sequence, _DEFAULT_CACHE_BYTES // page_bytes)
        )
    elif checked_integer("cache_tokens", tokens, context) > _MAX_CACHE_TOKENS:
        raise mg.Error(f"cache_tokens must be at most {_MAX_CACHE_TOKENS}, not {tokens}")
    else:
        pages = -(-int(tokens) // PAGE_SIZE)
    # One more takes what padding writes.
    return CacheLayout(pages + 1, pages_per_sequence, dtype)


def _is_auto(name: str, value: object) -> bool:
    return name in ("precision", "activations") and isinstance(value, str) and value == "auto"
