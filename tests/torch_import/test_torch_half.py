"""What models write in half precision costs no needless steps, and no accuracy against eager mode."""

import copy
import re
import sys

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.testing import assert_close

import mpsgraph.torch
from mpsgraph import _core
from mpsgraph.torch._segment import Segment

pytestmark = pytest.mark.usefixtures("fresh_compiler")
LARGEST = torch.finfo(torch.float16).max


class Formula(nn.Module):
    def __init__(self, function, weight=None):
        super().__init__()
        self.function, self.weight = function, None if weight is None else nn.Parameter(weight)

    def forward(self, *inputs):
        return self.function(*inputs) if self.weight is None else self.function(*inputs, self.weight)


@pytest.fixture
def run(device, monkeypatch):
    """The back end's result, and the optimised program."""
    made, compile_segment = [], Segment._compile

    def recording(*arguments):
        made.append(compile_segment(*arguments))
        return made[-1]

    def run(model, *inputs, dynamic=False):
        options = {"backend": mpsgraph.torch.backend, "options": {"device": device}}
        return torch.compile(model, fullgraph=True, dynamic=dynamic, **options)(*inputs), made[-1].dump()

    monkeypatch.setattr(Segment, "_compile", recording)
    return run


@pytest.fixture
def program_of(run):
    """Checks a half model against float32, and gives its optimised program."""

    def program_of(model, *inputs):
        model = model.eval().half()
        inputs = [x.half() if x.is_floating_point() else x for x in inputs]
        exact = copy.deepcopy(model).float()(*(x.float() if x.is_floating_point() else x for x in inputs))
        result, program = run(model, *inputs)
        # Each may be lucky in its last rounding.
        allowed = (model(*inputs) - exact).abs().max() + exact.abs().max() * torch.finfo(torch.float16).eps
        assert (result - exact).abs().max() <= allowed
        return program

    return program_of


def ops(program):
    return [op for op in re.findall(r'"mps\.(\w+)"', program) if op not in ("placeholder", "constant")]


def cuda_steps(model, *inputs):
    graph = mpsgraph.torch.from_module(model, inputs)
    return re.findall(r"// step (\w+)", _core.compile_cuda_model(graph._native, 80))


@pytest.mark.parametrize("affine", [False, True])
def test_an_instance_norm_keeps_its_batch_axis(program_of, affine):
    norm = nn.InstanceNorm2d(8, affine=affine)
    for parameter in norm.parameters():
        parameter.normal_()
    program = program_of(norm, torch.randn(3, 8, 5, 6).to(memory_format=torch.channels_last))
    assert "layer_norm" in ops(program)
    assert "1x24x" not in program


@pytest.mark.parametrize("training", [False, True])
def test_an_instance_norm_with_running_statistics(run, training):
    norm, x = nn.InstanceNorm1d(4, track_running_stats=True).train(training), torch.randn(3, 4, 9) + 2
    eager = copy.deepcopy(norm)
    assert_close(run(norm, x)[0], eager(x))
    assert_close(norm.running_mean, eager.running_mean)


def rms_norm(x, weight):
    wide = x.float()
    return weight * (wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + 1e-6)).to(x.dtype)


def layer_norm(x, weight):
    return F.layer_norm(x.float(), weight.shape, weight.float(), weight.float()).to(x.dtype)


@pytest.mark.parametrize("norm", [rms_norm, layer_norm])
@pytest.mark.parametrize("size", [1e-3, 1, 1e4])
def test_a_widened_norm_is_one_op(program_of, norm, size):
    program = program_of(Formula(norm, torch.randn(2048)), torch.randn(3, 2048) * size)
    assert ops(program) == [norm.__name__]


def test_a_norm_keeps_parameters_that_no_half_holds(run):
    weight, x = torch.full([16], 1e5), torch.randn(3, 16).half() / 1e4
    model = Formula(lambda x, weight: F.rms_norm(x.float(), [16], weight, 1.0).half(), weight)
    assert_close(run(model, x)[0], model(x))


def test_a_wide_batch_norm_computes_its_factors_once(program_of):
    norm = nn.BatchNorm1d(4100)
    norm.running_var.uniform_(0.5, 2)
    norm.running_mean.normal_()
    assert ops(program_of(norm, torch.randn(2, 4100, 3))) == ["cast", "multiply", "add", "cast"]


def test_a_normalised_weight_is_computed_once(program_of):
    layer = nn.utils.parametrizations.weight_norm(nn.Conv1d(64, 64, 5), dim=2)
    assert ops(program_of(layer, torch.randn(2, 64, 9))) == ["conv"]


def test_offsets_from_a_safe_index_need_no_check():
    model = Formula(lambda x, index: x.gather(2, index.clamp(0, 299).expand(3, -1, -1)))
    graph = mpsgraph.torch.from_module(model, inputs := (torch.randn(3, 4, 300), torch.randint(400, (4, 5))))
    exe = graph.compile(device="cpu")
    feeds = dict(zip(exe.inputs, inputs, strict=True))
    assert_close(torch.from_dlpack(exe.run(feeds)["output0"]), model(*inputs))
    assert "reduce" not in exe.dump(feeds)


@pytest.mark.parametrize("values", [[1, -LARGEST, LARGEST], [1, torch.inf, -torch.inf, torch.nan, LARGEST]])
def test_one_infinity_lowers_the_bound_for_every_element(run, values):
    def cure_overflow(x):
        limit = torch.where(torch.isinf(x).any(), LARGEST - 1000, LARGEST)
        return torch.clamp(x, min=-limit, max=limit)

    x = torch.cat([torch.ones(100_000), torch.tensor(values)]).half()
    assert_close(run(cure_overflow, x)[0], cure_overflow(x), rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("mode", ["nearest", "bilinear", "bicubic"])
def test_resizing_to_the_same_size_does_nothing(program_of, mode):
    model = Formula(lambda x: -F.interpolate(x, (5, 6), mode=mode))
    assert ops(program_of(model, torch.randn(2, 3, 5, 6))) == ["negative"]


def test_repeated_key_heads_are_shared(program_of):
    def attend(q, *keys_and_values):
        k, v = (x[:, :, None].expand(2, 2, 3, 5, 8).reshape(2, 6, 5, 8) for x in keys_and_values)
        return F.scaled_dot_product_attention(q, k, v)

    assert ops(program_of(Formula(attend), torch.randn(2, 6, 5, 8), *torch.randn(2, 2, 2, 5, 8))) == [
        "attention"
    ]


@pytest.mark.parametrize("dtype", [None, torch.float32])
def test_attention_filled_with_the_lowest_number_is_fused(program_of, dtype):
    def attend(q, k, v, hidden):
        scores = (q @ k.mT).to(dtype or q.dtype)
        return scores.masked_fill(hidden, torch.finfo(scores.dtype).min).softmax(-1).to(v.dtype) @ v

    hidden = torch.rand(2, 1, 5, 5) < 0.4
    hidden[0, 0, 2] = True
    assert "attention" in ops(program_of(Formula(attend), *torch.randn(3, 2, 3, 5, 8), hidden))


def test_a_float32_fill_stays_below_a_float16_mask(run):
    """The first two queries see only padding, and must still not see the keys after them."""

    def attend(q, k, padding, hidden):
        scores = (q @ k.mT + padding).float()
        return scores.masked_fill(hidden, torch.finfo(torch.float32).min).softmax(-1).half()

    padding, hidden = torch.tensor([-LARGEST, -LARGEST, 0, 0]).half(), torch.ones(4, 4).triu(1).bool()
    inputs = *torch.randn(2, 1, 2, 4, 8).half() / 4, padding, hidden
    assert_close(run(attend, *inputs)[0], attend(*inputs))


@pytest.mark.parametrize(("features", "value_features"), [(12, 12), (24, 16), (8, 20)])
def test_heads_of_any_width_use_the_attention_kernel(program_of, features, value_features):
    model = Formula(lambda q, k, v: F.scaled_dot_product_attention(q, k, v, is_causal=True))
    inputs = [torch.randn(2, 3, 7, width).half() for width in (features, features, value_features)]
    program_of(model, *inputs)
    if sys.platform == "linux":  # other builds have no CUDA planner
        assert "attention" in cuda_steps(model, *inputs)


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(("dim", "own"), [(-1, (1, 1, 4, 3)), (2, (6, 5)), (3, (1, 3, 1, 9))])
def test_an_expanded_index_is_not_repeated(run, dim, own, dynamic):
    def gather(x, index):
        return x.gather(dim, index.expand(*x.shape[:2], 4 if own[-2] == 1 else -1, -1))

    x, index = torch.randn(2, 3, 5, 7).half(), torch.randint(5, own)
    result, program = run(gather, x, index, dynamic=dynamic)
    assert_close(result, gather(x, index), rtol=0, atol=0)
    assert re.search(r'"mps.gather".*axis = [12].*xf16>', program)
    with pytest.raises(IndexError):
        run(gather, x, index + 7, dynamic=dynamic)
