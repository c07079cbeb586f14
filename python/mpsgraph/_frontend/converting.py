"""Blames a model's node for the graph's nodes that its converter adds, and for the errors that it raises."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from mpsgraph import Error, OutOfMemoryError, UnsupportedError, _ops

# Converters trust ranks, axes and lengths, so an invalid node can fail in any of these ways.
_CONTRACT_ERRORS = (Error, TypeError, ValueError, LookupError, ArithmeticError, AttributeError, RuntimeError)


class InvalidNodeError(Exception):
    """Carries a message that already names its node past the enclosing nodes, to become a `FormatError`."""


@contextmanager
def converting(label: str, verdict: str = "", errors: tuple[type[Exception], ...] = ()) -> Iterator[None]:
    """Surrounds the conversion of one node. An `UnsupportedError` passes, for the caller to record.

    A broken contract, or one of the format's own `errors`, is an `InvalidNodeError` whose message starts
    with the label and the `verdict`.
    """
    try:
        with _ops.source(label):
            yield
    except UnsupportedError:
        raise
    except MemoryError as error:
        raise OutOfMemoryError(f"{label}: {str(error) or 'its constants do not fit in memory'}") from None
    except _CONTRACT_ERRORS + errors as error:
        reason = str(error).replace(f" (at {label})", "")
        raise InvalidNodeError(f"{label}{verdict}: {reason}") from error
