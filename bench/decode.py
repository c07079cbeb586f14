"""Times greedy decoding by `examples/generate.py` beside transformers, both computing in float32 on the CPU.

Each engine has its own process and the same number of threads. They take turns, and must agree on every
token. The prompt and the first token are not timed.

Given models, it instead times `mpsgraph.text.Generator`: on a GGUF file beside llama.cpp's `llama-bench`, and
on a Mac also on a folder or a repository beside mlx-lm, if that is installed.

With --capacity, it instead times one step of cached attention as the unused part of the cache grows.
"""

import argparse
import itertools
import os
import statistics
import sys
import time
import timeit
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import cache
from multiprocessing import get_context
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1] / "examples"))
import generate
import ml_dtypes
import numpy as np
import text_generation

import mpsgraph as mg

QUESTION = "Tell me a long story about a lighthouse keeper."
TARGET = 1.5


@cache
def ours(capacity, threads):
    return generate.LanguageModel(generate.MODEL, capacity, device="cpu", threads=threads).generate


@cache
def transformers(_capacity, threads):
    import torch
    from transformers import AutoModelForCausalLM

    torch.set_num_threads(threads)
    torch.set_grad_enabled(False)
    model = AutoModelForCausalLM.from_pretrained(generate.MODEL, dtype=torch.float32)

    def decode(prompt):
        """A bare loop over the model, which is faster than `generate`."""
        tokens, past = torch.tensor([prompt]), None
        while True:
            output = model(tokens, past_key_values=past, logits_to_keep=1)
            tokens, past = output.logits.argmax(-1), output.past_key_values
            yield int(tokens)

    return decode


def time_steps(engine, prompt, count, threads):
    """The tokens, and the seconds that each took after the first."""
    stream = itertools.islice(engine(len(prompt) + count, threads)(prompt), count)
    tokens, clock = zip(*((token, time.perf_counter()) for token in stream), strict=True)
    return tokens, [later - earlier for earlier, later in itertools.pairwise(clock)]


def attention_step(dtype, capacity, used, device, threads):
    """A call that writes one row of each cache and attends: 32 heads over 8 key heads of 64 features."""
    g = mg.Graph()
    query, row = g.placeholder((1, 32, 1, 64), dtype, "query"), g.placeholder((1, 8, 64), dtype, "row")
    last = g.placeholder((1, 1), mg.int64, "last")
    shape = capacity, 8, 64
    caches = {
        name: mg.scatter_nd(g.placeholder(shape, dtype, name), last, row) for name in ("keys", "values")
    }
    views = [mg.permute_dims(cache, (1, 0, 2))[None] for cache in caches.values()]
    outputs = caches | {"y": mg.nn.cached_attention(query, *views, ends=last + 1)}
    executable = g.compile(outputs, device=device, threads=threads)
    arrays = {name: np.ones(spec.shape, dtype) for name, spec in executable.inputs.items()}
    arrays["last"] = np.array([[used - 1]])
    feeds = {name: mg.TensorData(array, device=device) for name, array in arrays.items()}
    out = {name: feeds[name] for name in caches}
    return lambda: executable.run(feeds, out=out)


def time_capacities(device, threads):
    cases = [(64, 64), (64, 8192), (64, 65536), (8192, 8192)]
    print(f"{device}, {threads} threads, least microseconds for a step")
    print(f"{'keys in use':12}" + "".join(f"{f'{used} of {capacity}':>14}" for used, capacity in cases))
    for dtype in (np.float32, np.float16, ml_dtypes.bfloat16, *[np.float64] * (device == "cpu")):
        steps = (attention_step(dtype, capacity, used, device, threads) for used, capacity in cases)
        repeats = 3 if dtype is np.float64 else 100
        seconds = [min(timeit.repeat(step, number=1, repeat=repeats)) for step in steps]
        print(f"{np.dtype(dtype).name:12}" + "".join(f"{1e6 * least:14.0f}" for least in seconds))


def main():
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tokens", type=int, default=64)
    parser.add_argument("--turns", type=int, default=3)
    parser.add_argument("--threads", type=int, default=cores)
    parser.add_argument("--capacity", metavar="DEVICE", nargs="?", const="cpu")
    parser.add_argument("models", metavar="MODEL", nargs="*")
    parser.add_argument("--llama-bench", metavar="PATH", help="a native build of it")
    parser.add_argument("--work", nargs="+", choices=text_generation.WORK, default=[*text_generation.WORK])
    parser.add_argument("--device", default=mg.Device(None).name)
    parser.add_argument("--write-random", metavar="FILE.gguf", help="write a model of 1.2B random weights")
    parser.add_argument("--perplexity", action="store_true", help="needs llama-perplexity beside llama-bench")
    options = parser.parse_args()
    if options.perplexity and not (options.models and options.llama_bench):
        parser.error("--perplexity needs a GGUF file and --llama-bench")
    if options.write_random:
        text_generation.write_random_model(options.write_random)
        return
    if options.models:
        compare = text_generation.compare_perplexity if options.perplexity else text_generation.compare
        for model in options.models:
            compare(model, options)
        return
    if options.capacity:
        time_capacities(options.capacity, options.threads)
        return

    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(generate.model_file(generate.MODEL, "tokenizer.json")))
    job = tokenizer.encode(generate.chat_prompt(QUESTION)).ids, options.tokens, options.threads
    steps, answers = {ours: [], transformers: []}, set()
    with ExitStack() as stack:
        pools = {
            engine: stack.enter_context(ProcessPoolExecutor(1, get_context("spawn"))) for engine in steps
        }
        for _, (engine, pool) in itertools.product(range(options.turns), pools.items()):
            tokens, seconds = pool.submit(time_steps, engine, *job).result()
            answers.add(tokens)
            steps[engine] += seconds
    if len(answers) > 1:
        sys.exit("the engines gave different tokens")
    our_rate, their_rate = (1 / statistics.median(seconds) for seconds in steps.values())
    print(f"{generate.MODEL}, float32, {options.threads} threads, median tokens per second")
    print(f"mpsgraph      {our_rate:6.1f}\ntransformers  {their_rate:6.1f}")
    print(f"{our_rate / their_rate:.2f} times as fast (the target is {TARGET})")


if __name__ == "__main__":
    main()
