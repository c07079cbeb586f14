"""Each operator's results have the dtypes that ONNX infers, for every dtype that its schema allows."""

import node_cases
import numpy as np
import onnx
import pytest
from onnx import TensorProto
from onnx_models import floats, parse, reference, run

import mpsgraph as mg
import mpsgraph.onnx
from mpsgraph.onnx._tensors import ELEMENT_TYPES

CASES_OF_AN_OPERATOR = 4


@pytest.fixture(scope="module")
def models():
    """A few of ONNX's single-node cases for each operator, evenly spread."""
    by_operator, refused = {}, node_cases.refusals_on("cpu")
    for case in node_cases.load():
        model = onnx.load_from_string(case.model)
        takes_floats = any(x.type.tensor_type.elem_type == TensorProto.FLOAT for x in model.graph.input)
        if takes_floats and len(model.graph.node) == 1 and case.name not in refused:
            by_operator.setdefault(model.graph.node[0].op_type, []).append(model)
    return [
        model for group in by_operator.values() for model in group[:: -(-len(group) // CASES_OF_AN_OPERATOR)]
    ]


def retyped(original, element_type):
    """The model with its float32 inputs of this type, where the schema lets them be; or None."""
    model = onnx.ModelProto.FromString(original.SerializeToString())
    (node,) = model.graph.node
    schema = onnx.defs.get_schema(node.op_type, model.opset_import[0].version)
    wanted = f"tensor({TensorProto.DataType.Name(element_type).lower()})"
    formals = {
        name: schema.inputs[min(index, len(schema.inputs) - 1)] for index, name in enumerate(node.input)
    }
    for x in model.graph.input:
        if (
            x.type.tensor_type.elem_type == TensorProto.FLOAT
            and x.name in formals
            and wanted in formals[x.name].types
        ):
            x.type.tensor_type.elem_type = element_type
    if model == original:
        return None
    for y in model.graph.output:
        y.type.Clear()
    try:
        return onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True)
    except onnx.shape_inference.InferenceError:
        return None


@pytest.mark.parametrize("name", ["FLOAT16", "BFLOAT16", "DOUBLE", "INT8", "UINT8", "INT32", "INT64"])
def test_results_have_the_inferred_dtypes(models, name):
    faults, tried = [], list(filter(None, (retyped(model, getattr(TensorProto, name)) for model in models)))
    for model in tried:
        inferred = [y.type.tensor_type.elem_type for y in model.graph.output]
        try:
            ours = [ELEMENT_TYPES[y.dtype] for y in mpsgraph.onnx.from_proto(model).outputs.values()]
        except mg.Error as error:
            ours = str(error)
        if all(inferred) and ours != inferred:
            faults.append(f"{model.graph.name}: {ours}, not {inferred}")
    assert len(tried) > 50
    assert not "\n".join(faults)


@pytest.mark.parametrize(
    "norm", ["LayerNormalization", "InstanceNormalization", "GroupNormalization <num_groups = 4>"]
)
def test_a_norm_keeps_the_dtype_of_its_input_beside_float32_parameters(device, norm):
    def model(element):
        return parse(f"main ({element}[1, 4, 4] x, float[4] g, float[4] b) => (y) {{ y = {norm}(x, g, b) }}")

    x, parameters = floats(1, 4, 4, dtype=np.float16), {"g": floats(4), "b": floats(4)}
    (expected,) = reference(model("float"), {"x": x.astype(np.float32), **parameters})
    (actual,) = run(model("float16"), {"x": x, **parameters}, device)
    np.testing.assert_allclose(actual, expected.astype(np.float16), 1e-3, 1e-4, strict=True)
