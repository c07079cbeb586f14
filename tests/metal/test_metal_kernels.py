"""Our own kernels: their values, when the planner uses them, and what a decoding step costs."""

import dataclasses
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest
from metal_helpers import assert_same, compiled, noise

import mpsgraph as mg
from metal_kernels import cases
from metal_kernels.cases import assert_agree, metal_step, program, project
from mpsgraph.text import Generator
from ops.op_cases import CASES
from ops.op_cases.case import LARGE
from text import tiny_models

# A kernel that falls back warns, and the values would then be MPSGraph's.
pytestmark = pytest.mark.filterwarnings("error:metal will use MPSGraph")
SMALL_LLAMA = metal_step.Llama(4, 256, 704, 4, 2, 512, 512, 300)


def on_kernels(case, kinds=("kernel", "copy")):
    exe = case.graph.compile(device="metal")
    steps = exe.plan(case.feeds)
    assert {step.kind for step in steps} <= set(kinds)
    assert any(case.kernel in step.name.split("+") for step in steps)
    results = exe.run(case.feeds)
    assert_agree(results, case.expected())
    return results


def step_names(graph, feeds):
    return [step.name for step in graph.compile(device="metal").plan(feeds) if step.kind != "copy"]


@pytest.mark.parametrize(
    "case",
    [pytest.param(name, marks=[] if name in cases.EVERYDAY else pytest.mark.slow) for name in cases.ALL],
)
def test_a_kernel_agrees_with_the_evaluator_at_odd_sizes(case):
    on_kernels(cases.ALL[case](False))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore:Using padding='same':UserWarning")
@pytest.mark.parametrize("position", range(len(CASES)), ids=[case.name for case in CASES])
def test_an_op_case_in_a_decoding_step(position):
    """With the references of the op cases, and so with their NaNs, infinities and extreme integers."""
    case, graph = CASES[position], mg.Graph()
    dtypes = [dtype for dtype in case.dtypes if dtype != "float64"]
    dtype = dtypes[position % len(dtypes)]
    arrays = case.sample(LARGE, dtype)
    outputs = case.build(graph, arrays, False)
    feeds = dict(zip(graph.inputs, arrays, strict=True)) | {"row": noise((1, 256))}
    product = project(graph.placeholder((1, 256), mg.float32, "row"), "u4", 2)
    results = list(graph.compile([*outputs, product], device="metal").run(feeds).values())
    for result, reference in zip(results[:-1], case.expected(arrays, dtype), strict=True):
        case.check(result.numpy(), *reference, dtype)


@pytest.mark.parametrize("format", ["u4", pytest.param("gguf:q4_0", marks=pytest.mark.slow)])
def test_a_decoding_step_is_within_its_counts(standin, format):
    figures, _ = metal_step.count(dataclasses.replace(SMALL_LLAMA, format=format))
    assert {name: figure for name, figure in figures.items() if figure > metal_step.LIMITS[name]} == {}
    # It cannot move less than all the weights and the cache in use.
    assert list(figures.values())[-1] > 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "sampling"),
    [
        ("gguf", {}),
        ("gguf", {"temperature": 0.8, "top_k": 40, "top_p": 0.9}),
        ("mlx", {}),
        ("mlx", {"temperature": 0.8, "top_p": 0.9}),
        ("unquantised", {}),
        ("unquantised", {"temperature": 0.8, "min_p": 0.1}),
    ],
)
def test_a_generators_token_is_one_encoder_of_kernels(standin, tmp_path, kind, sampling):
    path = tmp_path / "model.gguf" if kind == "gguf" else tmp_path
    if kind == "mlx":
        tiny_models.write_mlx(path, 4)
    else:
        (tiny_models.write_gguf if kind == "gguf" else tiny_models.write_folder)(path)

    def cost(generator, tokens):
        with standin.recording() as record:
            generator.generate([5, 6, 7], max_tokens=tokens, ignore_eos=True, **sampling)
            standin.wait_until_idle()
        return record

    with Generator(path, device="metal", context=256, max_sequences=1) as generator:
        cost(generator, 2)
        compilations = mg.stats()["compilations"]
        short, long = cost(generator, 2), cost(generator, 5)
        assert mg.stats()["compilations"] == compilations
    added = long.selectors - short.selectors
    assert not [name for name in long.selectors if name.startswith("encodeToCommandBuffer")]
    assert (added["computeCommandEncoder"], added["blitCommandEncoder"]) == (3, 0)
    assert (long.commits - short.commits, long.host_waits) == (3, 0)
    # The embedding and the sampler come once for each token.
    assert added[metal_step.DISPATCH] / 3 <= 9 * tiny_models.CONFIG["num_hidden_layers"] + (
        20 if sampling else 10
    )


def test_attention_moves_the_same_bytes_whatever_the_capacity(standin):
    def moved(capacity, used):
        arrays = noise((1, 4, 1, 64)), *np.ones((2, 1, 1, capacity, 64), np.float16), np.array(used)
        exe = compiled(lambda q, k, v, ends: mg.nn.cached_attention(q, k, v, ends=ends), *arrays)
        exe(*arrays)
        with standin.counting_kernel_bytes(), standin.recording() as record:
            exe(*arrays).numpy()
        return record.kernel_bytes / (2 * used * 64 * 2)

    assert 1 < moved(1024, 1000) < 1.15
    assert 1 < moved(65536, 1000) < 1.15


def test_a_graph_that_saves_no_pass_stays_one_segment():
    """An encoder's few rows suit the kernels, but MPSGraph runs it whole."""

    def encoder(x, length):
        h = mg.nn.linear(mg.nn.rms_norm(x, (8,)), noise((8, 8)))[None, None]
        return mg.argmax(mg.nn.cached_attention(h, h, h, ends=length), axis=-1)

    case = program("cached_attention", encoder, noise((12, 8)), np.array(9))
    assert step_names(case.graph, case.feeds) == ["graph"]


def test_only_the_stretch_with_an_op_that_has_no_kernel_is_a_segment():
    def model(x):
        h = project(mg.nn.rms_norm(project(x, "u4", 256), (256,)), "u4", 9)
        return mg.exp(mg.cumulative_prod(mg.tanh(h), axis=1))

    case = program("block_linear", model, noise((1, 256)))
    assert step_names(case.graph, case.feeds) == ["block_linear", "rms_norm", "block_linear", "graph"]
    on_kernels(case, ("kernel", "segment"))


def test_a_prompt_cuts_the_graph_only_at_attention():
    """The values' product joins the segment, although the keys' write comes before it."""

    def layer(x, keys, values, slots):
        keys = mg.scatter_nd(keys, slots, x @ noise((8, 8)))
        values = mg.scatter_nd(values, slots, x @ noise((8, 8), seed=1))
        mixed = mg.nn.cached_attention(x[None, None], keys[None, None], values[None, None], ends=slots.T + 1)
        return keys, values, mixed @ noise((8, 8), seed=2)

    case = program("cached_attention", layer, noise((20, 8)), *noise((2, 160, 8)), np.arange(20)[:, None])
    assert sum(name.startswith("graph") for name in step_names(case.graph, case.feeds)) == 2
    on_kernels(case, ("kernel", "segment", "copy"))


def test_a_long_chain_with_many_operands_is_cut_into_kernels():
    def model(x):
        total = project(x, "u4", 5)
        for seed in range(40):
            total = total * 0.5 + noise(5, seed=seed)
        return total

    on_kernels(program("block_linear", model, noise((2, 256))))


@pytest.mark.parametrize("norm", [mg.nn.rms_norm, mg.nn.layer_norm])
def test_a_norm_takes_huge_flat_and_spoilt_rows(norm):
    x = noise((5, 301))
    x[0] *= 1e37
    x[1], x[2] = 12345.678, 1e6 + x[2].round()
    x[3, 7], x[4, 300] = np.nan, np.inf
    on_kernels(program(norm.__name__, lambda x: norm(x, (301,)), x))


def test_argmax_gives_the_first_nan_or_else_the_first_maximum():
    x = np.zeros((4, 5000), np.float16)
    x[0, [4999, 1030]], x[1, [7, 900, 4000]], x[2, 0], x[3] = 1, [np.inf, np.nan, np.nan], -0.0, -np.inf
    results = on_kernels(program("argmax", lambda x: mg.argmax(x, axis=1), x))
    assert results["y0"].tolist() == [1030, 900, 0, 0]


@pytest.mark.parametrize("dtype", [np.float32, pytest.param(np.float16, marks=pytest.mark.slow)])
def test_a_hidden_value_stays_out_unless_the_mask_hides_every_key(dtype):
    query, keys, values = (
        noise((3, 1, 1, 8), dtype),
        noise((3, 1, 300, 8), dtype, 1),
        noise((3, 1, 300, 8), dtype, 2),
    )
    mask = np.full((3, 1, 1, 300), ml_dtypes.finfo(dtype).min, dtype)
    mask[0, ..., 280:], mask[2] = 0, -np.inf
    keys[0, :, :280] = values[0, :, :280] = values[2] = np.nan

    def attend(query, keys, values, mask):
        return mg.nn.cached_attention(query, keys, values, ends=300, mask=mask)

    results = on_kernels(program("cached_attention", attend, query, keys, values, mask))
    assert np.isfinite(results["y0"].numpy()).all()


@pytest.mark.parametrize(
    ("name", "value"), [("token", 512), ("token", -1), ("position", 512), ("pages", 2**32)]
)
def test_a_bad_index_is_the_cpus_error_and_the_step_works_afterwards(name, value):
    graph, feeds = metal_step.build(SMALL_LLAMA)[0], metal_step.feeds_for(SMALL_LLAMA)
    bad = feeds | {name: np.full_like(feeds[name], value)}
    errors, tokens = [], []
    for device in ("cpu", "metal"):
        exe = graph.compile(device=device)
        with pytest.raises(mg.BoundsError) as caught:
            exe.run(bad)
        errors.append(str(caught.value))
        tokens.append(exe.run(feeds)["next"].numpy())
    assert errors[0] == errors[1]
    assert_same(*tokens)


def test_a_fed_weight_may_lie_at_any_address():
    x, whole = noise((1, 64)), noise(1 + 600 * 32, np.uint8)
    data = whole[1:].reshape(600, 32)

    def model(x, data):
        return mg.nn.linear(x, mg.nn.dequantize(data, 0.5, 8, format="u4", block_size=32))

    on_kernels(program("block_linear", model, x, data))


@pytest.mark.slow
@pytest.mark.parametrize("switch", ["no_shader_compiler", "faulty_shader_compiler"])
def test_a_step_whose_kernels_all_fail_warns_once_for_each_and_is_still_right(standin, switch):
    script = f"""
import sys, warnings
sys.path[:] = {sys.path!r}
import apple_standin
from metal_kernels import cases
warnings.simplefilter("always")
with apple_standin.hardware({switch}=True):
    for name in ["llama/u4", "llama/q4_0"]:
        case = cases.ALL[name](False)
        exe = case.graph.compile(device="metal")
        assert [step.kind for step in exe.plan(case.feeds)] == ["segment"]
        cases.assert_agree(exe.run(case.feeds), case.expected())
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    for kernel in ("block_linear", "cached_attention", "rms_norm", "elementwise", "argmax"):
        assert result.stderr.count(f"in place of its kernel {kernel},") == 1
