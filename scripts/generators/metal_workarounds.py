"""The table of workarounds in docs/metal.md, from csrc/metal/workarounds/faults.def."""

import re

from . import ROOT

_HEADER = "| MPSGraph's fault or gap | What we do | macOS | GPUs | Source |\n|---|---|---|---|---|\n"
_ROW = re.compile(r'^MG_FAULT\(\w+, (\d+), (\d+), (\d+),((?:\s*"[^"]*",?)+)\)', re.MULTILINE)


def _families(first: int, last: int) -> str:
    if not first:
        return f"Up to Apple{last}" if last else "All"
    return f"Apple{first} to Apple{last}" if last else f"Apple{first} and later"


def _link(source: str) -> str:
    if "#" in source:
        return f"[{source.partition('/')[2]}](https://github.com/{source.replace('#', '/issues/')})"
    repository, _, path = source.partition(":")
    return f"`{path.rpartition('/')[2]}` in {repository}" if path else f"`{source}`"


def _table() -> str:
    text = (ROOT / "csrc/metal/workarounds/faults.def").read_text()
    rows = _ROW.findall(text)
    if len(rows) != text.count("\nMG_FAULT("):
        raise ValueError("a row of faults.def is not a name, three numbers and strings")
    table = _HEADER
    for macos, first, last, literals in rows:
        fault, remedy, sources = re.findall(r'"([^"]*)"', re.sub(r'"\s+"', "", literals))
        systems = "All" if macos == "15" else f"{macos} and later"
        links = ", ".join(map(_link, sources.split()))
        table += f"| {fault} | {remedy} | {systems} | {_families(int(first), int(last))} | {links} |\n"
    return table


def metal_page() -> str:
    """The page as it stands, with its table made afresh."""
    before, _, rest = (ROOT / "docs/metal.md").read_text().partition(_HEADER)
    if not rest:
        raise ValueError("docs/metal.md lacks the header of the table of workarounds")
    return before + _table() + rest[rest.index("\n\n") + 1 :]
