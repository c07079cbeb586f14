"""`install`: makes `import onnxruntime` give `mpsgraph.onnx`, and keeps the real package within reach."""

from __future__ import annotations

import functools
import importlib
import importlib.util
import os
import sys
import threading
from collections.abc import Iterator, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

import mpsgraph as mg
from mpsgraph._executable import checked_options
from mpsgraph.onnx._runtime import providers
from mpsgraph.onnx._runtime.switches import VERSION

_NAME = "onnxruntime"
_OURS = "mpsgraph.onnx"
# Tools in plain Python that come with the real package. The sessions that they make are ours.
_TOOLS = ("quantization", "transformers", "tools", "datasets")


class _Finder:
    """Answers for `onnxruntime` and its submodules, and for its metadata if it is not installed."""

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        top, _, rest = name.partition(".")
        if top != _NAME:
            return None
        if rest in _TOOLS:
            if (real := PathFinder.find_spec(_NAME)) is None:
                raise ModuleNotFoundError(
                    f"{name} is part of the real package: pip install {_NAME}", name=name
                )
            return PathFinder.find_spec(name, real.submodule_search_locations)
        if rest.partition(".")[0] in _TOOLS or not (ours := importlib.util.find_spec(_our_name(name))):
            return None
        return ModuleSpec(name, self, origin=ours.origin)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = importlib.import_module(_our_name(module.__name__))

    def find_distributions(self, context: Any = None) -> Iterator[Any]:
        return distributions(context)


def distributions(context: Any) -> Iterator[Any]:
    """Metadata for `importlib.metadata` to find, if it asks for the real package and that is absent."""
    if (getattr(context, "name", None) or "").lower() != _NAME:
        return
    from importlib import metadata

    class Distribution(metadata.Distribution):
        def read_text(self, filename: str) -> str | None:
            fields = f"Metadata-Version: 2.1\nName: {_NAME}\nVersion: {VERSION}\n"
            return fields if filename == "METADATA" else None

        def locate_file(self, path: Any) -> Any:
            return path

    if not any(metadata.MetadataPathFinder.find_distributions(context)):
        yield Distribution()


_finder: Any = _Finder()
_swapping = threading.Lock()


def _our_name(name: str) -> str:
    return _OURS + name.removeprefix(_NAME)


def install(device: mg.Device | str | None = None, *, fallback: bool = False, **options: Any) -> None:
    """From now on `import onnxruntime` gives this module, whether or not the real package is installed.

    Every session then runs on `device`, by default the best one, whichever providers it asks for. The options
    are those of `mg.compile`. With `fallback`, a model that mpsgraph refuses runs on the real ONNX Runtime,
    with one warning that says why.

    It raises if the real package has been imported. Calling it again changes the sessions made later.
    """
    ours = sys.modules[_OURS]
    if sys.modules.get(_NAME) not in (None, ours):
        raise mg.Error(
            "the real onnxruntime is already imported; call install before whatever imports it, "
            "or start the program with `mpsgraph launch`"
        )
    checked_options(options)
    chosen = None if device is None else mg.Device(device)
    if options.get("precision") is not None:
        _check_precision(options["precision"])
    providers.installation = providers.Installation(chosen, bool(fallback), options)
    if _finder not in sys.meta_path:
        sys.meta_path.insert(0, _finder)
    sys.modules[_NAME] = ours


def _check_precision(precision: Any) -> None:
    """Now, and not in the middle of an application that may hide the error."""
    graph = mg.Graph()
    graph.compile({"y": graph.placeholder((), mg.float32, name="x")}, device="cpu", precision=precision)


def tool(name: str) -> ModuleType:
    """The attributes of `mpsgraph.onnx` that it has only as `onnxruntime`."""
    if name not in _TOOLS or providers.installation is None or PathFinder.find_spec(_NAME) is None:
        raise AttributeError(f"module {_OURS!r} has no attribute {name!r}")
    return importlib.import_module(f"{_NAME}.{name}")


def _take_modules() -> dict[str, ModuleType]:
    return {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] == _NAME}


def real_onnxruntime() -> Any:
    """The real package, also after `install`."""
    with _swapping:
        return _import_real()


@functools.cache
def _import_real() -> ModuleType:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    imported = sys.modules.get(_NAME)
    if imported is not None and imported is not sys.modules[_OURS]:
        return imported
    spec = PathFinder.find_spec(_NAME)
    if spec is None or spec.loader is None:
        raise mg.Error(f"ONNX Runtime is not installed: pip install {_NAME}")
    # Its modules import each other by their full names, so ours must make way while they load.
    ours, is_installed = _take_modules(), _finder in sys.meta_path
    if is_installed:
        sys.meta_path.remove(_finder)
    try:
        real = sys.modules[_NAME] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(real)
        return real
    except ImportError as error:
        _take_modules()
        raise mg.Error(f"ONNX Runtime cannot be imported: {error}") from error
    finally:
        if is_installed:
            _take_modules()
            sys.modules.update(ours)
            sys.meta_path.insert(0, _finder)
