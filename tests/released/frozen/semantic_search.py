"""Finds the sentences closest in meaning to a query, with all-MiniLM-L6-v2.

pip install "mpsgraph[hub]"
python examples/semantic_search.py "What should I cook tonight?" notes.txt
"""

import argparse
import json
import sys
import time
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from rich.console import Console
from rich.progress import track
from rich.table import Table
from rich.text import Text
from tokenizers import Tokenizer

import mpsgraph as mg

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
MAX_TOKENS = 256
BATCH_SIZE = 32

QUERY = "How can I make my program run faster?"
SENTENCES = [
    "Profile the code first, then optimise the slowest function.",
    "Moving the arithmetic to the GPU cut the run time tenfold.",
    "A cache speeds up software that repeats its work.",
    "Split the job across threads so that it finishes sooner.",
    "The compiler reported a missing semicolon on line twelve.",
    "She trains on hills to run a faster marathon.",
    "Pasta with tomatoes and basil makes an easy dinner.",
    "The night train reaches Vienna shortly after dawn.",
    "Pack a raincoat: storms are expected all weekend.",
    "Jupiter's largest moon is bigger than Mercury.",
    "Octopuses can open jars and recognise faces.",
    "The kitten fell asleep on the warm laptop.",
    "The central bank left interest rates unchanged.",
    "He saves a tenth of every pay cheque for retirement.",
    "The orchestra tuned to the oboe before the concert.",
    "Water the seedlings early, before the sun is high.",
]


class Embedder:
    def __init__(self, device: str | None) -> None:
        # The model gives a vector for each token. Extending its graph keeps the pooling on the device too.
        graph = mg.load(f"hf://{REPOSITORY}/onnx/model.onnx")
        mask = mg.astype(graph.inputs["attention_mask"], mg.float32)[:, :, None]
        pooled = mg.sum(graph.outputs["last_hidden_state"] * mask, axis=1)
        unit = pooled / mg.sqrt(mg.sum(pooled * pooled, axis=1, keepdims=True))
        self.executable = graph.compile({"embedding": unit}, device=device)

        self.tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
        self.tokenizer.enable_truncation(MAX_TOKENS)
        # Each length is compiled once, so a few round lengths are better than many exact ones.
        self.tokenizer.enable_padding(pad_to_multiple_of=8)

    def embed(self, sentences: list[str]) -> NDArray[np.float32]:
        tokens = self.tokenizer.encode_batch(sentences)
        feeds = {
            "input_ids": np.array([t.ids for t in tokens]),
            "attention_mask": np.array([t.attention_mask for t in tokens]),
            "token_type_ids": np.array([t.type_ids for t in tokens]),
        }
        return np.asarray(self.executable.run(feeds)["embedding"])


def read_sentences(path: Path) -> list[str]:
    """The distinct lines of a text file in UTF-8, UTF-16 or UTF-32."""
    try:
        data = path.read_bytes()
        # The same rules that JSON uses: a byte-order mark, else the zero bytes of the first characters.
        text = data.decode(json.detect_encoding(data))
    except OSError as error:
        sys.exit(f"error: cannot read {path}: {error.strerror}")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        sys.exit(f"error: line {line} of {path} is not {error.encoding.upper()} text; save the file as UTF-8")
    if "\0" in text:
        sys.exit(f"error: {path} is not a text file")
    lines = (" ".join(line.strip("\ufeff\x1a").split()) for line in text.splitlines())
    sentences = list(dict.fromkeys(line for line in lines if line))
    if not sentences:
        sys.exit(f"error: {path} has no text; put one sentence on each line")
    return sentences


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description="Finds the sentences closest in meaning to a query.")
    parser.add_argument("query", nargs="?", default=QUERY)
    parser.add_argument("file", nargs="?", type=Path, help="a text file with one sentence on each line")
    parser.add_argument(
        "--top", type=int, default=5, metavar="N", help="how many matches to show (default: 5)"
    )
    parser.add_argument("--device", help="metal, cuda or cpu (default: the best one)")
    args = parser.parse_intermixed_args()
    if args.top < 1:
        parser.error("--top must be at least 1")
    if not args.query.strip():
        parser.error("the query is empty")
    if args.query.endswith((".txt", ".md")) and " " not in args.query:
        parser.error(f'the query comes before the file: "your query" {args.query}')
    return args


def printable(text: str) -> Text:
    return Text("".join(c if c.isprintable() else " " for c in text))


def show_matches(console: Console, query: str, matches: list[tuple[float, str]]) -> None:
    console.print(Text.assemble("\n ", ("Closest to ", "dim"), printable(query), "\n", style="bold"))
    table = Table(box=None, show_header=False)
    table.add_column(justify="right", style="cyan", no_wrap=True)
    table.add_column(style="cyan", no_wrap=True, min_width=10)
    table.add_column(overflow="fold")
    bar = "#" if console.options.ascii_only else "━"
    for score, sentence in matches:
        table.add_row(f"{score:.2f}", bar * round(10 * score), printable(sentence))
    console.print(table)


def main() -> None:
    args = parse_arguments()
    # Sentences of like length share a batch, which wastes less on padding.
    sentences = sorted(read_sentences(args.file) if args.file else SENTENCES, key=len)
    batches = [sentences[start : start + BATCH_SIZE] for start in range(0, len(sentences), BATCH_SIZE)]
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]
    console = Console(highlight=False)

    embedder = Embedder(args.device)
    query = embedder.embed([args.query.encode(errors="replace").decode()])[0]
    embedder.embed(batches[0])  # the first call at a shape compiles it, which is not what we want to time
    quiet = len(batches) == 1 or not console.is_terminal
    start = time.perf_counter()
    vectors = [embedder.embed(batch) for batch in track(batches, "Embedding", transient=True, disable=quiet)]
    rate = len(sentences) / (time.perf_counter() - start)

    scores = np.concatenate(vectors) @ query
    best = np.argsort(-scores, kind="stable")[: args.top]
    show_matches(console, args.query, [(float(scores[i]), sentences[i]) for i in best])
    device = embedder.executable.device
    console.print(f"\n [dim]Model [/]  {REPOSITORY}")
    console.print(
        Text.assemble(" ", ("Device", "dim"), "  ", (device.name, "bold"), f" ({device.description})")
    )
    console.print(f" [dim]Speed [/]  [bold]{rate:,.0f}[/] sentences per second, over {len(sentences):,}\n")
    if args.query == QUERY:
        console.print(
            ' [dim]Try your own:  scripts/demo "What should I cook tonight?" \\[sentences.txt][/]\n'
        )


if __name__ == "__main__":
    try:
        main()
    except (mg.Error, OSError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
