"""Calls every function of the C API with each argument null or wrong in turn. None may end the process."""

import ctypes
import re
from ctypes import byref, c_bool, c_char_p, c_double, c_int32, c_int64, c_size_t, c_void_p
from pathlib import Path

import pytest

import mpsgraph as mg
from generators import c_functions

INCLUDE = Path(__file__).parents[2] / "csrc/include/mpsgraph"
HEADER = "".join((INCLUDE / name).read_text() for name in ("mpsgraph_c.h", "mpsgraph_c_functions.h"))
PROTOTYPES = {
    name: [" ".join(parameter.split()).rpartition(" ")[::2] for parameter in parameters.split(",")]
    for name, parameters in re.findall(r"^mpsg_status (\w+)\(([^;]*)\);", HEADER, re.MULTILINE)
}
HANDLES = ("graph", "tensor", "data", "executable", "run", "region")
FLOAT32, TENSOR, INT = 12, 1, 3


class Operand(ctypes.Structure):
    _fields_ = [("kind", c_int32), ("tensor", c_void_p), ("real", c_double), ("integer", c_int64)]


@pytest.fixture(scope="module")
def library():
    # The extension's own, which is the stand-in's where that is in use.
    library = ctypes.CDLL(mg._core.__file__)
    library.mpsg_last_error.restype = c_char_p
    return library


@pytest.fixture
def handles(library, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    graph, tensor, data, executable, run = (c_void_p() for _ in range(5))
    one, name = c_size_t(1), c_char_p(b"x")
    assert not any(
        [
            library.mpsg_graph_new(byref(graph)),
            library.mpsg_placeholder(graph, (c_int64 * 2)(2, 0), one, FLOAT32, name, byref(tensor)),
            library.mpsg_graph_set_outputs(graph, (c_void_p * 2)(ctypes.cast(name, c_void_p), tensor), one),
            library.mpsg_data_zeros((c_int64 * 1)(2), one, FLOAT32, b"cpu", byref(data)),
            library.mpsg_compile(graph, None, byref(executable)),
            library.mpsg_executable_submit(
                executable, (c_void_p * 2)(None, data), one, None, c_size_t(0), byref(run)
            ),
        ]
    )
    yield {"graph": graph, "tensor": tensor, "data": data, "executable": executable, "run": run}
    for handle in (run, executable, data, graph):
        library.mpsg_free(handle)


def candidates(type_, handles):
    """A harmless value of a type, then those that are wrong or extreme."""
    kind = re.fullmatch(r"(?:const )?mpsg_(\w+)\*", type_)
    if kind and kind[1] in HANDLES:
        others = [handle for name, handle in handles.items() if name != kind[1]]
        return [handles.get(kind[1]), None, c_void_p(8), others[0]]
    if type_ == "mpsg_operand":
        numbers = [Operand(INT, integer=number) for number in (1, -1, 2**63 - 1, -(2**63))]
        return [Operand(TENSOR, handles["tensor"]), Operand(), Operand(99), Operand(TENSOR), *numbers]
    if type_ == "mpsg_tensor* const*":
        return [(c_void_p * 1)(handles["tensor"]), None, (c_void_p * 1)()]
    if type_ == "const mpsg_operand*":
        return [
            *(byref(Operand(INT, integer=number)) for number in (1, -7, 2**63 - 1)),
            None,
            byref(Operand(99)),
        ]
    if type_ == "const int64_t*":
        return [*(byref(c_int64(number)) for number in (0, -7, 2**63 - 1, -(2**63))), None]
    if type_ == "const char*":
        return [b"cpu", None, b"", b"\xff\xfe"]
    # A buffer object or a function can only be checked for null.
    if type_ in ("void*", "const void*", "mpsg_callback"):
        return [None]
    if type_.endswith("*"):
        return [ctypes.create_string_buffer(128), None]
    return {
        "bool": [c_bool(False), c_bool(True)],
        "double": [c_double(1), c_double(float("nan"))],
        "int64_t": [c_int64(number) for number in (0, -7, 2**63 - 1, -(2**63))],
        "size_t": [c_size_t(1), c_size_t(0), c_size_t(-1)],
        "mpsg_dtype": [c_int32(number) for number in (FLOAT32, 0, 14, -1)],
    }[type_]


def test_every_public_function_has_a_prototype():
    public = {name for name in (*dir(mg), *dir(mg.nn)) if not name.startswith("_")}
    functions = c_functions.public_functions()
    assert {c_functions.c_name(function) for function in functions} <= PROTOTYPES.keys()
    assert len({function.name for function in functions} & public) > 130


@pytest.mark.parametrize("name", PROTOTYPES)
def test_a_wrong_argument_gives_a_status_and_a_message(library, handles, name):
    parameters = PROTOTYPES[name]
    places = [
        (i, j) for i, (type_, _) in enumerate(parameters) for j in range(len(candidates(type_, handles)))
    ]
    for i, j in places:
        arguments = [candidates(type_, handles)[j * (k == i)] for k, (type_, _) in enumerate(parameters)]
        status = getattr(library, name)(*arguments)
        assert 0 <= status <= 8
        assert status == 0 or re.fullmatch(rb"%s: .+" % name.encode(), library.mpsg_last_error(), re.DOTALL)
        is_handle = re.fullmatch(rf"(?:const )?mpsg_(?:{'|'.join(HANDLES)})\*", parameters[i][0])
        is_result = parameters[i][1] in ("result", "results") and arguments[i] is None
        assert status != 0 or not (is_result or (is_handle and j >= 2)), parameters[i]
