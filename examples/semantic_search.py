"""Finds the sentences closest in meaning to a query, with all-MiniLM-L6-v2.

pip install ".[text]"
python examples/semantic_search.py "What should I cook tonight?" notes.txt
"""

import argparse
import json
import sys
import time
from pathlib import Path

import numpy as np
from rich.console import Console
from rich.table import Table
from rich.text import Text

import mpsgraph as mg
from mpsgraph.text import Embedder

REPOSITORY = "sentence-transformers/all-MiniLM-L6-v2"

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
    sentences = read_sentences(args.file) if args.file else SENTENCES
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]
    console = Console(highlight=False)

    embedder = Embedder(REPOSITORY, device=args.device)
    query = embedder.encode(args.query.encode(errors="replace").decode())
    # The first call at a shape compiles it, which is not what we want to time.
    embedder.encode(sentences[:32])
    start = time.perf_counter()
    vectors = embedder.encode(sentences)
    rate = len(sentences) / (time.perf_counter() - start)

    scores = vectors @ query
    best = np.argsort(-scores, kind="stable")[: args.top]
    show_matches(console, args.query, [(float(scores[i]), sentences[i]) for i in best])
    device = embedder.device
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
