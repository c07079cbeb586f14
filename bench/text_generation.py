"""`mpsgraph.text.Generator` beside llama.cpp on a GGUF file, or beside mlx-lm on a folder. See decode.py."""

import importlib.util
import json
import os
import re
import statistics
import subprocess
import sys
import time
import timeit
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np

from mpsgraph.text import Generator


@dataclass(frozen=True)
class Work:
    """Reading a prompt, or else decoding some sequences that already have so many tokens."""

    prompt: int
    decodes: bool = True
    sequences: int = 1


WORK = {
    "decode": Work(1),
    "prefill": Work(512, decodes=False),
    "batch": Work(1, sequences=16),
    "long": Work(4000),
}
rng = np.random.default_rng(0)


def random_prompts(work):
    return rng.integers(100, 10_000, (work.sequences, work.prompt)).tolist()


def rate(complete, work, tokens, prompts):
    """Tokens per second, for `complete(prompts, count)`. Decoding is the time that more tokens add."""

    def seconds(count):
        start = time.perf_counter()
        complete(prompts, count)
        return time.perf_counter() - start

    if not work.decodes:
        return work.prompt / seconds(1)
    complete(prompts, 1)
    return work.sequences * tokens / (seconds(tokens + 1) - seconds(1))


def ours(model, options):
    longest = max(WORK[name].prompt for name in options.work)
    generator = Generator(
        model, device=options.device, threads=options.threads, context=longest + options.tokens
    )
    long_prompts = random_prompts(WORK["long"])

    def complete(prompts, count):
        generator.generate_many(prompts, max_tokens=count, ignore_eos=True)

    def prompts_for(work):
        # A prompt that it has seen is not read again.
        return long_prompts if work == WORK["long"] else random_prompts(work)

    for name in options.work:
        complete(prompts_for(WORK[name]), 2)
    return lambda work: rate(complete, work, options.tokens, prompts_for(work))


def printed_by(*command):
    return subprocess.run(list(map(str, command)), capture_output=True, check=True, text=True)


def llama_cpp(model, options):
    """The first turn of each work tries both kinds of attention, and later turns use the faster."""
    flash_attention = {}

    def measure(work):
        if work.sequences > 1:
            return None
        prompt, tokens, depth = (0, options.tokens, work.prompt) if work.decodes else (work.prompt, 0, 0)
        flags = ["-m", model, "-t", options.threads, "-p", prompt, "-n", tokens, "-d", depth, "-r", 1]
        flags += ["-fa", flash_attention.get(work, "on,off"), "-o", "json"]
        flags += ["-ngl", 0, "-nopo", 1] if options.device == "cpu" else []
        rates = [run["avg_ts"] for run in json.loads(printed_by(options.llama_bench, *flags).stdout)]
        flash_attention.setdefault(work, ("on", "off")[np.argmax(rates)])
        return max(rates)

    return measure


def memory(model, options):
    """How often in a second the threads can read as many bytes as the file has, doing nothing else."""
    parts = np.ones((options.threads, os.path.getsize(model) // options.threads // 4), np.int32)
    pool, passes = ThreadPoolExecutor(options.threads), 8

    def read():
        list(pool.map(lambda part: [part.max() for _ in range(passes)], parts))

    return lambda work: passes / timeit.timeit(read, number=1) if work == WORK["decode"] else None


def mlx_lm(model, options):
    import mlx_lm

    network, tokenizer = mlx_lm.load(model)
    tokenizer.eos_token_ids = set()

    def measure(work):
        prompts, count = random_prompts(work), options.tokens if work.decodes else 1
        if work.sequences > 1:
            return mlx_lm.batch_generate(network, tokenizer, prompts, max_tokens=count).stats.generation_tps
        *_, last = mlx_lm.stream_generate(network, tokenizer, prompts[0], max_tokens=count)
        return last.generation_tps if work.decodes else last.prompt_tps

    measure(WORK["decode"])
    return measure


def compare(model, options):
    engines = {"mpsgraph": ours}
    if model.endswith(".gguf") and options.llama_bench:
        engines["llama.cpp"] = llama_cpp
        engines |= {"memory": memory} if options.device == "cpu" else {}
    elif not model.endswith(".gguf") and sys.platform == "darwin" and importlib.util.find_spec("mlx_lm"):
        engines["mlx-lm"] = mlx_lm
    measures = [engine(model, options) for engine in engines.values()]
    print(f"{model}, {options.device}, {options.threads} threads, median tokens per second")
    print(" " * 8 + "".join(f"{name:>18}" for name in engines))
    for name in options.work:
        turns = [[measure(WORK[name]) for measure in measures] for _ in range(options.turns)]
        rates = [statistics.median(found) for found in zip(*turns, strict=True) if found[0]]
        cells = [f"{rates[0]:.1f}", *(f"{found:.1f} ({rates[0] / found:.2f}x)" for found in rates[1:])]
        print(f"{name:8}" + "".join(f"{cell:>18}" for cell in cells), flush=True)


def compare_perplexity(model, options):
    """On Python's reference manual, as llama-perplexity scores it: the second half of each chunk.

    The model must not start its texts with a special token, which that program would put in every chunk.
    """
    chunks, length = 4, 512
    text = " ".join(" ".join(topics.values()).split())[:16_000]
    generator = Generator(model, device=options.device, threads=options.threads)
    losses = []
    for ids in np.reshape(generator.tokenize(text)[: chunks * length], (chunks, length)):
        logits, following = generator.logits(ids)[length // 2 : -1], ids[length // 2 + 1 :]
        chosen = logits[np.arange(len(following)), following]
        losses.append(np.log(np.exp(logits - chosen[:, None]).sum(axis=1)))
    program = Path(options.llama_bench).with_name("llama-perplexity")
    flags = ["-m", model, "-t", options.threads, "-c", length, "--chunks", chunks, "--no-escape", "-p", text]
    theirs = float(re.findall(r"PPL = ([\d.]+)", printed_by(program, *flags).stderr)[-1])
    ours = np.exp(np.mean(losses))
    print(f"{model}: perplexity {ours:.3f}, and {theirs:.3f} in llama.cpp ({ours / theirs - 1:+.2%})")


def write_random_model(path):
    """Llama 3.2 1B's shape, in the types that llama-quantize gives for Q4_0. It has no tokenizer."""
    import gguf

    vocabulary, width, hidden, layers, heads, key_heads = 128_256, 2048, 8192, 16, 32, 8
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(vocabulary)
    writer.add_context_length(8192)
    writer.add_embedding_length(width)
    writer.add_feed_forward_length(hidden)
    writer.add_block_count(layers)
    writer.add_head_count(heads)
    writer.add_head_count_kv(key_heads)
    writer.add_layer_norm_rms_eps(1e-5)

    def add_matrix(name, rows, columns, kind=gguf.GGMLQuantizationType.Q4_0, scale_at=0, scale=2e-3):
        elements, size = gguf.GGML_QUANT_SIZES[kind]
        count = rows * columns // elements
        blocks = rng.bit_generator.random_raw(count * size // 8).view(np.float16).reshape(count, -1)
        blocks[:, scale_at] = np.where(np.signbit(blocks[:, scale_at]), -scale, scale)
        writer.add_tensor(f"{name}.weight", blocks.view(np.uint8).reshape(rows, -1), raw_dtype=kind)

    add_matrix("token_embd", vocabulary, width, gguf.GGMLQuantizationType.Q6_K, scale_at=-1, scale=1e-4)
    keys = width // heads * key_heads
    shapes = {"attn_q": (width, width), "attn_k": (keys, width), "attn_v": (keys, width)}
    shapes |= {"attn_output": (width, width), "ffn_gate": (hidden, width), "ffn_up": (hidden, width)}
    for layer in range(layers):
        for name, shape in (shapes | {"ffn_down": (width, hidden)}).items():
            add_matrix(f"blk.{layer}.{name}", *shape)
    for name in ["output", *(f"blk.{layer}.{part}" for layer in range(layers) for part in ("attn", "ffn"))]:
        writer.add_tensor(f"{name}_norm.weight", np.ones(width, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
