"""The executables of a segment: one for each module that shares it, compiled again when a weight changes.

To PyTorch every tensor that a module holds is a weight, though some are state, such as a cache. Those are fed
like inputs once they have shown themselves, and the others are constants.
"""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import torch

from mpsgraph import Executable

from ._weights import Stamps, content, content_reader

# A parameter that twice lasts fewer calls than this is fed, until it has lasted as many.
_CALLS_WORTH_COMPILING = 16

Weights = Sequence[torch.Tensor]
# For the weights, and the positions of those to feed. It gives None if the device refuses the segment.
Compile = Callable[[Weights, set[int]], Executable | None]
# The weights' stamps, and the bytes of the running means.
Snapshot = tuple[Stamps, bytes]


@dataclass
class Program:
    """Its sets hold positions among the weights."""

    snapshot: Snapshot
    watchers: dict[int, weakref.ref[torch.Tensor]]
    state: set[int]
    # Those whose last change came early.
    restless: set[int] = field(default_factory=set)
    fed: set[int] = field(default_factory=set)
    executable: Executable | None = None
    calls_since_change: int = 0
    read_means: Callable[[], bytes] | None = None

    def has_stamps_of(self, weights: Weights) -> bool:
        replaced = [i for i, watcher in self.watchers.items() if watcher() is not weights[i]]
        return not replaced and Stamps.of(weights) == self.snapshot[0]


class Programs:
    """Training changes a batch norm's `statistics` without counting a version, so its `means` are read."""

    def __init__(self, statistics: Sequence[int], means: Sequence[int]) -> None:
        self._statistics, self._means = set(statistics), means
        self._parameters: list[int] | None = None
        # By the ids of a module's parameters.
        self._programs: dict[tuple[int, ...], Program] = {}
        self._compiling = threading.Lock()

    def likely(self) -> Program | None:
        """The program that the next call will find unless a weight has changed, if there is only one."""
        programs = [*self._programs.values()]
        return programs[0] if len(programs) == 1 and not programs[0].fed else None

    def confirm_means(self, program: Program, weights: Weights) -> bool:
        """Whether a program with these weights' stamps has their means too. If so, it counts as found."""
        if self._means:
            program.read_means = program.read_means or content_reader([weights[i] for i in self._means])
            if program.read_means() != program.snapshot[1]:
                return False
        program.calls_since_change += 1
        return True

    def find(self, weights: Weights, compile: Compile) -> Program:
        if self._parameters is None:
            self._parameters = [i for i, x in enumerate(weights) if isinstance(x, torch.nn.Parameter)]
        key = tuple([id(weights[position]) for position in self._parameters])
        means = content(torch.cat([weights[position] for position in self._means])) if self._means else b""
        snapshot, program = (Stamps.of(weights), means), self._programs.get(key)
        if (
            not program
            or program.snapshot != snapshot
            or program.calls_since_change == _CALLS_WORTH_COMPILING
        ):
            del program
            with self._compiling:
                program = self._updated(key, weights, snapshot, compile)
        program.calls_since_change += 1
        return program

    def _updated(
        self, key: tuple[int, ...], weights: Weights, snapshot: Snapshot, compile: Compile
    ) -> Program:
        programs, parameters = self._programs, set(self._parameters or ())
        learnt = parameters | self._statistics
        if (old := programs.pop(key, None)) is None:
            # A program holds its weights' memory, so it must go when they do.
            watchers = {i: weakref.ref(weights[i], lambda _: programs.pop(key, None)) for i in parameters}
            # Nothing tells when a tensor from inference mode changes.
            state = {i for i, x in enumerate(weights) if i not in learnt and x.is_inference()}
            new = Program(snapshot, watchers, state, fed=state)
        else:
            changed = snapshot[0].changed_since(old.snapshot[0])
            changed |= self._statistics if snapshot[1] != old.snapshot[1] else set()
            # When a checkpoint is loaded, buffers change with the parameters.
            state = old.state if changed & parameters else old.state | (changed - learnt)
            new = Program(snapshot, old.watchers, state, fed=state)
            if old.calls_since_change < _CALLS_WORTH_COMPILING and changed:
                new.restless = old.restless | changed
                new.fed = state | old.fed | (changed & old.restless)
            new.calls_since_change = 0 if changed - state else old.calls_since_change
            if changed <= new.fed == old.fed:
                new.executable = old.executable
                return programs.setdefault(key, new)
            # So that two sets of packed weights never coexist.
            del old
        new.executable = compile(weights, new.fed)
        return programs.setdefault(key, new)
