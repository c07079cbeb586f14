"""A progress bar for long runs."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterator

from .runner import Vectors

_QUIET_SECONDS = 1.0


def with_progress(parts: Iterator[Vectors], total: int, show: bool | None) -> Iterator[Vectors]:
    """Passes the parts on, and counts their rows on standard error. A total of 0 is an unknown one."""
    if not (sys.stderr and sys.stderr.isatty() if show is None else show):
        yield from parts
        return
    done, start = 0, time.monotonic()
    while not show and time.monotonic() - start < _QUIET_SECONDS:
        if (part := next(parts, None)) is None:
            return
        done += len(part)
        yield part

    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=Console(stderr=True), transient=not show, redirect_stdout=False) as bar:
        task = bar.add_task("Texts", total=total or None, completed=done)
        for part in parts:
            bar.advance(task, len(part))
            yield part
