"""Metal's kernels at the sizes of real models, on a GPU whose threads really run at once.

NVRTC compiles the source that ships, less its address spaces and attributes. `scripts/gpu metal` runs this.
"""

import ctypes
import functools
import re
from ctypes import byref, c_char_p, c_size_t, c_uint64, c_void_p
from pathlib import Path

import pytest

import mpsgraph as mg
from mpsgraph import _core

from .cases import ALL, assert_agree
from .replay import INCLUDE, call_of, replay

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(
        "cuda" not in [device.name for device in mg.devices()], reason="there is no NVIDIA GPU"
    ),
]
ENTRY = """
struct Pointers {{ char* at[31]; }};
extern "C" __global__ void __launch_bounds__({most}) entry(Pointers pointers) {{
  extern __shared__ __align__(16) char shared[];
  char* const* buffers = pointers.at;
  const unsigned group = blockIdx.x, member = threadIdx.x, members = blockDim.x;
  {call};
}}
"""


@functools.cache
def nvrtc():
    # Compiling a kernel of its own makes the CUDA device find and load the library.
    g = mg.Graph()
    g.outputs = [-g.placeholder((1,), mg.float32)]
    _core.compile_cuda_model(g._native, 80)
    return ctypes.CDLL("libnvrtc.so.13")


def cubin_of(source, architecture):
    most = re.search(r"max_total_threads_per_threadgroup\((\d+)\)", source)[1]
    text, call = call_of(source)
    text = re.sub(r"\b(device|threadgroup|thread|kernel)\b", "", text + ENTRY.format(most=most, call=call))
    text = re.sub(r"\bconstant\b", "const", text)
    text = text.replace(INCLUDE, Path(__file__).with_name("metal_on_cuda.cuh").read_text())
    options = [b"-default-device", b"-std=c++17", b"--fmad=false", b"-w", b"-arch=" + architecture.encode()]
    program, size = c_void_p(), c_size_t()
    assert (
        nvrtc().nvrtcCreateProgram(
            byref(program), f"namespace msl {{\n{text}}}".encode(), b"kernel", 0, None, None
        )
        == 0
    )
    failed = nvrtc().nvrtcCompileProgram(program, len(options), (c_char_p * len(options))(*options))
    wanted = "ProgramLog" if failed else "CUBIN"
    getattr(nvrtc(), f"nvrtcGet{wanted}Size")(program, byref(size))
    result = ctypes.create_string_buffer(size.value)
    getattr(nvrtc(), f"nvrtcGet{wanted}")(program, result)
    assert not failed, result.value.decode()
    return result


@functools.cache
def driver():
    library, context = ctypes.CDLL("libcuda.so.1"), c_void_p()
    assert library.cuInit(0) == library.cuDevicePrimaryCtxRetain(byref(context), 0) == 0
    assert library.cuCtxSetCurrent(context) == 0
    return library


def cuda(name, *arguments):
    status = getattr(driver(), name)(*arguments)
    assert status == 0, f"{name} gave the error {status}"


@functools.cache
def function_of(source):
    major, minor, module, function = ctypes.c_int(), ctypes.c_int(), c_void_p(), c_void_p()
    for number, attribute in [(major, 75), (minor, 76)]:  # the compute capability
        cuda("cuDeviceGetAttribute", byref(number), attribute, 0)
    cuda("cuModuleLoadData", byref(module), cubin_of(source, f"sm_{major.value}{minor.value}"))
    cuda("cuModuleGetFunction", byref(function), module, b"entry")
    return function


def dispatch(source, step, groups, buffers):
    pointers = [c_uint64() for _ in buffers]
    for pointer, buffer in zip(pointers, buffers, strict=True):
        cuda("cuMemAlloc_v2", byref(pointer), c_size_t(buffer.nbytes))
        cuda("cuMemcpyHtoD_v2", pointer, c_void_p(buffer.ctypes.data), c_size_t(buffer.nbytes))
    argument = (c_uint64 * 31)(*pointers)
    arguments = (c_void_p * 1)(ctypes.addressof(argument))
    grid = groups, 1, 1, step["members"], 1, 1
    cuda("cuLaunchKernel", function_of(source), *grid, step["shared_bytes"], None, arguments, None)
    for pointer, buffer in zip(pointers[: len(step["writes"])], buffers, strict=False):
        cuda("cuMemcpyDtoH_v2", c_void_p(buffer.ctypes.data), pointer, c_size_t(buffer.nbytes))
    for pointer in pointers:
        cuda("cuMemFree_v2", pointer)


@pytest.mark.parametrize("case", ALL)
def test_a_kernel_agrees_with_the_cpu_at_full_size_and_with_the_evaluator_at_odd_ones(case, tmp_path_factory):
    for full in (True, False):
        program = ALL[case](full)
        results = replay(program, tmp_path_factory.mktemp("plan"), dispatch)
        assert_agree(results, program.expected(on_evaluator=not full))
