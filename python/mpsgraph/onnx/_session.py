"""ONNX Runtime's `InferenceSession`."""

from __future__ import annotations

import copy
import operator
import os
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

import mpsgraph as mg
from mpsgraph._files import checked_path
from mpsgraph.onnx._load import external_locations
from mpsgraph.onnx._runtime import providers as choosing
from mpsgraph.onnx._runtime.binding import IOBinding
from mpsgraph.onnx._runtime.engines import OwnEngine, RealEngine, Targets
from mpsgraph.onnx._runtime.errors import Fail, joined, translated
from mpsgraph.onnx._runtime.model import ModelMetadata, NodeArg, read_model, save_copy
from mpsgraph.onnx._runtime.options import RunOptions, SessionOptions, warn, warn_of_arithmetic
from mpsgraph.onnx._runtime.providers import Provider, listed
from mpsgraph.onnx._runtime.trace import Trace
from mpsgraph.onnx._runtime.values import OrtValue, plain
from mpsgraph.onnx._tensors import TensorReader
from mpsgraph.onnx._wire import OWN_BYTES

_TUNING_KEYWORDS = {"disabled_optimizers", "enable_fallback", "read_config_from_model"}


def _check_not_terminated(options: RunOptions | None) -> None:
    if options is not None and options.terminate:
        # Applications look for these words.
        raise Fail("Exiting due to terminate flag being set to true.") from None


class InferenceSession:
    """Runs a model on the first of `providers` that this machine has, or on the default device.

    After `install`, it runs on the device that was given there. The keyword arguments that tune ONNX
    Runtime, such as `disabled_optimizers`, have no effect, and unknown ones warn.
    """

    def __init__(
        self,
        path_or_bytes: str | os.PathLike[str] | bytes,
        sess_options: SessionOptions | None = None,
        providers: Sequence[Provider] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        **kwargs: Any,
    ) -> None:
        if not isinstance(sess_options, SessionOptions | None):
            raise mg.DTypeError(f"sess_options must be a SessionOptions, not {type(sess_options).__name__}")
        if not isinstance(path_or_bytes, str | os.PathLike | bytes):
            raise mg.DTypeError(f"a session takes a path or bytes, not {type(path_or_bytes).__name__}")
        if "precision" in kwargs:
            raise mg.DTypeError("a session has no option 'precision'; give it to mpsgraph.onnx.install")
        for name in kwargs.keys() - _TUNING_KEYWORDS:
            # ONNX Runtime ignores it, so a working application may hold this mistake.
            warn(f"a session ignores {name!r}; it takes sess_options, providers and provider_options")
        options = self._sess_options = sess_options or SessionOptions()
        # Libraries read these two, though ONNX Runtime calls them private.
        self._model_bytes = path_or_bytes if isinstance(path_or_bytes, bytes) else None
        self._model_path = None if isinstance(path_or_bytes, bytes) else checked_path(path_or_bytes)
        self._trace = Trace(options.profile_file_prefix) if options.enable_profiling else None
        self._installation = choosing.installation
        self._opened: tuple[onnx.ModelProto, TensorReader] | None = None
        self._engine: OwnEngine | RealEngine
        self._falling_back = threading.Lock()
        # By process, because a forked child has none of its parent's threads.
        self._queues: dict[int, Any] = {}
        self.set_providers(providers, provider_options)
        if isinstance(self._engine, OwnEngine) and self._opened:
            warn_of_arithmetic(options._entries)
            for library in options._libraries:
                warn(f"mpsgraph does not load {library}, and runs its own operators")
            if options.optimized_model_filepath:
                save_copy(*self._opened, options)

    def set_providers(
        self,
        providers: Sequence[Provider] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
    ) -> None:
        """Compiles the model again for other providers."""
        try:
            requested = choosing.requested(providers, provider_options)
            device = choosing.choose_device(requested)
            for settings in requested.values():
                warn_of_arithmetic(settings)
            if isinstance(getattr(self, "_engine", None), RealEngine):
                return
            threads = max(operator.index(self._sess_options.intra_op_num_threads), 0) or None
            options = {"threads": threads, **(self._installation.options if self._installation else {})}
            try:
                self._opened = self._opened or read_model(self._source(), self._sess_options)
                self._engine = OwnEngine(*self._opened, device, **options)
            except (mg.UnsupportedError, mg.FormatError) as refusal:
                self._fall_back(refusal)
        except mg.Error as error:
            raise translated(error) from None

    def _source(self) -> Path | bytes:
        return Path(self._model_path) if self._model_path else self._model_bytes or b""

    def _fall_back(self, refusal: mg.Error) -> None:
        """Raises the refusal, unless ONNX Runtime may take over and does."""
        if not (self._installation and self._installation.fallback):
            raise refusal
        with self._falling_back:
            if isinstance(getattr(self, "_engine", None), RealEngine):
                return
            source = self._source()
            if self._opened and not external_locations(self._opened[0]):
                source = bytes(self._opened[1].files[OWN_BYTES])  # the file may have changed since
            try:
                self._engine = RealEngine(source, self._sess_options)
            except mg.Error as error:
                failure = copy.copy(refusal)
                failure.args = (f"{refusal}\nFalling back failed too: {error}",)
                raise failure from None
            self._opened = None
        warn(f"{self._model_path or 'a model'} runs on ONNX Runtime, because mpsgraph refused it: {refusal}")

    def _names(self, output_names: Sequence[str] | None) -> list[str]:
        known = self._engine.output_names
        wanted = [output_names] if isinstance(output_names, str) else listed(output_names, "output_names")
        if unknown := [name for name in wanted if not isinstance(name, str) or name not in known]:
            raise translated(mg.ShapeError(f"unknown outputs {unknown}; the model has {known}"))
        return wanted or known

    def _run(
        self, names: list[str], feeds: Mapping[str, Any], options: Any, out: Targets | None = None
    ) -> dict[str, Any]:
        if not isinstance(feeds, Mapping):
            raise translated(mg.DTypeError(f"feeds must be a dict of arrays, not {type(feeds).__name__}"))
        feeds = {name: plain(value) for name, value in feeds.items()}
        # A program that changed only some of its imports may pass the real package's options.
        options = options if hasattr(options, "terminate") else None
        _check_not_terminated(options)
        start = time.time_ns()
        try:
            try:
                results = self._engine.run(names, feeds, out, options)
            except mg.UnsupportedError as refusal:
                # A model whose inputs declare no rank is converted only now.
                self._fall_back(refusal)
                results = self._engine.run(names, feeds, out, options)
        except mg.Error as error:
            _check_not_terminated(options)
            raise translated(error) from None
        _check_not_terminated(options)
        if trace := self._trace:
            trace.add_run(start)
        return results

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: Any = None
    ) -> list[NDArray[Any]]:
        """Runs the model, and returns a list of arrays: the named outputs, or all of them for None.

        Outputs that are not named are not computed.
        """
        names = self._names(output_names)
        results = self._run(names, input_feed, run_options)
        values = (results[name] for name in names)
        return [np.asarray(value) if isinstance(value, mg.TensorData) else value for value in values]

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        """`run`, with an `OrtValue` for each input and each result."""
        names = self._names(output_names)
        results = self._run(names, input_dict_ort_values, run_options)
        return [OrtValue(mg.TensorData(results[name]).to("cpu")) for name in names]

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[NDArray[Any]], Any, str], object],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Runs in the background, then calls `callback(results, user_data, error)` on another thread.

        `error` is a message, which is empty if the run succeeded. The arrays are borrowed until then.
        """
        from mpsgraph._queue import RunQueue

        if not callable(callback) or not isinstance(input_feed, Mapping):
            raise mg.DTypeError("run_async takes a dict of arrays, and a function to call with the results")
        names, feeds = None if output_names is None else copy.copy(output_names), dict(input_feed)
        if missing := [value.name for value in self.get_inputs() if value.name not in feeds]:
            raise translated(mg.ShapeError(f"missing inputs {missing}"))

        def work() -> tuple[list[NDArray[Any]], Any, str]:
            try:
                return self.run(names, feeds, run_options), user_data, ""
            except Exception as error:  # the caller waits for the callback, whatever happens
                return [], user_data, str(error) or type(error).__name__

        queue = self._queues.setdefault(os.getpid(), RunQueue(max_in_flight=2))
        # This logs what the callback raises.
        queue.submit(work, lambda outcome: callback(*outcome)).add_done_callback(lambda done: done.result())

    def io_binding(self) -> IOBinding:
        """A new `IOBinding` for this session."""
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: RunOptions | None = None) -> None:
        """Runs on the bound inputs, and computes the bound outputs."""
        if not isinstance(iobinding, IOBinding):
            raise mg.DTypeError(f"expected an IOBinding, not {type(iobinding).__name__}")
        try:
            if not iobinding._outputs:
                raise mg.ShapeError("no output is bound")
            names = self._names(list(iobinding._outputs))
            iobinding._keep(self._run(names, iobinding._inputs, run_options, iobinding._targets() or None))
        except mg.Error as error:
            # On this path ONNX Runtime raises Python's own class.
            kinds = getattr(error, "kinds", (type(error),))
            if isinstance(error, RuntimeError):
                raise
            raise joined(str(error), *kinds, RuntimeError) from None

    def get_inputs(self) -> list[NodeArg]:
        """A `NodeArg` for each input that must be fed."""
        return self._engine.inputs()

    def get_overridable_initializers(self) -> list[NodeArg]:
        """A `NodeArg` for each initialiser that a feed may replace."""
        return self._engine.overridable()

    def get_outputs(self) -> list[NodeArg]:
        """A `NodeArg` for each output."""
        return self._engine.outputs()

    def get_providers(self) -> list[str]:
        """A list of the one provider that runs the model. After `install`, the CPU's comes before CUDA's."""
        return list(self._engine.providers)

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        """The options in effect for each of `get_providers()`."""
        return copy.deepcopy(self._engine.providers)

    def get_session_options(self) -> SessionOptions:
        """The options that the session was made with."""
        return self._sess_options

    def get_modelmeta(self) -> ModelMetadata:
        """The model's `ModelMetadata`."""
        return self._engine.metadata()

    def disable_fallback(self) -> None:
        """Has no effect: a session never moves to another provider when its device fails."""

    def enable_fallback(self) -> None:
        """Has no effect: a session never moves to another provider when its device fails."""

    def end_profiling(self) -> str:
        """Writes the time of each run as JSON, and returns its path: "" without `enable_profiling`."""
        trace, self._trace = self._trace, None
        return trace.save() if trace else ""

    def get_profiling_start_time_ns(self) -> int:
        """When profiling began, in nanoseconds since the epoch, or 0."""
        return self._trace.start_ns if self._trace else 0
