"""Ranks and shapes that the importer has to work out, or to assume. ONNX Runtime gives the right values."""

import io
import pickle

import numpy as np
import onnx
import pytest
import torch
from onnx_models import assert_matches_reference, floats, ints, parse, reference

import mpsgraph as mg
import mpsgraph.onnx as ort

pytestmark = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning", "ignore:Constant folding"
)

SQUEEZE = "main (float[n, 1, m] x) => (y) { s = Squeeze(x)  y = Softmax <axis = 0> (s) }"
SQUEEZE_FEEDS = [{"x": floats(n, 1, m)} for n, m in [(2, 3), (1, 3), (4, 1), (1, 5), (2, 3)]]


def assert_same(results, expected):
    for actual, wanted in zip(results, expected, strict=True):
        np.testing.assert_allclose(np.asarray(actual), wanted, 1e-4, 1e-5, strict=True)


@pytest.fixture
def saved(tmp_path):
    def save(model, **options):
        onnx.save(parse(model) if isinstance(model, str) else model, tmp_path / "model.onnx", **options)
        return tmp_path / "model.onnx"

    return save


@pytest.fixture
def check(saved, device):
    """Through both of the interfaces that can convert again."""

    def check(model, *feed_sets):
        path = saved(model)
        executable, session = mg.compile(path, device=device), ort.InferenceSession(path, providers=[device])
        for feeds in feed_sets:
            expected = reference(path, feeds)
            assert_same(executable.run(feeds).values(), expected)
            assert_same(session.run(None, feeds), expected)

    return check


def exported(forward, example, dynamic=()):
    module, file = type("Exported", (torch.nn.Module,), {"forward": staticmethod(forward)})(), io.BytesIO()
    axes = {"x": {axis: f"n{axis}" for axis in dynamic}}
    torch.onnx.export(
        module, (torch.from_numpy(example),), file, input_names=["x"], dynamic_axes=axes, dynamo=False
    )
    return onnx.load_from_string(file.getvalue())


def padded_then_squeezed(x):
    return torch.nn.functional.pad(x, (1, 2)).squeeze().softmax(0)


def padded_to_a_multiple(x):
    return torch.nn.functional.pad(x, (0, -x.shape[-1] % 4)).sum(-1).squeeze().softmax(0)


def test_exported_padding_keeps_a_static_shape(device):
    model = exported(padded_then_squeezed, floats(1, 1, 4))
    assert ort.from_proto(model).outputs.popitem()[1].shape == (7,)
    assert_matches_reference(model, device, {"x": floats(1, 1, 4)})


def test_exported_padding_by_a_computed_amount_keeps_the_other_extents(device):
    model = exported(padded_to_a_multiple, floats(1, 3, 5), dynamic=[2])
    assert_matches_reference(model, device, {"x": floats(1, 3, 5)}, {"x": floats(1, 3, 8)})


def test_a_size_that_constants_give_through_floats_is_static():
    model = parse("""main (float[1, 5] x) => (y) <float[2] factors = {1.5, 0.3}> {
        shape = Shape(x)  real = Cast <to = 1> (shape)  scaled = Mul(real, factors)  whole = Floor(scaled)
        ends = Cast <to = 7> (whole)  starts = Sub(ends, ends)
        part = Slice(x, starts, ends)  y = Squeeze(part)
    }""")
    assert_matches_reference(model, "cpu", {"x": floats(1, 5)})


def test_squeeze_of_an_extent_that_is_fed_as_1(check):
    check(SQUEEZE, *SQUEEZE_FEEDS)


def test_squeeze_of_an_extent_that_data_decides(check):
    model = "main (float[4] x) => (y) { found = NonZero(x)  y = Squeeze(found) }"
    check(model, *({"x": np.float32(x)} for x in ([1, 0, 2, 0], [0, 3, 0, 0], [0, 0, 0, 0], [0, 0, 0, 1])))


def test_a_rank_that_is_only_measured(check):
    check("main (float[n, m] x) => (y) { s = Squeeze(x)  dims = Shape(s)  y = Size(dims) }",
          *({"x": floats(*shape)} for shape in [(2, 2), (1, 2), (1, 1)]))  # fmt: skip


def test_exported_squeeze_of_one_axis(check):
    model = exported(lambda x: x.squeeze(0).softmax(0), floats(1, 3), dynamic=[0])
    check(model, *({"x": floats(n, 3)} for n in (1, 4, 1)))


def test_branches_of_different_ranks_on_a_fed_condition(check):
    model = """main (float[2, 3] x, bool flat) => (y) <int64[1] all = {-1}> {
        z = If(flat) <then_branch = a () => (out) { out = Reshape(x, all) },
                      else_branch = b () => (out) { out = Neg(x) }>
        y = Softmax(z)
    }"""
    check(model, *({"x": floats(2, 3), "flat": np.array(flat)} for flat in (False, True, False)))


def test_an_assumption_in_a_branch_counts_only_when_that_branch_runs(device):
    model = parse("""main (float[n, 3] x, bool go) => (y) {
        y = If(go) <then_branch = a () => (out) { s = Squeeze(x)  out = ReduceSum <keepdims = 0> (s) },
                    else_branch = b () => (out) { out = ReduceMax <keepdims = 0> (x) }>
    }""")
    assert_matches_reference(model, device, {"x": floats(1, 3), "go": np.array(False)})
    with pytest.raises(mg.ShapeError, match="Squeeze"):
        assert_matches_reference(model, device, {"x": floats(1, 3), "go": np.array(True)})


def test_a_model_that_is_valid_only_in_the_less_likely_case(saved, device):
    model = parse(
        "main (float[n, 3] x, float[2] tail) => (y) { s = Squeeze(x)  y = Concat <axis = 0> (s, tail) }"
    )
    assert_matches_reference(model, device, {"x": floats(1, 3), "tail": floats(2)})
    with pytest.raises(mg.ShapeError, match=r"cannot take these inputs.*Concat"):
        mg.compile(saved(model), device=device).run({"x": floats(2, 3), "tail": floats(2)})


def test_a_branch_that_does_not_fit_the_shapes_is_an_error_only_when_it_runs(saved):
    path = saved("""main (float[2, 3] x, bool go) => (y) <int64[1] five = {5}> {
        y = If(go) <then_branch = a () => (out) { out = Reshape(x, five) },
                    else_branch = b () => (out) { out = ReduceSum <keepdims = 0> (x) }>
    }""")
    executable, x = mg.compile(path, device="cpu"), floats(2, 3)
    assert_same(executable(x, np.array(False)).values(), [x.sum()])
    with pytest.raises(mg.ShapeError, match="Reshape"):
        executable(x, np.array(True))


@pytest.mark.parametrize(
    ("node", "lists"),
    [
        ("Reshape(x, list)", [[6], [3, 2], [0, 1, 3, -1], [6]]),
        ("Expand(x, list)", [[2, 1, 4, 3], [1], []]),
        ("ConstantOfShape(list)", [[2, 3], [4]]),
        ("Squeeze(x, list)", [[1]]),
        ("Unsqueeze(x, list)", [[0, 4], [1]]),
        ("ReduceSum(x, list)", [[2], [0, 2], []]),
        ("ReduceMax <keepdims = 0> (x, list)", [[2], [0, -1], []]),
        ("ReduceSum <noop_with_empty_axes = 1> (x, list)", [[0], []]),
        ("GatherND(x, list)", [[1], [1, 0, 2]]),
    ],
)
def test_a_fed_list_of_any_length(check, node, lists):
    model = f"main (float[2, 1, 3] x, int64[n] list) => (y) {{ y = {node} }}"
    check(model, *({"x": floats(2, 1, 3), "list": ints(*values)} for values in lists))


def test_an_affine_grid_of_a_fed_size_of_any_length(check):
    model = "main (float[1, a, b] theta, int64[n] size) => (y) { y = AffineGrid(theta, size) }"
    check(
        model,
        {"theta": floats(1, 2, 3), "size": ints(1, 1, 2, 3)},
        {"theta": floats(1, 3, 4), "size": ints(1, 1, 4, 2, 3)},
    )


def test_columns_for_a_fed_image_shape_of_any_length(check):
    model = "main (float[1, d, l] x, int64[n] image, int64[m] block) => (y) { y = Col2Im(x, image, block) }"
    check(
        model,
        {"x": floats(1, 4, 6), "image": ints(3, 4), "block": ints(2, 2)},
        {"x": floats(1, 4, 4), "image": ints(2, 3, 2), "block": ints(1, 2, 2)},
        {"x": floats(1, 4, 4), "image": ints(5), "block": ints(2)},
    )


def test_a_declared_rank_is_the_one_that_a_graph_assumes(device):
    model = parse("main (float[6] x, int64[n] shape) => (float[a, b, c] y) { y = Reshape(x, shape) }")
    assert_matches_reference(model, device, {"x": floats(6), "shape": ints(1, 3, 2)})


def test_slices_by_a_loop_counter(device):
    model = parse("""main (float[4, 2] x, int64[3] rows) => (y, z)
        <int64 n = {3}, bool go = {1}, int64[1] one = {1}> {
        y, z = Loop(n, go) <body = step (int64[1] i, bool c) => (bool d, row, flat) { d = Identity(c)
            j = Add(i, one)  start = Slice(rows, i, j)  end = Add(start, one)  row = Slice(x, start, end)
            zero = Sub(one, one)  flat = Squeeze(row, zero)
        }>
    }""")
    x = floats(4, 2)
    results = ort.from_proto(model).compile(device=device)(x, ints(3, 0, 1))
    assert_same(results.values(), [x[[3, 0, 1], None], x[[3, 0, 1]]])


def test_a_branch_that_is_not_taken_need_not_suit_the_rank(check):
    model = """main (float[n] x, bool c) => (y) { s = Squeeze(x)  y = If(c) <
        then_branch = t () => (a) { a = Neg(s) },
        else_branch = e () => (b) { b = Softmax <axis = 0> (s) }> }"""
    check(model, {"x": floats(2), "c": np.array(False)}, {"x": floats(1), "c": np.array(True)})


SQUEEZE_IF_ONE = """rows = Shape <end = 1> (part)  single = Equal(rows, one)  s = If(single) <
    then_branch = t () => (a) { a = Squeeze(part, zero) },
    else_branch = e () => (b) { b = Identity(part) }>"""


@pytest.mark.parametrize(
    "squeeze",
    [
        "s = Squeeze(part)",
        SQUEEZE_IF_ONE,
        """s = If(flag) <then_branch = t () => (a) { a = Squeeze(part) },
            else_branch = e () => (b) { b = Neg(part) }>""",
    ],
    ids=["without axes", "as PyTorch writes it", "in a branch"],
)
def test_a_rank_may_change_inside_the_body_of_a_loop(check, squeeze):
    model = f"""main (float[4, 2] x, int64 n, bool flag) => (y)
        <bool go = {{1}}, int64[1] zero = {{0}}, int64[1] one = {{1}}> {{
        y = Loop(n, go) <body = step (int64 i, bool c) => (bool d, float top) {{ d = Identity(c)
            j = Add(i, one)  part = Slice(x, zero, j)  {squeeze}
            p = Softmax <axis = 0> (s)  top = ReduceMax <keepdims = 0> (p) }}>
    }}"""
    trips = [(1, True), (4, True), (2, False), (1, True)]
    check(model, *({"x": floats(4, 2), "n": np.array(n), "flag": np.array(flag)} for n, flag in trips))


@pytest.mark.parametrize("stop", ["d = Identity(c)", "d = Less(i, two)"])
def test_a_total_takes_its_rank_from_the_first_trip(check, stop):
    model = f"""main (float[5, 3] x, int64 n) => (y, z)
        <bool go = {{1}}, float none = {{0}}, int64 two = {{2}}> {{
        y, z = Loop(n, go, none) <body = step (int64 i, bool c, total) => (bool d, more, float[3] row) {{
            {stop}  row = Gather(x, i)  more = Add(total, row) }}>
    }}"""
    check(model, *({"x": floats(5, 3), "n": np.array(n)} for n in (2, 0, 1, 5)))


def test_a_rank_that_changes_on_every_trip_is_refused():
    model = parse("""main (float[3] x, int64 n) => (y) <bool go = {1}, int64[1] zero = {0}> {
        y = Loop(n, go, x) <body = step (int64 i, bool c, a) => (bool d, b) {
            d = Identity(c)  b = Unsqueeze(a, zero) }>
    }""")
    with pytest.raises(mg.UnsupportedError, match="ranks must be fixed"):
        mg.compile(model, device="cpu")


def test_a_result_whose_rank_changes_within_a_run_is_named(saved):
    path = saved("""main (float[3] x) => (y)
        <int64 n = {3}, bool go = {1}, int64[1] minus = {-1}, int64[1] end = {3}> {
        y = Loop(n, go, x) <body = step (int64[1] i, bool c, last) => (bool d, s) { d = Identity(c)
            j = Sub(minus, i)  part = Slice(x, j, end)  s = Squeeze(part) }>
    }""")
    with pytest.raises(mg.ShapeError, match=r"Squeeze.*changes during the run"):
        mg.compile(path, device="cpu")(floats(3))


@pytest.mark.parametrize("route", ["graph", "file", "text"])
def test_a_graph_keeps_its_assumption_and_names_it(route, device, tmp_path):
    graph = ort.from_proto(parse(SQUEEZE))
    graph.save(tmp_path / "saved.mpsg")
    source = {"graph": graph, "file": tmp_path / "saved.mpsg", "text": mg.parse(graph.dump())}[route]
    executable = mg.compile(source, device=device)
    assert_same(executable.run(SQUEEZE_FEEDS[0]).values(), reference(parse(SQUEEZE), SQUEEZE_FEEDS[0]))
    with pytest.raises(mg.ShapeError, match=r"extent of axis 0 is not 1.*mg\.compile\(path\)"):
        executable.run(SQUEEZE_FEEDS[1])


def test_every_way_of_running_finds_the_case(saved, device):
    path = saved(SQUEEZE)
    expected = [reference(path, feeds) for feeds in SQUEEZE_FEEDS]

    def encoded(executable, feeds):
        commands = executable.device.command_buffer()
        results = executable.encode(commands, feeds)
        commands.commit()
        commands.wait()
        return results

    def into_out(executable, feeds):
        return executable.run(feeds, out={"y": np.empty(feeds["x"].squeeze().shape, np.float32)})

    for call in (lambda e, feeds: e(**feeds), lambda e, feeds: e.submit(feeds).result(), encoded, into_out):
        with mg.compile(path, device=device) as executable:
            for feeds, wanted in zip(SQUEEZE_FEEDS, expected, strict=True):
                assert_same(call(executable, feeds).values(), wanted)

    executable = pickle.loads(pickle.dumps(mg.compile(path, device=device)))
    path.unlink()
    executable.warmup({"x": (1, 1, 3)})
    assert "tensor<4xf32>" in executable.dump(SQUEEZE_FEEDS[2]) and executable.profile(SQUEEZE_FEEDS[3])
    assert mg.compile(parse(SQUEEZE), device=device).plan(SQUEEZE_FEEDS[1])
    for results, wanted in zip(executable.map(SQUEEZE_FEEDS), expected, strict=True):
        assert_same(results.values(), wanted)


def test_an_update_in_place_happens_once_though_the_case_changes(saved, device):
    path = saved("""main (float[2] state, float[4] x) => (float[2] next, y) <float one = {1}> {
        next = Add(state, one)  found = NonZero(x)  y = Squeeze(found) }""")
    state = np.zeros(2, np.float32)
    mg.compile(path, device=device).run({"state": state, "x": np.float32([0, 1, 0, 0])}, out={"next": state})
    assert state.tolist() == [1, 1]


def test_many_layers_that_ask_about_one_extent_are_one_case(saved, monkeypatch):
    def layers(x):
        for _ in range(6):
            x = x + x.squeeze(0).sum()
        return x

    executable = mg.compile(saved(exported(layers, floats(1, 3), dynamic=[0])), device="cpu")
    compiled, original = [], mg.Graph.compile
    monkeypatch.setattr(mg.Graph, "compile", lambda *a, **k: compiled.append(1) or original(*a, **k))
    for rows in (2, 3, 1, 4):
        x = floats(rows, 3)
        np.testing.assert_allclose(*executable(x).values(), layers(torch.from_numpy(x)), 1e-4)
    assert len(compiled) == 1


def loop_over_rows(operands, goes_on):
    return f"""Loop({operands}) <body = step (int64 i, bool c) => (bool d, out) {{
        d = {goes_on}  row = Gather(x, i)  %s }}>"""


@pytest.mark.parametrize("rows", ["0", "n"])
@pytest.mark.parametrize(
    "loop",
    [
        loop_over_rows("count, go", "Identity(c)"),
        loop_over_rows("count, go", "Less(i, count)"),
        loop_over_rows('"", any', "Not(c)"),
        "Scan <num_scan_inputs = 1, body = step (float[3] row) => (out) { %s }> (x)",
    ],
    ids=["for", "both", "while", "scan"],
)
@pytest.mark.parametrize(
    ("element", "shape"),
    [("out = Neg(row)", (0, 3)), ("found = NonZero(row)  out = Gather <axis = 1> (found, zero)", (0, 1)),
     ("out = NonZero(row)", (0, 1, 0))],
)  # fmt: skip
def test_a_loop_of_no_trips_does_not_run_its_body(device, rows, loop, element, shape):
    model = parse(f"""main (float[{rows}, 3] x) => (y) <int64 zero = {{0}}, bool go = {{1}}> {{
        dims = Shape(x)  count = Gather(dims, zero)  any = Greater(count, zero)  y = {loop % element} }}""")
    assert ort.from_proto(model).compile(device=device)(floats(0, 3))["y"].shape == shape


def test_a_scan_output_whose_shape_depends_on_data(device):
    model = parse("""main (float[n, 3] x) => (y) {
        y = Scan <num_scan_inputs = 1, body = step (float[3] row) => (out) { out = NonZero(row) }> (x) }""")
    x = np.float32([[1, 0, 1], [0, 1, 1]])
    assert ort.from_proto(model).compile(device=device)(x)["y"].tolist() == [[[0, 2]], [[1, 2]]]


@pytest.mark.parametrize(("layer", "gates"), [("RNN", 1), ("GRU", 3), ("LSTM", 4)])
@pytest.mark.parametrize("steps", ["0", "t"])
def test_a_recurrent_layer_over_no_steps(device, layer, gates, steps):
    model = parse(f"""main (float[{steps}, 2, 3] x, float[1, {gates}, 3] w, float[1, {gates}, 1] r)
        => (y, h) {{ y, h = {layer} <hidden_size = 1> (x, w, r) }}""")
    results = ort.from_proto(model).compile(device=device)(
        floats(0, 2, 3), floats(1, gates, 3), floats(1, gates, 1)
    )
    assert results["y"].shape == (0, 1, 2, 1) and results["h"].tolist() == [[[0], [0]]]


@pytest.mark.parametrize("fed", [False, True])
def test_backward_slices_clamp_as_onnx_runtime(device, fed):
    bounds = [-(2**63), -9, -4, -1, 2, 9, 2**31 - 1, 2**63 - 1]
    triples = [(start, end, step) for start in bounds for end in bounds for step in (-1, -3)]
    x = {"x": np.arange(4, dtype=np.float32)}
    if fed:
        model = parse(
            """main (float[n] x, int64[1] a, int64[1] b, int64[1] c) => (y) { y = Slice(x, a, b, "", c) }"""
        )
        feeds = [x | dict(zip("abc", map(ints, triple), strict=True)) for triple in triples[::5]]
        assert_matches_reference(model, device, *feeds)
        return
    lines = [
        "".join(
            f"{name}{i} = Constant <value_ints = [{value}]> ()  "
            for name, value in zip("abc", triple, strict=True)
        )
        + f'y{i} = Slice(x, a{i}, b{i}, "", c{i})'
        for i, triple in enumerate(triples)
    ]
    outputs = ", ".join(f"y{i}" for i in range(len(triples)))
    assert_matches_reference(parse(f"main (float[n] x) => ({outputs}) {{ {' '.join(lines)} }}"), device, x)


def test_a_reversed_axis_keeps_its_name():
    model = parse("""main (float[n] x) => (y) <int64[1] last = {-1}, int64[1] end = {-9223372036854775807}> {
        y = Slice(x, last, end, "", last) }""")
    assert ort.from_proto(model).outputs["y"].shape == ("n",)
