"""Where a run's time went."""

from __future__ import annotations

from collections import Counter, defaultdict
from typing import NamedTuple


class ProfileEntry(NamedTuple):
    step: str
    source: str
    seconds: float


class Profile(list[ProfileEntry]):
    """A list of the steps of one run, in order. As text, it is a table of the time in each kind of step.

    An entry has the `step`'s name, its `source` (the line or imported node that made it) and its `seconds`.
    """

    def __str__(self) -> str:
        seconds: dict[str, float] = defaultdict(float)
        for entry in self:
            seconds[entry.step] += entry.seconds
        counts = Counter(entry.step for entry in self)
        total = sum(seconds.values())
        lines = [f"{'ms':>10} {'share':>6} {'count':>6}  step"]
        for step, time in sorted(seconds.items(), key=lambda item: -item[1]):
            lines.append(f"{time * 1e3:10.3f} {time / (total or 1):6.1%} {counts[step]:6}  {step}")
        return "\n".join([*lines, f"{total * 1e3:10.3f} {'':6} {len(self):6}  in all"])
