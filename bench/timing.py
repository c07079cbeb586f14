"""Timing for calls that are too short to time one by one."""

import statistics
import timeit
from collections.abc import Callable, Sequence


def side_by_side(
    calls: Sequence[Callable[[], object]],
    rounds: int = 9,
    seconds: float = 0.01,
    clock: Callable[[], float] = timeit.default_timer,
) -> list[float]:
    """The median seconds per call of each, from interleaved rounds of about `seconds`."""
    timers = [timeit.Timer(call, timer=clock) for call in calls]
    counts = [max(1, round(seconds / min(timer.repeat(3, 1)))) for timer in timers]
    samples = [
        [timer.timeit(count) / count for timer, count in zip(timers, counts, strict=True)]
        for _ in range(rounds)
    ]
    return [statistics.median(column) for column in zip(*samples, strict=True)]
