"""ONNX Runtime's exception classes. A session's error is one of them, and one of mpsgraph's kinds too."""

from __future__ import annotations

import functools
from typing import Any

import mpsgraph as mg

__all__ = [
    "DeviceReset",
    "EPFail",
    "EngineError",
    "Fail",
    "InvalidArgument",
    "InvalidGraph",
    "InvalidProtobuf",
    "ModelLoadCanceled",
    "ModelLoaded",
    "ModelRequiresCompilation",
    "NoModel",
    "NoSuchFile",
    "NotFound",
    "NotImplemented",
    "RuntimeException",
]


class Fail(mg.Error):
    """A model could not be loaded or run, or its run was terminated."""


class InvalidArgument(mg.Error):
    """A feed, a name or an option does not fit the model."""


class NoSuchFile(mg.Error):
    """The model's file does not exist."""


class InvalidProtobuf(mg.Error):
    """The file is not an ONNX model."""


class InvalidGraph(mg.Error):
    """The model's graph breaks ONNX's rules, or has an unknown operator."""


class NotImplemented(mg.Error):
    """The model uses something that the importer or the device lacks."""


class RuntimeException(mg.Error):
    """An operator could not work on the values that reached it."""


class EPFail(mg.Error):
    """The device is absent or has failed."""


class NoModel(mg.Error):
    """Only a model that fell back on ONNX Runtime raises this."""


class EngineError(mg.Error):
    """Only a model that fell back on ONNX Runtime raises this."""


class ModelLoaded(mg.Error):
    """Only a model that fell back on ONNX Runtime raises this."""


class ModelLoadCanceled(mg.Error):
    """Only a model that fell back on ONNX Runtime raises this."""


class ModelRequiresCompilation(mg.Error):
    """Only a model that fell back on ONNX Runtime raises this."""


class NotFound(mg.Error):
    """Only a model that fell back on ONNX Runtime raises this."""


class DeviceReset(mg.Error):
    """Only a model that fell back on ONNX Runtime raises this."""


Kinds = tuple[type[Exception], ...]

# ONNX Runtime's choice often depends on the operator that noticed, so one error may be several of its kinds.
_COUNTERPARTS: dict[type[mg.Error], Kinds] = {
    mg.ShapeError: (InvalidArgument, Fail, RuntimeException),
    mg.DTypeError: (InvalidArgument,),
    mg.BoundsError: (InvalidArgument, Fail),
    mg.FormatError: (InvalidGraph, Fail),
    mg.UnsupportedError: (NotImplemented, InvalidGraph, Fail),
    mg.OutOfMemoryError: (Fail, RuntimeException),
    mg.DeviceError: (EPFail, Fail),
}


class _Joined(mg.Error):
    """An error of several kinds, whose class is made on demand and so cannot be pickled by name."""

    kinds: Kinds

    def __reduce__(self) -> tuple[Any, ...]:
        return joined, (str(self), *self.kinds)


@functools.cache
def _joined_class(kinds: Kinds) -> type[mg.Error]:
    bases = [kind for kind in kinds if kind is not mg.Error]
    return type(kinds[0].__name__, (_Joined, *bases), {"kinds": kinds, "__module__": kinds[0].__module__})


def joined(message: str, *kinds: type[Exception]) -> mg.Error:
    """An error that can be caught as any of the kinds. It is named after the first."""
    return _joined_class(kinds)(message)  # type: ignore[arg-type]


def translated(error: mg.Error, *kinds: type[Exception]) -> mg.Error:
    """The error, made to be ONNX Runtime's too: of the given kinds, or else of its usual counterparts."""
    if isinstance(error, _Joined) or type(error).__module__ == __name__:
        return error
    kinds = kinds or _COUNTERPARTS.get(type(error), (InvalidArgument, Fail))
    return joined(str(error), type(error), *kinds).with_traceback(error.__traceback__)
