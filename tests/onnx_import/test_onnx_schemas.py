"""The converters' signatures, against the schemas of ONNX and of ONNX Runtime."""

from collections import defaultdict
from typing import Any, NamedTuple

import node_cases
import numpy as np
import onnx
import pytest
from onnx import helper
from onnx_models import MICROSOFT, check_node, declare, floats, integers, make_model
from onnxruntime.capi.onnxruntime_pybind11_state import get_all_operator_schema

import mpsgraph as mg
import mpsgraph.onnx
from mpsgraph.onnx._importer import OLDEST_OPSET
from mpsgraph.onnx._registry import CONVERTERS

# These hold a tensor of strings, which no graph can, and have no default.
STRING_DATA = {"pool_strings", "value_string", "value_strings"}
# The converters spell these defaults in another way, so `test_defaults_spelled_differently` runs them.
SPELLED_DIFFERENTLY = {("GridSample", "mode"), ("RNN", "activations")}


class Attribute(NamedTuple):
    type: int
    required: bool
    default: Any


def attribute_of(op_type, name, declared):
    default = onnx.AttributeProto.FromString(declared._default_value)
    value = helper.get_attribute_value(default) if default.type else None
    value = None if (op_type, name) in SPELLED_DIFFERENTLY else value
    return Attribute(
        int(declared.type), declared.required, value.decode() if isinstance(value, bytes) else value
    )


def schemas_in_use():
    """Each version of each converted operator that a supported opset can select."""
    for source in (onnx.defs.get_all_schemas_with_history(), get_all_operator_schema()):
        versions = defaultdict(list)
        for schema in source:
            if (schema.domain, schema.name) in CONVERTERS:
                versions[schema.domain, schema.name].append(schema)
        for (domain, _), schemas in versions.items():
            early = [schema.since_version for schema in schemas if schema.since_version <= OLDEST_OPSET]
            oldest = 0 if domain else max(early, default=0)
            yield from (schema for schema in schemas if schema.since_version >= oldest)


def attributes_in_use():
    for schema in schemas_in_use():
        for name, declared in schema.attributes.items():
            label = f"{schema.domain}.{schema.name}-{schema.since_version}.{name}"
            yield (
                label,
                CONVERTERS[schema.domain, schema.name],
                name,
                attribute_of(schema.name, name, declared),
            )


def test_the_walk_covers_both_domains():
    labels = {label for label, *_ in attributes_in_use()}
    assert {".Conv-11.group", "com.microsoft.MatMulNBits-1.bits"} <= labels


def test_every_attribute_is_known_with_its_type():
    assert not [
        label
        for label, converter, name, attribute in attributes_in_use()
        if converter.attribute_types.get(name) != attribute.type and name not in STRING_DATA
    ]


def test_no_optional_attribute_is_required():
    assert not [
        label
        for label, converter, name, attribute in attributes_in_use()
        if name in converter.required_attributes and not attribute.required
    ]


def test_writing_a_default_is_the_same_as_leaving_it_out():
    def differs(ours, theirs):
        # None stands for a default that the converter works out from the opset or the operator.
        if ours is None or theirs is None:
            return False
        return np.float32(ours) != theirs if isinstance(theirs, float) else not np.array_equal(ours, theirs)

    assert not [
        label
        for label, converter, name, attribute in attributes_in_use()
        if differs(converter.defaults.get(name), attribute.default)
    ]


def test_defaults_spelled_differently():
    check_node("cpu", "GridSample", floats(1, 2, 3, 3), floats(1, 2, 2, 2), opset=16, mode="bilinear")
    check_node(
        "cpu", "RNN", floats(3, 1, 2), *floats(2, 1, 2, 2), hidden_size=2, activations=["Tanh", "Tanh"]
    )


@pytest.mark.slow
def test_node_cases_load_with_every_default_written_out():
    refused, written = node_cases.refusals_on("cpu"), 0
    for case in node_cases.load():
        model = onnx.load_from_string(case.model)
        if len(model.graph.node) > 1 or case.name in refused:
            continue
        (node,) = model.graph.node
        given = {attribute.name for attribute in node.attribute}
        declared = onnx.defs.get_schema(node.op_type, model.opset_import[0].version).attributes
        defaults = [
            a.default_value for name, a in declared.items() if name not in given and a.default_value.type
        ]
        if defaults:
            node.attribute.extend(defaults)
            node_cases.check(case._replace(model=model.SerializeToString()), "cpu")
            written += 1
    assert written > 500


def test_every_input_is_known():
    assert not [
        (schema.domain, schema.name, schema.since_version)
        for schema in schemas_in_use()
        if (CONVERTERS[schema.domain, schema.name].max_inputs or np.inf) < len(schema.inputs)
    ]


def test_a_value_that_would_change_the_result_is_refused():
    sizes = {"K": 16, "N": 2, "block_size": 16, "weight_prepacked": 1}
    node = helper.make_node("MatMulNBits", ["x", "weight", "scales"], ["y"], domain=MICROSOFT, **sizes)
    constants = {"weight": integers(np.uint8, 2, 1, 8), "scales": floats(2)}
    with pytest.raises(mg.UnsupportedError, match="weight_prepacked=1 is not supported, only 0"):
        mpsgraph.onnx.from_proto(make_model([node], [declare("x", floats(1, 16))], ["y"], constants))
