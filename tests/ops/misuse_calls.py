"""A valid call of every public name but the ops, for `misuse.py` to spoil. Some write files here."""

import asyncio
import dataclasses
import functools
import operator
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import onnx

import mpsgraph as mg
import mpsgraph.onnx as ort
from mpsgraph import coreml
from mpsgraph.onnx._runtime import providers

MIL = """program(1.3) {
  func main<ios18>(tensor<fp32, [?, 4]> x) {
    tensor<fp32, [?, 4]> y = softmax(x = x, axis = int32(-1));
  } -> (y);
}"""
ONNX = """<ir_version: 10, opset_import: ["": 21]>
scaled (float[n, 4] x, float[] scale, float bias) => (float[n, 4] y) <float bias = {1}> {
  product = Mul(x, scale)
  y = Add(product, bias)
}"""


@dataclasses.dataclass
class Call:
    function: Callable
    arguments: tuple
    keywords: dict
    finish: Callable = lambda result: result

    def then(self, finish):
        """Goes on to use the result, where a wrong argument may show only then."""
        return dataclasses.replace(self, finish=finish)


def use(function, /, *arguments, **keywords):
    return Call(function, arguments, keywords)


def small_graph():
    graph = mg.Graph()
    x = graph.placeholder(("n", 4), mg.float32, "x")
    i = graph.placeholder((2,), mg.int64, "i")
    graph.outputs = {"y": mg.nn.softmax(x @ np.eye(4)), "z": x[i]}
    return graph


def small_feeds():
    return {"x": np.ones((3, 4), np.float32), "i": np.array([0, -1])}


def data_calls(graph, device):
    array = np.ones((3, 4), np.float32)
    buffer = mg.Buffer(256, device)
    data = mg.TensorData(array, device=device)
    commands = mg.Device(device).command_buffer()
    identity = mg.NDArrayIdentity(device)
    make = mg.TensorData
    header = b'{"w": {"dtype": "U8", "shape": [2], "data_offsets": [0, 2]}}'
    weights = Path("weights.safetensors")
    if not weights.exists():
        weights.write_bytes(len(header).to_bytes(8, "little") + header + b"ab")
    return [
        use(mg.dtype, "float32"),
        use(mg.Device, device),
        use(mg.Device(device).command_buffer, metal4=False),
        use(mg.Buffer, 16, device),
        use(mg.Buffer.wrap, array, "cpu"),
        # A wrong address or size is the caller's broken promise.
        use(
            partial(mg.Buffer.from_address, array.ctypes.data, 48), owner=array, readonly=False, device="cpu"
        ),
        use(make, array, "float32", device=device, copy=True),
        use(make.empty, (2, 3), "int8", device),
        use(make.zeros, (1,), "int8", device).then(make.item),
        use(make.from_bytes, bytes(24), (2, 3), "float32", device),
        use(make.from_buffer, buffer, (2, 3), "float32", offset=4, row_bytes=16),
        use(make.from_buffer, buffer, (2, 3), "float32", offset=16, strides=(-16, 4)),
        use(make.from_matrix, buffer, 2, 3, "float32", row_bytes=16, matrices=2, matrix_bytes=64, rank=4),
        use(make.from_vector, buffer, 3, "float32", vectors=2, vector_bytes=16, rank=3),
        use(make.from_images, [np.ones((2, 2, 3), np.uint8)] * 2, "float32", device),
        use(mg.from_dlpack, array, device=device, copy=None),
        use(mg.load_weights, str(weights)),
        use(data.to, "cpu"),
        use(data.reshape, (4, -1), copy=None),
        use(data.transpose, (1, 0)),
        use(data.__getitem__, (slice(1, None), 2)),
        use(partial(data.__array__, np.float32), copy=None),
        use(data.__dlpack__, stream=None, max_version=(1, 0), dl_device=(1, 0), copy=None),
        use(mg.NDArrayIdentity, device),
        use(identity.reshape, data, (4, 3), out=make.empty((4, 3), "float32", device)),
        use(identity.reshape, data, dimension_sizes=(6, 2), command_buffer=commands),
        use(
            identity.reshape,
            data,
            (12,),
            encoder=commands.compute_encoder(),
            out=make.empty(12, "f32", device),
        ).then(lambda out: (commands.commit(), commands.wait(), out)),
    ]


def building_calls(graph, device):
    x, i = graph.inputs["x"], graph.inputs["i"]
    info = mg.__array_namespace_info__()

    def run(outputs):
        return graph.compile(outputs, device=device).run(small_feeds())

    giving_tensors = [
        use(graph.constant, [1, 2], "int32"),
        use(graph.arange, 0, 5, 2, "int32"),
        use(graph.full, (2, 3), 1.0, "float32"),
        use(x.__getitem__, (slice(1, None), [0, 1], None)),
        use(lambda start, stop, step: x[start:stop:step], 0, 2, 1),
        use(x.astype, "int8"),
        use(x.reshape, 2, -1),
        use(x.to_device, device, stream=None),
        use(partial(operator.matmul, x), x.T),
        use(partial(operator.pow, x), 2),
        use(graph, x, i=i),
        # A huge count is a valid, endless loop.
        use(partial(mg.for_loop, 2), lambda i, v: v, (x, 0)),
        use(lambda result: mg.for_loop(2, lambda i, v: result, (x, x)), (x, x)),
        use(mg.while_loop, lambda v: False, lambda v: v, (x,)),
        use(mg.cond, True, lambda v: v, lambda v: -v, x),
        use(lambda first, second: mg.cond(i[0], lambda: first, lambda: second), (1, x), (x[0, 0], x)),
        use(mg.Tensor, graph, x._id),
    ]
    return [
        *(call.then(run) for call in giving_tensors),
        use(graph.placeholder, ("n", 2, None), "float32", "name"),
        use(partial(setattr, graph, "outputs"), {"y": x}),
        use(x.__array_namespace__, api_version="2024.12"),
        use(info.dtypes, device=device, kind="integral"),
        use(mg.result_type, x, "int8", 1.0),
        use(mg.can_cast, "int8", "int16"),
        use(mg.isdtype, "int8", "integral"),
        use(mg.finfo, x),
        use(mg.iinfo, "int8"),
        use(mg.broadcast_shapes, (2, 1), (3,)),
        use(graph.save, "other.mpsg"),
        use(mg.parse, graph.dump()),
    ]


def running_calls(graph, device):
    x = graph.inputs["x"]
    feeds = small_feeds()
    out = {"y": np.empty((3, 4), np.float32)}
    executable = graph.compile(device=device)
    commands = mg.Device(device).command_buffer()
    graph.save("graph.mpsg")

    def run(executable):
        return executable.run(feeds)

    return [
        use(mg.load, "graph.mpsg", mmap=True),
        use(graph.compile, [x, x + 1], device=device).then(run),
        use(mg.compile, graph, device=device, threads=1, precision="float16").then(run),
        use(
            mg.compile, "graph.mpsg", device=device, max_specializations=2, max_in_flight=2, strict=False
        ).then(run),
        use(mg.Executable, graph, {"y": x._id}, 0, {"device": device}).then(lambda made: made(**feeds)),
        *[use(executable.run, feeds, out=out)] * 4,
        use(executable, feeds["x"], i=feeds["i"]),
        use(executable.submit, feeds, out).then(lambda future: future.result()),
        use(executable.run_async, feeds, out).then(asyncio.run),
        use(executable.map, [feeds, feeds], 2).then(list),
        use(executable.encode, commands, feeds, out=out).then(lambda _: (commands.commit(), commands.wait())),
        use(executable.warmup, {"x": (5, 4), "i": (2,)}),
        use(executable.profile, feeds),
        use(executable.plan, feeds),
        use(executable.dump, feeds),
        use(mg.jit, mg.tanh, device=device, max_specializations=2).then(lambda made: made(feeds["x"])),
        use(mg.jit(lambda x, scale: x * scale, device=device), feeds["x"], scale=2),
    ]


def metal_calls(graph, device):
    """Without Metal, each is refused."""
    data = mg.TensorData.zeros((3, 4), mg.float32, device)
    metal = mg.metal
    handles = [metal.mtl_buffer(data)[0], metal.mpsndarray(data)] if device == "metal" else [None, None]

    def adopt_anything_but_an_address(obj):
        if not any(isinstance(item, int) for item in (obj if isinstance(obj, list | tuple) else [obj])):
            metal.adopt(obj)

    return [
        use(partial(metal.adopt, handles[0]), (2, 3), "float32", offset=4, row_bytes=16, copy=False),
        use(partial(metal.adopt, handles[0]), (2, 3), "float32", offset=16, strides=(-16, 4), copy=True),
        use(partial(metal.adopt, handles[1]), rank=None, copy=None),
        use(adopt_anything_but_an_address, handles[1]),
        use(metal.mtl_buffer, data[1:]),
        *(use(export, data[:, ::2]).then(metal.adopt) for export in (metal.mpsndarray, metal.tensor_data)),
        *(
            use(export, np.ones((3, 4), np.float32)).then(metal.adopt)
            for export in (metal.mpsndarray, metal.tensor_data)
        ),
        use(metal.export_package, graph.compile(device=device), {"x": (3, 4)}, "model.mpsgraphpackage"),
    ]


@functools.cache
def mil_program():
    from coremltools.converters.mil import Builder

    return Builder.program(input_specs=[Builder.TensorSpec((3,))])(lambda x: Builder.relu(x=x))


def importing_calls(graph, device):
    model = onnx.parser.parse_model(ONNX)
    node = onnx.helper.make_node("Add", ["a", "b"], ["c"])
    plain = onnx.parser.parse_model(ONNX.replace("float[] scale", "float scale"))
    if not Path("model.onnx").exists():
        onnx.save(model, "model.onnx")
        Path("model.mil").write_text(MIL)
    x, scale = small_feeds()["x"], np.float32(2)
    feeds = {"x": x, "scale": scale}
    provider = {"cpu": "CPU", "metal": "Metal", "cuda": "CUDA"}[
        device.partition(":")[0]
    ] + "ExecutionProvider"
    session = ort.InferenceSession("model.onnx", providers=[provider])
    options = ort.SessionOptions()
    options.add_session_config_entry("key", "value")
    backend = ort.backend

    def export_with_rows(rows):
        coreml.export(graph, "model.mlpackage", shapes={"x": (rows, 4)})

    def run(session):
        return session.run(None, feeds)

    def with_threads(count):
        options.intra_op_num_threads = count
        return ort.InferenceSession("model.onnx", options, [provider])

    return [
        use(ort.from_proto, plain, "."),
        use(ort.InferenceSession, "model.onnx", options, ["Other", provider], [{}, {"device_id": 0}]).then(
            run
        ),
        use(ort.InferenceSession, model.SerializeToString(), None, [(provider, {"device_id": 0})]).then(run),
        use(with_threads, 1).then(run),
        use(session.run, ["y"], feeds, None),
        use(session.run, None, {**feeds, "bias": scale}),
        use(options.add_session_config_entry, "key", "value"),
        use(options.get_session_config_entry, "key"),
        use(backend.prepare, model, device, threads=1).then(lambda prepared: prepared.run(feeds)),
        use(backend.prepare(model, device).run, [x, scale]),
        use(backend.run_model, model, feeds, device),
        use(backend.run_node, node, [x, x], device, opset_version=21),
        use(backend.is_compatible, plain, device),
        use(backend.supports_device, device),
        use(coreml.load, "model.mil", function="main", mmap=True),
        use(coreml.from_text, MIL, ".", function="main"),
        use(coreml.export, graph, "model.mlpackage", shapes={"x": [(3, 4), (5, 4)]}, precision="float16"),
        use(coreml.Range, 1, 8, 2).then(export_with_rows),
    ]


def install_for_a_moment(*arguments, **options):
    with (
        mock.patch.dict(sys.modules, onnxruntime=None),
        mock.patch.object(sys, "meta_path", [*sys.meta_path]),
        mock.patch.object(providers, "installation"),
    ):
        ort.install(*arguments, **options)


install_for_a_moment.__func__ = ort.install  # what the sweep counts it as


def session_calls(graph, device):
    model = onnx.parser.parse_model(ONNX.replace("float[] scale", "float scale")).SerializeToString()
    session, options, run_options = (
        ort.InferenceSession(model, None, [device]),
        ort.SessionOptions(),
        ort.RunOptions(),
    )
    run_options.add_run_config_entry("key", "value")
    make, binding, x = ort.OrtValue, session.io_binding(), small_feeds()["x"]
    y = np.empty_like(x)
    values = {"x": make.ortvalue_from_numpy(x), "scale": make.ortvalue_from_numpy(np.array(2, np.float32))}
    for name, value in values.items():
        binding.bind_ortvalue_input(name, value)
    binding.bind_output("y")

    def run_bound(_):
        session.run_with_iobinding(binding)
        return binding.copy_outputs_to_cpu(), y

    def run_with_options(_):
        return ort.InferenceSession(model, options, [device]).run(None, values)

    # A wrong address, type or shape is the caller's broken promise.
    def at(array):
        return {"element_type": np.float32, "shape": array.shape, "buffer_ptr": array.ctypes.data}

    return [
        use(install_for_a_moment, device, fallback=False, precision="float16"),
        use(session.set_providers, [device], [{}]),
        use(session.run_with_ort_values, ["y"], values, run_options),
        use(session.run_async, ["y"], values, lambda *outcome: None, None, run_options),
        use(session.run_with_iobinding, binding, run_options),
        use(ort.IOBinding, session),
        use(binding.bind_cpu_input, "x", x).then(run_bound),
        use(binding.bind_ortvalue_input, "x", values["x"]).then(run_bound),
        use(binding.bind_ortvalue_output, "y", make.ortvalue_from_numpy(y)).then(run_bound),
        use(partial(binding.bind_input, **at(x)), "x", "cpu", 0).then(run_bound),
        use(partial(binding.bind_output, **at(y)), "y", "cpu", 0).then(run_bound),
        use(make, mg.TensorData(x), "cpu"),
        use(make.ortvalue_from_numpy, x, "cpu", 0),
        use(make.ortvalue_from_numpy_with_onnx_type, x, onnx.TensorProto.INT32),
        use(make.ortvalue_from_shape_and_type, (2, 3), np.float32, "cpu", 0),
        use(make.from_dlpack, x),
        use(values["x"].update_inplace, 2 * x),
        use(options.add_free_dimension_override_by_name, "n", 3).then(run_with_options),
        use(options.add_free_dimension_override_by_denotation, "DATA_BATCH", 3).then(run_with_options),
        use(options.add_initializer, "bias", values["scale"]).then(run_with_options),
        use(options.add_external_initializers, ["bias"], [values["scale"]]).then(run_with_options),
        use(options.add_external_initializers_from_files_in_memory, ["w"], [b"ab"], [2]).then(
            run_with_options
        ),
        use(options.register_custom_ops_library, "custom.so"),
        use(run_options.add_run_config_entry, "key", "value"),
        use(run_options.get_run_config_entry, "key"),
        use(ort.set_default_logger_severity, 3),
    ]


def builder_calls(graph, device):
    """Apart from the rest, so that a short sweep seldom waits for coremltools to be imported."""
    return [use(coreml.from_program, mil_program(), function="main")]


# Each with its share of the uses.
AREAS = {
    data_calls: 100,
    building_calls: 100,
    running_calls: 80,
    metal_calls: 40,
    importing_calls: 60,
    session_calls: 40,
    builder_calls: 1,
}


def areas_on(device):
    """Converting a coremltools program involves no device, so it is swept with the CPU alone."""
    return {area: share for area, share in AREAS.items() if area is not builder_calls or device == "cpu"}
