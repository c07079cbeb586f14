"""Run a model on two devices, or beside ONNX Runtime, and name the first node whose results differ.

Inputs that are not given are made up. The exit status is 1 when the outputs differ.
"""

from __future__ import annotations

import argparse
import bisect
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import mpsgraph as mg
from mpsgraph import _core
from mpsgraph._files import Format, identify
from mpsgraph._load import locate

from .. import feeds, options, report

_ONNX_RUNTIME = "onnxruntime"
_TOLERANCE = 1e-4
_HALF_TOLERANCE = 2e-2


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_model(parser)
    options.add_compiling(parser)
    parser.add_argument(
        "--against",
        default="cpu",
        help="the reference, at full precision: a device, or onnxruntime (default: cpu)",
    )
    parser.add_argument(
        "--tolerance",
        type=float,
        help=f"the largest difference allowed, relative to a tensor's largest value (default: {_TOLERANCE}, "
        f"or {_HALF_TOLERANCE} where half precision is used)",
    )
    feeds.add_sizes(parser)
    feeds.add_files(parser)
    options.add_json(parser)


def _difference(actual: NDArray[Any], expected: NDArray[Any]) -> float:
    """Infinite unless shapes, integers, infinities and NaNs all match exactly."""
    if actual.shape != expected.shape:
        return math.inf
    if "float" not in expected.dtype.name:
        return 0.0 if np.array_equal(actual, expected) else math.inf
    actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    finite = np.isfinite(actual) & np.isfinite(expected)
    if not np.array_equal(actual[~finite], expected[~finite], equal_nan=True):
        return math.inf
    scale = float(np.abs(expected[finite]).max(initial=0)) or 1.0
    return float(np.abs(actual[finite] - expected[finite]).max(initial=0)) / scale


@dataclass
class _Comparison:
    graph: mg.Graph
    feeds: feeds.Arrays
    tested: dict[str, Any]
    reference: dict[str, Any]
    tolerance: float

    def differences(self, outputs: Mapping[str, mg.Tensor]) -> dict[str, float]:
        actual, expected = (
            self.graph.compile(dict(outputs), **side).run(self.feeds)
            for side in (self.tested, self.reference)
        )
        return {name: _difference(actual[name].numpy(), expected[name].numpy()) for name in outputs}

    def first_divergence(self) -> dict[str, Any]:
        """Bisects over cuts of the graph.

        Reading every value at once would be simpler, but would undo the fusion that may be at fault.
        """
        nodes = _core.graph_nodes(self.graph._native)
        last_use = {value: index for index, (_, _, operands, _) in enumerate(nodes) for value in operands}
        last_use |= {tensor._id: len(nodes) for tensor in self.graph.outputs.values()}

        def differs_after(cut: int) -> bool:
            live = [
                value for *_, results in nodes[: cut + 1] for value in results if last_use.get(value, 0) > cut
            ]
            tensors = {str(value): mg.Tensor(self.graph, value) for value in live}
            return bool(tensors) and max(self.differences(tensors).values()) > self.tolerance

        index = bisect.bisect_left(range(len(nodes) - 1), True, key=differs_after)
        op, source, _, results = nodes[index]
        result = report.describe_tensors({"": mg.Tensor(self.graph, results[0])})[""]
        return {"index": index, "op": op, "source": source.decode(errors="replace"), **result}


class _OnnxRuntimeComparison:
    """Compares with ONNX Runtime's CPU provider. The nodes are those of the ONNX file."""

    def __init__(self, path: Path, given: feeds.Arrays, tested: dict[str, Any], tolerance: float) -> None:
        from ..onnxruntime_reference import SideBySide

        self.feeds, self.tolerance = given, tolerance
        self._sides = SideBySide(path, given, tested)

    def differences(self, outputs: Iterable[str]) -> dict[str, float]:
        return {name: _difference(*pair) for name, pair in self._sides.results(list(outputs)).items()}

    def first_divergence(self) -> dict[str, Any]:
        def differs_after(cut: int) -> bool:
            try:
                return max(self.differences(self._sides.live_after(cut)).values(), default=0) > self.tolerance
            except mg.Error:
                return False  # a value that cannot be an output, such as a sequence, crosses this cut

        index = bisect.bisect_left(range(len(self._sides.nodes) - 1), True, key=differs_after)
        return {"index": index, **self._sides.describe(index)}


def _uses_half_precision(graph: mg.Graph) -> bool:
    values = (value for *_, results in _core.graph_nodes(graph._native) for value in results)
    return any(mg.Tensor(graph, value).dtype in (mg.float16, mg.bfloat16) for value in values)


def run(args: argparse.Namespace) -> int:
    if args.tolerance is not None and not 0 <= args.tolerance < math.inf:
        raise mg.Error(f"the tolerance must be finite and not negative, not {args.tolerance}")
    device = mg.Device(args.device)
    against = args.against if args.against == _ONNX_RUNTIME else mg.Device(args.against).name
    path = locate(args.model)
    if against == _ONNX_RUNTIME and identify(path) != Format.ONNX:
        raise mg.Error(f"{args.model} is not an ONNX file, so ONNX Runtime cannot run it")
    graph = mg.load(path)
    usual = (
        _HALF_TOLERANCE if args.precision or args.activations or _uses_half_precision(graph) else _TOLERANCE
    )
    tolerance = usual if args.tolerance is None else args.tolerance

    def compare(given: feeds.Arrays) -> tuple[_Comparison | _OnnxRuntimeComparison, dict[str, float]]:
        tested = options.compiling(args)
        comparison = (
            _OnnxRuntimeComparison(path, given, tested, tolerance)
            if against == _ONNX_RUNTIME
            else _Comparison(graph, given, tested, {"device": against}, tolerance)
        )
        return comparison, comparison.differences(graph.outputs)

    comparison, differences = feeds.attempt(args, graph, compare)
    agree = all(difference <= tolerance for difference in differences.values())
    node = None if agree else comparison.first_divergence()

    if args.json:
        report.print_json(
            {
                "device": device.name,
                "against": against,
                "tolerance": tolerance,
                "agree": agree,
                "differences": {name: d if math.isfinite(d) else None for name, d in differences.items()},
                "first_divergence": node,
            }
        )
    else:
        rows = [
            ("" if i else "Difference", name, f"{d:.2g}") for i, (name, d) in enumerate(differences.items())
        ]
        verdict = f"{device.name} and {against} {'agree within' if agree else 'differ by over'} {tolerance:g}"
        first = [("First node", _spell_node(node))] if node else []
        report.print_rows(
            [
                *report.tensor_rows("Inputs", report.describe_tensors(comparison.feeds)),
                *rows,
                ("Result", verdict),
                *first,
            ]
        )
    return 0 if agree else 1


def _spell_node(node: report.Report) -> str:
    origin = f", from {node['source']}" if node["source"] else ""
    return f"{node['op']} giving {report.spell_type(node)}{origin}"
