"""Without a GPU: the kernels that the CUDA device writes compile with NVRTC, and their cache is sound."""

import re

import numpy as np
import pytest

import mpsgraph as mg
from mpsgraph import _core
from ops.op_cases import CASES
from ops.op_cases.case import LARGE


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("MPSGRAPH_CACHE", str(tmp_path))
    return tmp_path


def kernels_of(graph, outputs):
    graph.outputs = outputs
    return _core.compile_cuda_model(graph._native, 80)


GROUPS = 8


@pytest.mark.slow
@pytest.mark.parametrize("group", range(GROUPS))
def test_the_op_cases_compile(group):
    sources = []
    for position, case in list(enumerate(CASES))[group::GROUPS]:
        graph = mg.Graph()
        dtype = case.dtypes[position % len(case.dtypes)]
        outputs = case.build(graph, case.sample(LARGE, dtype), False)
        sources.append(kernels_of(graph, outputs))
    assert sum("__global__" in source for source in sources) > len(sources) / 2


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_attention_compiles(dtype):
    g = mg.Graph()
    q, k, v = (g.placeholder((2, 4, 70, 32), dtype) for _ in "qkv")
    assert "attend(p" in kernels_of(g, mg.nn.scaled_dot_product_attention(q, k, v, is_causal=True))


def test_attention_that_zeroes_its_nans_is_one_kernel():
    g = mg.Graph()
    q, k, v = (g.placeholder((2, 4, 70, 32), mg.float16) for _ in "qkv")
    weights = mg.nn.softmax(q @ k.mT, axis=-1)
    source = kernels_of(g, mg.where(mg.isnan(weights), 0, weights) @ v)
    assert source.count("__global__") == 1 and "kZeroNanRows = 1" in source


@pytest.mark.parametrize(("columns", "index_type"), [(64, "i32"), (2**17, "i64")])
def test_indices_are_wide_enough_for_a_broadcast_copy(columns, index_type):
    g = mg.Graph()
    a, b = g.placeholder((4, 64, 1, 64), mg.float16), g.placeholder((4, 1, 64, columns), mg.float16)
    assert f"typedef {index_type} S;" in kernels_of(g, a @ b)


@pytest.mark.parametrize(("rows", "index_type"), [(64, "i32"), (2**19, "i64")])
def test_indices_are_wide_enough_for_merged_projections(rows, index_type):
    g = mg.Graph()
    x = g.placeholder((rows, 8), mg.float16)
    projections = [mg.nn.linear(x, np.full((1000, 8), i + 1, np.float16)) for i in range(5)]
    source = kernels_of(g, projections)
    assert source.count("// step matmul") == 1 and f"typedef {index_type} S;" in source


def test_a_reshaped_result_is_written_straight_into_the_output():
    g = mg.Graph()
    source = kernels_of(g, mg.reshape(mg.nn.softmax(g.placeholder((8, 64), mg.float32), axis=-1), (2, 256)))
    assert source.count("// step") == 1 and "// arena: 0 bytes" in source


def test_a_norm_widens_its_own_scale_and_a_concat_is_one_kernel():
    g = mg.Graph()
    x, scale = g.placeholder((3, 64), mg.float32), g.placeholder((64,), mg.float16)
    y = mg.nn.rms_norm(x, (64,), scale.astype(mg.float32))
    assert kernels_of(g, mg.concat([y[:, :8] + 1, y[:, 8:] * 2], axis=1)).count("// step") == 2


def test_neighbouring_maps_share_a_kernel_unless_one_needs_the_other():
    g = mg.Graph()
    x, y = g.placeholder((8, 64), mg.float32), g.placeholder((5,), mg.int32)
    first, second = mg.exp(x), y * 3
    assert kernels_of(g, [first, second]).count("// step") == 1
    assert kernels_of(g, [first, second, first.mT @ first > 0]).count("// step map") == 2
    assert kernels_of(g, [first, mg.flip(first, axis=0) + 1]).count("// step") == 2


def test_a_value_is_not_stored_for_users_that_rejoin_or_for_spreading_small_operands():
    g = mg.Graph()
    x, row = g.placeholder((64, 1), mg.float32), g.placeholder((1, 64), mg.float32)
    y, spread = mg.exp(x), x + row
    assert "// arena: 0 bytes" in kernels_of(g, mg.where(y > 1, y, y * mg.tanh(y)))
    assert "// arena: 0 bytes" in kernels_of(g, [mg.max(spread, axis=1), mg.nn.softmax(spread, axis=1)])


def test_attention_with_odd_features_stays_one_kernel_after_one_for_padding():
    g = mg.Graph()
    q, v = g.placeholder((2, 4, 70, 36), mg.float16), g.placeholder((2, 4, 70, 20), mg.float16)
    source = kernels_of(g, mg.nn.scaled_dot_product_attention(q, q, v) + 1)
    assert re.findall(r"// step (\w+)", source) == ["pad", "attention", "map"]


def test_two_caches_are_written_by_one_kernel():
    g = mg.Graph()
    slots, rows = g.placeholder((2, 1), mg.uint8), g.placeholder((2, 8), mg.float16)
    caches = [mg.scatter_nd(g.placeholder((256, 8), mg.float16), slots, rows) for _ in "kv"]
    assert kernels_of(g, caches).count("// step scatter") == 1


def test_only_calls_of_the_compiler_are_counted():
    before = mg.stats()["compilations"]
    chain()
    compiled = mg.stats()["compilations"]
    chain()
    assert before < compiled == mg.stats()["compilations"]


def chain(name="x"):
    g = mg.Graph()
    x = g.placeholder((8, 64), mg.float32, name)
    return kernels_of(g, {name + "2": mg.sum(mg.tanh(x * 2 + 1) * x, axis=1)})


def test_a_chain_and_its_reduction_are_one_kernel():
    assert chain().count("__global__") == 1


def test_names_never_reach_the_source():
    assert chain('"*/ #error') == chain()


@pytest.mark.parametrize(
    "damage",
    [lambda data: b"", lambda data: data[:-9], lambda data: data[:-40] + b"x" * 40, lambda data: b"x" + data],
)
def test_a_damaged_cache_entry_is_replaced(cache, damage):
    chain()
    entries = {path: path.read_bytes() for path in cache.rglob("*") if path.is_file()}
    assert entries
    for path, data in entries.items():
        path.write_bytes(damage(data))
    chain()
    assert {path: path.read_bytes() for path in entries} == entries


def test_a_whole_cache_entry_is_reused(cache):
    chain()
    files = {path: path.stat().st_ino for path in cache.rglob("*")}
    chain()
    assert {path: path.stat().st_ino for path in cache.rglob("*")} == files


def test_an_unusable_cache_folder_costs_only_time(cache, monkeypatch):
    (cache / "file").write_text("")
    monkeypatch.setenv("MPSGRAPH_CACHE", str(cache / "file"))
    assert "__global__" in chain()


def test_the_device_runs_or_says_why_it_is_absent():
    try:
        assert mg.TensorData(np.ones(2), device="cuda").tolist() == [1, 1]
    except mg.DeviceError as error:
        assert "driver" in str(error) or "pip install" in str(error)
