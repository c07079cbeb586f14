"""Times single ONNX operators beside ONNX Runtime, on one thread, and checks that the results agree.

A whole model hides an operator that is slow by a large factor, until someone brings a model that is made of
it. Images go in and out with their channels first, so our times include any change of layout.
"""

import argparse
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
import onnxruntime
from timing import side_by_side

import mpsgraph as mg
import mpsgraph.onnx

rng = np.random.default_rng(0)


@dataclass
class Operator:
    """Its inputs are the fed arrays, and then the constant ones."""

    name: str
    note: str
    fed: list[np.ndarray]
    constants: list[np.ndarray | None] = field(default_factory=list)
    attributes: dict[str, Any] = field(default_factory=dict)
    outputs: int = 1

    def feeds(self) -> dict[str, np.ndarray]:
        return {f"x{i}": x for i, x in enumerate(self.fed)}

    def model(self) -> onnx.ModelProto:
        helper = onnx.helper
        names = ["" if x is None else f"c{i}" for i, x in enumerate(self.constants)]
        results = [f"y{i}" for i in range(self.outputs)]
        graph = helper.make_graph(
            [helper.make_node(self.name, [*self.feeds(), *names], results, **self.attributes)],
            self.name,
            [
                helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
                for name, x in self.feeds().items()
            ],
            [onnx.ValueInfoProto(name=name) for name in results],
            [
                onnx.numpy_helper.from_array(x, name)
                for name, x in zip(names, self.constants, strict=True)
                if name
            ],
        )
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)


def normal(*shape: int, scale: float = 1) -> np.ndarray:
    return rng.standard_normal(shape, np.float32) * scale


def uniform(*shape: int, low: float = 0, high: float = 1) -> np.ndarray:
    return rng.uniform(low, high, shape).astype(np.float32)


def boxes(count: int, field_size: float, largest: float) -> np.ndarray:
    corners = uniform(count, 2, high=field_size - largest)
    return np.hstack([corners, corners + uniform(count, 2, low=largest / 8, high=largest)])


def convolutions() -> Iterator[Operator]:
    for name, note, image, weight, attributes in [
        ("Conv", "dense", (96, 40, 40), (96, 96, 3, 3), {}),
        ("Conv", "strided", (32, 104, 104), (64, 32, 3, 3), {"strides": [2, 2]}),
        ("Conv", "depthwise", (384, 28, 28), (384, 1, 5, 5), {"group": 384}),
        ("Conv", "groups of 4", (256, 30, 30), (256, 4, 3, 3), {"group": 64}),
        ("Conv", "groups of 24", (240, 20, 20), (240, 24, 3, 3), {"group": 10}),
        ("Conv", "multiplier", (32, 80, 80), (96, 1, 3, 3), {"group": 32}),
        ("Conv", "image filter", (1, 600, 800), (2, 1, 5, 5), {}),
        ("Conv", "to RGB", (64, 128, 128), (3, 64, 3, 3), {}),
        ("Conv", "dilated audio", (64, 6000), (64, 64, 11), {"dilations": [5]}),
        ("Conv", "decimating filter", (1, 96000), (1, 1, 63), {"strides": [3]}),
        ("ConvTranspose", "dense", (96, 40, 40), (96, 48, 4, 4), {"strides": [2, 2]}),
        ("ConvTranspose", "depthwise", (48, 50, 50), (48, 1, 3, 3), {"strides": [2, 2], "group": 48}),
        ("ConvTranspose", "grouped", (64, 30, 30), (64, 16, 4, 4), {"strides": [2, 2], "group": 4}),
        ("ConvTranspose", "audio", (128, 800), (128, 64, 10), {"strides": [5]}),
    ]:
        yield Operator(name, note, [normal(1, *image)], [normal(*weight, scale=0.1)], attributes)


def recurrent_layers() -> Iterator[Operator]:
    for name, gates in [("LSTM", 4), ("GRU", 3), ("RNN", 1)]:
        for batch, size in [(1, 48), (1, 320), (12, 128)]:
            weights = [normal(1, gates * size, size, scale=0.03) for _ in range(2)]
            yield Operator(
                name, f"{batch} x {size}", [normal(150, batch, size)], weights, {"hidden_size": size}
            )


def sampling() -> Iterator[Operator]:
    for mode in ("nearest", "linear", "cubic"):
        for note, image, scale in [("up", (48, 50, 50), 3), ("down", (3, 1080, 1440), 0.25)]:
            scales = np.float32([1, 1, scale, scale])
            yield Operator("Resize", f"{mode} {note}", [normal(1, *image)], [None, scales], {"mode": mode})
    for channels in (3, 48):
        grid = uniform(1, 90, 90, 2, low=-1)
        yield Operator("GridSample", f"{channels} channels", [normal(1, channels, 90, 90), grid])
    features, regions = normal(1, 128, 60, 60), boxes(80, 60, 30)
    bins = {"output_height": 7, "output_width": 7}
    yield Operator("RoiAlign", "adaptive", [features, regions, np.zeros(80, np.int64)], [], bins)
    yield Operator(
        "MaxRoiPool", "", [features, np.pad(regions, [(0, 0), (1, 0)])], [], {"pooled_shape": [6, 6]}
    )


def pooling() -> Iterator[Operator]:
    for name in ("MaxPool", "AveragePool"):
        for size, stride, image in [(2, 2, (32, 160, 160)), (3, 1, (288, 17, 17)), (5, 1, (128, 40, 40))]:
            window = {"kernel_shape": [size] * 2, "strides": [stride] * 2, "pads": [(size - 1) // 2] * 4}
            yield Operator(name, f"{size}x{size}", [normal(1, *image)], [], window)


def ordering() -> Iterator[Operator]:
    for rows, length, k in [(1, 150000, 40), (2000, 128, 8), (1, 50000, 50000)]:
        yield Operator("TopK", f"{k} of {length}", [normal(rows, length)], [np.int64([k])], outputs=2)
    for count, classes, least in [(3000, 1, 0.05), (12000, 60, 0.998)]:
        limits = [np.int64([200]), np.float32([0.45]), np.float32([least])]
        fed = [boxes(count, 640, 120)[None], uniform(1, classes, count)]
        yield Operator("NonMaxSuppression", f"{classes} x {count}", fed, limits)
    yield Operator("ArgMax", "short rows", [normal(50000, 10)], [], {"axis": 1})
    yield Operator("NonZero", "", [uniform(600, 800) > 0.8])
    yield Operator(
        "GatherElements", "", [normal(500, 700), rng.integers(0, 700, (500, 300))], [], {"axis": 1}
    )


def arithmetic() -> Iterator[Operator]:
    for size, hop in [(400, 160), (1024, 256)]:
        yield Operator("STFT", f"{size}", [normal(1, 160000, 1)], [np.array(hop), uniform(size)])
    for shape in [(1, 65536, 1), (64, 512, 2), (8, 1009, 1)]:
        yield Operator("DFT", f"{shape[0]} x {shape[1]}", [normal(*shape)])
    for name in ("Acos", "Atan", "Exp", "Tanh"):
        yield Operator(name, "", [uniform(300000, low=-1)])
    yield Operator("Det", "", [normal(50, 12, 12)])
    yield Operator("LogSoftmax", "", [normal(40, 20000)])
    yield Operator("Pad", "reflect", [normal(1, 64, 8000)], [np.int64([0, 0, 3] * 2)], {"mode": "reflect"})


FAMILIES: list[Callable[[], Iterator[Operator]]] = [
    convolutions,
    recurrent_layers,
    sampling,
    pooling,
    ordering,
    arithmetic,
]


def measure(operator: Operator) -> list[float]:
    """Our seconds, and ONNX Runtime's."""
    model, feeds, options = operator.model(), operator.feeds(), onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    ours = mg.compile(mpsgraph.onnx.from_proto(model), device="cpu", threads=1)
    for result, expected in zip(ours.run(feeds).values(), session.run(None, feeds), strict=True):
        if not np.linalg.norm(result.numpy() - expected) <= 1e-3 * np.linalg.norm(expected):
            sys.exit(f"{operator.name} {operator.note}: the results differ")
    return side_by_side(
        [lambda: ours.run(feeds), lambda: session.run(None, feeds)], rounds=5, clock=time.thread_time
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="OPERATOR", help="time only these")
    names, speeds = parser.parse_args().names, []
    print("| Operator | mpsgraph, ms | ONNX Runtime, ms | Speed |\n|---|--:|--:|--:|")
    for operator in (each for family in FAMILIES for each in family() if not names or each.name in names):
        ours, theirs = measure(operator)
        speeds.append(theirs / ours)
        print(
            f"| {operator.name} {operator.note} | {ours * 1e3:.3f} | {theirs * 1e3:.3f} | {speeds[-1]:.2f}x |"
        )
    if not speeds:
        sys.exit("no case has such an operator")
    mean = statistics.geometric_mean(speeds)
    print(f"\n{len(speeds)} cases: geometric mean {mean:.2f}x, lowest {min(speeds):.2f}x")


if __name__ == "__main__":
    main()
