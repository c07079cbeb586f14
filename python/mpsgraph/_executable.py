"""The parts of an executable that are off the path of a warm call."""

from __future__ import annotations

import operator
import os
import sys
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from . import _core
from ._core import DType, DTypeError, Error, TensorData
from ._feeds import Feeds, convert_feed, detach_feeds
from ._profile import Profile, ProfileEntry

if TYPE_CHECKING:
    from concurrent.futures import Future

    from ._queue import RunQueue, StopRequest

Results = dict[str, TensorData]

# pip puts NVIDIA's libraries among the packages.
_core.set_package_folders([os.fsencode(folder) for folder in sys.path if os.path.isabs(folder)])

# In the order of the native `Structure`.
DICT, LIST, TUPLE, SINGLE = range(4)

_DEFAULT_OPTIONS: dict[str, Any] = {
    "device": None,
    "threads": None,
    "precision": None,
    "activations": None,
    "max_specializations": 64,
    "max_in_flight": 2,
    "strict": False,
    "round_shapes": None,
}
_MAX_COUNT = 2**31 - 1


class TensorInfo(NamedTuple):
    """An input or an output. A dimension is a number, a name, or None when only a run decides it."""

    shape: tuple[int | str | None, ...]
    dtype: DType


class CacheInfo(NamedTuple):
    """How often a specialisation was found, had to be compiled, or was dropped, and how many are held."""

    hits: int
    misses: int
    evictions: int
    size: int


class PlannedStep(NamedTuple):
    """One step that a device runs. Its `name` may change between versions.

    `kind` is "kernel" for mpsgraph's own code, "segment" for an MPSGraph executable, "library" for a call of
    cuBLASLt or cuDNN, or "copy".
    """

    kind: str
    name: str


def _count(name: str, value: Any) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise DTypeError(f"{name} must be an integer, not {type(value).__name__}")
    if not 1 <= operator.index(value) <= _MAX_COUNT:
        raise Error(f"{name} must be at least 1 and below 2**31, not {value}")
    return operator.index(value)


def checked_options(options: Mapping[str, Any]) -> dict[str, Any]:
    for name in options.keys() - _DEFAULT_OPTIONS.keys():
        from difflib import get_close_matches

        guess = "".join(
            f" (did you mean {near!r}?)" for near in get_close_matches(str(name), _DEFAULT_OPTIONS, 1)
        )
        raise DTypeError(f"there is no option {name!r}; the options are {', '.join(_DEFAULT_OPTIONS)}{guess}")
    checked = _DEFAULT_OPTIONS | {name: value for name, value in options.items() if value is not None}
    for name in ("threads", "max_specializations", "max_in_flight"):
        if checked[name] is not None:
            checked[name] = _count(name, checked[name])
    activations = checked["activations"]
    if activations is not None and not (isinstance(activations, str) and activations == "int8"):
        raise DTypeError(f'activations must be "int8" or None, not {activations!r}')
    if getattr(checked["strict"], "ndim", None) or checked["strict"] not in (True, False):
        raise DTypeError(f"strict must be True or False, not {checked['strict']!r}")
    if (rounds := checked["round_shapes"]) is not None:
        if getattr(rounds, "ndim", None) or rounds not in (True, False):
            raise DTypeError(f"round_shapes must be True, False or None, not {rounds!r}")
        checked["round_shapes"] = bool(rounds)
    return checked


class Executable(_core.Executable):
    """A graph compiled for one device. `mg.compile` and `Graph.compile` make one.

    The first run with new input shapes specialises it to them. It is thread-safe, and releases the GIL.
    """

    def __init__(
        self,
        graph: object,
        outputs: dict[str, int],
        structure: int,
        options: Mapping[str, Any],
        defaults: Feeds | None = None,
    ):
        # A native graph, or the `Graph` that holds one.
        graph = getattr(graph, "_native", graph)
        if not isinstance(graph, _core.Graph) or not isinstance(options, Mapping):
            raise DTypeError("an Executable comes from mg.compile or graph.compile")
        self._options = checked_options(options)
        self._structure = structure
        strict = bool(self._options["strict"])
        native_options = self._options | {"threads": self._options["threads"] or 0, "strict": strict}
        convert = partial(convert_feed, strict=strict)
        fed_by_default = native_options["defaults"] = {}
        super().__init__(graph, outputs, structure, native_options, convert)
        self._defaults = defaults or {}
        # On the device, so that leaving an input out costs no copy.
        for name, value in self._defaults.items():
            fed_by_default[name] = TensorData(value, device=self.device, copy=True)
        native = self._graph()
        self._inputs, self._outputs = (
            {name: TensorInfo(native.shape(value), native.dtype(value)) for name, value in values.items()}
            for values in (native.inputs(), native.outputs())
        )
        self._closed = False
        self._loops = self._has_loop()
        # By process, because a forked child has none of its parent's threads.
        self._queues: dict[int, RunQueue[_core.Started, Results]] = {}

    @property
    def inputs(self) -> dict[str, TensorInfo]:
        """The `TensorInfo` of each input, by name and in order."""
        return dict(self._inputs)

    @property
    def outputs(self) -> dict[str, TensorInfo]:
        """The `TensorInfo` of each output, by name and in order."""
        return dict(self._outputs)

    def submit(self, feeds: Feeds, out: Feeds | None = None) -> Future[Results]:
        """Runs in the background, after everything submitted before. Errors arrive through the future.

        The arrays are borrowed until it is done. `cancel()` drops a run that has not started, and
        Ctrl-C ends one that is in a loop.
        """
        return self._submit(feeds, out, self._stop_request())

    def _stop_request(self) -> StopRequest | None:
        """None for a program without loops, which ends by itself and so need not watch for signals."""
        if not self._loops:
            return None
        from ._queue import StopRequest

        return StopRequest()

    def _submit(self, feeds: Feeds, out: Feeds | None, stop: StopRequest | None) -> Future[Results]:
        from concurrent.futures import Future

        from ._queue import RunQueue

        if self._closed:
            refused: Future[Results] = Future()
            refused.set_exception(Error("the executable is closed"))
            return refused
        process = os.getpid()
        if process not in self._queues:
            self._queues.setdefault(process, RunQueue(self._options["max_in_flight"]))
        # The caller may reuse its dicts at once.
        feeds, out = (dict(given) if isinstance(given, Mapping) else given for given in (feeds, out))  # type: ignore[assignment]
        return self._queues[process].submit(partial(self._start, feeds, out, stop), self._finish)

    async def run_async(self, feeds: Feeds, out: Feeds | None = None) -> Results:
        """`submit`, for asyncio. Cancelling the task also ends a run that is in a loop."""
        import asyncio

        stop = self._stop_request()
        try:
            return await asyncio.wrap_future(self._submit(feeds, out, stop))
        finally:
            if stop:
                stop.make()

    def map(self, feeds_iterable: Iterable[Feeds], in_flight: int = 2) -> Iterator[Results]:
        """Yields each batch's results in order, keeping `in_flight` batches under way.

        The iterable is pulled lazily on the caller's thread, and an error is raised at its position. Feeds
        are copied, so a generator may refill its buffer. They are borrowed under `strict`, and so is a
        `TensorData` in a list or tuple of batches.
        """
        is_listed = isinstance(feeds_iterable, list | tuple)
        return self._map(iter(feeds_iterable), _count("in_flight", in_flight), is_listed)

    def _map(self, batches: Iterator[Feeds], in_flight: int, is_listed: bool) -> Iterator[Results]:
        from concurrent.futures import wait

        pending: deque[tuple[Future[Results], StopRequest | None]] = deque()

        def oldest() -> Results:
            results = pending[0][0].result()
            pending.popleft()
            return results

        failure: Exception | None = None
        interrupted = False
        try:
            while True:
                if len(pending) == in_flight:
                    yield oldest()
                try:
                    feeds = next(batches)
                    if not self._options["strict"]:
                        feeds = detach_feeds(feeds, borrow_tensor_data=is_listed)
                except StopIteration:
                    break
                except Exception as error:
                    failure = error
                    break
                stop = self._stop_request()
                pending.append((self._submit(feeds, None, stop), stop))
            while pending:
                yield oldest()
            if failure is not None:
                raise failure
        except KeyboardInterrupt:
            interrupted = True
            raise
        finally:
            running = [future for future, _ in reversed(pending) if not future.cancel()]
            for _, stop in pending:
                if stop:
                    stop.make()
            # Borrowed arrays are the caller's again once the iterator has ended.
            if not interrupted:
                wait(running)

    def warmup(self, *signatures: Mapping[str, Sequence[int]]) -> None:
        """Specialises ahead of time to each dict of input shapes. Inputs of a fixed shape may be left out.

        These shapes are never rounded.
        """
        for shapes in signatures or ({},):
            self._warm_up(self._input_shapes(shapes, "warmup"))

    def _input_shapes(self, shapes: Mapping[str, Sequence[int]], caller: str) -> list[Any]:
        if not isinstance(shapes, Mapping):
            raise DTypeError(f"{caller} takes dicts of shapes, not {type(shapes).__name__}")
        for name in shapes.keys() - self._inputs.keys():
            raise Error(f"there is no input {name!r}; the inputs are {list(self._inputs)}")
        shapes = {name: value.shape for name, value in self._defaults.items()} | dict(shapes)
        for name, info in self._inputs.items():
            if name not in shapes and not all(isinstance(dim, int) for dim in info.shape):
                raise Error(f"{caller} needs a shape for input {name!r}, which is {info.shape}")
        return [shapes.get(name, info.shape) for name, info in self._inputs.items()]

    def cache_info(self) -> CacheInfo:
        """A `CacheInfo` for the specialisations, summed over the program's stages."""
        return CacheInfo(*self._cache_info())

    def plan(self, feeds: Feeds) -> list[PlannedStep]:
        """Each `PlannedStep` that the device would run for these feeds, in order. A loop's body appears once.

        A program with control flow, or with shapes that it computes from data, is run once to find out.
        """
        return [PlannedStep(*step) for step in self._plan(feeds)]

    def profile(self, feeds: Feeds) -> Profile:
        """Runs twice, and returns a `Profile` of the second run. Print it for a table."""
        return Profile(
            ProfileEntry(step, source.decode(errors="replace"), seconds)
            for step, source, seconds in self._profile(feeds)
        )

    def dump(self, feeds: Feeds | None = None) -> str:
        """The optimised program as text; with feeds, as the device receives it for their shapes."""
        return self._dump(feeds).decode(errors="replace")

    def close(self) -> None:
        """Waits for submitted runs, then frees the programs and weights. Later runs raise.

        Leaving a `with` block closes the executable too.
        """
        self._closed = True
        queue = self._queues.get(os.getpid())
        if queue is not None:
            queue.close()
        self._close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        return _recompile, (
            _core.graph_to_bytes(self._graph()),
            self._structure,
            self._options,
            self._defaults,
        )

    def __repr__(self) -> str:
        return f"Executable({self.device.name!r}, inputs={[*self._inputs]}, outputs={[*self._outputs]})"


def _recompile(
    graph: Any, structure: int, options: Mapping[str, Any], defaults: Feeds | None = None
) -> Executable:
    # The pickles of the first release hold a `Graph`.
    native = _core.graph_from_bytes(graph) if isinstance(graph, bytes) else graph._native
    return Executable(native, native.outputs(), structure, options, defaults)
