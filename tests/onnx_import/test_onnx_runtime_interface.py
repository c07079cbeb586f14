"""Each script here runs on `mpsgraph.onnx` and on the real ONNX Runtime, and must see the same."""

import importlib
import json
import pickle
import queue
import threading

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx_models import floats, initializer, parse

import mpsgraph as mg
import mpsgraph.onnx as ort

CPU = ["CPUExecutionProvider"]
X = np.arange(6, dtype=np.float32).reshape(2, 3) - 2
MODEL = parse("""
    main (float[batch, 3] x) => (float[batch, 3] y, float[batch, 3] z) <float[3] w = {1, 2, 3}> {
        y = Add(x, w)
        z = Relu(x)
    }""")
MODEL.graph.input[0].type.tensor_type.shape.dim[0].denotation = "DATA_BATCH"
GATHER = parse(
    "main (float[2, 3] x, int64[1] i) => (float[1, 3] y, float[2, 3] z) { y = Gather(x, i)  z = Neg(x) }"
)
ENDLESS = parse("""
    main (float[1] x, int64 n) => (float[1] y) {
        y = Loop(n, , x) <body = step (int64 i, bool go, float[1] a) => (bool more, float[1] b) {
            more = Identity(go)
            b = Sin(a)
        }>
    }""")


def session_of(runtime, model=MODEL, options=None, providers=CPU, **keywords):
    return runtime.InferenceSession(model.SerializeToString(), options, providers, **keywords)


def exceptions(runtime):
    return importlib.import_module(f"{runtime.__name__}.capi.onnxruntime_pybind11_state")


def same(script, *arguments):
    np.testing.assert_equal(script(ort, *arguments), script(onnxruntime, *arguments))


def test_switches_and_tuning_options_are_accepted_silently(recwarn):
    def script(runtime):
        runtime.set_default_logger_severity(2)
        runtime.set_default_logger_verbosity(0)
        runtime.disable_telemetry_events()
        options, run_options = runtime.SessionOptions(), runtime.RunOptions()
        options.intra_op_num_threads = -1
        options.execution_order = runtime.ExecutionOrder.PRIORITY_BASED
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        run_options.add_run_config_entry("memory.enable_memory_arena_shrinkage", "cpu:0")
        session = session_of(runtime, MODEL, options, [(CPU[0], {"device_id": 3})], disabled_optimizers=[])
        session.disable_fallback()
        session.set_providers(CPU)
        return (
            session.run(None, {"x": X}, run_options),
            session.get_provider_options(),
            run_options.get_run_config_entry("memory.enable_memory_arena_shrinkage"),
            [str(value) for value in session.get_inputs()],
            isinstance(session.get_inputs()[0], runtime.NodeArg),
            (session._model_path, session.end_profiling(), runtime.get_all_providers()[-1]),
            runtime.__version__ == runtime.get_version_string(),
        )

    same(script)
    assert not recwarn.list


def test_open_dimensions_are_described_alike():
    model = parse("main (float[a, b, ?, 7, 4] x) => (float[a, b, ?, ?, width] y) { y = Relu(x) }")
    for value in (model.graph.input[0], model.graph.output[0]):
        value.type.tensor_type.shape.dim[1].dim_param = "?"
    model.graph.input[0].type.tensor_type.shape.dim[3].dim_value = -1

    def script(runtime):
        session = session_of(runtime, model)
        return [value.shape for value in session.get_inputs() + session.get_outputs()]

    same(script)


@pytest.mark.parametrize("kind", ["SessionOptions", "RunOptions"])
def test_options_have_every_field_of_the_real_ones(kind):
    real = getattr(onnxruntime, kind)()
    fields = {name for name in dir(real) if name[0] != "_" and not callable(getattr(real, name))}
    assert fields <= set(vars(getattr(ort, kind)()))


def test_options_that_would_change_results_warn():
    options = ort.SessionOptions()
    options.add_session_config_entry("optimization.enable_gelu_approximation", "1")
    options.register_custom_ops_library("custom.so")
    providers = [("TensorrtExecutionProvider", {"trt_fp16_enable": True, "trt_int8_enable": False})]
    with pytest.warns(RuntimeWarning) as caught:
        session_of(ort, MODEL, options, CPU + providers)
        ort.set_seed(1)
    words = ["trt_fp16_enable", "gelu_approximation", "custom.so", "set_seed"]
    assert all(word in str(each.message) for word, each in zip(words, caught, strict=True))
    assert {each.filename for each in caught} == {__file__}


@pytest.mark.parametrize("names", [["z"], ["z", "y"], ["y", "y"], [], ("z",)])
def test_any_list_of_outputs(names):
    same(lambda runtime: session_of(runtime).run(names, {"x": X}))


def test_an_output_that_is_not_asked_for_is_not_computed(device):
    session, feeds = session_of(ort, GATHER, providers=[device]), {"x": X, "i": np.int64([7])}
    np.testing.assert_array_equal(session.run(["z"], feeds)[0], -X)
    with pytest.raises(mg.BoundsError):
        session.run(["y"], feeds)


@pytest.mark.parametrize(("method", "key"), [("name", "batch"), ("denotation", "data_batch")])
def test_free_dimension_overrides(method, key):
    def script(runtime):
        options = runtime.SessionOptions()
        getattr(options, f"add_free_dimension_override_by_{method}")(key, 2)
        session = session_of(runtime, MODEL, options)
        with pytest.raises(exceptions(runtime).InvalidArgument):
            session.run(None, {"x": X[:1]})
        return [value.shape for value in session.get_inputs() + session.get_outputs()], session.run(
            None, {"x": X}
        )

    same(script)


def test_options_replace_an_initialiser():
    def script(runtime):
        options, value = runtime.SessionOptions(), runtime.OrtValue.ortvalue_from_numpy(np.float32([7, 8, 9]))
        options.add_initializer("w", value)
        return session_of(runtime, MODEL, options).run(None, {"x": X})

    same(script)


@pytest.fixture
def external(tmp_path):
    model = parse("main (float[512] x) => (float[512] y) { y = Add(x, w) }")
    model.graph.initializer.append(initializer("w", floats(512)))
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, location="m.data")
    return tmp_path / "m.onnx"


@pytest.mark.parametrize("in_memory", [False, True])
def test_external_data_of_a_model_given_as_bytes(external, in_memory):
    def script(runtime):
        options, weights = runtime.SessionOptions(), external.with_suffix(".data").read_bytes()
        if in_memory:
            options.add_external_initializers_from_files_in_memory(["m.data"], [weights], [len(weights)])
        else:
            key = "session.model_external_initializers_file_folder_path"
            options.add_session_config_entry(key, str(external.parent))
        return runtime.InferenceSession(external.read_bytes(), options, CPU).run(
            None, {"x": np.ones(512, "f")}
        )

    same(script)


def test_the_optimised_model_and_the_profile_are_written(external, tmp_path):
    def script(runtime):
        folder, options, feeds = (
            tmp_path / runtime.__name__,
            runtime.SessionOptions(),
            {"x": np.ones(512, "f")},
        )
        folder.mkdir()
        options.optimized_model_filepath = str(folder / "saved.onnx")
        options.enable_profiling, options.profile_file_prefix = True, str(folder / "profile")
        session = runtime.InferenceSession(external, options, CPU)
        session.run(None, feeds)
        with open(session.end_profiling()) as file:
            return (folder / "saved.onnx").exists(), [event["name"] for event in json.load(file)].count(
                "model_run"
            )

    same(script)
    results = [
        onnxruntime.InferenceSession(path, providers=CPU).run(None, {"x": np.ones(512, "f")})
        for path in (external, tmp_path / "mpsgraph.onnx/saved.onnx")
    ]
    np.testing.assert_equal(*results)


@pytest.mark.parametrize(
    ("ours", "mistake"),
    [
        (mg.FormatError, lambda runtime: runtime.InferenceSession("absent.onnx")),
        (mg.FormatError, lambda runtime: runtime.InferenceSession(b"\xff\xff\xff\x00")),
        (
            mg.UnsupportedError,
            lambda runtime: session_of(runtime, parse("m (float x) => (y) { y = local.F(x) }")),
        ),
        (mg.ShapeError, lambda runtime: session_of(runtime).run(None, {})),
        (mg.ShapeError, lambda runtime: session_of(runtime).run(["other"], {"x": X})),
        (mg.Error, lambda runtime: session_of(runtime).run(None, {"x": X, "other": X})),
        (mg.ShapeError, lambda runtime: session_of(runtime).run(None, {"x": X.T})),
        (mg.DTypeError, lambda runtime: session_of(runtime, GATHER).run(None, {"x": X, "i": X[0, :1]})),
        (mg.BoundsError, lambda runtime: session_of(runtime, GATHER).run(None, {"x": X, "i": np.int64([7])})),
        (mg.Error, lambda runtime: runtime.SessionOptions().get_session_config_entry("absent")),
        (mg.Error, lambda runtime: session_of(runtime).io_binding().bind_cpu_input("other", X)),
        (mg.Error, lambda runtime: (s := session_of(runtime)).run_with_iobinding(s.io_binding())),
        (mg.Error, lambda runtime: runtime.OrtValue.ortvalue_from_numpy(X.copy()).update_inplace(X[0])),
    ],
)
def test_an_error_is_ours_and_the_one_that_onnx_runtime_raises(ours, mistake):
    with pytest.raises(Exception) as real:
        mistake(onnxruntime)
    theirs = getattr(exceptions(ort), real.type.__name__, real.type)
    with pytest.raises(theirs) as caught:
        mistake(ort)
    for error in (caught.value, pickle.loads(pickle.dumps(caught.value))):
        assert isinstance(error, ours) and isinstance(error, theirs) and str(error) == str(caught.value)


def test_every_exception_class_exists():
    real = vars(exceptions(onnxruntime))
    for name in (name for name in real if isinstance(real[name], type) and issubclass(real[name], Exception)):
        assert issubclass(getattr(exceptions(ort), name), mg.Error)


@pytest.mark.parametrize("runtime", [ort, onnxruntime])
def test_terminate_ends_a_loop_and_refuses_new_runs(runtime):
    session, options = session_of(runtime, ENDLESS), runtime.RunOptions()
    x = np.float32([1])
    threading.Timer(0.1, setattr, (options, "terminate", True)).start()
    for count in (2**60, 1):
        with pytest.raises(exceptions(runtime).Fail, match="terminate flag"):
            session.run(None, {"x": x, "n": np.array(count)}, options)
    options.terminate = False
    np.testing.assert_allclose(
        session.run(None, {"x": x, "n": np.array(1)}, options)[0], np.sin(x), rtol=1e-6
    )


def test_run_async():
    def script(runtime):
        options, calls, seen = runtime.SessionOptions(), queue.Queue(), []
        options.intra_op_num_threads = 2
        session = session_of(runtime, MODEL, options)

        def callback(results, user_data, error):
            calls.put(
                (results, user_data, bool(error), threading.current_thread() is threading.main_thread())
            )

        for x in (X, X.T.copy()):
            session.run_async(["z"], {"x": x}, callback, "mine")
            seen.append(calls.get(timeout=60))
        return seen

    same(script)


def test_ort_values():
    def script(runtime):
        array = X.copy()
        value = runtime.OrtValue.ortvalue_from_numpy(array)
        value.update_inplace(2 * X)
        blank = runtime.OrtValue.ortvalue_from_shape_and_type([4, 1], onnx.TensorProto.INT64)
        half = runtime.OrtValue.ortvalue_from_numpy_with_onnx_type(
            np.uint16([0x3C00]), onnx.TensorProto.FLOAT16
        )
        session = session_of(runtime)
        return (
            [
                (
                    v.shape(),
                    v.data_type(),
                    v.element_type(),
                    v.device_name(),
                    v.tensor_size_in_bytes(),
                    v.is_tensor(),
                )
                for v in (value, blank, half)
            ],
            (array, value.data_ptr() == array.ctypes.data, half.numpy(), np.asarray(value)),
            [result.numpy() for result in session.run_with_ort_values(["z", "y"], {"x": value})],
            session.run(None, {"x": value}),
        )

    same(script)


def test_io_binding(device):
    def script(runtime):
        session = session_of(runtime, providers=[device] if runtime is ort else CPU)
        binding, x, y, seen = session.io_binding(), X.copy(), np.zeros_like(X), []
        binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
        binding.bind_output("z")
        binding.bind_output("y", "cpu", 0, onnx.TensorProto.FLOAT, y.shape, y.ctypes.data)
        for _ in range(2):
            x += 1
            session.run_with_iobinding(binding)
            binding.synchronize_outputs()
            seen += [
                y.copy(),
                binding.copy_outputs_to_cpu(),
                binding.get_outputs()[1].data_ptr() == y.ctypes.data,
            ]
        binding.bind_ortvalue_input("x", binding.get_outputs()[0])
        binding.clear_binding_outputs()
        binding.bind_ortvalue_output(
            "y", target := runtime.OrtValue.ortvalue_from_shape_and_type([2, 3], np.float32)
        )
        session.run_with_iobinding(binding)
        return seen, target.numpy().copy(), len(binding.get_outputs())

    same(script)


def test_bound_values_are_not_copied(device):
    session = session_of(ort, providers=[device])
    kind, binding = device.partition(":")[0], session.io_binding()
    x = ort.OrtValue.ortvalue_from_numpy(X, kind)
    y = ort.OrtValue.ortvalue_from_shape_and_type(X.shape, np.float32, kind)
    binding.bind_ortvalue_input("x", x)
    binding.bind_ortvalue_output("y", y)
    session.run_with_iobinding(binding)
    before = mg.stats()["bytes_copied"]
    session.run_with_iobinding(binding)
    assert mg.stats()["bytes_copied"] == before
    np.testing.assert_array_equal(y.numpy(), X + np.float32([1, 2, 3]))


def test_update_inplace_refuses_read_only_memory():
    value = ort.OrtValue.ortvalue_from_numpy(np.frombuffer(bytes(8), np.float32))
    with pytest.raises(mg.Error):
        value.update_inplace(np.ones(2, np.float32))
