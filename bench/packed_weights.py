"""Times one row by a 4096x4096 packed weight on the CPU, in each GGUF format and as ONNX's MatMulNBits.

    python bench/packed_weights.py [--threads N] [--rows N]

Exits with 1 if Q4_0 misses its target.
"""

import argparse
import functools
import sys
import time

import numpy as np
from onnx import TensorProto, helper, numpy_helper
from timing import side_by_side

import mpsgraph as mg
from mpsgraph import _core
from mpsgraph import onnx as mg_onnx

SIZE = 4096
# The most that Q4_0 may take, as a multiple of MatMulNBits, which has the same codes and blocks.
TARGET = 1.5
rng = np.random.default_rng(0)


def n_bits(rows: int) -> mg.Graph:
    constants = {
        "w": rng.integers(0, 256, (SIZE, SIZE // 32, 16), np.uint8),
        "scales": rng.random((SIZE, SIZE // 32), np.float32),
    }
    node = helper.make_node(
        "MatMulNBits", ["x", *constants], ["y"], domain="com.microsoft", K=SIZE, N=SIZE, bits=4, block_size=32
    )
    graph = helper.make_graph(
        [node],
        "product",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, (rows, SIZE))],
        [helper.make_empty_tensor_value_info("y")],
        [numpy_helper.from_array(array, name) for name, array in constants.items()],
    )
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    return mg_onnx.from_proto(helper.make_model(graph, opset_imports=opsets))


def packed(rows: int, format: str) -> mg.Graph:
    elements, size = _core.block_formats()[format]
    # Bytes in this range are ordinary numbers wherever a format reads them as a scale.
    data = rng.integers(0x30, 0x40, (SIZE, SIZE // elements * size), np.uint8)
    graph = mg.Graph()
    weight = mg.nn.dequantize(graph.constant(data), format=format)
    graph.outputs = {"y": mg.nn.linear(graph.placeholder((rows, SIZE), mg.float32, "x"), weight)}
    return graph


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rows", type=int, default=1)
    arguments = parser.parse_args()
    feeds = {"x": rng.standard_normal((arguments.rows, SIZE), np.float32)}
    options = {"device": "cpu", "threads": arguments.threads}
    baseline = n_bits(arguments.rows).compile(**options)
    ratios = {}
    print("| Format | First run, ms | Run, ms | Times MatMulNBits |\n|---|--:|--:|--:|")
    for format in (name for name in _core.block_formats() if name.startswith("gguf:")):
        exe = packed(arguments.rows, format).compile(**options)
        start = time.perf_counter()
        exe.run(feeds)
        first = time.perf_counter() - start
        own, other = side_by_side([functools.partial(each.run, feeds) for each in (exe, baseline)])
        ratios[format] = own / other
        print(f"| `{format}` | {first * 1e3:.0f} | {own * 1e3:.2f} | {ratios[format]:.2f} |")
    return int(ratios["gguf:q4_0"] > TARGET)


if __name__ == "__main__":
    sys.exit(main())
