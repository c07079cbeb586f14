"""A malformed use ends in a result, an `mg.Error` or a `TypeError`: never a signal, a hang or an abort."""

import enum
import functools
import inspect
import subprocess
import sys
from pathlib import Path

import pytest
from misuse import usable_cases
from misuse_calls import AREAS, areas_on, metal_calls, small_graph
from op_cases.case import SMALL, Recorder

import mpsgraph as mg
from mpsgraph import coreml, onnx

# These take no argument that could be wrong. `misuse_the_order` calls those with an effect at wrong times.
WITHOUT_ARGUMENTS = {
    "CommandBuffer.commit", "CommandBuffer.compute_encoder", "CommandBuffer.wait", "Executable.cache_info",
    "Executable.close", "Graph", "Graph.dump", "Graph.to_dot", "Handle.pyobjc", "InferenceSession.get_inputs",
    "InferenceSession.get_modelmeta", "InferenceSession.get_outputs",
    "InferenceSession.get_overridable_initializers", "InferenceSession.get_providers",
    "InferenceSession.get_session_options", "SessionOptions", "TensorData.item", "TensorData.numpy",
    "TensorData.tolist", "default_device", "devices", "get_available_providers", "get_device", "stats",
    "trim",
}  # fmt: skip
# The same in ONNX Runtime's interface, with those that ignore their arguments.
WITHOUT_ARGUMENTS |= {
    "IOBinding.clear_binding_inputs", "IOBinding.clear_binding_outputs", "IOBinding.copy_outputs_to_cpu",
    "IOBinding.get_outputs", "IOBinding.synchronize_inputs", "IOBinding.synchronize_outputs",
    "InferenceSession.disable_fallback", "InferenceSession.enable_fallback", "InferenceSession.end_profiling",
    "InferenceSession.get_profiling_start_time_ns", "InferenceSession.get_provider_options",
    "InferenceSession.io_binding", "OrtValue.data_ptr", "OrtValue.data_type", "OrtValue.device_name",
    "OrtValue.element_type", "OrtValue.has_value", "OrtValue.is_sparse_tensor", "OrtValue.is_tensor",
    "OrtValue.is_tensor_sequence", "OrtValue.numpy", "OrtValue.shape", "OrtValue.tensor_size_in_bytes",
    "RunOptions", "SessionOptions.has_providers", "disable_telemetry_events", "enable_telemetry_events",
    "get_all_providers", "get_build_info", "get_version_string", "preload_dlls",
    "set_default_logger_verbosity", "set_global_thread_pool_sizes", "set_seed", "ModelMetadata", "NodeArg",
}  # fmt: skip
MADE_BY_THE_LIBRARY = {"Backend", "BackendRep", "CommandBuffer", "ComputeEncoder", "DType", "Handle"}


SLOW_USES = [pytest.param(first, first + 485, marks=pytest.mark.slow) for first in range(300, 10_000, 485)]


@pytest.mark.parametrize(("first", "end"), [(0, 300), *SLOW_USES])
def test_malformed_uses(first, end, device, tmp_path):
    command = [sys.executable, Path(__file__).with_name("misuse.py"), device, str(first), str(end)]
    finished = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert finished.returncode == 0, finished.stdout[-4000:] + finished.stderr[-4000:]


def public_callables():
    for module in (mg, mg.nn, mg.metal, coreml, onnx, onnx.backend):
        for name in module.__all__:
            value = getattr(module, name)
            if not callable(value) or (inspect.isclass(value) and issubclass(value, Exception | enum.Enum)):
                continue
            yield name, value
            for member, method in inspect.getmembers(value, callable) if inspect.isclass(value) else ():
                if not member.startswith("_"):
                    yield f"{name}.{member}", method


def unbound(function):
    function = function.func if isinstance(function, functools.partial) else function
    return getattr(function, "__func__", function)


def test_every_public_name_is_swept(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    swept = [call.function for area in AREAS for call in area(small_graph(), "cpu")]
    for case in usable_cases():
        namespace = Recorder(mg.nn if case.is_layer else mg)
        case.build(mg.Graph(), case.sample(SMALL, case.dtypes[0]), False, namespace)
        swept += [getattr(namespace.module, name) for name in namespace.used]
    targets = [unbound(function) for function in swept]
    missed = {name for name, value in public_callables() if not any(unbound(value) is t for t in targets)}
    assert missed == WITHOUT_ARGUMENTS | MADE_BY_THE_LIBRARY


def test_the_calls_are_valid_until_they_are_spoiled(device, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for area in areas_on(device):
        for position in range(len(area(small_graph(), device))):
            call = area(small_graph(), device)[position]
            try:
                call.finish(call.function(*call.arguments, **call.keywords))
            except mg.Error:
                if area is not metal_calls or device == "metal":
                    raise
