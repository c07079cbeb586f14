"""The runtimes that `compare.py` times.

Each is a function that imports its library and returns a loader, so that imports stay out of the timings.
A loader takes a `Job` and returns a function from feeds to the model's first output.
"""

import atexit
import functools
import importlib.metadata
import importlib.util
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from suite import Feeds, Row

Runner = Callable[[Feeds], np.ndarray]


@dataclass(frozen=True)
class Job:
    row: Row
    onnx: Path
    threads: int
    precision: str | None = None

    @functools.cached_property
    def feeds(self) -> Feeds:
        return self.row.feeds()


Loader = Callable[[Job], Runner]


def mpsgraph(device: str) -> Loader:
    import mpsgraph as mg

    # Loading a model would import it inside the timing.
    importlib.import_module("mpsgraph.onnx")

    def load(job: Job) -> Runner:
        exe = mg.compile(job.onnx, device=device, threads=job.threads, precision=job.precision)
        name = next(iter(exe.outputs))
        return lambda feeds: np.asarray(exe.run(feeds)[name])

    return load


def onnxruntime(provider: str) -> Loader:
    import onnxruntime as ort

    def load(job: Job) -> Runner:
        options = ort.SessionOptions()
        options.intra_op_num_threads = job.threads
        # Fixed shapes are its best case.
        options.add_free_dimension_override_by_name("batch", job.row.batch)
        if job.row.takes_tokens and not job.row.tries_new_lengths:
            options.add_free_dimension_override_by_name("length", job.row.shape[0])
        session = ort.InferenceSession(job.onnx, options, providers=[provider])
        return lambda feeds: np.asarray(session.run(None, feeds)[0])

    return load


def openvino(device: str) -> Loader:
    if importlib.util.find_spec("openvino_telemetry"):
        raise RuntimeError("importing OpenVINO would send usage data: pip uninstall openvino-telemetry")
    import openvino as ov

    def load(job: Job) -> Runner:
        # Its default is bfloat16 on processors that have it.
        precision = "bf16" if job.precision else "f32"
        options = {"INFERENCE_NUM_THREADS": job.threads, "INFERENCE_PRECISION_HINT": precision}
        core = ov.Core()
        model = core.read_model(job.onnx)
        # Fixed shapes are its best case.
        model.reshape({name: list(feed.shape) for name, feed in job.feeds.items()})
        request = core.compile_model(model, device, options).create_infer_request()
        return lambda feeds: np.asarray(request.infer(feeds, share_inputs=True, share_outputs=True)[0])

    return load


def pytorch(device: str) -> Loader:
    import torch

    importlib.import_module("architectures")

    def load(job: Job) -> Runner:
        torch.set_num_threads(job.threads)
        torch.set_grad_enabled(False)
        model = job.row.module().to(device)

        def run(feeds: Feeds) -> np.ndarray:
            result = model(*(torch.from_numpy(x).to(device) for x in feeds.values()))
            return (result[0] if isinstance(result, tuple) else result).cpu().numpy()

        return run

    return load


def mlx(device: str) -> Loader:
    import mlx.core as mx
    from onnx_on_mlx import compile_model

    mx.set_default_device(getattr(mx, device))
    return lambda job: compile_model(job.onnx)


def coreml(compute_units: str) -> Loader:
    import coremltools as ct
    import torch

    def load(job: Job) -> Runner:
        def narrow(feeds: Feeds) -> list[np.ndarray]:
            return [feed.astype(np.int32) if feed.dtype == np.int64 else feed for feed in feeds.values()]

        program = torch.export.export(job.row.module(), tuple(map(torch.from_numpy, narrow(job.feeds))))
        model = ct.convert(
            program.run_decompositions({}),
            compute_precision=ct.precision.FLOAT32,
            compute_units=ct.ComputeUnit[compute_units],
        )
        names = list(model.input_description)
        output = next(iter(model.output_description))
        return lambda feeds: np.asarray(model.predict(dict(zip(names, narrow(feeds), strict=True)))[output])

    return load


def bare_mpsgraph(device: str) -> Loader:
    """Our own MPSGraph program, run with nothing around it, so the gap to "metal" is our runtime's cost."""
    import Metal
    import MetalPerformanceShaders as mps
    import MetalPerformanceShadersGraph as graph
    from Foundation import NSURL

    import mpsgraph as mg
    from mpsgraph.metal import export_package

    gpu = Metal.MTLCreateSystemDefaultDevice()
    queue = gpu.newCommandQueue()

    def allocate(name: str, shape: list[int], dtype: str) -> tuple[np.ndarray, Any]:
        size = int(np.prod(shape)) * np.dtype(dtype).itemsize
        buffer = gpu.newBufferWithLength_options_(size, Metal.MTLResourceStorageModeShared)
        data_type = getattr(mps, f"MPSDataType{dtype.capitalize()}")
        data = graph.MPSGraphTensorData.alloc().initWithMTLBuffer_shape_dataType_(buffer, shape, data_type)
        return np.frombuffer(buffer.contents().as_buffer(size), dtype).reshape(shape), data

    def load(job: Job) -> Runner:
        exe = mg.compile(job.onnx, device=device)
        output = next(iter(exe.outputs))
        folder = tempfile.TemporaryDirectory()
        atexit.register(folder.cleanup)
        path = f"{folder.name}/model.mpsgraphpackage"
        signature = export_package(exe, {name: feed.shape for name, feed in job.feeds.items()}, path)
        program = graph.MPSGraphExecutable.alloc().initWithMPSGraphPackageAtURL_compilationDescriptor_(
            NSURL.fileURLWithPath_(path), None
        )
        inputs, outputs = (
            {e["name"]: allocate(**e) for e in signature[side]} for side in ("inputs", "outputs")
        )
        bound = [[data for _, data in side.values()] for side in (inputs, outputs)]

        def run(feeds: Feeds) -> np.ndarray:
            for name, (view, _) in inputs.items():
                view[...] = feeds[name]
            program.runWithMTLCommandQueue_inputsArray_resultsArray_executionDescriptor_(queue, *bound, None)
            return outputs[output][0]

        return run

    return load


@dataclass(frozen=True)
class Engine:
    title: str
    package: str
    start: Callable[[str], Loader]
    target: str
    on_cpu: bool = True  # the others need a Mac
    needs_torch_model: bool = False
    takes_new_shapes: bool = True
    takes_precision: bool = False

    @property
    def is_installed(self) -> bool:
        packages = [self.package, "transformers"] if self.needs_torch_model else [self.package]
        return (self.on_cpu or sys.platform == "darwin") and all(map(importlib.util.find_spec, packages))

    @functools.cached_property
    def label(self) -> str:
        distributions = importlib.metadata.packages_distributions().get(self.package)
        if self.package == "mpsgraph" or not distributions:
            return self.title
        return f"{self.title} {importlib.metadata.version(distributions[0])}"


ENGINES = {
    "cpu": Engine("mpsgraph", "mpsgraph", mpsgraph, "cpu", takes_precision=True),
    "onnxruntime": Engine("ONNX Runtime", "onnxruntime", onnxruntime, "CPUExecutionProvider"),
    "openvino": Engine("OpenVINO", "openvino", openvino, "CPU", takes_new_shapes=False, takes_precision=True),
    "pytorch": Engine("PyTorch", "torch", pytorch, "cpu", needs_torch_model=True),
    "metal": Engine("mpsgraph, Metal", "mpsgraph", mpsgraph, "metal", on_cpu=False),
    "pytorch-mps": Engine("PyTorch MPS", "torch", pytorch, "mps", on_cpu=False, needs_torch_model=True),
    "mlx": Engine("MLX", "mlx", mlx, "gpu", on_cpu=False),
    "coreml": Engine(
        "Core ML", "coremltools", coreml, "ALL", on_cpu=False, needs_torch_model=True, takes_new_shapes=False
    ),
    "bare-mpsgraph": Engine(
        "Bare MPSGraph",
        "MetalPerformanceShadersGraph",
        bare_mpsgraph,
        "metal",
        on_cpu=False,
        takes_new_shapes=False,
    ),
}
