"""What only the CUDA device has: its fused kernels and library calls, its memory, and PyTorch's tensors."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from cuda_helpers import TOLERANCES, assert_close, normal, run

import mpsgraph as mg
from ops.op_cases import CASES
from ops.op_cases.case import SMALL

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize(
    ("queries", "keys", "features"),
    [(1, 200, 64), (70, 70, 32), (128, 65, 128), (5, 3, 16), (65, 130, 40), (9, 70, 256)],
)
@pytest.mark.parametrize("masking", ["none", "causal", "added", "whole row"])
def test_attention(dtype, queries, keys, features, masking):
    q, k = normal(2, 4, queries, features, dtype=dtype), normal(2, 2, keys, features, dtype=dtype)
    mask = normal(2, 1, queries, keys, dtype=dtype)
    if masking == "whole row":
        mask[:, :, 0] = -torch.inf
    tensors = [q, k, k.flip(2)] + [mask] * (masking in ("added", "whole row"))
    options = {"is_causal": masking == "causal", "enable_gqa": True}
    got = run(lambda *t: mg.nn.scaled_dot_product_attention(*t, **options), *tensors)
    assert_close(got, F.scaled_dot_product_attention(*(t.double() for t in tensors), **options))


@pytest.mark.parametrize(("features", "value_features"), [(36, 36), (5, 5), (24, 64), (192, 128), (60, 7)])
def test_attention_pads_odd_features(features, value_features):
    q, k = (normal(2, heads, 70, features, dtype=torch.float16) for heads in (4, 2))
    v, options = (
        normal(2, 2, 70, value_features, dtype=torch.float16),
        {"is_causal": True, "enable_gqa": True},
    )
    got = run(lambda *t: mg.nn.scaled_dot_product_attention(*t, **options), q, k, v)
    assert_close(got, F.scaled_dot_product_attention(q.double(), k.double(), v.double(), **options))


@pytest.mark.usefixtures("route")
@pytest.mark.parametrize("features", [64, 80, 128])
def test_attention_over_many_rows(features):
    q, k = normal(8, 14, 300, features, dtype=torch.float16), normal(8, 7, 300, features, dtype=torch.float16)
    options = {"is_causal": features != 80, "enable_gqa": True}
    got = run(lambda *t: mg.nn.scaled_dot_product_attention(*t, **options), q, k, k.flip(2))
    assert_close(
        got, F.scaled_dot_product_attention(q.float(), k.float(), k.flip(2).float(), **options).double()
    )


@pytest.mark.parametrize("heads", [2, 48])
def test_attention_over_packed_sentences(heads):
    lengths = torch.tensor([1, 200, 7, 64, 3, 130, 31, 290])
    ends = lengths.cumsum(0).repeat_interleave(lengths)[None]
    starts, places = ends - lengths.repeat_interleave(lengths), torch.arange(ends.shape[1])
    q = normal(1, heads, len(places), 32, dtype=torch.float16)
    tensors = q, q.flip(2), q.flip(3)
    got = run(lambda q, k, v, s, e: mg.nn.cached_attention(q, k, v, starts=s, ends=e), *tensors, starts, ends)
    sees = (places >= starts.T) & (places < ends.T)
    assert_close(got, F.scaled_dot_product_attention(*(t.double() for t in tensors), sees))


def block(nn, x, w1, w2, w3, bias):
    y = nn.relu(nn.conv2d(x, w1, bias, stride=2, padding=1))
    y = nn.max_pool2d(y, 3, 1, 1)
    y = nn.relu(nn.conv2d(y, w2, bias) + y)
    return nn.relu(nn.conv2d(y, w3, bias, padding=1) + y)


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("channels", [6, 32])
def test_convolutions_with_their_followers(dtype, channels):
    shapes = [
        (2, 3, 17, 20),
        (channels, 3, 3, 3),
        (channels, channels, 1, 1),
        (channels, channels, 3, 3),
        (channels,),
    ]
    x, *weights = (normal(*shape, dtype=dtype) / 4 for shape in shapes)
    got = run(lambda x: block(mg.nn, x, *map(x.graph.constant, weights)), x)
    assert_close(got, block(F, x.double(), *(w.double() for w in weights)))


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("window", [1, 3])
def test_nan_passes_through_a_product_and_its_relu(dtype, window):
    x, weight = normal(1, 32, 8, 8, dtype=dtype), normal(32, 32, window, window, dtype=dtype)
    x[0, 0, 0, 0] = torch.nan
    got = run(lambda x, w: mg.nn.relu(mg.nn.conv2d(x, w)), x, weight)
    assert_close(got, F.relu(F.conv2d(x.double(), weight.double())))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
@pytest.mark.parametrize(
    ("shape", "groups"), [((2, 40, 13, 9), 5), ((1, 6, 200, 190), 2), ((3, 32, 700), 32)]
)
def test_group_norm_of_a_channels_last_image(shape, groups, dtype):
    x, weight = normal(*shape, dtype=dtype) + 9, normal(shape[1], dtype=dtype)
    x[0, : shape[1] // groups] = 3.3

    def layers(nn, x, weight):
        return nn.silu(nn.group_norm(x, groups, weight, weight))

    expected = layers(F, x.double(), weight.double())
    assert_close(
        run(lambda x, w: layers(mg.nn, mg.moveaxis(x, -1, 1), w), x.movedim(1, -1).contiguous(), weight),
        expected,
    )
    assert_close(run(lambda x, w: layers(mg.nn, x, w), x, weight), expected)


@pytest.mark.parametrize("shape", [(2, 40, 301), (3, 6, 1), (1, 8, 40_000)])
def test_instance_norm_of_a_channels_last_sequence(shape):
    x = normal(*shape, dtype=torch.float16) + 9
    got = run(lambda x: mg.nn.gelu(mg.nn.layer_norm(x.mT, shape[-1:])), x.mT.contiguous())
    assert_close(got, F.gelu(F.layer_norm(x.double(), shape[-1:])))


@pytest.mark.parametrize("shape", [(1, 300_001), (3, 131_072)])
@pytest.mark.parametrize("dtype", [torch.float16, torch.float32])
def test_a_few_long_rows_are_shared_out(shape, dtype):
    x = normal(*shape, dtype=dtype)
    x[:, [70_000, 100_001]] = 9
    assert run(lambda x: mg.argmax(x, axis=1), x).tolist() == [70_000] * shape[0]
    assert run(lambda x: mg.any(x > 8, axis=1) & ~mg.any(x > 9, axis=1), x).all()
    assert_close(run(lambda x: mg.mean(x * x, axis=1), x), (x * x).double().mean(1))
    x[0, [90_000, 120_000]] = torch.nan
    assert run(lambda x: mg.argmin(x, axis=1), x).tolist() == x.float().argmin(1).tolist()


def test_values_that_are_computed_again_and_many_short_rows():
    """The sum has two users that read it in different ways, and the indices are never stored."""
    rows, columns, table = normal(70_000, 1), normal(1, 49), normal(256)

    def compute(xp, rows, columns, table):
        spread = rows + columns
        shifted = spread - (xp.amax if xp is torch else xp.max)(spread, axis=1, keepdims=True)
        places = (rows > 0) * 7 + (columns > 0) * 100
        return shifted * xp.exp(shifted) + xp.take(table, places)

    got = run(lambda *t: compute(mg, *t), rows, columns, table)
    assert_close(got, compute(torch, rows.double(), columns.double(), table.double()))


@pytest.mark.parametrize("kind", ["LSTM", "GRU"])
@pytest.mark.parametrize(("batch", "hidden"), [(1, 256), (67, 200), (300, 20), (3, 300)])
def test_recurrent_layers(kind, batch, hidden):
    torch.manual_seed(0)
    module = getattr(torch.nn, kind)(24, hidden, bidirectional=True).requires_grad_(False)
    x, lengths = normal(11, batch, 24), 11 - torch.arange(batch) % 5

    def both_ways(x, lengths):
        layer = getattr(mg.nn, kind.lower())
        runs = [layer(x, *module.all_weights[way], reverse=bool(way), lengths=lengths) for way in (0, 1)]
        return mg.concat(
            [mg.concat([y, last[-1][None] if kind == "LSTM" else last[None]]) for y, last in runs], axis=2
        )

    got = run(both_ways, x, lengths)
    y, last = module.double()(
        torch.nn.utils.rnn.pack_padded_sequence(x.double(), lengths, enforce_sorted=False)
    )
    last = torch.cat(list(last[-1] if kind == "LSTM" else last), 1)
    assert_close(got, torch.cat([torch.nn.utils.rnn.pad_packed_sequence(y)[0], last[None]]))


def test_updates_in_place_and_into_new_memory_take_turns():
    g = mg.Graph()
    cache, place = g.placeholder((6, 4), mg.float32, "cache"), g.placeholder((1, 1), mg.int64, "place")
    exe = g.compile({"cache": mg.scatter_nd(cache, place, cache[:1] + 1)}, device="cuda")
    given = normal(6, 4).cuda()
    for row, in_place in enumerate([True, False, True, True, False], 1):
        before = given.clone()
        expected = before.index_put((torch.tensor([row]),), before[:1] + 1)
        result = exe.run({"cache": given, "place": np.array([[row]])}, {"cache": given} if in_place else None)
        assert torch.equal(torch.from_dlpack(result["cache"]), expected)
        assert torch.equal(given, expected if in_place else before)


def test_a_result_is_read_and_replaced_while_later_work_reads_it():
    """The download passes that work. The upload must not."""
    g = mg.Graph()
    x, w = g.placeholder((4,), mg.float32, "x"), g.placeholder((4096, 4096), mg.float32, "w")
    slow = g.compile({"y": x + mg.sum(w @ w @ w @ w)}, device="cuda")
    zeros, device = mg.TensorData.zeros((4096, 4096), mg.float32, "cuda"), mg.Device("cuda")
    middle = mg.TensorData(np.zeros(4, np.float32), device=device)
    for step in range(4):
        with device.command_buffer() as commands:
            slow.encode(commands, {"x": np.full(4, step, np.float32), "w": zeros}, out={"y": middle})
        commands = device.command_buffer()
        last = slow.encode(commands, {"x": middle, "w": zeros})["y"]
        commands.commit()
        assert middle.tolist() == [step] * 4
        mg.NDArrayIdentity(device).reshape(np.full(4, -1, np.float32), (4,), out=middle)
        assert last.tolist() == [step] * 4 and middle.tolist() == [-1] * 4


def test_sibling_projections():
    x, weights, bias = normal(3, 5, 24), [normal(16, 24), normal(16, 24).flip(0)], normal(16)
    got = run(lambda x: mg.nn.linear(x, weights[0], bias) * mg.nn.linear(x, weights[1], -bias), x)
    assert_close(got, (F.linear(x, weights[0], bias) * F.linear(x, weights[1], -bias)).double())


@pytest.mark.parametrize("length", [300, 5000, 40000])
def test_long_rows(length):
    x = normal(3, length)
    assert_close(run(lambda x: mg.nn.softmax(x, axis=-1), x), x.double().softmax(-1))
    assert_close(run(lambda x: mg.nn.layer_norm(x, (length,)), x), F.layer_norm(x.double(), (length,)))
    assert_close(run(lambda x: mg.cumulative_sum(x, axis=1), x), x.double().cumsum(1))
    assert torch.equal(run(lambda x: mg.argsort(x), x), x.argsort(stable=True))
    assert torch.equal(run(lambda x: mg.argmax(x, axis=1), x), x.argmax(1))


def encoder(nn, x):
    y = nn.scaled_dot_product_attention(x, x, x, is_causal=True)
    return nn.softmax(nn.layer_norm(y + x, (32,)).mT, -1) + nn.avg_pool2d(x, 3, 1, 1).mT


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_kernels_serve_new_lengths(dtype, tmp_path, monkeypatch):
    monkeypatch.setenv("MPSGRAPH_CACHE", str(tmp_path))
    g = mg.Graph()
    x = g.placeholder(("batch", 2, "length", 32), str(dtype).removeprefix("torch."))
    exe = g.compile(encoder(mg.nn, x), device="cuda", max_specializations=2, round_shapes=False)
    compiled = []
    for batch, length in (2, 24), (3, 40), (5, 200), (2, 1000), (2, 24), (1, 7), (3, 11), (2, 1104):
        x, before = normal(batch, 2, length, 32, dtype=dtype), mg.stats()["compilations"]
        assert_close(torch.from_dlpack(exe(x.cuda())).cpu(), encoder(F, x.double()))
        compiled.append(mg.stats()["compilations"] > before)
    assert compiled[:3] == [True, True, False]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("case", [case for case in CASES if case.can_be_empty()], ids=lambda case: case.name)
def test_op_cases_with_their_sizes_as_arguments(case):
    """Those that have the dimension n."""
    graph, dtype = mg.Graph(), case.dtypes[0]
    exe = graph.compile(case.build(graph, case.sample(SMALL, dtype), True), device="cuda")
    # The same vector widths, so that the second and third share their kernels.
    for sizes in SMALL, SMALL | {"n": 7}, SMALL | {"n": 5}:
        arrays = case.sample(sizes, dtype)
        for result, expected in zip(exe(*arrays), case.expected(arrays, dtype), strict=True):
            case.check(result.numpy(), *expected, str(sizes))


def test_indices_past_32_bits():
    """The product copies its broadcast operand, which makes 2**31 + 2**25 elements."""
    a, b = normal(2, 65, 1, 64, dtype=torch.float16), normal(2, 1, 64, 2**18, dtype=torch.float16)
    assert_close(run(mg.matmul, a, b)[1, -1], a[1, -1].double() @ b[1, 0].double())


def test_float32_is_not_tf32_unless_asked(monkeypatch):
    a, identity = torch.full((256, 256), 1 + 2**-15), torch.eye(256)
    assert torch.equal(run(mg.matmul, a, identity), a)
    monkeypatch.setenv("MPSGRAPH_CUDA_TF32", "1")
    assert torch.equal(run(mg.matmul, a, identity), torch.ones_like(a))


@pytest.mark.parametrize("side_stream", [False, True])
def test_pytorch_tensors_go_in_and_out_in_order_and_without_a_copy(side_stream):
    g = mg.Graph()
    exe = g.compile({"y": g.placeholder((1024,), mg.float32, "x") * 2}, device="cuda", strict=True)
    x, y = torch.zeros(1024, device="cuda"), torch.zeros(1024, device="cuda")
    exe.run({"x": x}, out={"y": y})
    before = mg.stats()["bytes_copied"]
    with torch.cuda.stream(torch.cuda.Stream() if side_stream else None):
        torch.cuda._sleep(200_000_000)
        x += 3
        result = torch.from_dlpack(exe.run({"x": x}, out={"y": y})["y"])
    assert result.data_ptr() == y.data_ptr() and result.eq(6).all()
    assert mg.stats()["bytes_copied"] == before


def test_running_out_of_memory_is_an_error_and_the_executable_still_works():
    g = mg.Graph()
    x = g.placeholder((None, 1), mg.float32)
    exe = g.compile(mg.sum(x @ x.T), device="cuda")
    assert exe(np.ones((3, 1), np.float32)).item() == 9
    with pytest.raises(mg.OutOfMemoryError):
        exe(np.ones((2**19, 1), np.float32))
    assert exe(np.ones((3, 1), np.float32)).item() == 9
    assert exe(np.ones((4, 1), np.float32)).item() == 16
