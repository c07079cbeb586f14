"""Check 1: our framework headers say what Apple's do."""

import os
import re
import shutil

import pytest

from . import declarations
from .apple_tools import HERE, SDK, off_a_mac

pytestmark = off_a_mac

# PyObjC's released metadata for Metal Performance Shaders stops at SDK 26.5.
NEWER_THAN_THE_METADATA = {
    ("MPSNDArrayIdentity", "-reshapeWithSourceArray:shape:"),
    ("MPSNDArrayIdentity", "-reshapeWithMTL4CommandEncoder:sourceArray:shape:destinationArray:"),
    (
        "MPSNDArrayIdentity",
        "-reshapeWithMTL4CommandEncoder:sourceArray:dimensionCount:dimensionSizes:destinationArray:",
    ),
}


@pytest.fixture(scope="module")
def declared():
    return declarations.ours()


@pytest.fixture(scope="module")
def recorded():
    return declarations.apples()


def test_selectors_types_values_and_versions_match(declared, recorded):
    assert len(declared.methods) > 250 and len(declared.constants) > 80
    found = declarations.differences(declared, recorded)
    assert {name: text for name, text in found.items() if name not in NEWER_THAN_THE_METADATA} == {}
    assert {declared.methods[name].since for name in NEWER_THAN_THE_METADATA} == {(27, 0)}


@pytest.mark.skipif("APPLE_API_JSON" not in os.environ, reason="APPLE_API_JSON names no record of SDK 27")
def test_macos_27_selectors_match(declared):
    recorded = declarations.apples()
    declarations.add_newer_methods(recorded, os.environ["APPLE_API_JSON"])
    assert declarations.differences(declared, recorded) == {}


@pytest.mark.parametrize("sdk", [15, 26])
def test_an_older_sdk_has_exactly_the_older_declarations(declared, sdk):
    older = declarations.ours(sdk)
    assert set(older.methods) == {
        name for name, method in declared.methods.items() if method.since <= (sdk, 0)
    }
    assert ("MTLGPUFamilyMetal4" in older.constants) == ("MTLStageDispatch" in older.constants) == (sdk == 26)


def test_a_wrong_declaration_is_found(recorded, tmp_path):
    faults = {
        "waitUntilCompleted;": "waitUntilComplete;",
        "newBufferWithLength:(NSUInteger)": "newBufferWithLength:(NSInteger)",
        "MPSDataTypeUInt8 = 8": "MPSDataTypeUInt8 = 9",
        "newMTL4CommandQueue SDK_SINCE(26.0)": "newMTL4CommandQueue SDK_SINCE(27.0)",
        "MPSMatrix : NSObject": "MPSMatrix : MPSCommandBuffer",
    }
    for path in shutil.copytree(SDK, tmp_path / "sdk").glob("Metal*/Headers/*.h"):
        text = path.read_text()
        for right, wrong in faults.items():
            text = text.replace(right, wrong)
        path.write_text(text)
    found = set(declarations.differences(declarations.ours(frameworks=tmp_path / "sdk"), recorded))
    assert found >= {
        ("MTLCommandBuffer", "-waitUntilComplete"),
        ("MTLDevice", "-newBufferWithLength:options:"),
        ("MTLDevice", "-newMTL4CommandQueue"),
        "MPSDataTypeUInt8",
        "MPSMatrix",
    }


def test_the_stand_in_hides_each_newer_selector(declared):
    table = re.findall(r'\{"([\w:]+)",\s+(\d\d)(\d\d)00\}', (HERE / "standin/rules.mm").read_text())
    # Instances of a type that is itself new can only come from one of these selectors.
    expected = {
        selector[1:]: method.since
        for (owner, selector), method in declared.methods.items()
        if method.since > declarations.OLDEST_MACOS and not owner.startswith(("MTL4", "MTLTensor"))
    }
    assert {selector: (int(major), int(minor)) for selector, major, minor in table} == expected


def test_the_stand_in_computes_exactly_the_declared_ops(declared):
    from .standin.python.apple_standin.server import OPS

    ops = {
        selector[1:].removesuffix("name:")
        for (owner, selector), method in declared.methods.items()
        if owner == "MPSGraph" and "MPSGraphTensor*" in method.types[0]
    }
    # The stand-in makes a node of each of topK's two results.
    ops.remove("topKWithSourceTensor:k:")
    assert ops | {"topKValues:k:", "topKIndices:k:"} == set(OPS)
