"""Answer a prompt with a language model, or chat with it."""

from __future__ import annotations

import argparse
import re
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from .. import options, report
from ..text_input import open_lines

if TYPE_CHECKING:
    from mpsgraph.text import Generator

_SETTINGS = ("max_tokens", "temperature", "top_k", "top_p", "min_p", "seed", "stop")
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a repository on the hub, a folder or a GGUF file")
    parser.add_argument(
        "prompt",
        metavar="PROMPT",
        nargs="?",
        help="- reads it from standard input; with none, each line is a turn",
    )
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--system", metavar="TEXT", help="a system message")
    form.add_argument("--raw", action="store_true", help="continue the prompt, without the chat template")
    parser.add_argument(
        "--max-tokens", type=options.positive, default=1024, metavar="N", help="(default: 1024)"
    )
    parser.add_argument("--temperature", type=float, metavar="T", help="(default: 0, the likeliest token)")
    parser.add_argument("--top-k", type=int, metavar="K", help="draw from the K likeliest tokens")
    parser.add_argument("--top-p", type=float, metavar="P", help="draw from the likeliest that add up to P")
    parser.add_argument(
        "--min-p", type=float, metavar="P", help="leave out tokens under P times the likeliest"
    )
    parser.add_argument("--seed", type=int, metavar="N", help="makes the draws repeatable")
    parser.add_argument(
        "--stop", action="append", metavar="TEXT", help="end before this text; may be repeated"
    )
    parser.add_argument("--context", type=options.positive, metavar="N", help="the most tokens in a sequence")
    options.add_compiling(parser)
    options.add_json(parser)


def run(args: argparse.Namespace) -> int:
    from mpsgraph.text import Generator

    with Generator(args.model, context=args.context, max_sequences=1, **options.compiling(args)) as generator:
        is_raw = args.raw or not (generator.chat_template or args.system)
        history = [] if args.system is None else [{"role": "system", "content": args.system}]
        for turn in _turns(args.prompt):
            history.append({"role": "user", "content": turn})
            answer = _answer(generator, turn if is_raw else history, args)
            history.append({"role": "assistant", "content": answer})
    return 0


def _turns(prompt: str | None) -> Iterator[str]:
    if prompt is not None and prompt != "-":
        yield prompt
        return
    with open_lines("-") as lines:
        if prompt:
            yield "\n".join(lines)
        else:
            yield from (line for line in _asking(lines) if line.strip())


def _asking(lines: Iterator[str]) -> Iterator[str]:
    while True:
        if sys.stdin.isatty():
            print("> ", end="", file=sys.stderr, flush=True)
        if (line := next(lines, None)) is None:
            return
        yield line


def _answer(generator: Generator, prompt: Any, args: argparse.Namespace) -> str:
    settings = {name: getattr(args, name) for name in _SETTINGS if getattr(args, name) is not None}
    if args.json:
        completion = generator.generate(prompt, **settings)
        report.print_json(vars(completion))
        return completion.text
    answer = ""
    for piece in generator.stream(prompt, **settings):
        answer += piece
        # A model must not be able to drive the terminal.
        print(_CONTROL_CHARACTERS.sub("", piece) if sys.stdout.isatty() else piece, end="", flush=True)
    print(flush=True)
    return answer
