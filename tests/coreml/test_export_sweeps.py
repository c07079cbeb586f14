"""Every op case, real models and many architectures are written as Core ML, checked, and read back."""

import numpy as np
import pytest
from written_programs import Written

import mpsgraph as mg
import real_models
from mpsgraph import coreml
from ops.op_cases import CASES
from ops.op_cases.case import SMALL

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]

EMPTY = "an empty input or output"
# The cases that Core ML cannot express in some form, and why.
REFUSED = {
    **dict.fromkeys(["nextafter", "nextafter-rank0", "bitcast"], "the bits of a float"),
    **dict.fromkeys(
        ["zeros", "shape-rank0", "tile", "index-clamped", "index-empty-list", "index-false"], EMPTY
    ),
    **dict.fromkeys(
        [f"cached_attention-{name}" for name in ("sinks", "softcap", "float-mask")], "flexible shapes"
    ),
    **dict.fromkeys(["quantized_linear-4", "dequantize", "block_linear"], "dequantize on flexible shapes"),
    "assume": "a rank that depends on the data",
    "permute_dims-rank7": "more than 5 axes",
    "compare-across-signedness": "does not fit in int32",
}
# Their results are past int32, to which int64 is narrowed.
TOO_WIDE = {"sum-wide-integers"}


def written_case(case, arrays, form, path):
    """The package, and its feeds."""
    graph = mg.Graph()
    if form == "constant" and len(arrays) > 1:
        first = graph.placeholder(arrays[0].shape, arrays[0].dtype)
        graph.outputs, arrays = case.apply([first, *map(graph.constant, arrays[1:])]), arrays[:1]
    else:
        graph.outputs = case.build(graph, arrays, symbolic=form == "flexible")
    ranges = {name: coreml.Range(1, 64, extent) for name, extent in SMALL.items()}
    shapes = {name: [ranges.get(dim, dim) for dim in x.shape] for name, x in graph.inputs.items()}
    coreml.export(graph, path, shapes=shapes)
    return Written(path), arrays


@pytest.mark.parametrize("form", ["flexible", "constant"])
@pytest.mark.parametrize("case", [c for c in CASES if c.name not in TOO_WIDE], ids=lambda case: case.name)
def test_an_op_case(case, form, tmp_path):
    """Either every named axis is flexible, or all are fixed and only the first operand is an input."""
    arrays = case.sample(SMALL, case.dtypes[0])
    try:
        written, feeds = written_case(case, arrays, form, tmp_path / "case.mlpackage")
    except mg.UnsupportedError as error:
        assert case.name in REFUSED and REFUSED[case.name] in str(error), error
        return
    expected = case.expected(arrays, case.dtypes[0])
    for label, results in [("inferred", written.infer(*feeds)), ("read back", written.read_back(*feeds))]:
        for result, (value, dtype) in zip(results, expected, strict=True):
            case.check(result.astype(dtype), value, dtype, label)


def largest_error(result, expected):
    assert result.shape == expected.shape
    return np.abs(result - expected).max() / np.abs(expected).max()


@pytest.mark.parametrize(
    ("name", "own_ops"),
    [
        ("minilm", {"scaled_dot_product_attention": 6, "layer_norm": 13, "gelu": 6, "linear": 36}),
        ("resnet-50", {"conv": 53, "relu": 49, "max_pool": 1, "linear": 1}),
        ("vit-base", {"scaled_dot_product_attention": 12, "layer_norm": 25, "gelu": 12, "linear": 73}),
        ("distilgpt2", {"scaled_dot_product_attention": 6, "layer_norm": 13, "gelu": 6, "linear": 25}),
    ],
)
@pytest.mark.parametrize("form", ["flexible float32", "fixed float16"])
def test_a_real_model(name, own_ops, form, tmp_path, monkeypatch):
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    source, path, feeds = real_models.onnx_path(name), tmp_path / "m.mlpackage", real_models.feeds(name, 2)
    graph = mg.load(source)
    is_half = form == "fixed float16"
    shapes = {key: x.shape for key, x in feeds.items()} if is_half else None
    coreml.export(graph, path, shapes=shapes, precision="float16" if is_half else None)
    written = Written(path)
    expected = onnxruntime.InferenceSession(source).run(None, feeds)[0]
    error = largest_error(written.read_back(*(feeds[key] for key in graph.inputs))[0], expected)
    print(f"{name}, {form}: {len(written.op_types())} ops, error {error:.1e}")
    assert error < (2e-2 if is_half else 1e-4)
    assert {op: written.op_types().count(op) for op in own_ops} == own_ops


@pytest.mark.parametrize(
    "name", ["llama", "gemma2", "t5", "deberta-v2", "whisper", "wav2vec2", "swin", "convnextv2", "segformer"]
)
def test_a_pytorch_architecture(name, tmp_path):
    import torch

    import mpsgraph.torch
    from torch_import import torch_models

    model, inputs = torch_models.build(name)
    example, given = inputs(2), inputs(3)
    with torch.no_grad():
        batch = {key: {0: torch.export.Dim.DYNAMIC} for key in example}
        graph = mpsgraph.torch.from_module(model, (), example, dynamic_shapes=batch)
        expected = model(**given)
    coreml.export(graph, tmp_path / "m.mlpackage")
    written, feeds = Written(tmp_path / "m.mlpackage"), [given[key].numpy() for key in graph.inputs]
    for results in (written.infer(*feeds), written.read_back(*feeds)):
        torch_models.assert_matches([torch.tensor(result) for result in results], expected)
