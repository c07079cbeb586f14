"""The back end of `torch.compile`. PyTorch's AOTAutograd makes the graph functional, and keeps aliases."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NoReturn

import torch
from torch import fx
from torch._dynamo.backends.common import aot_autograd
from torch._dynamo.exc import BackendCompilerFailed
from torch._dynamo.symbolic_convert import InstructionTranslator
from torch._functorch._aot_autograd.schemas import MutationType, ViewAndMutationMeta
from torch._guards import TracingContext
from torch._subclasses.fake_tensor import FakeTensor, unset_fake_temporarily

import mpsgraph as mg
from mpsgraph import UnsupportedError
from mpsgraph._executable import checked_options

from ._partition import partition
from ._segment import Settings
from ._tracing import decompositions, differentiates, keeping_layers_whole

Compiled = Callable[..., Any]


def backend(
    module: fx.GraphModule,
    example_inputs: Sequence[Any],
    *,
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Compiled:
    """What `torch.compile(model, backend="mpsgraph")` calls.

    `options` are those of `mg.compile`. By default the device is that of the inputs, and the number of
    threads is PyTorch's. `mode` has no effect.
    """
    try:
        return _compile(module, example_inputs, _settings(options or {}))
    except mg.Error as error:
        # PyTorch would hide any error but its own inside another.
        both = type(type(error).__name__, (BackendCompilerFailed, type(error)), {"__module__": "mpsgraph"})
        raise both(backend, error, None) from None


def _settings(options: Mapping[str, Any]) -> Settings:
    chosen = checked_options(options)
    if chosen["device"] is not None:
        chosen["device"] = mg.Device(
            str(chosen["device"]) if isinstance(chosen["device"], torch.device) else chosen["device"]
        )
    if chosen["threads"] is None and "MPSGRAPH_THREADS" not in os.environ:
        chosen["threads"] = torch.get_num_threads()
    is_traced = TracingContext.try_get() is not None
    return Settings(chosen, fullgraph=is_traced and InstructionTranslator.current_tx().one_graph)


def _compile(module: fx.GraphModule, example_inputs: Sequence[Any], settings: Settings) -> Compiled:
    unwrapped: Compiled | None = None

    def compile_aten(aten_module: fx.GraphModule, _: Sequence[Any]) -> Compiled:
        nonlocal unwrapped
        context = TracingContext.try_get()
        weights = context.fw_metadata.static_input_indices if context and context.fw_metadata else []
        with unset_fake_temporarily():  # the graph's own constants are real
            forward = partition(aten_module, weights, settings).forward
        if is_plain and context and context.fw_metadata and _needs_no_epilogue(context.fw_metadata):
            # Frozen weights are no arguments of the module. AOTAutograd puts them first.
            frozen = context.params_flat or []
            arguments = aten_module.graph.find_nodes(op="placeholder")
            if len(arguments) == len(frozen) + len(example_inputs) and _are_plain(frozen):
                unwrapped = partial(forward, *frozen)

        def run(arguments: list[Any]) -> Any:
            return forward(*arguments)

        run._boxed_call = True  # type: ignore[attr-defined]
        return run

    results = module.graph.output_node().args[0]
    examples = [node.meta.get("example_value") if isinstance(node, fx.Node) else None for node in results]
    differentiable = [i for i, example in enumerate(examples) if getattr(example, "requires_grad", False)]
    is_plain = _are_plain([*example_inputs, *examples]) and not torch._C._is_any_autocast_enabled()
    had_grad = torch.is_grad_enabled()
    compiler = aot_autograd(
        fw_compiler=compile_aten, decompositions=decompositions(), keep_inference_input_mutations=True
    )
    grad_modes = module.graph.find_nodes(op="call_function", target=torch._C._set_grad_enabled)
    final_grad_mode = grad_modes[-1].args[0] if grad_modes else None
    # Either way, no result requires a gradient, and so AOTAutograd traces no backward pass.
    if differentiates(module):
        _detach_results(module, differentiable)
        compiled: Compiled = compiler(module, example_inputs)
    else:
        for node in grad_modes:
            module.graph.erase_node(node)
        module.recompile()
        with torch.no_grad(), keeping_layers_whole():
            compiled = compiler(module, example_inputs)
    # AOTAutograd's wrappers take time on every call, even when they have nothing to do.
    compiled = unwrapped or compiled
    if not had_grad and not final_grad_mode and not differentiable:
        return compiled

    def run_without_grad(*arguments: Any) -> Any:
        with torch.no_grad():
            outputs = list(compiled(*arguments))
        if differentiable:
            with torch.enable_grad():
                marked = _NoBackward.apply([outputs[i] for i in differentiable], *arguments)
            for position, output in zip(differentiable, marked, strict=True):
                outputs[position] = output
        if final_grad_mode is not None:
            torch.set_grad_enabled(final_grad_mode)
        return outputs

    return run_without_grad


def _are_plain(values: Sequence[Any]) -> bool:
    """Whether AOTAutograd passes them on as they are. It takes lists and tensor subclasses apart."""
    return all(type(value) in (torch.Tensor, torch.nn.Parameter, FakeTensor) for value in values)


def _needs_no_epilogue(metadata: ViewAndMutationMeta) -> bool:
    """Whether AOTAutograd has nothing to do after a call: no writes, views, marks of sizes or grad mode."""
    writes = any(info.mutation_type != MutationType.NOT_MUTATED for info in metadata.input_info)
    keeps_grad_mode = metadata.grad_enabled_mutation is None
    return keeps_grad_mode and not (writes or metadata.num_outputs_aliased or metadata.dynamic_outputs)


def _detach_results(module: fx.GraphModule, positions: Sequence[int]) -> None:
    output = module.graph.output_node()
    results = [*output.args[0]]
    with module.graph.inserting_before(output):
        for position in positions:
            results[position] = module.graph.call_method("detach", (results[position],))
    output.args = (tuple(results),)
    module.recompile()


class _NoBackward(torch.autograd.Function):  # type: ignore[misc]
    """Ties results to the arguments, so that asking for a gradient raises instead of giving a wrong one."""

    @staticmethod
    def forward(context: Any, outputs: list[torch.Tensor], *arguments: Any) -> tuple[torch.Tensor, ...]:
        return tuple(output.detach() for output in outputs)

    @staticmethod
    def backward(context: Any, *gradients: torch.Tensor) -> NoReturn:
        raise UnsupportedError(
            'backend="mpsgraph" is for inference only, so its results have no gradients; '
            "train with the uncompiled model, or with another back end"
        )
