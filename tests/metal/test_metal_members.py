"""Walks the tables of Apple's members in docs/metal.md."""

import re
from pathlib import Path

import numpy as np
import pytest
from metal_helpers import assert_same, compiled

import mpsgraph as mg

PAGE = (Path(__file__).parents[2] / "docs" / "metal.md").read_text()
ROWS = re.findall(r"^\| `([\w:]+)` \| `(.+)` \| (\d+) \|$", PAGE, re.MULTILINE)
HEADERS = Path(__file__).parents[1] / "apple" / "sdk"
VALUES = np.arange(6, dtype=np.float32).reshape(2, 3)


class Names(dict):
    """Makes each name of a row when the row first asks for it."""

    def __init__(self, device, objects):
        def holding(array):
            return mg.TensorData(array, device=device, copy=True)

        super().__init__(
            mg=mg, f32=mg.float32, device=device, data=VALUES.tobytes(), images=[VALUES[..., None]]
        )
        self.update(
            buffer=holding(VALUES).buffer,
            padded=holding(np.pad(VALUES, [(0, 0), (0, 1)])).buffer,
            shifted=holding(np.pad(VALUES.ravel(), (1, 0))).buffer,
            matrix=holding(VALUES),
            vector=holding(VALUES.ravel()),
            out=holding(0 * VALUES),
            identity=mg.NDArrayIdentity(device),
        )
        self.makers = {
            "commands": lambda: mg.Device(device).command_buffer(),
            "commands4": lambda: mg.Device(device).command_buffer(metal4=True),
            "encoder": lambda: self["commands"].compute_encoder(),
            "mtl_tensor": lambda: objects.mtl_tensor(VALUES),
        }

    def __missing__(self, name):
        return self.setdefault(name, self.makers[name]())

    def run(self, expression):
        result = eval(expression, {}, self)
        for name in {"commands", "commands4"} & set(self):
            self[name].commit()
            self[name].wait()
        return result


def test_the_tables_list_every_declared_member():
    text = "".join(path.read_text() for path in HEADERS.glob("MetalPerformanceShaders*/Headers/*.h"))
    declared = set()
    for name in ("MPSGraphTensorData", "MPSNDArrayIdentity"):
        interface = re.search(rf"@interface {name} :(.*?)@end", text, re.DOTALL)[1]
        declared.update(re.findall(r"@property.* (\w+);", interface))
        for method in re.findall(r"^- \(.*?\)(.*?);", interface, re.DOTALL | re.MULTILINE):
            declared.add("".join(re.findall(r"\w+:", method)) or method)
    assert len(declared) == 22
    assert {row[0] for row in ROWS} == declared


@pytest.mark.parametrize("row", [row for row in ROWS if "mg.metal" not in row[1]], ids=lambda row: row[0])
def test_a_member_means_the_same_on_the_cpu(row):
    result = Names("cpu", None).run(row[1])
    assert result.device.name == "cpu"
    assert_same(result.numpy(), VALUES)


@pytest.mark.parametrize("readings", [None, "all"])
@pytest.mark.parametrize("macos", [15, 26, 27])
@pytest.mark.parametrize("index", range(len(ROWS)), ids=lambda index: ROWS[index][0])
def test_a_member_is_called_on_metal(standin, objects, index, macos, readings):
    selector, expression, since = ROWS[index]
    has_equivalent = selector == "reshapeWithSourceArray:shape:"  # which is the next row
    names = Names("metal", objects)
    if "mtl_tensor" in expression:
        names["mtl_tensor"] = objects.mtl_tensor(VALUES)
    with standin.playing(macos=macos, readings=readings):
        if macos < int(since) and not has_equivalent:
            with pytest.raises(mg.Error, match=r"need macOS 27|cannot adopt"):
                names.run(expression)
            return
        with standin.recording() as record:
            result = names.run(expression)
        assert record.selectors[selector if macos >= int(since) else ROWS[index + 1][0]] > 0
        assert result.device.name == "metal"
        assert_same(result.numpy(), VALUES)

        graph = mg.Graph()
        doubling = graph.compile(graph.placeholder((2, 3), mg.float32, name="x") * 2, device="metal")
        assert_same(doubling(result).numpy(), 2 * VALUES)


def test_metal4_work_is_ordered_with_the_rest(standin):
    identity, device = mg.NDArrayIdentity("metal"), mg.Device("metal")
    first, second, third = (
        mg.TensorData.zeros(shape, mg.float32, device) for shape in [(6,), (3, 2), (2, 3)]
    )
    with standin.playing(macos=27), standin.recording() as record, standin.paused():
        before, middle, after = (device.command_buffer(metal4) for metal4 in (False, True, False))
        identity.reshape(VALUES, (6,), command_buffer=before, out=first)
        identity.reshape(first, (3, 2), command_buffer=middle, out=second)
        identity.reshape(second, (6,), encoder=middle.compute_encoder(), out=first)
        identity.reshape(first, (2, 3), command_buffer=after, out=third)
        for commands in (before, middle, after):
            commands.commit()
    assert_same(third.numpy(), VALUES)
    assert record.selectors["useResidencySet:"] == 2
    assert record.selectors["barrierAfterStages:beforeQueueStages:visibilityOptions:"] == 2


def test_a_graph_cannot_be_encoded_for_metal4(standin):
    exe = compiled(lambda x: -x, VALUES)
    with standin.playing(macos=27), pytest.raises(mg.UnsupportedError, match="Metal 4"):
        exe.encode(exe.device.command_buffer(metal4=True), {"x0": VALUES})


def test_metal4_needs_such_a_gpu(standin):
    with (
        standin.playing(macos=27),
        standin.hardware(no_metal4_gpu=True),
        pytest.raises(mg.UnsupportedError, match="not a Metal 4 GPU"),
    ):
        mg.Device("metal").command_buffer(metal4=True)
