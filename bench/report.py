"""The tables and the chart that `compare.py` writes."""

import statistics
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from engines import ENGINES

BEGIN, END = "<!-- bench/compare.py writes from here -->", "<!-- to here -->"


@dataclass
class Measurement:
    first_result: float | None
    times: list[float] = field(default_factory=list)
    peak_bytes: int = 0
    new_shape: float | None = None
    error: float | None = None

    @property
    def seconds(self) -> float:
        return statistics.median(self.times)


@dataclass
class Result:
    title: str
    precision: str
    engines: dict[str, Measurement]

    def speedup(self) -> float | None:
        """Our CPU device's speed over that of the fastest peer on the CPU."""
        peers = [m.seconds for name, m in self.engines.items() if ENGINES[name].on_cpu and name != "cpu"]
        return min(peers) / self.engines["cpu"].seconds if peers and "cpu" in self.engines else None


def table(rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rule = ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])]
    lines = [
        [row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])] for row in [rows[0], rule, *rows[1:]]
    ]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def milliseconds(seconds: float | None) -> str:
    return (
        ""
        if seconds is None
        else f"{seconds * 1e3:.{0 if seconds >= 0.1 else 1 if seconds >= 0.003 else 2}f}"
    )


def engines_in(results: list[Result]) -> list[str]:
    return [name for name in ENGINES if any(name in result.engines for result in results)]


def markdown(results: list[Result], machine: str) -> str:
    names = engines_in(results)

    def cells(show: Callable[[Measurement], str]) -> list[list[str]]:
        rows = [[r.title, *(show(r.engines[n]) if n in r.engines else "" for n in names)] for r in results]
        return [["Model", *(ENGINES[name].label for name in names)], *rows]

    speeds = cells(lambda m: milliseconds(m.seconds))
    speeds[0].append("Over the fastest peer")
    speedups = defaultdict(list)
    for row, result in zip(speeds[1:], results, strict=True):
        speedup = result.speedup()
        row.append(f"{speedup:.2f}x" if speedup else "")
        if speedup:
            speedups[result.precision].append(speedup)
    parts = [f"{machine}. Median ms per call:", table(speeds)]
    for precision, ratios in speedups.items():
        parts.append(
            f"Geometric mean over the {precision} rows: **{statistics.geometric_mean(ratios):.2f}x**."
        )
    for caption, rows in {
        "Error, as a share of the float32 result's norm:": cells(
            lambda m: f"{m.error:.2%}" if m.error else ""
        ),
        "Peak memory of the process, MiB:": cells(lambda m: f"{m.peak_bytes / 2**20:.0f}"),
        "From the file to the first result, ms:": cells(lambda m: milliseconds(m.first_result)),
        "Extra time for the first call at a new length, ms:": cells(lambda m: milliseconds(m.new_shape)),
    }.items():
        if len(filled := [row for row in rows if any(row[1:])]) > 1:
            parts += [caption, table(filled)]
    return "\n\n".join(parts)


def draw_chart(results: list[Result], path: Path) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    names = engines_in(results)
    figure = Figure(figsize=(10, 4.5), layout="constrained")
    axes = figure.subplots()
    width = 0.8 / len(names)
    for index, name in enumerate(names):
        bars = {
            place + (index + 0.5) * width - 0.4: next(iter(r.engines.values())).seconds
            / r.engines[name].seconds
            for place, r in enumerate(results)
            if name in r.engines
        }
        axes.bar(list(bars), list(bars.values()), width, label=ENGINES[name].label)
    axes.set_xticks(range(len(results)), [result.title for result in results], rotation=40, ha="right")
    axes.set_ylabel(f"Speed relative to {ENGINES[names[0]].title}")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=4, frameon=False)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "mpsgraph"}):
        figure.savefig(path, metadata={"Date": None})


def write_page(page: Path, text: str, results: list[Result]) -> None:
    """Replaces what an earlier run wrote in the page, or appends; the chart goes beside it."""
    before, _, rest = (page.read_text() if page.exists() else "").partition(BEGIN)
    chart = page.with_suffix(".svg")
    draw_chart(results, chart)
    after = rest.partition(END)[2] or "\n"
    page.write_text(f"{before}{BEGIN}\n\n![Relative speeds]({chart.name})\n\n{text}\n\n{END}{after}")
