"""Times a token of an ONNX decoder at a length that is new, beside one at a length that has been seen.

The model is a 4-bit decoder of SmolLM2-135M's size with random weights, unless you name an exported one.
Each token is run twice, in turn, so both times see the same machine.
"""

import argparse
import statistics
import sys
import time
import warnings
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))
import numpy as np

import mpsgraph as mg
from rounding.decoders import SMOLLM2, decode, grouped_query_decoder

CPU_TARGET = 1.3


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", help="an ONNX file with optimum's names for its inputs")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--threads", type=int)
    parser.add_argument("--tokens", type=int, default=200)
    parser.add_argument("--round-shapes", action=argparse.BooleanOptionalAction)
    args = parser.parse_args()
    warnings.filterwarnings("ignore", "this executable has compiled")
    options = {"device": args.device, "threads": args.threads, "round_shapes": args.round_shapes}
    exe = mg.compile(args.model or grouped_query_decoder(SMOLLM2), **options)
    new, seen = [], []

    def run(feeds):
        for times in (new, seen):
            start = time.perf_counter()
            results = exe.run(feeds)
            times.append(time.perf_counter() - start)
        return results

    for _ in decode(run, exe.inputs, np.random.default_rng(0).integers(0, 90, (1, 5 + args.tokens))):
        pass
    first, again = (statistics.median(times[1:]) * 1e3 for times in (new, seen))
    target = f" (target {CPU_TARGET})" if args.device == "cpu" else ""
    print(f"new length {first:.2f} ms, seen length {again:.2f} ms: {first / again:.2f} times{target}")
    print(f"{exe.cache_info().misses} specialisations; {sum(new[1:]):.2f} s for {args.tokens} new lengths")


if __name__ == "__main__":
    main()
