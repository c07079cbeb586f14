"""Optional inputs and pipelines, as packages and as compiled folders."""

import json
import pickle

import coremltools as ct
import numpy as np
import pytest
from coremltools.converters.mil import Builder as mb

import mpsgraph as mg
from mpsgraph import coreml

SUM = """program(1.3) {{
  func main<ios18>(tensor<fp32, [{extent}]> x, tensor<fp32, [{extent}]> k) [{attributes}] {{
    tensor<fp32, [{extent}]> y = add(x = x, y = k);
  }} -> (y);
}}"""
DEFAULTS = 'CoreML_InputDefaultValues = dict<string, fp32>({{"k", 2.5}})'
OLD_DEFAULTS = 'CoreML_InputDefaultValues = dict<tensor<string, []>, tensor<fp32, []>>({{"k", 2.5}})'
FLEXIBLE = """FlexibleShapeInformation = tuple<tuple<string, dict<string, tensor<int32, [?]>>>,
    tuple<string, dict<string, list<tensor<int32, [2]>, ?>>>>((("DefaultShapes", {{"k", [2]}, {"x", [2]}}),
    ("RangeDims", {{"k", [[1, 9]]}, {"x", [[1, 9]]}})))"""
X = np.float32([1, 2])


def convert(program, **options):
    return ct.convert(program, compute_precision=ct.precision.FLOAT32, skip_model_load=True, **options)


def converted_sum(**options):
    @mb.program([mb.TensorSpec((2,)), mb.TensorSpec((2,))])
    def program(x, k):
        return mb.add(x=x, y=k, name="y")

    optional = ct.TensorType("k", (2,), default_value=np.float32([2.5, 2.5]))
    return coreml.from_program(convert(program, inputs=[ct.TensorType("x", (2,)), optional], **options))


def text_sum(attributes=DEFAULTS, extent=2):
    return coreml.from_text(SUM.format(extent=extent, attributes=attributes))


def check_sum(executable):
    assert (list(executable.inputs), list(executable.outputs)) == (["x", "k"], ["y"])
    assert executable.run({"x": X})["y"].tolist() == [3.5, 4.5]
    assert executable.run({"x": X, "k": X})["y"].tolist() == [2, 4]


@pytest.mark.parametrize(
    "read",
    [
        converted_sum,
        lambda: converted_sum(convert_to="milinternal"),
        text_sum,
        lambda: text_sum(OLD_DEFAULTS),
        lambda: text_sum(f"{DEFAULTS}, {FLEXIBLE}", "?"),
    ],
    ids=["package", "builder", "text", "old text", "flexible text"],
)
def test_an_optional_input_takes_its_default(read, device):
    graph = read()
    assert list(graph.outputs) == ["y"]
    check_sum(mg.compile(graph, device=device))


def test_defaults_travel_with_the_graph(tmp_path):
    graph = text_sum()
    graph.outputs = {"y": graph.outputs["y"]}
    graph.save(tmp_path / "sum.mpsg")
    for copy in (mg.load(tmp_path / "sum.mpsg"), mg.parse(graph.dump()), pickle.loads(pickle.dumps(graph))):
        check_sum(copy.compile())
    check_sum(pickle.loads(pickle.dumps(graph.compile())))


def test_every_way_to_run_takes_defaults(device):
    graph = text_sum(f"{DEFAULTS}, {FLEXIBLE}", "?")
    executable, x = graph.compile(device=device, strict=True), mg.TensorData(X, device=device)
    executable.warmup({"x": (2,)})
    outer = mg.Graph()
    outer.outputs = graph(outer.placeholder((2,), mg.float32))
    for results in (
        executable(x),
        executable.submit({"x": x}).result(),
        *executable.map([{"x": x}]),
        outer.compile(device=device)(X),
    ):
        assert {name: result.tolist() for name, result in results.items()} == {"y": [3.5, 4.5]}


def test_a_default_hides_no_mistake():
    executable = text_sum().compile()
    with pytest.raises(mg.Error, match="no input 'K'"):
        executable.run({"x": X, "K": X})
    with pytest.raises(mg.Error, match="'x' is missing"):
        executable.run({"k": X})
    with pytest.raises(mg.Error, match="'k' is missing"):
        text_sum(DEFAULTS, "?").compile().run({"x": X})
    with pytest.raises(mg.FormatError, match="default values"):
        text_sum(DEFAULTS.replace("2.5", "many"))


WEIGHTS = np.random.default_rng(0).standard_normal((2, 8, 8), np.float32)


@pytest.fixture
def pipeline():
    @mb.program([mb.TensorSpec((1, 8))])
    def first(x):
        return mb.linear(x=x, weight=WEIGHTS[0], name="hidden")

    @mb.program([mb.TensorSpec((1, 8)), mb.TensorSpec((1, 8))])
    def second(hidden, x):
        return mb.mul(x=mb.linear(x=hidden, weight=WEIGHTS[1]), y=x, name="y")

    return ct.utils.make_pipeline(convert(first), convert(second))


def test_a_pipeline_of_programs(pipeline, tmp_path, device):
    pipeline.save(str(tmp_path / "two.mlpackage"))
    x = WEIGHTS[0, :1]
    for graph in (mg.load(tmp_path / "two.mlpackage"), coreml.from_program(pipeline)):
        assert (list(graph.inputs), list(graph.outputs)) == (["x"], ["y"])
        expected = x @ WEIGHTS[0].T @ WEIGHTS[1].T * x
        np.testing.assert_allclose(graph.compile(device=device)(x)["y"], expected, rtol=1e-4)


def test_a_stage_that_is_no_program_is_named_and_the_others_load(pipeline, tmp_path):
    package = tmp_path / "detector.mlpackage"
    pipeline.save(str(package))
    specification = pipeline.get_spec()
    specification.pipeline.models.add().nonMaximumSuppression.iouThreshold = 0.5
    next(package.glob("**/model.mlmodel")).write_bytes(specification.SerializeToString())
    with pytest.raises(
        mg.UnsupportedError, match=r"(?s)'model2'.*nonMaximumSupp.*function='model0'"
    ) as refusal:
        mg.load(package)
    assert "convert_to" not in str(refusal.value)
    hidden = coreml.load(package, function="model0").compile()(WEIGHTS[0, :1])["hidden"]
    np.testing.assert_allclose(hidden, WEIGHTS[0, :1] @ WEIGHTS[0].T, rtol=1e-4)


def test_a_compiled_pipeline(tmp_path):
    square = """program(1.3) {
        func main<ios18>(tensor<fp16, [2]> y) { tensor<fp16, [2]> z = square(x = y); } -> (z);
    }"""
    (tmp_path / "coremldata.bin").touch()
    for stage, text in {"model0": SUM.format(extent=2, attributes=DEFAULTS), "model1": square}.items():
        (tmp_path / stage).mkdir()
        (tmp_path / stage / "model.mil").write_text(text)
    assert {name: value.tolist() for name, value in mg.compile(tmp_path)(X).items()} == {"z": [12.25, 20.25]}
    (tmp_path / "metadata.json").write_text(json.dumps([{"outputSchema": [{"name": "y"}, {"name": "z"}]}]))
    assert list(mg.load(tmp_path).outputs) == ["y", "z"]
    (tmp_path / "model2").mkdir()
    with pytest.raises(mg.UnsupportedError, match="'model2' of the pipeline: it is not an ML program"):
        mg.load(tmp_path)


def test_a_stage_is_converted_again_for_another_rank(tmp_path):
    (tmp_path / "model0").mkdir()
    (tmp_path / "model0/model.mil").write_text("""program(1.3) {
        func main<ios18>(tensor<fp32, [?]> x) { tensor<fp32, [?]> y = squeeze(x = x); } -> (y);
    }""")
    executable = mg.compile(tmp_path)
    assert [executable(x)["y"].tolist() for x in ([1, 2], [1])] == [[1, 2], 1]
