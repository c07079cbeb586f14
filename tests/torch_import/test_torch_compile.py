"""The back end of `torch.compile`."""

import copy
import gc
import re
import tomllib
import warnings
from importlib.metadata import EntryPoint
from pathlib import Path

import pytest
import torch
from torch import nn
from torch._inductor import config as inductor_config
from torch.testing import assert_close

import mpsgraph as mg
import mpsgraph.torch
from mpsgraph.torch._segment import Segment
from mpsgraph.torch._weights import content, content_reader

pytestmark = pytest.mark.usefixtures("fresh_compiler")
slow = pytest.mark.slow


@pytest.fixture
def executables(monkeypatch):
    """Those that the back end has made, which shows that it ran at all."""
    made, compile_segment = [], Segment._compile

    def recording(*arguments):
        made.append(compile_segment(*arguments))
        return made[-1]

    monkeypatch.setattr(Segment, "_compile", recording)
    return made


@pytest.fixture
def place(device):
    """Where PyTorch keeps the tensors: with us if it can, and otherwise on the CPU."""
    return device if device.startswith("cuda") and torch.cuda.is_available() else "cpu"


def compiled(model, fullgraph=True, dynamic=None, **options):
    backend = mpsgraph.torch.backend
    return torch.compile(model, backend=backend, fullgraph=fullgraph, dynamic=dynamic, options=options)


def test_the_entry_point_names_the_back_end():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    target = project["entry-points"]["torch_dynamo_backends"]["mpsgraph"]
    assert EntryPoint("mpsgraph", target, "torch_dynamo_backends").load() is mpsgraph.torch.backend


def test_a_model_runs_on_the_chosen_device(device, executables):
    model, x = nn.Sequential(nn.Linear(8, 8), nn.GELU(), nn.LayerNorm(8)), torch.randn(2, 3, 8)
    assert_close(compiled(model, device=device)(x), model(x))
    (executable,) = executables
    assert executable.device == device and len(executable.inputs) == 1
    assert all(f"{op}" in executable.dump() for op in ("linear", "gelu", "layer_norm"))


@pytest.fixture(params=[False, pytest.param(True, marks=slow)])
def freezing(request):
    """With Inductor's freezing on, weights are no arguments of any back end's graph."""
    with inductor_config.patch(freezing=request.param):
        yield


def test_weights_are_followed(device, place, executables, freezing):
    model, x = nn.Linear(4, 4).to(place), torch.randn(2, 4).to(place)
    fast = compiled(model, device=device)
    changes = [
        lambda: None,
        lambda: model.weight.mul_(2),
        lambda: setattr(model.bias, "data", torch.randn(4).to(place)),
        lambda: setattr(model, "weight", nn.Parameter(torch.randn(4, 4).to(place))),
        lambda: (model.weight.data.add_(1), mpsgraph.torch.refresh()),
        lambda: model.load_state_dict(nn.Linear(4, 4).state_dict()),
    ]
    for count, change in enumerate(changes, 1):
        change()
        for _ in range(20):
            assert_close(fast(x), model(x))
        assert len(executables) == count and executables[-1].device == device


def test_a_weight_that_keeps_changing_is_fed_until_it_settles(device, place, executables):
    model, x = nn.Linear(4, 4).to(place), torch.randn(2, 4).to(place)
    fast = compiled(model, device=device)
    for _ in range(30):
        model.bias.add_(1)
        assert_close(fast(x), model(x))
    assert [len(executable.inputs) for executable in executables] == [1, 1, 2]
    for _ in range(40):
        assert_close(fast(x), model(x))
    assert [len(executable.inputs) for executable in executables] == [1, 1, 2, 1]


@slow
def test_state_that_a_module_holds_is_fed(executables):
    class Recurrent(nn.Linear):
        def forward(self, x):
            self.hidden = super().forward(x + self.hidden).tanh()
            return self.hidden

    ours, x = Recurrent(4, 4), torch.randn(4)
    ours.hidden = torch.zeros(4)
    theirs, fast = copy.deepcopy(ours), compiled(ours)
    for _ in range(40):
        assert_close(fast(x), theirs(x))
    assert [len(executable.inputs) for executable in executables] == [1, 2]


@slow
@pytest.mark.parametrize("calls", [1, 20], ids=["fed", "constant"])
def test_statistics_that_training_moves_are_followed(device, place, calls, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    model = nn.Sequential(nn.Conv2d(3, 80, 1), nn.BatchNorm2d(80)).eval().to(place)
    fast, x = compiled(model, device=device), torch.randn(2, 3, 4, 4).to(place)
    for batch in (x, x, x[:1], x):
        for _ in range(calls):
            assert_close(fast(batch), model(batch))
        model.train()(x + 3)
        model.eval()


@slow
@pytest.mark.parametrize("dtypes", [[torch.bfloat16], [torch.float16, torch.float32] * 100], ids=len)
def test_many_statistics_are_read_as_pytorch_reads_them(place, dtypes):
    means = [torch.randn(3 + i).to(place, dtype) for i, dtype in enumerate(dtypes)]
    read = content_reader(means)
    for _ in range(2):
        assert read() == content(torch.cat(means))
        means[-1].add_(1)


def test_only_the_present_weights_can_raise_an_error(device, place):
    class Shifted(nn.Embedding):
        def forward(self, ids):
            return super().forward(ids + self.shift)

    model, ids = Shifted(4, 2), torch.tensor([0, 3]).to(place)
    model.register_buffer("shift", torch.tensor(0))
    fast = compiled(model.to(place), device=device)
    assert_close(fast(ids), model(ids))
    with pytest.raises(mg.BoundsError):
        fast(ids + 4)
    model.shift -= 4
    assert_close(fast(ids + 4), model(ids + 4))


def test_an_input_is_written_once_when_a_weight_has_changed(device, place):
    model, totals = nn.Linear(4, 4).to(place), [torch.ones(4).to(place) for _ in range(2)]

    def function(total):
        return total.add_(model(total)) * 2

    fast = compiled(function, device=device)
    for _ in range(2):
        assert_close(fast(totals[0]), function(totals[1]))
        model.bias.add_(1)
    assert_close(*totals)


def test_a_channels_last_image_is_read_where_it_is(device, place):
    def function(image):
        return image.mean((2, 3)), image[:, 1:] * 2

    image = torch.randn(2, 3, 4, 5).to(place, memory_format=torch.channels_last)
    fast = compiled(function, device=device, strict=device in (place, "metal"))
    for _ in range(2):
        assert_close(fast(image), function(image), check_stride=True)


def test_modules_that_share_a_graph_keep_their_weights(device, place, executables):
    models, x = [nn.Linear(4, 4).to(place) for _ in range(3)], torch.randn(2, 4).to(place)
    call = compiled(lambda model, x: model(x), device=device)
    for model in models * 2:
        assert_close(call(model, x), model(x))
    assert len(executables) == 3


@slow
def test_weights_are_shared_packed_once_and_freed():
    model, before = nn.Linear(1024, 1024), mg.stats()
    fast, size = compiled(model), model.weight.nbytes
    for batch in (2, 3, 1):
        x = torch.randn(batch, 1024)
        assert_close(fast(x), model(x), rtol=1e-4, atol=1e-4)
    assert mg.stats()["bytes_copied"] == before["bytes_copied"]
    assert mg.stats()["bytes_allocated"] - before["bytes_allocated"] < 1.5 * size
    del model, fast
    gc.collect()
    assert mg.stats()["bytes_allocated"] - before["bytes_allocated"] < size / 2


@slow
def test_a_model_made_in_inference_mode():
    class Shifted(nn.Linear):
        def forward(self, x):
            return super().forward(x) + self.shift

    with torch.inference_mode():
        model, x = Shifted(4, 4), torch.randn(2, 4)
        model.register_buffer("shift", torch.zeros(4))
        fast = compiled(model)
        for _ in range(2):
            assert_close(fast(x), model(x))
            model.shift += 1


@slow
def test_sizes_and_numbers_stay_symbolic(device, executables):
    def function(x, start, factor):
        rows = x[:, start:].reshape(-1, 2) * factor
        return rows / x.shape[0] ** 0.5, rows.shape[0] + 1, torch.arange(x.shape[0]) + start

    fast = compiled(function, dynamic=True, device=device)
    for batch, start, factor in ((3, 2, 0.5), (5, 4, 1.5), (4, 2, -3.0)):
        x = torch.randn(batch, 8)
        assert_close(fast(x, start, factor), function(x, start, factor))
    assert len(executables) == 1


@pytest.mark.parametrize("count", [1, pytest.param(3, marks=slow)])
def test_a_cache_is_updated_in_place(device, count):
    class Cached(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("keys", torch.zeros(2, 2, 8, 4))

        def forward(self, new, places, steps):
            self.keys.index_copy_(2, places, new)
            steps += 1
            return self.keys.sum(2)

    ours, theirs, counters = Cached(), Cached(), [torch.zeros(()), torch.zeros(())]
    fast, address = compiled(ours, device=device), ours.keys.data_ptr()
    for start in range(3):
        new, places = torch.randn(2, 2, count, 4), torch.arange(count) + start
        assert_close(fast(new, places, counters[0]), theirs(new, places, counters[1]))
    assert_close((ours.keys, counters[0]), (theirs.keys, counters[1]))
    assert ours.keys.data_ptr() == address and ours.keys._version > 0


@slow
def test_results_keep_their_aliases_and_strides():
    def function(x):
        y = x * 2
        return x[1:].t(), y, y[:, 1], y.t(), (x + 1).t(), x

    x = torch.randn(3, 4)
    found, expected = compiled(function)(x), function(x)
    assert_close(found, expected, check_stride=True)
    x.add_(1)
    for results in (found, expected):
        results[1].zero_()
    assert_close(found, expected)


def test_a_missing_op_stays_in_pytorch_with_one_warning(executables):
    def function(x):
        return torch.linalg.inv(x @ x.T + 1) * 2

    x = torch.randn(3, 5)
    with pytest.raises(mg.UnsupportedError, match=r"test_torch_compile.py:\d+: aten.linalg_inv_ex"):
        compiled(function)(x)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for given in (x, x, torch.randn(4, 6)):
            assert_close(compiled(function, fullgraph=False)(given), function(given))
    assert ["linalg_inv_ex" in str(w.message) for w in caught if "mpsgraph" in str(w.message)] == [True]
    assert len(executables) == 4


@slow
def test_a_custom_op_and_sizes_from_data_cross_segments():
    @torch.library.custom_op("mpsgraph_tests::add_into", mutates_args=["total"])
    def add_into(total: torch.Tensor, x: torch.Tensor) -> None:
        total += x.sum()

    def function(x, total):
        kept = x[x > 0] * 2
        add_into(total, kept)
        return kept.new_ones(kept.shape[0]) + total

    x, totals = torch.randn(9), [torch.zeros(()), torch.zeros(())]
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True), pytest.warns(match="add_into"):
        assert_close(compiled(function, fullgraph=False)(x, totals[0]), function(x, totals[1]))
    assert_close(*totals)


@slow
def test_random_numbers_follow_pytorch_s_seed():
    def function(x):
        return nn.functional.dropout(x * 2, 0.5) + torch.rand_like(x)

    results = []
    for call in (function, compiled(function)):
        torch.manual_seed(1)
        results.append(call(torch.ones(50)))
    assert_close(*results)


def test_only_backward_raises():
    model, x = nn.Linear(4, 4), torch.randn(2, 4)

    def function(x):
        with torch.no_grad():
            fixed = model(x)
        return model(x).relu(), fixed

    with torch.enable_grad():
        y, fixed = compiled(function)(x)
        assert_close((y, fixed), function(x))
        assert y.requires_grad and not fixed.requires_grad and torch.is_grad_enabled()
        with pytest.raises(mg.UnsupportedError, match="inference only"):
            y.mul_(2).sum().backward()


@slow
@pytest.mark.parametrize("grad_mode", [torch.no_grad, torch.enable_grad])
def test_a_model_that_takes_derivatives_itself(grad_mode):
    energy, x = nn.Sequential(nn.Linear(3, 4), nn.LayerNorm(4), nn.SiLU(), nn.Linear(4, 1)), torch.randn(2, 3)

    def function(x):
        return torch.func.grad(lambda x: energy(x).sum())(x), energy(x)

    with grad_mode():
        assert_close(compiled(function)(x), function(x))


@slow
def test_a_recurrent_layer_stays_one_op(executables):
    model, x = nn.LSTM(3, 4, batch_first=True), torch.randn(2, 5, 3)
    with torch._dynamo.config.patch(allow_rnn=True):
        assert_close(compiled(model)(x), model(x))
    assert "recurrent" in executables[0].dump()


@slow
@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU, nn.RNN])
def test_a_recurrent_layer_projects_its_input_in_half_precision(device, place, executables, kind):
    model, x = kind(8, 8, 2, bidirectional=True).half().to(place), torch.randn(5, 2, 8).half().to(place)
    with torch._dynamo.config.patch(allow_rnn=True):
        found = compiled(lambda x: model(x)[0], device=device)(x)
    expected = copy.deepcopy(model).cpu().float()(x.cpu().float())[0]
    assert_close(found.cpu(), expected.half(), rtol=0, atol=2 * torch.finfo(torch.float16).eps)
    assert re.search(r'mps\.linear".*-> tensor<5x2x\d+xf16>', executables[0].dump())


@slow
def test_a_long_run_of_positions_is_a_slice(executables):
    table, x = nn.Embedding(400, 4), torch.randn(2, 300, 4)

    def function(x):
        return x + table(torch.arange(300) + 2)

    assert_close(compiled(function)(x), function(x))
    assert "gather" not in executables[0].dump()


@slow
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_and_autocast(device, dtype):
    model, x = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True).eval(), torch.randn(2, 5, 16)
    tolerance = {"rtol": 0, "atol": 8 * torch.finfo(dtype).eps}
    half = copy.deepcopy(model).to(dtype)
    assert_close(compiled(half, device=device)(x.to(dtype)), half(x.to(dtype)), **tolerance)
    stack = nn.Sequential(model.linear1, nn.SiLU(), model.linear2)
    with torch.autocast("cpu", dtype):
        assert_close(compiled(stack, device=device)(x), stack(x), **tolerance)


@slow
def test_halves_scaled_in_float32_still_fuse(device, executables):
    def function(q, k, v):
        x = (q @ k.mT * 8**-0.5).softmax(-1) @ v
        return 0.5 * x * (1 + torch.tanh((2 / torch.pi) ** 0.5 * (x + 0.044715 * x**3)))

    inputs = [torch.randn(2, 2, 5, 8).half() for _ in range(3)]
    expected = function(*(x.float() for x in inputs)).half()
    found = compiled(function, device=device)(*inputs)
    assert_close(found, expected, rtol=0, atol=4 * torch.finfo(torch.float16).eps)
    assert all(f"mps.{op}" in executables[0].dump() for op in ("attention", "gelu"))


@slow
def test_branches_and_loops(device):
    def function(x):
        y = torch.cond(x.sum() > 0, lambda x: x.sin(), lambda x: x * 2, (x,))
        return torch.while_loop(lambda i, y: i < 3, lambda i, y: (i + 1, y + x), (torch.tensor(0), y))

    fast = compiled(function, device=device)
    for x in (torch.ones(3), -torch.ones(3)):
        assert_close(fast(x), function(x))


def test_a_bad_option_and_a_bad_index_are_our_errors():
    model = nn.Embedding(4, 2)
    with pytest.raises(mg.DTypeError, match="did you mean 'precision'"):
        compiled(model, precison="float16")(torch.tensor([1]))
    with pytest.raises(mg.BoundsError):
        compiled(model)(torch.tensor([4]))


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs PyTorch on CUDA")
def test_cuda_tensors_cross_in_order_without_copies(executables):
    model = nn.Linear(256, 256).cuda()
    fast, x = compiled(model), torch.zeros(64, 256, device="cuda")
    fast(x)
    before = mg.stats()["bytes_copied"]
    for value, stream in enumerate([torch.cuda.default_stream(), torch.cuda.Stream()] * 2):
        with torch.cuda.stream(stream):
            torch.cuda._sleep(50_000_000)
            assert_close(fast(x.fill_(value)), model(x), rtol=1e-4, atol=1e-4)
    assert executables[0].device.name.startswith("cuda") and mg.stats()["bytes_copied"] == before
    assert_close(compiled(model, device="cpu")(x), model(x), rtol=1e-4, atol=1e-4)
