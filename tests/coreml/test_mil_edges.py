"""MIL's ops where rounding, an empty tensor or an extent that only a run knows could go wrong."""

import pickle
import re

import numpy as np
import pytest

import mpsgraph as mg
from mpsgraph import coreml


def mil(inputs, body):
    """`fp32[2, ?]` is short for a tensor type."""
    text = f"program(1.3) {{ func main<ios18>({inputs}) {{ {body} }} -> (y); }}"
    return re.sub(r"\b(fp\d+|int\d+|bool)(\[[^]]*])", r"tensor<\1, \2>", text)


def program(inputs, body):
    return coreml.from_text(mil(inputs, body))


def run(graph, device, *feeds, **options):
    return np.asarray(graph.compile(device=device, **options)(*feeds)["y"])


def resize(mode):
    return program(
        "fp32[1, 1, ?] x, int32[1] size",
        f"""fp32[1, 1, ?] y = resize(x = x, shape = size, resized_dims = uint32(1),
            interpolation_mode = string("{mode}"));""",
    )


@pytest.mark.parametrize(
    ("count", "size", "expected"), [(2, 3, [0, 1, 1]), (6, 3, [1, 3, 5]), (3, 0, [0, 1, 2])]
)
def test_a_nearest_tie_goes_up_and_a_fed_zero_keeps_the_extent(device, count, size, expected):
    x = np.arange(count, dtype=np.float32)[None, None]
    assert run(resize("NEAREST_NEIGHBOR"), device, x, [size]).ravel().tolist() == expected


def test_a_long_linear_resize_keeps_its_fractions(device):
    count, size = 100_003, 70_001
    x = np.arange(count, dtype=np.float32) % 2
    expected = np.interp(np.arange(size) * count / size, np.arange(count), x)
    np.testing.assert_allclose(
        run(resize("LINEAR"), device, x[None, None], [size]).ravel(), expected, atol=1e-6
    )


def test_upsampling_has_the_declared_size():
    # 10 * float32(0.7) is 7 in float32, and just below it in float64.
    for size in (6, 7):
        body = f"fp32[1, 1, {size}] y = upsample_nearest_neighbor(x = x, scale_factor_width = fp32(0.7));"
        assert program("fp32[1, 1, 10] x", body).outputs["y"].shape == (1, 1, size)


RESAMPLE = """fp32[1, 1, 1, 1] y = resample(x = x, coordinates = at, sampling_mode = string("bilinear"),
    padding_mode = string("border"), padding_value = fp32(0), coordinates_mode = string("unnormalized"),
    align_corners = bool(true), coordinates_format = string("xy"), coordinates_type = string("absolute"));"""


def test_the_arguments_that_the_compiler_adds(device):
    inputs = "fp32[1, 1, 2, 2] x, fp32[1, 1, 1, 2] at"
    assert run(program(inputs, RESAMPLE), device, [[[[0, 2], [10, 12]]]], [[[[0.5, 1]]]]).item() == 11
    with pytest.raises(mg.UnsupportedError, match="coordinates format 'yx'"):
        program(inputs, RESAMPLE.replace("xy", "yx"))


def test_a_fed_zero_keeps_an_extent_in_reshape(device):
    graph = program("fp32[2, 3, 4] x, int32[3] shape", "fp32[?, ?, ?] y = reshape(x = x, shape = shape);")
    assert run(graph, device, np.ones((2, 3, 4)), [0, -1, 2]).shape == (2, 6, 2)


def test_squeeze_sees_declared_extents(device):
    body = "fp32[1, 5] padded = pad(x = x, pad = widths); fp32[5] y = squeeze(x = padded);"
    assert run(
        program("fp32[1, 3] x, int32[4] widths", body), device, [[1, 2, 3]], [0, 0, 1, 1]
    ).tolist() == [0, 1, 2, 3, 0]


@pytest.mark.parametrize("axes", ["", ", axes = int32[2]([0, 1])"])
def test_squeeze_follows_the_declared_rank(device, axes):
    keeping = program("fp32[?, 1, 3] x", f"fp32[?, 3] y = squeeze(x = x{axes});")
    assert run(keeping, device, np.ones((2, 1, 3))).shape == (2, 3)
    with pytest.raises(mg.ShapeError, match="the extent of axis 0 is not 1"):
        run(keeping, device, np.ones((1, 1, 3)))
    dropping = program("fp32[?, 1, 3] x", f"fp32[3] y = squeeze(x = x{axes});")
    assert run(dropping, device, np.ones((1, 1, 3))).shape == (3,)
    with pytest.raises(mg.ShapeError):
        run(dropping, device, np.ones((2, 1, 3)))


def test_a_file_is_converted_again_for_another_rank(device, tmp_path):
    path = tmp_path / "model.mil"
    path.write_text(
        mil("fp32[?, 1, ?] x", "fp32[?, ?] squeezed = squeeze(x = x); fp32[?, ?] y = abs(x = squeezed);")
    )
    squeezing = mg.compile(path, device=device)
    path.write_text(mil("fp32[6] x, int32[?] shape", "fp32[*] y = reshape(x = x, shape = shape);"))
    reshaping = pickle.loads(pickle.dumps(mg.compile(path, device=device)))
    path.unlink()
    for shape in [(2, 1, 3), (1, 1, 3), (2, 1, 1), (1, 1, 1)]:
        np.testing.assert_array_equal(
            squeezing(-np.ones(shape))["y"], np.ones(shape, np.float32).squeeze(), strict=True
        )
    for shape in [(2, 3), (6,), (1, 2, 3)]:
        assert reshaping(np.ones(6), shape)["y"].shape == shape


def test_a_converted_case_keeps_its_defaults(tmp_path):
    text = mil("fp32[?] x, fp32[1] k", "fp32[?] sum = add(x = x, y = k); fp32[?] y = squeeze(x = sum);")
    (tmp_path / "model.mil").write_text(
        text.replace("k) {", 'k) [CoreML_InputDefaultValues = dict<string, fp32>({{"k", 3}})] {')
    )
    executable = mg.compile(tmp_path / "model.mil")
    assert [{name: y.tolist() for name, y in executable(x).items()} for x in ([1, 2], [1])] == [
        {"y": [4, 5]},
        {"y": 4},
    ]


@pytest.mark.parametrize(
    ("sliced", "count", "expected"),
    [
        ("slice_by_index(x = x, begin = i, end = next)", 3, 6),
        ("slice_by_index(x = x, begin = int32[1]([0]), end = i)", 3, 4),
        ("slice_by_size(x = x, begin = i, size = int32[1]([-1]))", 3, 14),
        ("slice_by_size(x = x, begin = i, size = int32[1]([1]))", 3, 6),
        ("slice_by_size(x = x, begin = i, size = int32[1]([1]))", 0, 0),
        ("gather(x = x, indices = i)", 0, 0),
    ],
)
@pytest.mark.parametrize("fixed", [False, True])
def test_slices_by_a_loop_counter_and_loops_of_no_trips(device, sliced, count, expected, fixed):
    graph = program(
        f"fp32[{count if fixed else '?'}] x",
        f"""int32[1] count = shape(x = x);
        int32[1] last, fp32 y = while_loop(loop_vars = (int32[1]([0]), fp32(0)))
            (int32[1] i, fp32 total) {{ bool[1] more = less(x = i, y = count); }} -> (more)
            (int32[1] i, fp32 total) {{
                int32[1] next = add(x = i, y = int32(1));
                fp32[?] part = {sliced};
                fp32 sum = reduce_sum(x = part);
                fp32 larger = add(x = total, y = sum);
            }} -> (next, larger);""",
    )
    assert run(graph, device, np.float32([1, 2, 3])[:count]) == expected


@pytest.mark.parametrize("steps", ["0", "?"])
def test_a_recurrent_layer_over_no_steps(device, steps):
    graph = program(
        f"fp32[{steps}, 1, 1] x",
        f"""fp32[{steps}, 1, 1] all, fp32[1, 1] y = rnn(x = x, initial_h = fp32[1, 1]([5]),
            weight_ih = fp32[1, 1]([1]), weight_hh = fp32[1, 1]([1]), output_sequence = bool(true));""",
    )
    assert run(graph, device, np.ones((0, 1, 1))).item() == 5


@pytest.mark.parametrize("count", ["0", "?"])
def test_scattering_nothing_into_a_list(device, count):
    graph = program(
        f"fp32[{count}, 2] x, int32[{count}] at",
        """list<fp32[2], ?> made = make_list(init_length = int32(3), elem_shape = int32(2));
        list<fp32[2], ?> filled = list_scatter(ls = made, indices = at, value = x);
        int32 y = list_length(ls = filled);""",
    )
    assert run(graph, device, np.ones((0, 2)), []) == 3


LARGE = 2**24 + 1


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        ("real_div(x = x, y = int32(1))", [LARGE, 3 * LARGE]),
        ("reduce_mean(x = x, keep_dims = bool(true))", [2 * LARGE]),
        (
            'scatter(data = x, indices = int32[1]([1]), updates = int32[1]([3]), mode = string("div"))',
            [LARGE, LARGE],
        ),
    ],
)
def test_integers_stay_exact(device, call, expected):
    result = run(program("int32[2] x", f"int32[?] y = {call};"), device, [LARGE, 3 * LARGE])
    np.testing.assert_array_equal(result, np.int32(expected), strict=True)


@pytest.mark.parametrize(
    ("call", "x", "expected"),
    [
        ("rsqrt(x = x, epsilon = fp32(1e-8))", [0], [1e4]),
        ("log(x = x, epsilon = fp32(1e-10))", [0], [np.log(1e-10)]),
        ("reduce_l2_norm(x = x, keep_dims = bool(true))", [3000, 4000], [5000]),
        (
            'scatter(data = x, indices = int32[1]([0]), updates = fp16[1]([0x1p-17]), mode = string("div"))',
            [0.125],
            [2**14],
        ),
        ("layer_norm(x = x)", [60000] * 3, [0] * 3),
        ("layer_norm(x = x)", [-60000, 60000], [-1, 1]),
    ],
)
def test_half_precision_overflows_only_when_the_result_does(device, call, x, expected):
    result = run(program("fp16[?] x", f"fp16[?] y = {call};"), device, x)
    np.testing.assert_array_equal(result, np.float16(expected), strict=True)


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        ("reduce_l2_norm(x = x, keep_dims = bool(true))", [5e30]),
        (
            'l2_pool(x = x, kernel_sizes = int32[1]([2]), pad_type = string("valid"))',
            [5e30],
        ),
        ("l2_norm(x = x)", [0.6, 0.8]),
    ],
)
def test_a_length_whose_squares_do_not_fit(device, call, expected):
    result = run(program("fp32[1, 1, 2] x", f"fp32[1, 1, ?] y = {call};"), device, [[[3e30, 4e30]]])
    np.testing.assert_allclose(result[0, 0], expected, 1e-6)


def test_many_draws_from_many_classes_make_no_table_of_both():
    classes, draws = 1000, 900
    graph = program(
        f"fp32[1, {classes}] x",
        f"""int32[1, {draws}] y = random_categorical(x = x, mode = string("probs"), size = int32({draws}),
            seed = int32(1));""",
    )
    assert not re.search(f"{draws}x({classes}|{classes - 1})x", graph.dump())
    likely = np.isin(np.arange(classes), [0, 511, 512, 999])
    assert set(run(graph, "cpu", likely[None] / 4).ravel()) == {0, 511, 512, 999}


def test_float32_statistics_are_not_rounded_for_a_half_input(device):
    body = """fp16[1, 1, 2] y = batch_norm(x = x, mean = fp32[1]([2048.5]), variance = fp32[1]([0.25]),
        epsilon = fp32(0));"""
    assert run(program("fp16[1, 1, 2] x", body), device, [[[2048, 2050]]]).ravel().tolist() == [-1, 3]


@pytest.mark.parametrize("count", ["0", "?"])
@pytest.mark.parametrize("shape", ["fed", "measured"])
def test_reshaping_no_boxes(device, count, shape):
    graph = program(
        f"fp32[{count}, 4] x, int32[3] fed",
        f"""int32[2] extents = shape(x = x);
        int32[1] count = slice_by_size(x = extents, begin = int32[1]([0]), size = int32[1]([1]));
        int32[3] measured = concat(values = (count, int32[2]([2, 2])), axis = int32(0));
        fp32[?, ?, ?] y = reshape(x = x, shape = {shape});""",
    )
    assert run(graph, device, np.ones((0, 4)), [0, 2, 2]).shape == (0, 2, 2)


@pytest.mark.parametrize("k", ["int32(-1)", "k"])
def test_top_k_of_minus_one_takes_all(device, k):
    graph = program("fp32[?] x, int32 k", f"fp32[?] y, int32[?] at = topk(x = x, k = {k});")
    assert run(graph, device, [1, 3, 2], -1).tolist() == [3, 2, 1]


def test_precision_leaves_sampling_coordinates_alone(device):
    # The product gives 0.25 exactly. The place that follows from it, 2500.625, has no half-precision value.
    graph = program(
        "fp32[1, 1, 1, 4002] x, fp32[1, 1, 1, 2] flow",
        """fp32[1, 1, 1, 2] at = linear(x = flow, weight = fp32[2, 2]([[0.5, 0], [0, 0.5]]));
        fp32[1, 1, 1, 1] y = resample(x = x, coordinates = at, sampling_mode = string("bilinear"),
            padding_mode = string("border"), padding_value = fp32(0), align_corners = bool(true),
            coordinates_mode = string("normalized_minus_one_to_one"));""",
    )
    x = (np.arange(4002, dtype=np.float32) % 2).reshape(1, 1, 1, -1)
    assert run(graph, device, x, [[[[0.5, 0]]]], precision="float16").item() == 0.625
