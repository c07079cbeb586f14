"""The executable of a model that must be converted again when a feed changes one of its ranks."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any, TypeVar

import numpy as np

from . import _core
from ._cases import VARYING, Answers, Case, VaryingAnswerError, find_case
from ._core import FormatError, ShapeError, TensorData, UnsupportedError
from ._executable import DICT, Executable, Results
from ._feeds import Feeds
from ._graph import Graph

_MAX_CASES = 16
_MAX_SIGNATURES = 1024

_T = TypeVar("_T")
_Native = _core.Executable
# None stands for the first executable, which must not hold itself.
_Variant = tuple[Case[Graph], Executable | None]


def convert_model(convert: Callable[[], Graph]) -> Graph:
    """Calls an importer. If it had to assume a rank, `compile_model` will call it again when need be."""
    case, graph = find_case(convert)
    graph._case = case if case.checks else None
    return graph


def compile_model(graph: Graph, **options: Any) -> Executable:
    """Compiles a graph that an importer has just made, for every feed that its model takes."""
    return graph.compile(**options) if graph._case is None else Reconverting(graph, graph._case, options)


def _recompile(convert: Callable[[], Graph], options: Mapping[str, Any]) -> Executable:
    return compile_model(convert_model(convert), **options)


def _signature(feeds: Iterable[Any]) -> str:
    return repr([getattr(feed, "shape", None) for feed in feeds])


def _values(feeds: Any) -> Iterable[Any]:
    """Empty for what is no dict, which running refuses."""
    return feeds.values() if isinstance(feeds, Mapping) else ()


def _may_be_one_view(a: Any, b: Any) -> bool:
    if getattr(a, "shape", None) != getattr(b, "shape", ()):
        return False
    with suppress(_core.Error):
        views = TensorData(a), TensorData(b)
        on_gpu = any(view.device.name.startswith("cuda") for view in views)
        return on_gpu or np.may_share_memory(views[0].numpy(), views[1].numpy())
    return False


def _updates_in_place(feeds: Feeds, out: Feeds | None) -> bool:
    return any(_may_be_one_view(target, feed) for target in _values(out) for feed in _values(feeds))


def _rank_changes(question: str) -> ShapeError:
    return ShapeError(f"{question} changes during the run, and a rank with it; ranks must be fixed")


class Reconverting(Executable):
    """Runs the case that it was compiled for, and keeps an executable for each other case that it has met.

    A call goes to the case that last served its shapes. When one of that case's checks fails, the error
    tells the true answer, and the call is repeated on a case that has it.
    """

    def __init__(self, graph: Graph, case: Case[Graph], options: Mapping[str, Any]) -> None:
        super().__init__(graph._native, graph._output_ids(), DICT, options, graph._defaults())
        # Another case may have a loop.
        self._loops = True
        self._variants: list[_Variant] = [(case, None)]
        self._latest = self._variants[0]
        self._by_signature: dict[str, _Variant] = {}
        self._converting = threading.Lock()

    def _dispatch(
        self, signature: str, call: Callable[[Executable], _T], may_repeat: Callable[[], bool] = lambda: True
    ) -> _T:
        variant = self._by_signature.get(signature, self._latest)
        observed: dict[str, int] = {}
        while True:
            case, executable = variant
            try:
                result = call(executable or self)
                break
            except ShapeError as error:
                if (correction := case.correction(error)) is None or not may_repeat():
                    raise
            question, answer = correction
            if observed.get(question) == VARYING:
                raise _rank_changes(question)
            observed[question] = VARYING if question in observed else answer
            variant = self._variant_for(observed, case)
        if len(self._by_signature) == _MAX_SIGNATURES:
            self._by_signature.clear()
        self._latest = self._by_signature[signature] = variant
        return result

    def _variant_for(self, observed: Answers, failed: Case[Graph]) -> _Variant:
        with self._converting:
            for variant in self._variants:
                if variant[0].agrees_with(observed):
                    return variant
            try:
                case, graph = find_case(failed.convert, observed, failed.answers)
            except (FormatError, UnsupportedError, VaryingAnswerError) as error:
                if varying := [question for question, answer in observed.items() if answer == VARYING]:
                    raise _rank_changes(varying[-1]) from None
                if isinstance(error, UnsupportedError):
                    raise
                raise ShapeError(f"the model cannot take these inputs: {error}") from None
            variant = case, graph.compile(**self._options)
            if len(self._variants) == _MAX_CASES:
                del self._variants[1]
                self._by_signature.clear()
            self._variants.append(variant)
            return variant

    def _writing(self, feeds: Feeds, out: Feeds | None, call: Callable[[Executable], _T]) -> _T:
        """A run that has overwritten a feed cannot be repeated, so a run without `out` finds its case."""
        signature = _signature(_values(feeds))
        if signature not in self._by_signature and _updates_in_place(feeds, out):
            self.run(feeds)
        return self._dispatch(signature, call, lambda: not _updates_in_place(feeds, out))

    def run(self, feeds: Feeds, out: Feeds | None = None) -> Results:
        return self._writing(feeds, out, lambda executable: _Native.run(executable, feeds, out))

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        signature = _signature((*args, *kwargs.values()))
        return self._dispatch(signature, lambda executable: _Native.__call__(executable, *args, **kwargs))

    def encode(self, command_buffer: _core.CommandBuffer, feeds: Feeds, out: Feeds | None = None) -> Results:
        signature = _signature(_values(feeds))
        return self._dispatch(signature, lambda case: _Native.encode(case, command_buffer, feeds, out))

    def _start(self, feeds: Feeds, out: Feeds | None, stop: Callable[[], bool] | None, /) -> _core.Started:
        # Every case has the same outputs, so any can finish the run.
        return self._writing(feeds, out, lambda executable: _Native._start(executable, feeds, out, stop))

    def _profile(self, feeds: Feeds, /) -> list[tuple[str, bytes, float]]:
        return self._dispatch(_signature(_values(feeds)), lambda case: _Native._profile(case, feeds))

    def _plan(self, feeds: Feeds, /) -> list[tuple[str, str]]:
        return self._dispatch(_signature(_values(feeds)), lambda case: _Native._plan(case, feeds))

    def _dump(self, feeds: Feeds | None, /) -> bytes:
        return self._dispatch(_signature(_values(feeds)), lambda case: _Native._dump(case, feeds))

    def _warm_up(self, shapes: list[Any], /) -> None:
        self._dispatch(repr(shapes), lambda executable: _Native._warm_up(executable, shapes))

    def _cache_info(self) -> tuple[int, int, int, int]:
        counts = [_Native._cache_info(executable or self) for _, executable in self._variants]
        hits, misses, evictions, size = map(sum, zip(*counts, strict=True))
        return hits, misses, evictions, size

    def _close(self) -> None:
        for _, executable in self._variants:
            _Native._close(executable or self)

    def __reduce__(self) -> tuple[Any, ...]:
        self._graph()  # raises once it is closed
        return _recompile, (self._variants[0][0].convert, self._options)
