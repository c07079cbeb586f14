"""Pipelines: models that run in order, each on the inputs and on what the earlier ones gave."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

import mpsgraph as mg
from mpsgraph import FormatError, UnsupportedError

from ._importer import import_function
from ._program import Function

_T = TypeVar("_T")


@dataclass
class Pipeline:
    stages: dict[str, Model | UnsupportedError]
    outputs: Sequence[str]  # when there are none, they are the results that no stage takes


Model = Function | Pipeline


def read_pipeline(
    readers: Mapping[str, Callable[[], Model]], outputs: Sequence[str], wanted: str | None
) -> Model:
    """The whole pipeline, or the wanted stage."""
    if not readers:
        raise FormatError("the pipeline has no stage")
    if wanted is not None:
        if wanted not in readers:
            raise FormatError(f"the pipeline has no stage {wanted!r}; it has {', '.join(map(repr, readers))}")
        return readers[wanted]()
    return Pipeline({name: _attempt(name, read) for name, read in readers.items()}, outputs)


def import_model(model: Model) -> mg.Graph:
    if isinstance(model, Function):
        return import_function(model)
    graphs, refusals = {}, []
    for name, stage in model.stages.items():
        result = (
            stage if isinstance(stage, UnsupportedError) else _attempt(name, partial(import_model, stage))
        )
        if isinstance(result, UnsupportedError):
            refusals.append(f"stage {name!r} of the pipeline: {result}")
        else:
            graphs[name] = result
    if refusals:
        choices = " or ".join(f"function={name!r}" for name in graphs)
        advice = [f"mpsgraph.coreml.load reads a supported stage alone, with {choices}"] if graphs else []
        raise UnsupportedError("\n".join(refusals + advice))
    return _chained(graphs, model.outputs)


def _attempt(stage: str, work: Callable[[], _T]) -> _T | UnsupportedError:
    """A refusal is kept for later, so that one error can tell of every stage."""
    try:
        return work()
    except UnsupportedError as error:
        return error
    except FormatError as error:
        raise FormatError(f"stage {stage!r} of the pipeline: {error}") from None


def _chained(stages: Mapping[str, mg.Graph], outputs: Sequence[str]) -> mg.Graph:
    graph = mg.Graph()
    values: dict[str, mg.Tensor] = {}
    untaken: dict[str, mg.Tensor] = {}
    for stage_name, stage in stages.items():
        inputs, defaults = stage.inputs, stage._defaults()
        for name, tensor in inputs.items():
            untaken.pop(name, None)
            if name not in values:
                values[name] = graph.placeholder(tensor.shape, tensor.dtype, name=name)
                if name in defaults:
                    graph._set_default(name, defaults[name])
        try:
            results = stage(**{name: mg.astype(values[name], x.dtype) for name, x in inputs.items()})
        except mg.Error as error:
            raise FormatError(f"stage {stage_name!r} does not fit the stages before it: {error}") from None
        values |= results
        untaken |= results
    # A compiled classifier leaves its label to Core ML, so a named output may not exist.
    named = {name: values[name] for name in outputs if name in values}
    states = {name: tensor for name, tensor in untaken.items() if name in graph.inputs}
    graph.outputs = named | states if named else untaken
    return graph
