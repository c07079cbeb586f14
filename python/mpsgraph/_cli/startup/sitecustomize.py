"""Runs first in every Python process below `mpsgraph launch`, which puts this folder on PYTHONPATH.

It imports mpsgraph only when the program asks for ONNX Runtime, so other processes start as they always do.
The process may be any Python 3, with or without mpsgraph.
"""

import os
import sys

_SETTINGS = os.environ.get("MPSGRAPH_LAUNCH")


class _InstallOnImport:
    def find_spec(self, name: str, path: object = None, target: object = None) -> object:
        if name != "onnxruntime":
            return None
        from importlib.machinery import ModuleSpec
        from importlib.util import find_spec

        ours = find_spec("mpsgraph")
        if ours is None or ours.origin is None:
            sys.stderr.write(f"mpsgraph: {sys.executable} has no mpsgraph, so it keeps its own onnxruntime\n")
            return None
        return ModuleSpec(name, self, origin=ours.origin, is_package=True)  # type: ignore[arg-type]

    def create_module(self, spec: object) -> None:
        return None

    def exec_module(self, module: object) -> None:
        import importlib
        import json

        ours = importlib.import_module("mpsgraph.onnx")
        sys.modules["onnxruntime"] = ours
        ours.install(**json.loads(_SETTINGS or "{}"))

    def find_distributions(self, context: object = None) -> object:
        """Libraries check the package's metadata before they import it."""
        if getattr(context, "name", None) != "onnxruntime" or "onnxruntime" in sys.modules:
            return ()
        from importlib import import_module, metadata, util

        if any(metadata.MetadataPathFinder.find_distributions(context)) or not util.find_spec("mpsgraph"):  # type: ignore[arg-type]
            return ()
        return import_module("mpsgraph.onnx._runtime.importing").distributions(context)


def _run_the_hidden_sitecustomize() -> None:
    """The one that Python would have run without this folder."""
    here = os.path.dirname(__file__)
    sys.path[:] = [folder for folder in sys.path if folder != here]
    this = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, this)


if __name__ == "sitecustomize":
    if _SETTINGS is not None:
        sys.meta_path.insert(0, _InstallOnImport())  # type: ignore[arg-type]
    _run_the_hidden_sitecustomize()
