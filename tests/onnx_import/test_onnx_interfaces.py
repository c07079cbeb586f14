"""The session and backend interfaces."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper
from onnx_models import floats, parse, reference

import mpsgraph as mg
import mpsgraph.onnx as ort

X = floats(3, 2)


@pytest.fixture
def model():
    model = parse("""main (float[batch, 2] x, float[2] bias) => (float[batch, 2] y, int64[batch] best)
        <float[2] bias = {1, 2}> { y = Add(x, bias)  best = ArgMax <axis = 1, keepdims = 0> (y) }""")
    helper.set_model_props(model, {"labels": "a,b"})
    return model


def script(runtime, source):
    options = runtime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_ENABLE_ALL
    session = runtime.InferenceSession(source, sess_options=options, providers=["CPUExecutionProvider"])
    described = session.get_inputs(), session.get_outputs(), session.get_overridable_initializers()
    results = [
        *session.run(None, {"x": X}),
        *session.run(["best", "y"], {"x": X}),
        *session.run(["y"], {"x": X, "bias": np.float32([5, 6])}),
    ]
    return (
        [[(arg.name, arg.type, arg.shape) for arg in args] for args in described],
        [(type(y), y.dtype, y.tolist(), y.flags.writeable) for y in results],
        (session.get_modelmeta().custom_metadata_map, session.get_modelmeta().graph_name),
        session.get_providers(),
        "CPUExecutionProvider" in runtime.get_available_providers(),
    )


def test_a_script_moves_over_by_changing_its_import(model, tmp_path):
    onnx.save(model, tmp_path / "m.onnx")
    for source in (model.SerializeToString(), tmp_path / "m.onnx", str(tmp_path / "m.onnx")):
        assert script(ort, source) == script(onnxruntime, source)


def test_the_first_provider_that_exists_is_used(model):
    data = model.SerializeToString()
    session = ort.InferenceSession(data, providers=["OtherProvider", ("CPUExecutionProvider", {})])
    assert session.get_providers() == ["CPUExecutionProvider"]
    with pytest.raises(mg.DeviceError, match="OtherProvider"):
        ort.InferenceSession(data, providers=["OtherProvider"])


def test_session_errors(model):
    with pytest.raises(mg.Error, match=r"nothing.*best"):
        ort.InferenceSession(model.SerializeToString()).run(["nothing"], {"x": X})
    with pytest.raises(mg.FormatError, match="HTML"):
        ort.InferenceSession(b"<!DOCTYPE html><html>Not found</html>")


def test_an_input_without_a_rank_takes_it_from_the_feed():
    model = parse("main (float[] x) => (float[] y) { y = Transpose(x) }")
    session = ort.InferenceSession(model.SerializeToString())
    for x in (X, floats(2, 3, 4)):
        np.testing.assert_array_equal(session.run(None, {"x": x})[0], x.T)
    with pytest.raises(mg.UnsupportedError, match="rank"):
        ort.from_proto(model)


def test_a_scalar_may_be_fed_as_one_element():
    model = parse("main (float[2] x, float k) => (y, z) { y = Mul(x, k)  z = Neg(k) }")
    session = ort.InferenceSession(model.SerializeToString())
    for k in (np.array(3, np.float32), np.float32([3]), np.float32([[3]])):
        feeds = {"x": X[0], "k": k}
        for actual, expected in zip(session.run(None, feeds), reference(model, feeds), strict=True):
            np.testing.assert_array_equal(actual, expected, strict=True)


@pytest.mark.parametrize("external", [False, True])
@pytest.mark.parametrize("shape", ["[1, 2048]", "[]"])
def test_a_session_keeps_its_weights_when_their_file_is_rewritten(tmp_path, device, external, shape):
    model, weight = parse(f"main (float{shape} x) => (y) {{ y = Add(x, w) }}"), floats(2048)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weight, "w"))
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=external, location="m.data")
    session = ort.InferenceSession(tmp_path / "m.onnx", providers=[device])
    for file in tmp_path.iterdir():
        file.write_bytes(bytes(16))
    np.testing.assert_array_equal(session.run(None, {"x": weight[None]})[0], 2 * weight[None])


def test_a_cpu_session_looks_for_no_other_device(model, monkeypatch):
    asked, device = [], mg.Device
    monkeypatch.setattr(mg, "Device", lambda name: asked.append(name) or device(name))
    monkeypatch.delattr(mg, "devices")
    monkeypatch.delattr(mg, "default_device")
    providers = ["CPUExecutionProvider", "CUDAExecutionProvider"]
    ort.InferenceSession(model.SerializeToString(), providers=providers).run(None, {"x": X})
    assert {name.partition(":")[0] for name in asked} == {"cpu"}


def test_dimensions_of_one_name_may_differ_in_a_session():
    model = parse("main (float[n, 2] a, float[n, 2] b) => (float[m, 2] y) { y = Concat <axis = 0> (a, b) }")
    session = ort.InferenceSession(model.SerializeToString())
    for b in (X, X[:1]):
        np.testing.assert_array_equal(session.run(None, {"a": X, "b": b})[0], np.concatenate([X, b]))
    with pytest.raises(mg.ShapeError, match="b"):
        session.run(None, {"a": X, "b": floats(1, 5)})


def test_backend(model, device):
    prepared = ort.backend.prepare(model, mg.Device(device).name.upper())
    for inputs in ([X], {"x": X}, X):
        outputs = prepared.run(inputs)
        np.testing.assert_array_equal(outputs["y"], X + np.float32([1, 2]))
        np.testing.assert_array_equal(outputs[1], np.argmax(outputs["y"], axis=1))
    (y,) = ort.backend.run_node(helper.make_node("Sub", ["a", "b"], ["y"]), [X, 2 * X], device)
    np.testing.assert_array_equal(y, -X)


def test_backend_says_what_it_supports(model):
    assert ort.backend.supports_device("CPU") and not ort.backend.supports_device("TPU")
    assert ort.backend.is_compatible(model)
    assert not ort.backend.is_compatible(parse("main (float[1] x) => (y) { y = local.Mystery(x) }"))


def test_load_and_compile_take_a_model_in_memory(model, tmp_path):
    onnx.save(model, tmp_path / "m.onnx")
    for source in (model, model.SerializeToString(), bytes(tmp_path / "m.onnx")):
        assert list(mg.load(source).outputs) == ["y", "best"]
        np.testing.assert_array_equal(mg.compile(source)(X)["y"], X + np.float32([1, 2]))
    with pytest.raises(mg.FormatError, match="truncated"):
        mg.load(model.SerializeToString()[:-40])


def test_editing_a_compiled_model_changes_no_later_case():
    model = parse("main (float[n, 2] x) => (y) { s = Squeeze(x)  y = Neg(s) }")
    executable = mg.compile(model)
    model.graph.node[1].op_type = "Abs"
    np.testing.assert_array_equal(executable(np.float32([[1, 2]]))["y"], np.float32([-1, -2]), strict=True)


@pytest.mark.parametrize("source", ["path", "bytes"])
def test_the_cases_of_a_model_share_its_packed_weights(tmp_path, source):
    model, weight = (
        parse("main (float[n, 512] x) => (y) { p = MatMul(x, w)  y = Squeeze(p) }"),
        floats(512, 512),
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(weight, "w"))
    onnx.save(model, tmp_path / "m.onnx")
    executable = mg.compile(
        tmp_path / "m.onnx" if source == "path" else model.SerializeToString(), device="cpu"
    )
    executable(floats(32, 512))
    before = mg.stats()["bytes_allocated"]
    assert executable(floats(1, 512))["y"].shape == (512,)
    assert mg.stats()["bytes_allocated"] - before < weight.nbytes / 2
