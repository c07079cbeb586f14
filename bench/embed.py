"""Times `Embedder` beside its peers on sentences of mixed length, from strings to vectors.

The sentences are those of Python's own reference manual, which every installation has. On the CPU the peers
are sentence-transformers and ONNX Runtime, each in its fastest arrangement. On CUDA the peer is transformers
in float16, with batches sorted by length, and the model has random weights so that nothing is downloaded.
There the sentences repeat, so ours is also timed after it has forgotten the words that it remembers.
"""

import argparse
import itertools
import re
import statistics
import tempfile
import time
from collections import deque
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
from tokenizers import Tokenizer
from worker import Session, wait_until_idle

from mpsgraph.text import Embedder

MODEL, ONNX_MODEL = "sentence-transformers/all-MiniLM-L6-v2", "Xenova/all-MiniLM-L6-v2"
PRECISIONS: dict[str, list[str | None]] = {"cpu": [None, "bfloat16"], "cuda": ["float16"]}
Encode = Callable[[list[str]], np.ndarray]


def sentences(count: int) -> list[str]:
    found = dict.fromkeys(re.split(r"(?<=[.?!]) +(?=[A-Z])", " ".join(" ".join(topics.values()).split())))
    rng = np.random.default_rng(0)
    return list(itertools.islice(itertools.cycle(rng.permutation(np.array(list(found), object))), count))


def in_sorted_batches(folder: str, run: Callable[..., np.ndarray], size: int, texts: list[str]) -> np.ndarray:
    """`run` takes padded ids and their mask, and gives the mean of each row's vectors."""
    ids = [encoding.ids for encoding in tokenizer_in(folder).encode_batch_fast(texts)]
    order = np.argsort([len(each) for each in ids])
    means = []
    for batch in np.split(order, range(size, len(order), size)):
        lengths = np.array([len(ids[index]) for index in batch])
        mask = np.arange(lengths[-1]) < lengths[:, None]
        padded = np.zeros(mask.shape, np.int64)
        padded[mask] = list(itertools.chain.from_iterable(ids[index] for index in batch))
        means.append(run(padded, mask.astype(np.int64)))
    vectors = np.concatenate(means)[np.argsort(order)]
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


@cache
def tokenizer_in(folder: str) -> Tokenizer:
    tokenizer = Tokenizer.from_file(f"{folder}/tokenizer.json")
    tokenizer.no_padding()
    tokenizer.enable_truncation(256)
    return tokenizer


def cpu_peers() -> dict[str, list[Encode]]:
    import onnxruntime
    from huggingface_hub import hf_hub_download
    from sentence_transformers import SentenceTransformer

    session = onnxruntime.InferenceSession(hf_hub_download(ONNX_MODEL, "onnx/model.onnx"))
    folder = str(Path(hf_hub_download(MODEL, "tokenizer.json")).parent)

    def run(ids: np.ndarray, mask: np.ndarray) -> np.ndarray:
        hidden = session.run(None, {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids})[0]
        return (mask[:, None].astype(np.float32) @ hidden)[:, 0]

    model = SentenceTransformer(MODEL, device="cpu")
    return {
        "sentence-transformers": [partial(model.encode, batch_size=size) for size in (8, 32)],
        "ONNX Runtime": [partial(in_sorted_batches, folder, run, size) for size in (1, 4, 8, 32)],
    }


def cuda_peers(folder: str) -> dict[str, list[Encode]]:
    """Also saves the model in the folder."""
    import torch
    from architectures import minilm
    from tokenizers.implementations import BertWordPieceTokenizer
    from tokenizers.processors import BertProcessing

    tokenizer = BertWordPieceTokenizer()
    tokenizer.train_from_iterator(topics.values(), show_progress=False)
    tokenizer.post_processor = BertProcessing(
        *((name, tokenizer.token_to_id(name)) for name in ("[SEP]", "[CLS]"))
    )
    tokenizer.save(f"{folder}/tokenizer.json")
    Path(folder, "sentence_bert_config.json").write_text('{"max_seq_length": 256}')
    model = minilm().eval()
    model.model.save_pretrained(folder)
    model.half().cuda()

    @torch.inference_mode()
    def run(*arrays: np.ndarray) -> np.ndarray:
        ids, mask = (torch.from_numpy(array).cuda() for array in arrays)
        return (mask[:, None].half() @ model(ids, mask))[:, 0].float().cpu().numpy()

    return {"transformers": [partial(in_sorted_batches, folder, run, size) for size in (512, 1024)]}


def timed(encode: Encode, texts: list[str]) -> tuple[float, np.ndarray]:
    """Sentences per second, and the vectors."""
    wait_until_idle()
    start = time.perf_counter()
    vectors = encode(texts)
    return len(texts) / (time.perf_counter() - start), vectors


def on_first_meeting(embedder: Embedder, texts: list[str]) -> np.ndarray:
    embedder._backbone._words.forget()
    return embedder.encode(texts, normalize=True)


def show_memory(embedder: Embedder) -> None:
    stream = embedder.stream(itertools.cycle(sentences(10_000)))
    for total, more in [(10_000, 10_000), (100_000, 90_000)]:
        deque(itertools.islice(stream, more), maxlen=0)
        print(f"Peak memory after {total:,} sentences: {Session().peak_bytes() / 2**20:.0f} MiB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--precision", choices=["float16", "bfloat16"], help="time only this one of ours")
    parser.add_argument("--sentences", type=int, help="default: 300 on the CPU, and 20,000 on CUDA")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument(
        "--memory", metavar="MODEL", nargs="?", const=MODEL, help="stream 100,000 sentences instead"
    )
    options = parser.parse_args()
    if options.memory:
        return show_memory(Embedder(options.memory, device=options.device, precision=options.precision))

    on_cpu = options.device == "cpu"
    texts = sentences(options.sentences or (300 if on_cpu else 20_000))
    with tempfile.TemporaryDirectory() as folder:
        peers = cpu_peers() if on_cpu else cuda_peers(folder)
        precisions = [options.precision] if options.precision else PRECISIONS[options.device]
        embedders = {
            precision: Embedder(MODEL if on_cpu else folder, device=options.device, precision=precision)
            for precision in precisions
        }
        engines: dict[str, Encode] = {}
        expected = []
        for name, arrangements in peers.items():
            # On a GPU, an arrangement is slow until it has met each of its shapes.
            for encode in [] if on_cpu else arrangements:
                encode(texts)
            trials = [timed(encode, texts) for encode in arrangements]
            best = np.argmax([rate for rate, _ in trials])
            engines[name] = arrangements[best]
            expected.append(trials[best][1])
        for precision, embedder in embedders.items():
            engines[f"mpsgraph, {precision or 'float32'}"] = encode = partial(embedder.encode, normalize=True)
            if not on_cpu:
                engines[f"mpsgraph, {precision}, first meeting"] = partial(on_first_meeting, embedder)
            found = encode(texts)
            for vectors in expected:
                np.testing.assert_allclose(found, vectors, atol=1e-2 if precision else 1e-4)
    rounds = [[timed(encode, texts)[0] for encode in engines.values()] for _ in range(options.rounds)]
    rates = dict(zip(engines, map(statistics.median, zip(*rounds, strict=True)), strict=True))
    print("| Engine | Sentences per second |" + "".join(f" Over {peer} |" for peer in peers))
    print("|---|--:|" + "--:|" * len(peers))
    for name, value in rates.items():
        print(f"| {name} | {value:,.0f} |" + "".join(f" {value / rates[peer]:.2f}x |" for peer in peers))


if __name__ == "__main__":
    main()
