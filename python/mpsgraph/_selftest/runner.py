"""Runs cases in child processes, and starts another whenever a case ends one."""

from __future__ import annotations

import contextlib
import json
import os
import select
import signal
import subprocess
import sys
import tempfile
import time
from collections import deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple

_KEPT_OUTPUT_BYTES = 2000


class Outcome(NamedTuple):
    case: str
    status: str  # passed, refused, wrong, failed, aborted or hung
    detail: str

    @property
    def is_fault(self) -> bool:
        return self.status not in ("passed", "refused")


def _how_it_ended(status: int) -> str:
    return (signal.strsignal(-status) or f"signal {-status}") if status < 0 else f"exit status {status}"


class _Child:
    """A process that is given one case at a time."""

    def __init__(self, device: str, timeout: float) -> None:
        self._timeout = timeout
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 - `close` closes it
        command = [sys.executable, "-m", __package__, device]
        self._process = subprocess.Popen(
            command, bufsize=0, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self._log
        )
        assert self._process.stdin and self._process.stdout
        self._questions, self._answers = self._process.stdin, self._process.stdout

    def fileno(self) -> int:
        return self._answers.fileno()

    def begin(self, case: str) -> None:
        self._case, self._log_start = case, os.fstat(self._log.fileno()).st_size
        self.deadline = time.monotonic() + self._timeout
        with contextlib.suppress(BrokenPipeError):
            self._questions.write(f"{case}\n".encode())

    def outcome(self) -> Outcome:
        """For when it has answered, ended or run out of time."""
        if not select.select([self], [], [], 0)[0]:
            return Outcome(self._case, "hung", f"no answer in {self._timeout:g} s")
        if answer := self._answers.readline():
            return Outcome(self._case, *json.loads(answer))
        ending = _how_it_ended(self._process.wait())
        self._log.seek(self._log_start)
        output = self._log.read()[-_KEPT_OUTPUT_BYTES:].decode(errors="replace")
        return Outcome(self._case, "aborted", f"{ending}\n{output}".strip())

    def close(self) -> None:
        with self._log, self._process:
            self._process.kill()


def run_cases(cases: Iterable[str], device: str, timeout: float, jobs: int = 1) -> Iterator[Outcome]:
    """Runs up to `jobs` cases at once, and yields their outcomes as they come."""
    pending = deque(cases)
    children: list[_Child] = []
    try:
        while pending or children:
            while pending and len(children) < jobs:
                children.append(_Child(device, timeout))
                children[-1].begin(pending.popleft())
            oldest = min(children, key=lambda child: child.deadline)
            seconds_left = oldest.deadline - time.monotonic()
            ready = select.select(children, [], [], seconds_left)[0] if seconds_left > 0 else []
            for child in ready or [oldest]:
                outcome = child.outcome()
                if pending and outcome.status not in ("aborted", "hung"):
                    child.begin(pending.popleft())
                else:
                    children.remove(child)
                    child.close()
                yield outcome
    finally:
        for child in children:
            child.close()
