"""What `coreml.export` declares, refuses and leaves on the disk."""

import json
import os
import resource
import signal

import numpy as np
import pytest
from written_programs import Written

import mpsgraph as mg
from mpsgraph import _ops, coreml
from mpsgraph._cli import main


@pytest.fixture
def path(tmp_path):
    return tmp_path / "my модель.mlpackage"


def masked_sum():
    g = mg.Graph()
    ids = g.placeholder(("batch", "length"), mg.int64, name="ids")
    mask = g.placeholder(("batch", "length"), mg.bool, name="mask")
    table = g.constant(np.arange(40, dtype=np.float32).reshape(10, 4))
    g.outputs = {"sums": mg.sum(mg.take(table, ids, axis=0) * mask[..., None], axis=1)}
    return g


def check_masked_sum(written, shape):
    rng = np.random.default_rng(0)
    ids, mask = rng.integers(-10, 10, shape), rng.random(shape) < 0.5
    expected = (np.arange(40).reshape(10, 4)[ids] * mask[..., None]).sum(axis=1)
    np.testing.assert_array_equal(written.infer(ids, mask)[0], expected)
    np.testing.assert_array_equal(written.read_back(ids, mask)[0], expected)


def arrays(features):
    return [feature.type.multiArrayType for feature in features]


def ranges(array):
    return [(each.lowerBound, each.upperBound) for each in array.shapeRange.sizeRanges]


def contents(folder):
    return {file.relative_to(folder): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def test_one_fixed_shape_also_fixes_the_inputs_that_share_its_names(path):
    coreml.export(masked_sum(), path, shapes={"ids": (2, 5)})
    written = Written(path)
    assert written.spec.specificationVersion == 9
    for array in arrays(written.spec.description.input):
        assert (list(array.shape), array.dataType) == ([2, 5], array.INT32)
        assert array.WhichOneof("ShapeFlexibility") is None
    assert list(arrays(written.spec.description.output)[0].shape) == [2, 4]
    assert "shape" not in written.op_types()
    check_masked_sum(written, (2, 5))


def test_a_list_of_shapes_is_enumerated(path):
    shapes = [[1, 8], [1, 4], [1, 16]]
    coreml.export(masked_sum(), path, shapes={"ids": shapes})
    written = Written(path)
    for array in arrays(written.spec.description.input):
        assert list(array.shape) == [1, 8]
        assert [list(each.shape) for each in array.enumeratedShapes.shapes] == shapes
    assert written.function.inputs["ids"].shape[0] == 1
    for shape in shapes:
        check_masked_sum(written, shape)


@pytest.mark.parametrize(
    ("shapes", "default", "bounds"),
    [
        (None, [1, 1], [(1, -1), (1, -1)]),
        ({"mask": (range(1, 9), coreml.Range(2, 64, preferred=16))}, [1, 16], [(1, 8), (2, 64)]),
        ({"ids": (3, coreml.Range(0, None))}, [3, 1], [(3, 3), (0, -1)]),
    ],
)
def test_ranges(path, shapes, default, bounds):
    coreml.export(masked_sum(), path, shapes=shapes)
    written = Written(path)
    for array in arrays(written.spec.description.input):
        assert (list(array.shape), ranges(array)) == (default, bounds)
    is_batch_fixed = bounds[0] == (3, 3)
    assert list(arrays(written.spec.description.output)[0].shape) == [3, 4] * is_batch_fixed
    check_masked_sum(written, (3, 7))


def test_the_default_shape_is_one_that_the_graph_accepts(path):
    g = mg.Graph()
    g.outputs = mg.nn.conv2d(g.placeholder((1, 1, "n", "n"), mg.float32), np.ones((1, 1, 7, 7), np.float32))
    coreml.export(g, path)
    assert list(arrays(Written(path).spec.description.input)[0].shape) == [1, 1, 8, 8]
    with pytest.raises(mg.ShapeError, match="conv"):
        coreml.export(g, path, shapes={"input0": [(1, 1, 9, 9), (1, 1, 3, 3)]})
    g.outputs = mg.reshape(g.inputs["input0"], (3, -1))
    with pytest.raises(mg.ShapeError, match="give shapes"):
        coreml.export(g, path)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shapes": {"idz": (1, 2)}}, "no input 'idz'; the inputs are 'ids', 'mask'"),
        ({"shapes": {"ids": (1, 2, 3)}}, "needs 2 axes, not 3"),
        ({"shapes": {"ids": (1, 0)}}, "an extent of 0"),
        ({"shapes": {"ids": (1, -1)}}, "an extent of -1"),
        ({"shapes": {"ids": (1, 2**70)}}, "Core ML needs 1 to"),
        ({"shapes": {"ids": (1, 2.0)}}, "give an integer or a Range"),
        ({"shapes": {"ids": (1, range(1, 9, 2))}}, "give an integer or a Range"),
        ({"shapes": {"ids": 5}}, "needs a shape or a list"),
        ({"shapes": [(1, 2)]}, "must map the names"),
        ({"shapes": {"ids": (1, coreml.Range(4, 2))}}, "a range from 4 to 2"),
        ({"shapes": {"ids": (1, coreml.Range(1, 4, 5))}}, "that prefers 5"),
        ({"shapes": {"ids": (1, 2), "mask": (1, 3)}}, "'length' is given .* differently"),
        ({"shapes": {"ids": [(1, 2), (1, range(3, 5))]}}, "cannot hold a range"),
        ({"shapes": {"ids": [(1, 2), (1, 3)], "mask": [(1, 2)] * 3}}, "by position"),
        ({"shapes": {"ids": [(1, n) for n in range(1, 130)]}}, "129 shapes"),
        ({"precision": "bfloat16"}, "float16 or float32, not bfloat16"),
    ],
)
def test_bad_options_are_refused(path, options, message):
    with pytest.raises(mg.Error, match=message):
        coreml.export(masked_sum(), path, **options)
    assert not list(path.parent.iterdir())


def test_lists_and_ranges_do_not_mix_and_fixed_axes_stay(path):
    g = mg.Graph()
    g.outputs = [g.placeholder(("n", 2), mg.float32, name="a") * 2, g.placeholder(("m",), mg.float32) * 2]
    with pytest.raises(mg.Error, match=r"cannot mix .* 'input1'"):
        coreml.export(g, path, shapes={"a": [(1, 2), (2, 2)]})
    with pytest.raises(mg.ShapeError, match="axis 1 can only be 2"):
        coreml.export(g, path, shapes={"a": (1, 3)})
    with pytest.raises(mg.Error, match="no outputs"):
        coreml.export(mg.Graph(), path)
    with pytest.raises(mg.Error, match="takes a Graph"):
        coreml.export("model.onnx", path)


def test_one_error_lists_all_that_core_ml_lacks(path):
    g = mg.Graph()
    x = g.placeholder(("n",), mg.float32)
    g.outputs = {
        "bits": _ops.bitcast(x, mg.int32),
        "more_bits": _ops.bitcast(x + 1, mg.int32),
        "products": mg.cumulative_prod(x),
        "large": mg.astype(x, mg.int64) * 2**40,
        "deep": mg.reshape(x, (1, 1, 1, 1, 1, -1)),
        "nothing": g.constant(np.zeros((0, 2), np.float32)),
    }
    with pytest.raises(mg.UnsupportedError) as caught:
        coreml.export(g, path)
    lines = str(caught.value).splitlines()
    assert [line.strip().split(":")[0] for line in lines] == [
        "Core ML cannot express",
        "a tensor of more than 5 axes",
        "an empty input or output",
        "an integer constant that does not fit in int32",
        "cumulative_prod along a flexible axis",
        "the bits of a float",
    ]
    assert os.path.basename(__file__) in lines[-1] and lines[-1].endswith("and 1 more")


def test_names_become_valid_and_stay_apart(path):
    names = ["a.b", "a_b", "a/b", "1st", "tensor", "_x", "вход", "constant_1"]
    g = mg.Graph()
    inputs = [g.placeholder((1,), mg.float32, name=name) for name in names]
    twice = mg.concat(inputs) * 2
    g.outputs = {"a_b": inputs[1], "y": twice, "same y": twice, "a_b_1": g.constant([7.0])}
    coreml.export(g, path)
    written = Written(path)
    features = [*written.spec.description.input, *written.spec.description.output]
    assert [feature.name for feature in features] == [
        *["a_b_2", "a_b", "a_b_3", "var_1st", "tensor_", "var_x", "var________", "constant_1"],
        *["a_b_4", "y", "same_y", "a_b_1"],
    ]
    assert [feature.shortDescription or feature.name for feature in features] == [*names, *g.outputs]
    results = written.read_back(*np.arange(8, dtype=np.float32))
    assert [result.tolist() for result in results] == [[1], [*range(0, 16, 2)], [*range(0, 16, 2)], [7]]


@pytest.mark.parametrize(
    ("dtype", "declared"),
    [
        *[(name, "INT32") for name in ("bool", "uint8", "int16", "int64")],
        *[("float16", "FLOAT16"), ("bfloat16", "FLOAT32"), ("float64", "FLOAT32")],
    ],
)
def test_dtypes_and_rank_0_at_the_boundary(path, dtype, declared):
    g = mg.Graph()
    x = g.placeholder((), dtype)
    g.outputs = mg.stack([x, x])
    coreml.export(g, path)
    written = Written(path)
    given, result = arrays([*written.spec.description.input, *written.spec.description.output])
    assert given.dataType == result.dataType == getattr(given, declared)
    assert list(given.shape) == [1]
    assert written.infer(np.ones((), x.dtype.dtype))[0].tolist() == [1, 1]


def test_an_optional_input_is_its_default_unless_it_is_given_a_shape(path):
    graph, ones = mg.Graph(), np.ones(2, np.float32)
    graph.outputs = graph.placeholder((2,), mg.float32) + graph.placeholder((2,), mg.float32, name="by")
    graph._set_default("by", np.array([10, 20], np.float32))
    coreml.export(graph, path)
    assert [y.tolist() for y in Written(path).infer(ones)] == [[11, 21]]
    coreml.export(graph, path, shapes={"by": (2,)})
    assert [y.tolist() for y in Written(path).infer(ones, ones)] == [[2, 2]]


def test_a_package_is_replaced_whole_and_repeatably(path):
    coreml.export(masked_sum(), path)
    first = contents(path)
    (path / "stale").write_text("")
    link = path.with_name("link.mlpackage")
    link.symlink_to(path)
    coreml.export(masked_sum(), f"{link}/")
    assert contents(path) == first
    assert link.is_symlink() and sorted(path.parent.iterdir()) == [link, path]
    # Its own weights are mapped while it is written over.
    coreml.export(mg.load(path), path, shapes={"ids": (2, 3), "mask": (2, 3)})
    check_masked_sum(Written(path), (2, 3))


def test_a_failed_write_leaves_the_old_package(path):
    coreml.export(masked_sum(), path, shapes={"ids": (1, 1)})
    before = contents(path)
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (500, limits[1]))
    try:
        with pytest.raises(mg.Error, match=r"cannot write .*too large"):
            coreml.export(masked_sum(), path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert contents(path) == before and list(path.parent.iterdir()) == [path]


def test_only_a_package_is_replaced(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    for target in (tmp_path, tmp_path / "notes.txt"):
        with pytest.raises(mg.Error, match="is not a Core ML package"):
            coreml.export(masked_sum(), target)
    with pytest.raises(mg.Error, match="No such file"):
        coreml.export(masked_sum(), tmp_path / "missing" / "m.mlpackage")
    assert [*contents(tmp_path).values()] == [b"mine"]


@pytest.mark.parametrize(
    ("options", "default", "bounds", "listed"),
    [
        ("--dim batch=2 --dim length=4..9", [2, 4], [(2, 2), (4, 9)], []),
        ("--shape ids=1..3x5 --precision float16", [1, 5], [(1, 3), (5, 5)], []),
        ("--shape ids=2x4 --shape ids=1x8", [2, 4], [], [[2, 4], [1, 8]]),
    ],
)
def test_the_command(path, capsys, options, default, bounds, listed):
    source = path.with_suffix(".mpsg")
    masked_sum().save(source)
    assert main(["convert", str(source), str(path), "--json", *options.split()]) == 0
    assert json.loads(capsys.readouterr().out)["bytes"] == sum(map(len, contents(path).values()))
    written = Written(path)
    array = arrays(written.spec.description.input)[1]
    assert (list(array.shape), ranges(array)) == (default, bounds)
    assert [list(each.shape) for each in array.enumeratedShapes.shapes] == listed
    check_masked_sum(written, default)


def test_the_command_refuses_options_that_do_not_apply(path, capsys):
    source = path.with_suffix(".mpsg")
    masked_sum().save(source)
    assert main(["convert", str(source), str(path.with_suffix(".txt")), "--precision", "float16"]) != 0
    assert "only for an .mlpackage" in capsys.readouterr().err
    assert main(["convert", str(source), str(path), "--dim", "width=3"]) != 0
    assert "no dimension named 'width'" in capsys.readouterr().err
