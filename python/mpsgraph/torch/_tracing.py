"""Has PyTorch turn a model into the ops that we convert: the others decomposed, and none in place."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from typing import Any
from unittest.mock import patch

import torch
from torch import fx
from torch._C import DispatchKey
from torch._decomp import _core_aten_decompositions_post_autograd, decomposition_table, get_decompositions
from torch._dispatch.python import enable_python_dispatcher
from torch._dynamo.convert_frame import compile_lock
from torch._functorch._aot_autograd.functional_utils import has_data_mutation
from torch._guards import detect_fake_mode
from torch._subclasses.fake_tensor import FakeTensorMode, is_fake
from torch._subclasses.functional_tensor import FunctionalTensorMode, dispatch_functionalize
from torch.export.exported_program import _override_composite_implicit_decomp
from torch.fx.experimental.proxy_tensor import get_proxy_mode, make_fx
from torch.fx.experimental.symbolic_shapes import PropagateUnbackedSymInts, ShapeEnv
from torch.fx.traceback import preserve_node_meta

from ._converters.recurrent import RECURRENT_OPS
from ._registry import converter_for
from ._tensors import Example

aten = torch.ops.aten

# PyTorch takes these apart before any table of decompositions is asked.
_COMPOSITES_KEPT_WHOLE = """
    linear.default matmul.default scaled_dot_product_attention.default
    layer_norm.default rms_norm.default group_norm.default
    adaptive_avg_pool2d.default adaptive_avg_pool3d.default
    upsample_nearest1d.vec upsample_nearest2d.vec upsample_nearest3d.vec
    _upsample_nearest_exact1d.vec _upsample_nearest_exact2d.vec _upsample_nearest_exact3d.vec
    upsample_linear1d.vec upsample_bilinear2d.vec upsample_trilinear3d.vec upsample_bicubic2d.vec
    _upsample_bilinear2d_aa.vec _upsample_bicubic2d_aa.vec
"""
# PyTorch has decompositions for these, but does not apply them on the way to Core ATen.
_ALSO_DECOMPOSED = """
    _addmm_activation _batch_norm_no_update _batch_norm_with_update _batch_norm_with_update_functional
    _native_batch_norm_legit _native_batch_norm_legit_functional native_batch_norm
    addmv as_strided_copy diag dist narrow_copy nll_loss permute_copy special_ndtr
    tril_indices triu_indices unbind_copy view_copy
"""
# What `torch.autograd.grad`, `torch.func` and forward mode leave in a graph.
_STARTS_OF_DERIVATIVES = ("grad", "_grad_increment_nesting", "_jvp_increment_nesting", "_enter_dual_level")


@functools.cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    table = _core_aten_decompositions_post_autograd()
    table |= get_decompositions([getattr(aten, name) for name in _ALSO_DECOMPOSED.split()])
    return {op: function for op, function in table.items() if converter_for(op) is None}


def _ops_named(names: Iterable[str]) -> list[Any]:
    return [functools.reduce(getattr, name.split("."), aten) for name in names]


def _recurrent_results(unroll: Callable[..., Any], x: torch.Tensor, initial: Any, *rest: Any) -> Any:
    """Tensors of the right shapes, where only shapes are wanted."""
    if not is_fake(x) or get_proxy_mode() is not None:
        return unroll(x, initial, *rest)
    states = [initial] if isinstance(initial, torch.Tensor) else initial
    *_, bidirectional, batch_first = rest
    steps, batch = x.shape[:2][:: -1 if batch_first else 1]
    output = x.new_empty(steps, batch, states[0].shape[2] * (1 + bidirectional))
    return output.transpose(0, int(batch_first)), *(x.new_empty(state.shape) for state in states)


@contextmanager
def keeping_sequences_symbolic() -> Iterator[None]:
    """PyTorch finds a recurrent layer's shapes by unrolling it, which is slow and fixes its length."""
    # Like the override below, this is for the whole process, so it must not overlap another.
    with compile_lock, ExitStack() as stack:
        for op in _ops_named(RECURRENT_OPS):
            rule = functools.partial(_recurrent_results, decomposition_table[op])
            kernels = dict.fromkeys((DispatchKey.CompositeImplicitAutograd, DispatchKey.Autograd), rule)
            stack.enter_context(patch.dict(decomposition_table, {op: rule}))
            stack.enter_context(patch.dict(op.py_kernels, kernels))
            op._dispatch_cache.clear()
            stack.callback(op._dispatch_cache.clear)
        yield


def _instance_norm(x: torch.Tensor, weight: Any, bias: Any, mean: Any, variance: Any, *rest: Any) -> Any:
    """A group norm. PyTorch would merge the batch into the channels, which copies a channels-last image."""
    uses_input, _, eps, _ = rest
    if mean is None and variance is None and uses_input and isinstance(x.shape[1], int) and x.shape[1] > 0:
        return aten.group_norm(x, x.shape[1], weight, bias, eps).contiguous()
    key = DispatchKey.CompositeImplicitAutograd
    return aten.instance_norm.default._op_dk(key, x, weight, bias, mean, variance, *rest)


@contextmanager
def keeping_layers_whole() -> Iterator[None]:
    """What `ExportedProgram.run_decompositions` does for the ops that are left out of its table."""
    ops = _ops_named([*_COMPOSITES_KEPT_WHOLE.split(), *RECURRENT_OPS])
    rules: dict[Any, Callable[..., Any]] = dict.fromkeys(ops, lambda *_, **__: NotImplemented)
    rules[aten.instance_norm.default] = _instance_norm
    with keeping_sequences_symbolic(), _override_composite_implicit_decomp(rules):
        yield


def differentiates(module: fx.GraphModule) -> bool:
    """Whether the model takes derivatives itself. PyTorch has none for a layer that is kept whole."""
    graphs = [part.graph for part in module.modules() if isinstance(part, fx.GraphModule)]
    names = {getattr(node.target, "__name__", None) for graph in graphs for node in graph.nodes}
    return not names.isdisjoint(_STARTS_OF_DERIVATIVES)


def functional(module: fx.GraphModule, examples: Sequence[Example]) -> tuple[fx.GraphModule, list[int]]:
    """The module traced anew, and the positions of the arguments that it wrote to.

    Their new values follow its results. `run_decompositions` would do as much, in several times as long.
    """
    written: list[int] = []

    def run(*arguments: Any) -> list[Any]:
        # This interpreter keeps each node's Python line, and what is known of sizes that depend on data.
        results = PropagateUnbackedSymInts(module).run(*arguments)
        written.extend(i for i, argument in enumerate(arguments) if has_data_mutation(argument))
        return [*results, *(arguments[position] for position in written)]

    mode = detect_fake_mode(examples) or FakeTensorMode(shape_env=ShapeEnv(), allow_non_fake_inputs=True)
    # Ops with side effects are chained by tokens. They are refused later, by name.
    functionalizing = FunctionalTensorMode(_allow_token_discovery=True)
    tracer = make_fx(dispatch_functionalize(run, functionalizing), decompositions())
    layers = nullcontext() if differentiates(module) else keeping_layers_whole()
    with layers, enable_python_dispatcher(), torch.no_grad(), mode, preserve_node_meta():
        traced = tracer(*examples)
    traced.graph.eliminate_dead_code()
    return traced, written
