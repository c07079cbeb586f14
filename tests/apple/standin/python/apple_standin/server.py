"""The process that evaluates graphs for the stand-in. numpy_process.h describes the exchange."""

import json
import math
import mmap
import socket
import sys

import numpy as np

from . import elementwise, indexing, products, reductions, shapes, windows  # noqa: F401 (they fill OPS)
from .dtypes import bits_of, code_of, dtype_of, from_bytes
from .optimiser import Optimiser
from .registry import OPS, Abort, Run, blank, require

_ALIGNMENT = 64


def apply(run, selector, *arguments):
    """Evaluate one op, and hold its result to the limits on every array, intermediates included."""
    selector = selector.removesuffix("name:")
    try:
        require(selector in OPS, "the stand-in does not know this op")
        has_nibbles = any(isinstance(a, np.ndarray) and bits_of(a.dtype) == 4 for a in arguments)
        require(not has_nibbles or selector.startswith("dequantize"), "only dequantisation takes 4-bit codes")
        with np.errstate(all="ignore"):
            result = np.asarray(OPS[selector](run, *arguments))
        require(result.size > 0, f"an empty tensor of shape {result.shape}")
        require(result.ndim <= 16, "more than 16 dimensions")
        require(result.size < 2**31 and result.size * bits_of(result.dtype) < 2**35, "an array is too big")
    except Exception as error:  # Whatever NumPy refuses, MPSGraph's verifier would too.
        types = ", ".join(f"{a.dtype.name}{list(a.shape)}" for a in arguments if isinstance(a, np.ndarray))
        raise Abort(f"{selector} of ({types}): {error}") from error
    return result


def _operands(argument):
    if isinstance(argument, list):
        return [index for item in argument for index in _operands(item)]
    return [argument["tensor"]] if isinstance(argument, dict) and "tensor" in argument else []


def _resolve(argument, values, data):
    if isinstance(argument, list):
        return [_resolve(item, values, data) for item in argument]
    if isinstance(argument, dict) and "tensor" in argument:
        return values[argument["tensor"]]
    return data if argument == {"bytes": True} else argument


def _evaluate(request, memory):
    run = Run(request["macos"], request["readings"], request["probe"], request["gpu"])
    feeds, shifted = {}, []
    for index, code, shape, offset, strides, start in request["feeds"]:
        dtype = dtype_of(code)
        if run.probe:
            feeds[index] = blank(shape, dtype)
        else:
            size = math.prod(shape) * bits_of(dtype) // 8
            feeds[index] = from_bytes(memory[offset : offset + size], dtype).reshape(shape)
        if strides or start:
            shifted.append(index)
        if strides:
            run.view_strides[id(feeds[index])] = [s for s, n in zip(strides, shape, strict=True) if n > 1]
    values, optimiser = dict(feeds), Optimiser(run, shifted)
    last_use = {operand: node[0] for node in request["nodes"] for operand in _operands(node[2])}
    targets = set(request["targets"])
    for index, selector, arguments, (offset, size) in request["nodes"]:
        result = apply(run, selector, *_resolve(arguments, values, memory[offset : offset + size]))
        if not run.probe:
            result = optimiser.result(index, selector, _operands(arguments), values, result)
        values[index] = blank(result.shape, result.dtype) if run.probe and _operands(arguments) else result
        for operand in set(_operands(arguments)) - targets:
            if last_use[operand] == index:
                del values[operand]
    if run.probe:
        return [values[target] for target in request["targets"]]
    return list(optimiser.written(request["targets"], values, request["strided"]))


def _answer(request, memory):
    words, free = [], request["free"]
    for result in _evaluate(request, memory):
        words += [code_of(result.dtype), result.ndim, *result.shape]
        if not request["probe"]:
            np.ndarray(result.shape, result.dtype, memory, free)[...] = result
            words.append(free)
            free += math.ceil(result.nbytes / _ALIGNMENT) * _ALIGNMENT
    return " ".join(map(str, words))


def main():
    memory = memoryview(mmap.mmap(sys.stdout.fileno(), 0))
    channel = socket.socket(fileno=sys.stdin.fileno())
    try:
        for line in channel.makefile("rb"):
            try:
                reply = _answer(json.loads(line), memory)
            except Abort as error:
                reply = "!" + " ".join(str(error).split())
            channel.sendall(reply.encode() + b"\n")
    except (ConnectionError, json.JSONDecodeError):
        pass  # The parent exited with work in flight.


if __name__ == "__main__":
    main()
