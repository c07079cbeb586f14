"""Cuts a graph into segments that we run, with the ops that stay in PyTorch between them."""

from __future__ import annotations

import operator
from collections import Counter
from collections.abc import Sequence

import torch
from torch import fx

import mpsgraph as mg

from ._converters.layout import viewed
from ._converters.recurrent import RECURRENT_OPS
from ._importer import Importer
from ._registry import op_name
from ._segment import Segment, Settings


def partition(module: fx.GraphModule, weights: Sequence[int], settings: Settings) -> fx.GraphModule:
    """A module that does the same through `Segment`s. `weights` are the positions of those arguments."""
    graph = module.graph
    arguments = graph.find_nodes(op="placeholder")
    held = {arguments[position] for position in weights}
    in_pytorch = _repeat_visible_views(graph)
    graph.eliminate_dead_code()
    in_pytorch |= {node for node in graph.nodes if _draws_random_numbers(node)}
    in_pytorch |= _refused(graph, in_pytorch, settings)

    result, copies = fx.Graph(), {}
    for node in graph.nodes:
        if node.op in ("placeholder", "get_attr"):
            copies[node] = result.node_copy(node)
    for is_ours, nodes in _runs(graph, in_pytorch):
        segment = Segment(nodes, held, settings) if is_ours and any(map(_computes, nodes)) else None
        if segment is None or not segment.has_results:
            for node in nodes:
                copies[node] = result.node_copy(node, copies.__getitem__)
            continue
        operands = tuple([copies[node] for node in group] for group in (segment.weights, segment.inputs))
        call = result.call_function(segment.function(), operands)
        for position, node in enumerate(segment.outputs):
            copies[node] = result.call_function(operator.getitem, (call, position))
    result.node_copy(graph.output_node(), copies.__getitem__)
    return fx.GraphModule(module, result)


def _view_chain(node: fx.Node) -> list[fx.Node]:
    """The node that owns the memory, and then each view that leads from it to this node."""
    base = viewed(node)
    return [node] if base is None else [*_view_chain(base), node]


def _repeat_visible_views(graph: fx.Graph) -> set[fx.Node]:
    """Results that share memory with an argument or with each other must be real views, so PyTorch makes
    those once more at the end."""
    output = graph.output_node()
    chains = [_view_chain(node) for node in output.all_input_nodes]
    sharers = Counter(chain[0] for chain in chains)
    repeated = set()
    with graph.inserting_before(output):
        for owner, *views in chains:
            if views and (owner.op == "placeholder" or sharers[owner] > 1):
                copies: dict[fx.Node, fx.Node] = {}
                for view in views:
                    copies[view] = graph.node_copy(view, lambda node: copies.get(node, node))  # noqa: B023
                output.replace_input_with(views[-1], copies[views[-1]])
                repeated |= set(copies.values())
    return repeated


def _draws_random_numbers(node: fx.Node) -> bool:
    """Those come from PyTorch, so that `torch.manual_seed` holds. Layers have the tag for their dropout."""
    is_tagged = torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())
    return is_tagged and op_name(node.target) not in ("scaled_dot_product_attention.default", *RECURRENT_OPS)


def _refused(graph: fx.Graph, in_pytorch: set[fx.Node], settings: Settings) -> set[fx.Node]:
    """Converts the graph once with every weight as an input, to see which nodes fail."""
    importer = Importer(mg.Graph())
    values = {}
    for node in graph.nodes:
        if node.op == "placeholder":
            values[node] = importer.placeholder(node)
        elif node in in_pytorch:
            values[node] = importer.stand_in(node.meta.get("val"))
        else:
            importer.convert([node], values)
    try:
        importer.refusals.raise_if_any("the PyTorch model")
    except mg.UnsupportedError as error:
        settings.leave_to_pytorch(error)
    return importer.refused


def _runs(graph: fx.Graph, in_pytorch: set[fx.Node]) -> list[tuple[bool, list[fx.Node]]]:
    """Stretches of consecutive nodes, and whether each is ours. A node's results are unpacked beside it."""
    runs: list[tuple[bool, list[fx.Node]]] = []
    run_of: dict[fx.Node, list[fx.Node]] = {}
    for node in graph.nodes:
        if node.op != "call_function":
            continue
        if node.target is operator.getitem and node.args[0] in run_of:
            run_of[node] = run_of[node.args[0]]
        else:
            is_ours = node not in in_pytorch
            if not runs or runs[-1][0] != is_ours:
                runs.append((is_ours, []))
            run_of[node] = runs[-1][1]
        run_of[node].append(node)
    return runs


def _computes(node: fx.Node) -> bool:
    """Views and arithmetic on sizes cost PyTorch less than a call to us."""
    return isinstance(node.meta.get("val"), torch.Tensor) and viewed(node) is None
