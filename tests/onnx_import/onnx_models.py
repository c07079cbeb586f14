"""Builds small ONNX models, and compares what they give with ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

import mpsgraph as mg
import mpsgraph.onnx

MICROSOFT = "com.microsoft"
RNG = np.random.default_rng(0)


def floats(*shape, dtype=np.float32):
    return RNG.standard_normal(shape).astype(dtype)


def integers(dtype, *shape):
    return RNG.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def ints(*values, dtype=np.int64):
    return np.array(values, dtype)


def declare(name, value, symbolic=False):
    value = np.asarray(value)
    shape = [f"{name}{axis}" for axis in range(value.ndim)] if symbolic else value.shape
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(value.dtype), shape)


def initializer(name, value):
    if isinstance(value, onnx.TensorProto):
        value.name = name
        return value
    return numpy_helper.from_array(np.asarray(value), name)


def make_model(nodes, inputs, outputs, constants=(), opset=22):
    graph = helper.make_graph(
        nodes,
        "test",
        inputs,
        [helper.make_empty_tensor_value_info(name) for name in outputs],
        [initializer(name, value) for name, value in dict(constants).items()],
    )
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid(MICROSOFT, 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=11)


def parse(text, opset=22):
    header = f'<ir_version: 11, opset_import: ["": {opset}, "local": 1]>'
    return onnx.parser.parse_model(header + text)


def reference(model, feeds):
    """ONNX Runtime's results, with no rewriting of the graph."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    return onnxruntime.InferenceSession(source, options, ["CPUExecutionProvider"]).run(None, feeds)


def run(model, feeds, device="cpu"):
    return [np.asarray(y) for y in mpsgraph.onnx.from_proto(model).compile(device=device).run(feeds).values()]


def cpu_program(model, feeds):
    """The text of what the CPU device receives."""
    return mpsgraph.onnx.from_proto(model).compile(device="cpu").dump(feeds)


def assert_matches_reference(model, device, *feed_sets, tolerance=1e-4):
    executable = mg.compile(mpsgraph.onnx.from_proto(model), device=device)
    for feeds in feed_sets:
        results = executable.run(feeds).values()
        for actual, expected in zip(results, reference(model, feeds), strict=True):
            np.testing.assert_allclose(np.asarray(actual), expected, tolerance, tolerance, strict=True)


class Fed:
    """Marks an operand as an input of the model. The first operand always is one."""

    def __init__(self, value):
        self.value = value


def check_node(device, op_type, *operands, outputs=1, opset=22, symbolic=False, tolerance=1e-4, **attributes):
    """Runs one node against ONNX Runtime. `outputs` is a count, or a flag for each output.

    An attribute that shares its name with a parameter takes a trailing underscore.
    """
    named = {f"in{index}_": x for index, x in enumerate((Fed(operands[0]), *operands[1:])) if x is not None}
    feeds = {name: np.asarray(x.value) for name, x in named.items() if isinstance(x, Fed)}
    constants = {name: x for name, x in named.items() if name not in feeds}
    flags = [True] * outputs if isinstance(outputs, int) else outputs
    results = [f"out{index}" if wanted else "" for index, wanted in enumerate(flags)]
    names = [f"in{index}_" if x is not None else "" for index, x in enumerate(operands)]
    inputs = [declare(name, value, symbolic) for name, value in feeds.items()]
    node = helper.make_node(op_type, names, results, **{k.rstrip("_"): v for k, v in attributes.items()})
    model = make_model([node], inputs, filter(None, results), constants, opset)
    assert_matches_reference(model, device, feeds, tolerance=tolerance)


def relative_error(actual, expected):
    return np.abs(np.asarray(actual) - expected).max() / np.abs(expected).max()
