"""Times rows by packed weights on the CPU, with and without `activations="int8"`.

The weights are together too large for the caches. One row's speed is also given as a share of the rate at
which the same threads can sum as much memory.
"""

import argparse
import functools
import time

import numpy as np
from timing import side_by_side

import mpsgraph as mg
from mpsgraph import _core

SIZE = 4096
rng = np.random.default_rng(0)


def products(format: str, total_bytes: int) -> tuple[mg.Graph, int]:
    """A graph of products with different weights, and the bytes of those weights."""
    elements, size = _core.block_formats()[format]
    # Bytes in this range are ordinary numbers wherever a format reads them as a scale.
    data = rng.integers(0x30, 0x40, (SIZE, SIZE // elements * size), np.uint8)
    graph = mg.Graph()
    x = graph.placeholder(("rows", SIZE), mg.float32, "x")
    copies = [np.roll(data, shift, 0) for shift in range(max(1, total_bytes // data.nbytes))]
    weights = [mg.nn.dequantize(graph.constant(copy), format=format) for copy in copies]
    graph.outputs = {f"y{index}": mg.nn.linear(x, weight) for index, weight in enumerate(weights)}
    return graph, len(copies) * data.nbytes


def main() -> None:
    formats = [name for name in _core.block_formats() if name.startswith("gguf:")]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--formats", nargs="+", choices=formats, default=formats)
    parser.add_argument("--threads", type=int)
    parser.add_argument("--rows", type=int, default=1)
    parser.add_argument("--megabytes", type=int, default=256, help="of weights (default: 256)")
    arguments = parser.parse_args()
    options = {"device": "cpu", "threads": arguments.threads}
    x = rng.standard_normal((arguments.rows, SIZE), np.float32)

    memory = np.ones(arguments.megabytes << 18, np.float32)
    graph = mg.Graph()
    summing = graph.compile(mg.sum(graph.placeholder(memory.shape, mg.float32, "x")), **options)

    print("| Format | Repacking, ms | float32, ms | int8, ms | int8, GB/s | Over the rate of `mg.sum` |")
    print("|---|--:|--:|--:|--:|--:|")
    for format in arguments.formats:
        graph, size = products(format, memory.nbytes)
        plain, rounded = (graph.compile(activations=choice, **options) for choice in (None, "int8"))
        start = time.perf_counter()
        rounded(x)
        first = time.perf_counter() - start
        calls = [functools.partial(*call) for call in [(plain, x), (rounded, x), (summing, memory)]]
        slow, fast, summed = side_by_side(calls, rounds=5)
        each = " | ".join(f"{seconds * 1e3 / len(graph.outputs):.2f}" for seconds in (first, slow, fast))
        rate = size / fast
        print(f"| `{format}` | {each} | {rate / 1e9:.1f} | {rate / (memory.nbytes / summed):.0%} |")


if __name__ == "__main__":
    main()
