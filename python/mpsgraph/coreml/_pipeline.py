"""Pipelines: models that run in order, each on the inputs and on what the earlier ones gave."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

import mpsgraph as mg
from mpsgraph import FormatError, UnsupportedError

# Reads a stage when it is needed, so that one which is not supported does not hide the others.
Stage = Callable[[], mg.Graph]


def import_pipeline(stages: Mapping[str, Stage], outputs: Sequence[str], wanted: str | None) -> mg.Graph:
    """The whole pipeline, or the wanted stage. With no outputs named, they are those that no stage takes."""
    if not stages:
        raise FormatError("the pipeline has no stage")
    if wanted is not None:
        if wanted not in stages:
            raise FormatError(f"the pipeline has no stage {wanted!r}; it has {', '.join(map(repr, stages))}")
        return stages[wanted]()
    graphs, refusals = {}, []
    for name, read in stages.items():
        try:
            graphs[name] = read()
        except UnsupportedError as error:
            refusals.append(f"stage {name!r} of the pipeline: {error}")
        except FormatError as error:
            raise FormatError(f"stage {name!r} of the pipeline: {error}") from None
    if refusals:
        choices = " or ".join(f"function={name!r}" for name in graphs)
        advice = [f"mpsgraph.coreml.load reads a supported stage alone, with {choices}"] if graphs else []
        raise UnsupportedError("\n".join(refusals + advice))
    return _chained(graphs, outputs)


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
