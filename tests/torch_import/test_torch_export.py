"""`from_module` and `from_exported`."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from torch import nn
from torch.export import Dim, export
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves

import mpsgraph as mg
from mpsgraph.torch import from_exported, from_module

slow = pytest.mark.slow


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *arguments):
        return self.function(*arguments)


def results(executable, *arguments):
    return [torch.from_dlpack(x.to("cpu")) for x in executable(*arguments).values()]


def check(function, *examples, device="cpu", others=(), **tolerances):
    """With `others`, every axis is dynamic, and the graph also runs on those arguments."""
    module = function if isinstance(function, nn.Module) else Function(function)
    shapes = torch.export.ShapesCollection()
    for x in examples if others else ():
        shapes[x] = [Dim.AUTO] * x.ndim
    graph = from_module(module, examples, dynamic_shapes=shapes if others else None)
    executable = mg.compile(graph, device=device)
    for arguments in (examples, *others):
        with torch.no_grad():
            expected = [x for x in tree_leaves(module(*arguments)) if x is not None]
        assert_close(results(executable, *arguments), expected, equal_nan=True, **tolerances)


def test_importing_mpsgraph_leaves_torch_alone():
    subprocess.run(
        [sys.executable, "-c", "import sys, mpsgraph; assert 'torch' not in sys.modules"], check=True
    )


def test_names_and_sizes(device):
    class Model(nn.Linear):
        def forward(self, Input, pair, factor, *, mask=None):
            y = super().forward(Input) * factor
            return {"y": y + pair[0], "rest": (None, y.flatten() * mask, Input.shape[0])}

    model, pair, mask = Model(4, 2), [torch.ones(2), torch.ones(1)], torch.tensor(2.0)
    shapes = {"Input": {0: Dim("batch", max=8)}, "pair": [None, None], "factor": None, "mask": None}
    graph = from_module(model, (torch.ones(3, 4), pair, 3), {"mask": mask}, dynamic_shapes=shapes)
    assert list(graph.inputs) == ["Input", "pair_0", "pair_1", "mask"]
    assert graph.inputs["Input"].shape == ("batch", 4) and list(graph.outputs) == [
        "output0",
        "output1",
        "output2",
    ]
    executable = mg.compile(graph, device=device)
    for batch in (1, 5):
        x = torch.randn(batch, 4)
        expected = model(x, pair, 3, mask=mask)
        assert_close(
            results(executable, x, *pair, mask), [expected["y"], expected["rest"][1], torch.tensor(batch)]
        )
    with pytest.raises(mg.ShapeError, match="at most 8"):
        executable(torch.ones(9, 4), *pair, mask)


@pytest.mark.parametrize(
    "form", ["plain", pytest.param("decomposed", marks=slow), pytest.param("file", marks=slow)]
)
def test_state_is_an_input_and_an_output(form, tmp_path):
    class Counter(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.ones(2))
            self.scale = torch.tensor([1.0, 10.0])

        def forward(self, x):
            self.total += x
            x[0] = 0
            return self.total * self.scale

    program = export(Counter(), (torch.ones(2),))
    if form == "file":
        torch.export.save(program, tmp_path / "counter.pt2")
        program = torch.export.load(tmp_path / "counter.pt2")
    executable = mg.compile(program.run_decompositions() if form == "decomposed" else program, device="cpu")
    assert list(executable.outputs) == ["output0", "x", "total"]
    assert executable(np.ones(2, np.float32))["output0"].tolist() == [2, 20]
    state = {"total": torch.zeros(2), "x": torch.ones(2)}
    for _ in range(2):
        y = executable.run(state, out=state)["output0"]
    assert (y.tolist(), state["total"].tolist(), state["x"].tolist()) == ([1, 20], [1, 2], [0, 1])


def test_weights_are_shared_in_any_dense_layout():
    model = nn.Conv2d(8, 8, 3).to(memory_format=torch.channels_last)
    x, before = torch.randn(1, 8, 5, 5), mg.stats()["bytes_copied"]
    graph = from_module(model, (x,))
    assert mg.stats()["bytes_copied"] == before
    expected = model(x).detach()
    del model
    assert_close(results(mg.compile(graph, device="cpu"), x), [expected])


def test_every_refusal_is_listed_with_its_line():
    class Model(nn.Module):
        def forward(self, x):
            y = torch.linalg.inv(x) + 1
            return torch.cond(x.sum() > 0, torch.special.i0, torch.sin, (y,)), torch.linalg.det(y)

    with pytest.raises(mg.UnsupportedError) as caught:
        from_module(Model(), (torch.eye(2),))
    line = Model.forward.__code__.co_firstlineno + 1
    assert f"test_torch_export.py:{line}: aten.linalg_inv_ex" in str(caught.value)
    assert f"test_torch_export.py:{line + 1}: aten._linalg_det" in str(caught.value)
    assert f"test_torch_export.py:{line + 1}: aten.i0" in str(caught.value)
    assert "aten.add" not in str(caught.value)


def test_misuse():
    with pytest.raises(mg.DTypeError, match=r"nn\.Module"):
        from_module(torch.sin, (torch.ones(1),))
    with pytest.raises(mg.DTypeError, match=r"torch\.export\.load"):
        from_exported("model.pt2")
    with pytest.raises(mg.UnsupportedError, match="cannot trace"):
        from_module(Function(lambda x: x if x.sum() > 0 else -x), (torch.ones(1),))
    with pytest.raises(mg.UnsupportedError, match=r"call the model's eval\(\)"):
        from_module(nn.Dropout(), (torch.ones(1),))
    with pytest.raises(mg.UnsupportedError, match="complex64"):
        from_module(Function(torch.exp), (torch.ones(1, dtype=torch.complex64),))


@slow
def test_branches_and_loops(device):
    from torch._higher_order_ops import map as map_rows
    from torch._higher_order_ops import scan

    def function(x):
        y = torch.cond(x.sum() > 0, lambda x: x.sin(), lambda x: x * x.shape[0], (x,))
        _, y = torch.while_loop(lambda i, y: i < 3, lambda i, y: (i + 1, y + x), (torch.tensor(0), y))
        return scan(lambda total, row: (total + row, total * row), x[0].clone(), y), map_rows(torch.cos, y)

    check(function, torch.rand(3, 4), others=[(-torch.rand(5, 2),)], device=device)


# Before 2.13, PyTorch exports a pool with `ceil_mode` only for sizes as even or odd as the example's.
@slow
@pytest.mark.parametrize(
    "shape", [(3, 4, 14, 6), pytest.param((3, 4, 11, 7), marks=pytest.mark.reference_since(torch="2.13"))]
)
def test_layers_with_every_size_symbolic(device, shape):
    def function(x):
        resized = nn.functional.interpolate(x, scale_factor=1.5, mode="bicubic")
        padded = nn.functional.pad(x, (1, 2, -1, x.shape[2] % 3), mode="replicate")
        written = x.clone()
        written[:, 1:, -2:] = 3
        written[..., ::2] += x.cummax(3).values[..., ::2]
        pooled = nn.functional.adaptive_avg_pool2d(x, 3), nn.functional.max_pool2d(x, 3, 2, ceil_mode=True)
        return (
            resized,
            padded,
            written,
            pooled,
            x.diagonal(1, 2, 3),
            x[x > 0],
            x.flatten(1).roll(x.shape[0], 1),
        )

    check(function, torch.randn(2, 3, 8, 10), others=[(torch.randn(shape),)], device=device)


@slow
@pytest.mark.filterwarnings("ignore:The tensor attributes", "ignore:LSTM with projections")
@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (nn.LSTM, {"batch_first": True}),
        (nn.LSTM, {"proj_size": 2, "bias": False}),
        (nn.GRU, {}),
        (nn.RNN, {"batch_first": True}),
        (nn.RNN, {"nonlinearity": "relu", "bias": False}),
    ],
)
def test_recurrent_layers_of_any_length(kind, options, device):
    layer = kind(3, 4, 2, bidirectional=True, **options).eval()
    check(layer, torch.randn(2, 5, 3), others=[(torch.randn(4, 7, 3),)], device=device)


@slow
@pytest.mark.reference_since(torch="2.13")
def test_a_model_that_takes_derivatives_itself():
    class Slope(nn.Linear):
        def forward(self, x):
            return torch.func.jvp(lambda x: nn.functional.layer_norm(x @ self.weight.T, [4]), (x,), (x,))

    check(Slope(3, 4), torch.randn(2, 3))


@pytest.mark.filterwarnings("error:.*cannot check")
@pytest.mark.parametrize(
    "form", ["plain", pytest.param("strict", marks=slow), pytest.param("file", marks=slow)]
)
def test_sizes_that_would_take_another_path_are_refused(form, device, tmp_path):
    class Model(nn.Module):
        def forward(self, x, more):
            rows, columns = x.shape
            is_usual = rows % 2 == 0 and rows > more[0].shape[0] and torch.sym_int(columns * 1.5) != rows + 1
            return x * 2 if is_usual else x * 3

    shapes = [[Dim.AUTO] * 2, [[Dim.AUTO]]]
    program = export(
        Model(), (torch.ones(6, 4), [torch.ones(3)]), dynamic_shapes=shapes, strict=form == "strict"
    )
    if form == "file":
        torch.export.save(program, tmp_path / "model.pt2")
        program = torch.export.load(tmp_path / "model.pt2")
    executable = mg.compile(program, device=device)
    assert executable(torch.ones(8, 1), torch.ones(7))["output0"].tolist() == [[2]] * 8
    for rows, columns, length in ((7, 4, 3), (8, 4, 8), (8, 6, 3)):
        with pytest.raises(mg.ShapeError, match="the program was exported for"):
            executable(torch.ones(rows, columns), torch.ones(length))


def test_a_derived_dimension_is_named_after_its_root():
    pairs = Dim("pairs")
    shapes = (({0: 2 * pairs}, {0: pairs}),)
    graph = from_module(
        Function(lambda x, y: x[::2] + y), (torch.ones(8), torch.ones(4)), dynamic_shapes=shapes
    )
    assert [x.shape for x in graph.inputs.values()] == [("2*pairs",), ("pairs",)]


@slow
@pytest.mark.parametrize("norm_first", [False, True])
def test_the_fast_paths_of_pytorch_s_transformer(norm_first):
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).eval()
    attention, x = layer.self_attn, torch.randn(2, 3, 8)
    hidden = torch.tensor([[False, False, True], [False, False, False]])
    shared = [8, 2, attention.in_proj_weight, attention.in_proj_bias, *attention.out_proj.parameters()]
    rest = [p for part in (layer.norm1, layer.norm2, layer.linear1, layer.linear2) for p in part.parameters()]

    def function(x, hidden):
        y = torch._transformer_encoder_layer_fwd(x, *shared, True, norm_first, 1e-5, *rest, hidden, 1)
        return y, torch._native_multi_head_attention(x, x, x, *shared, hidden, True, norm_first, 1)

    check(function, x, hidden)


def test_numbers_keep_their_digits_beside_half_precision():
    x = torch.tensor([1e-3, 3.0, 6e4], dtype=torch.float16)
    check(
        lambda x: (x * 1e5, x / 1e5, x * 1e-8, x + torch.tensor(7e4), x > 2, x.int() // 2), x, rtol=0, atol=0
    )


@slow
def test_special_functions_over_their_range():
    x = torch.cat(
        [torch.linspace(-9.01, 9, 400), torch.logspace(-30, 30, 61), torch.tensor([0, -1, torch.inf])]
    )
    near_one = 1 - torch.logspace(-7, 0, 100)
    check(lambda x: (x.lgamma(), x.digamma()), x, rtol=1e-5, atol=1e-5)
    check(lambda x, y: (x.erfc(), torch.special.erfcx(x), y.erfinv()), x, near_one, rtol=2e-5, atol=1e-37)


def test_random_numbers_are_fresh_and_in_range():
    def function(x):
        return torch.rand_like(x), torch.randn(x.shape), torch.randperm(9)

    executable, x = (
        mg.compile(from_module(Function(function), (torch.ones(4000),)), device="cpu"),
        torch.ones(4000),
    )
    uniform, normal, order = results(executable, x)
    assert 0 <= uniform.min() < uniform.max() < 1 and not torch.equal(uniform, results(executable, x)[0])
    assert abs(normal.std() - 1) < 0.1 and sorted(order.tolist()) == list(range(9))
