"""From a module or an exported program to a graph."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import fx
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind
from torch.utils import _pytree as pytree

from mpsgraph import DTypeError, Graph, Tensor, UnsupportedError

from ._guards import require_guard, require_range
from ._importer import Importer, Values, has_dtype
from ._tensors import SYMBOLS, Example, example_dtype, shape_of
from ._tracing import functional, keeping_sequences_symbolic
from ._weights import Weight

_MUTATIONS = (OutputKind.BUFFER_MUTATION, OutputKind.PARAMETER_MUTATION, OutputKind.USER_INPUT_MUTATION)


def from_module(
    module: torch.nn.Module,
    args: Sequence[Any],
    kwargs: Mapping[str, Any] | None = None,
    *,
    dynamic_shapes: Any = None,
) -> Graph:
    """The graph of `module(*args, **kwargs)`, as `from_exported` gives it for `torch.export.export`.

    Every extent is fixed to that of the example, except those that `dynamic_shapes` names, in the form that
    `torch.export.export` takes.
    """
    if not isinstance(module, torch.nn.Module):
        raise DTypeError(f"from_module takes a torch.nn.Module, not {type(module).__name__}")
    if not isinstance(args, tuple | list | torch.Tensor):
        raise DTypeError(f"args must be a tuple of example arguments, not {type(args).__name__}")
    examples = (args,) if isinstance(args, torch.Tensor) else tuple(args)
    try:
        with torch.no_grad(), keeping_sequences_symbolic():
            program = torch.export.export(module, examples, dict(kwargs or {}), dynamic_shapes=dynamic_shapes)
    except Exception as error:  # the module's own code runs, and may raise anything
        raise UnsupportedError(f"torch.export cannot trace this {type(module).__name__}: {error}") from error
    return from_exported(program)


def from_exported(program: ExportedProgram) -> Graph:
    """The graph of what `torch.export.export` or `torch.export.load` gave. It shares the weights' memory.

    Inputs keep the names of their arguments. The results are flattened in order, as `output0`, `output1`, ...
    After them comes the new value of each argument or buffer that the program writes to, under its own name.
    Such a buffer is also an optional input.
    """
    if not isinstance(program, ExportedProgram):
        raise DTypeError(
            f"from_exported takes an ExportedProgram, not {type(program).__name__}; "
            "from_module takes a module, and torch.export.load reads a .pt2 file"
        )
    examples = [node.meta.get("val") for node in program.graph.find_nodes(op="placeholder")]
    try:
        module, written = functional(program.graph_module, [_own_copy(example) for example in examples])
    except Exception as error:
        raise UnsupportedError(f"PyTorch cannot decompose this program: {error}") from error
    return _ProgramImporter(program, module, written).result()


def _own_copy(example: Example) -> Example:
    """Tracing may change a tensor's shape in place, and the program is the caller's."""
    return example.detach() if isinstance(example, torch.Tensor) else example


def _argument_names(program: ExportedProgram) -> list[str | None]:
    """For each flattened argument. PyTorch's names for its nodes change the case, and avoid builtins."""
    signature = program.module_call_graph[0].signature
    args, kwargs = pytree.tree_unflatten(range(signature.in_spec.num_leaves), signature.in_spec)
    declared = [*(signature.forward_arg_names or ())[: len(args)]]
    named = [*zip(declared, args, strict=False), *kwargs.items()]
    names = {position: name for name, position in named if isinstance(position, int)}
    return [names.get(position) for position in range(signature.in_spec.num_leaves)]


def _dimension_names(examples: Sequence[Example]) -> dict[str, str]:
    """From PyTorch's symbols to the names of the user's `Dim`s."""
    names = {}
    for size in (size for example in examples for size in getattr(example, "shape", ())):
        if isinstance(size, torch.SymInt):
            known = size.node.shape_env
            for source in known.var_to_sources.get(size.node.expr, ()):
                if source.name in known.source_name_to_debug_name:
                    names[str(size.node.expr)] = known.source_name_to_debug_name[source.name]
    return names


def _renamed(size: int | str, names: Mapping[str, str]) -> int | str:
    return size if isinstance(size, int) else re.sub(r"\w+", lambda word: names.get(word[0], word[0]), size)


class _ProgramImporter:
    def __init__(self, program: ExportedProgram, module: fx.GraphModule, written: list[int]) -> None:
        self._program, self._module = program, module
        self._graph = Graph()
        self._importer = Importer(self._graph)
        # Tracing may have added tokens for side effects, after the program's own inputs.
        self._values: Values = dict.fromkeys(module.graph.find_nodes(op="placeholder"))
        self._names: dict[fx.Node, str] = {}
        specs = program.graph_signature.input_specs
        self._inputs = dict(zip(self._values, specs, strict=False))
        self._examples = {
            node: original.meta.get("val")
            for node, original in zip(self._inputs, program.graph.find_nodes(op="placeholder"), strict=True)
        }
        by_target = {spec.target or spec.arg.name: node for node, spec in self._inputs.items()}
        returned, specs = module.graph.output_node().args[0], program.graph_signature.output_specs
        outputs = [*zip(returned, specs, strict=False)]
        self._results = [value for value, spec in outputs if spec.kind == OutputKind.USER_OUTPUT]
        # A program that has been decomposed returns new values, and any other writes them itself.
        self._updates = {by_target[spec.target]: value for value, spec in outputs if spec.kind in _MUTATIONS}
        self._updates |= dict(zip(([*self._inputs][i] for i in written), returned[len(specs) :], strict=True))

    def result(self) -> Graph:
        self._add_arguments()
        self._add_state()
        self._importer.convert(self._module.graph.nodes, self._values)
        self._importer.refusals.raise_if_any("the PyTorch model")
        results = [self._output(value) for value in self._results if value is not None]
        outputs = {f"output{position}": tensor for position, tensor in enumerate(results)}
        updates = {
            self._names[node]: self._values[self._updates[node]]
            for node in self._names
            if node in self._updates
        }
        self._graph.outputs = outputs | updates
        return self._graph

    def _output(self, value: Any) -> Tensor:
        result = self._values[value] if isinstance(value, fx.Node) else value
        if isinstance(result, Tensor):
            return result
        if not isinstance(result, int | float):
            shown = value.meta.get("val") if isinstance(value, fx.Node) else value
            raise UnsupportedError(f"the PyTorch model returns {shown!r}, which a graph cannot")
        return self._graph.constant(result)

    def _add_arguments(self) -> None:
        nodes = [node for node, spec in self._inputs.items() if spec.kind == InputKind.USER_INPUT]
        dimensions = _dimension_names([self._examples[node] for node in nodes])
        ranges = {str(symbol): bounds for symbol, bounds in self._program.range_constraints.items()}
        for node, name in zip(nodes, _argument_names(self._program), strict=True):
            example, name = self._examples[node], name or self._inputs[node].arg.name
            if not isinstance(example, (torch.Tensor, *SYMBOLS)):
                self._values[node] = example  # the program was traced for this value alone
                continue
            if not has_dtype(example):
                self._importer.refusals.add(f"input {name!r}", f"{example.layout} tensors of {example.dtype}")
                self._values[node] = None
                continue
            shape = shape_of(example)
            named = [_renamed(size, dimensions) for size in shape]
            x = self._values[node] = self._graph.placeholder(named, example_dtype(example), name)
            self._names[node] = name
            for axis, size in enumerate(shape):
                if (bounds := ranges.pop(size, None)) is not None:  # type: ignore[arg-type]
                    require_range(x, axis, name, bounds)
        for guard in self._program._guards_code:
            require_guard(guard, self._graph, [self._values[node] for node in nodes])

    def _add_state(self) -> None:
        state = {**self._program.state_dict, **self._program.constants}
        tied: dict[int, Tensor | None] = {}
        for node, spec in self._inputs.items():
            if spec.kind == InputKind.USER_INPUT:
                continue
            tensor = state.get(spec.target)
            if not isinstance(tensor, torch.Tensor) or not (node.users or node in self._updates):
                self._values[node] = None
            elif node in self._updates:
                name = self._names[node] = spec.target
                self._values[node] = self._graph.placeholder(tensor.shape, example_dtype(tensor), name)
                self._graph._set_default(
                    name, Weight.of(tensor.clone(memory_format=torch.contiguous_format)).data.numpy()
                )
            else:
                if id(tensor) not in tied:
                    tied[id(tensor)] = self._importer.weight(tensor)
                self._values[node] = tied[id(tensor)]
