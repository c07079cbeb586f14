"""Controls the stand-in for Apple's frameworks. Importable only under `scripts/standin`.

See docs/metal-checks.md. `apple_standin.objects` makes live Objective-C objects.
"""

import contextlib
import os
import time
from collections import Counter
from dataclasses import dataclass, field

from ._library import library
from .readings import READINGS

_COUNTERS = (
    "commits",
    "continued_commits",
    "host_waits",
    "allocations",
    "compiles_at_level_0",
    "compiles_at_level_1",
    "kernel_bytes",
)
_SWITCHES = (
    "no_gpu",
    "no_default_device",
    "no_metal4_gpu",
    "paravirtual",
    "no_shared_events",
    "no_shader_compiler",
    "faulty_shader_compiler",
    "refuse_no_copy",
    "all_allocations_fail",
    "max_buffer_length",
)


def _get(name):
    return library().standin_get(name.encode())


@contextlib.contextmanager
def _setting(name, value):
    before = _get(name)
    library().standin_set(name.encode(), value)
    try:
        yield
    finally:
        library().standin_set(name.encode(), before)


@contextlib.contextmanager
def _exported(name, value):
    before = os.environ.get(name)
    os.environ[name] = value
    try:
        yield
    finally:
        if before is None:
            del os.environ[name]
        else:
            os.environ[name] = before


def _counts(lines):
    return +Counter({name: int(count) for name, count in map(str.split, lines.decode().splitlines())})


@contextlib.contextmanager
def playing(macos=None, readings=None, gpu=None):
    """Play a macOS version, a GPU and the other reading of some facts, here and in child processes.

    `macos` is 15, "15.2", 26 or 27. `readings` is "all", or names from READINGS.
    `gpu` is the number of an Apple family, or 0 for a GPU that names none and has the faults of them all.
    """
    with contextlib.ExitStack() as stack:
        if macos is not None:
            major, _, minor = str(macos).partition(".")
            stack.enter_context(_setting("macos", int(major) * 10000 + int(minor or 0) * 100))
            stack.enter_context(_exported("STANDIN_MACOS", str(macos)))
        if gpu is not None:
            stack.enter_context(_setting("gpu", gpu))
            stack.enter_context(_exported("STANDIN_GPU", str(gpu)))
        if readings is not None:
            names = [readings] if isinstance(readings, str) else list(readings)
            if unknown := set(names) - {"all", *READINGS}:
                raise ValueError(f"no such readings: {sorted(unknown)}")
            stack.callback(library().standin_set_readings, os.environ.get("STANDIN_READINGS", "").encode())
            stack.enter_context(_exported("STANDIN_READINGS", ",".join(names)))
            library().standin_set_readings(",".join(names).encode())
        yield


@contextlib.contextmanager
def hardware(**switches):
    """Play another machine, for example `hardware(no_metal4_gpu=True, max_buffer_length=1 << 20)`."""
    if unknown := set(switches) - set(_SWITCHES):
        raise ValueError(f"{sorted(unknown)} are not among {_SWITCHES}")
    with contextlib.ExitStack() as stack:
        for name, value in switches.items():
            stack.enter_context(_setting(name, int(value)))
        yield


@contextlib.contextmanager
def failing_allocation(nth=1):
    """Return nil from the nth allocation of anything. Yields a function that says whether it has."""
    with _setting("failing_allocation", nth):
        start = _get("allocations")
        yield lambda: _get("allocations") - start >= nth


@contextlib.contextmanager
def failing_command_buffer(nth=1, code=1):
    """Fail the nth command buffer that holds work, with an MTLCommandBufferError (8 is out of memory)."""
    with _setting("failing_command_buffer", nth), _setting("error_code", code):
        yield


@contextlib.contextmanager
def raising(selector):
    """Make every call of one selector throw an NSException."""
    library().standin_set_raising(selector.encode())
    try:
        yield
    finally:
        library().standin_set_raising(b"")


def paused():
    """Hold back all committed work, so that it stays in flight."""
    return _setting("paused", 1)


def counting_kernel_bytes():
    """Trace every load and store of the kernels that are dispatched, for a `Record`. This is slow."""
    return _setting("counting_kernel_bytes", 1)


def wait_until_idle(timeout=60):
    """Wait until every queue has run its work and let go of it."""
    deadline = time.monotonic() + timeout
    while _get("busy_tasks"):
        if time.monotonic() > deadline:
            raise TimeoutError("the stand-in still has work in flight")
        time.sleep(0.001)


@dataclass
class Record:
    """What happened inside a `recording()` block. Commits made by MPSGraph itself are `continued_commits`."""

    selectors: Counter = field(default_factory=Counter)
    commits: int = 0
    continued_commits: int = 0
    host_waits: int = 0
    allocations: int = 0
    compiles_at_level_0: int = 0
    compiles_at_level_1: int = 0
    kernel_bytes: int = 0  # only under `counting_kernel_bytes`


@contextlib.contextmanager
def recording():
    """Yield a Record that is filled in when the block ends."""
    record = Record()
    calls, counters = _counts(library().standin_calls()), {name: _get(name) for name in _COUNTERS}
    try:
        yield record
    finally:
        record.selectors = _counts(library().standin_calls()) - calls
        for name, before in counters.items():
            setattr(record, name, _get(name) - before)


def live_objects():
    """Count live instances by class, once work in flight is done. Metal's own classes are named Standin*."""
    wait_until_idle()
    return _counts(library().standin_live_objects())


def live_buffers():
    """The number of MTLBuffers alive at this moment."""
    return _get("live_buffers")


def live_buffer_bytes():
    return _get("live_buffer_bytes")


def take_aborts():
    """Return and forget the aborts recorded under pytest. Any that a test leaves behind fail it."""
    return library().standin_take_violations().decode().splitlines()
