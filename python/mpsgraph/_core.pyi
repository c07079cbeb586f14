import builtins
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from types import EllipsisType
from typing import Any, SupportsIndex, TypeAlias, TypeVar, final, overload

import numpy as np
from numpy.typing import NDArray

# Errors

class Error(Exception):
    """The base of every error that mpsgraph raises."""

class ShapeError(Error, ValueError):
    """A shape, an axis or a layout does not fit."""

class DTypeError(Error, TypeError):
    """A dtype or the Python type of an argument does not fit, or an option is unknown."""

class BoundsError(Error, IndexError):
    """An index or a view is out of range. Every device checks indices."""

class FormatError(Error, ValueError):
    """A file or text is missing, damaged or of an unknown kind."""

class UnsupportedError(Error, NotImplementedError):
    """The importer or the device cannot do this. The message lists all that it lacks for the model."""

class OutOfMemoryError(Error, MemoryError):
    """Memory could not be allocated."""

class DeviceError(Error, RuntimeError):
    """A device is absent or has failed."""

class CopyError(Error, ValueError):
    """A copy was forbidden, but is needed."""

class ExchangeError(Error, BufferError):
    """Memory cannot be shared in the way that was asked for."""

# Dtypes. In this file `bool` is the dtype; Python's is `builtins.bool`.

@final
class DType:
    """The type of a tensor's elements. NumPy takes one wherever it takes a dtype of its own."""

    @property
    def name(self) -> str:
        """The name as NumPy spells it, such as `float32`. `str(dtype)` gives MLIR's, such as `f32`."""
    @property
    def itemsize(self) -> int:
        """The bytes in one element."""
    @property
    def dtype(self) -> np.dtype[Any]:
        """The NumPy dtype. For bfloat16 it comes from `ml_dtypes`."""

_DTypeLike: TypeAlias = DType | np.dtype[Any] | type | str

bool: DType
int8: DType
int16: DType
int32: DType
int64: DType
uint8: DType
uint16: DType
uint32: DType
uint64: DType
float16: DType
bfloat16: DType
float32: DType
float64: DType

def dtype(dtype: _DTypeLike, /) -> DType:
    """The `DType` for a NumPy dtype, a name such as `float32`, or an MLIR name such as `f32`."""

# Devices

_DeviceLike: TypeAlias = Device | str | None

@final
class Device:
    """A place to run: `metal`, `cuda`, `cuda:1` or `cpu`. None stands for the default device.

    If this machine lacks the device, a `DeviceError` says why.
    """

    def __init__(self, name: _DeviceLike) -> None: ...
    @property
    def name(self) -> str:
        """The name that selects this device. A device compares equal to its name."""
    @property
    def description(self) -> str:
        """The hardware, in words."""
    def command_buffer(self, metal4: builtins.bool = False) -> CommandBuffer:
        """A new `CommandBuffer`.

        With `metal4` it takes reshapes only, and needs macOS 27 and a Metal 4 GPU. Devices other than Metal
        ignore the flag.
        """

def devices() -> list[Device]:
    """The devices of this machine, best first."""

def default_device() -> Device:
    """The device that `MPSGRAPH_DEVICE` names, or else the best one."""

def stats() -> dict[str, int]:
    """A dict of counters for the whole process.

    - `bytes_copied`: the bytes of all counted copies since it started.
    - `bytes_allocated`: the bytes in live buffers.
    - `bytes_pooled`: the freed host memory that is kept for reuse.
    - `compilations`: how often it has called a GPU's compiler (MPSGraph's, Metal's or NVRTC).
    - `small_feed_bytes`: the bytes of feeds under one page that Metal has copied in place of sharing them.
    """

# Data

_Ints: TypeAlias = SupportsIndex | Sequence[SupportsIndex]
_Index: TypeAlias = SupportsIndex | slice | EllipsisType | None

@final
class Buffer:
    """A run of bytes on a device. A new one is zeroed; on Metal it is a shared `MTLBuffer`."""

    def __init__(self, nbytes: int, device: _DeviceLike = None) -> None: ...
    @staticmethod
    def wrap(obj: object, device: _DeviceLike = None) -> Buffer:
        """Borrows an object's contiguous memory, and keeps the object alive. It never copies."""
    @staticmethod
    def from_address(
        ptr: int, nbytes: int, *, owner: object, readonly: builtins.bool = False, device: _DeviceLike = None
    ) -> Buffer:
        """Borrows the host memory at an address, and keeps `owner` alive. It never copies."""
    @property
    def nbytes(self) -> int:
        """The size in bytes, which `len(buffer)` gives too."""
    @property
    def device(self) -> Device:
        """The device that holds the memory."""
    @property
    def host_visible(self) -> builtins.bool:
        """Whether the CPU can read the memory where it is, as `memoryview(buffer)` needs."""
    @property
    def readonly(self) -> builtins.bool:
        """Whether writing is forbidden, through every view and export."""
    def __len__(self) -> int: ...
    def __buffer__(self, flags: int, /) -> memoryview: ...

@final
class TensorData:
    """A strided view of a `Buffer`, made from a NumPy array, DLPack, the buffer protocol or lists.

    It borrows the memory if it can, and otherwise copies. `copy=True` always copies, and `copy=False` raises
    instead of copying.
    """

    def __new__(
        cls,
        obj: object,
        dtype: _DTypeLike | None = None,
        *,
        device: _DeviceLike = None,
        copy: builtins.bool | None = None,
    ) -> TensorData: ...
    @staticmethod
    def empty(shape: _Ints, dtype: _DTypeLike, device: _DeviceLike = None) -> TensorData:
        """A new dense tensor whose elements are not initialised."""
    @staticmethod
    def zeros(shape: _Ints, dtype: _DTypeLike, device: _DeviceLike = None) -> TensorData:
        """A new dense tensor of zeros."""
    @staticmethod
    def from_bytes(data: object, shape: _Ints, dtype: _DTypeLike, device: _DeviceLike = None) -> TensorData:
        """A new tensor that holds a copy of row-major bytes."""
    @staticmethod
    def from_buffer(
        buffer: object,
        shape: _Ints,
        dtype: _DTypeLike,
        *,
        offset: int = 0,
        row_bytes: int | None = None,
        strides: _Ints | None = None,
    ) -> TensorData:
        """A view of a buffer. `offset` and `strides` are in bytes; `row_bytes` is the stride of axis -2."""
    @staticmethod
    def from_matrix(
        buffer: object,
        rows: int,
        columns: int,
        dtype: _DTypeLike,
        *,
        row_bytes: int | None = None,
        matrices: int = 1,
        matrix_bytes: int | None = None,
        rank: int | None = None,
    ) -> TensorData:
        """A view of a buffer that is laid out as an `MPSMatrix`.

        Several `matrices` make a leading axis. A higher `rank` adds leading axes of extent 1.
        """
    @staticmethod
    def from_vector(
        buffer: object,
        length: int,
        dtype: _DTypeLike,
        *,
        vectors: int = 1,
        vector_bytes: int | None = None,
        rank: int | None = None,
    ) -> TensorData:
        """A view of a buffer that is laid out as an `MPSVector`.

        Several `vectors` make a leading axis. A higher `rank` adds leading axes of extent 1.
        """
    @staticmethod
    def from_images(images: Iterable[Any], dtype: _DTypeLike = ..., device: _DeviceLike = None) -> TensorData:
        """Copies HWC arrays or Pillow images into one NHWC batch.

        `dtype` is float32 by default. When it is a float, uint8 and uint16 pixels are scaled to run from 0 to
        1.
        """
    @property
    def shape(self) -> tuple[int, ...]:
        """The extent of each axis."""
    @property
    def strides(self) -> tuple[int, ...]:
        """The distance between neighbours along each axis, in bytes."""
    @property
    def offset(self) -> int:
        """Where the first element lies in `buffer`, in bytes."""
    @property
    def dtype(self) -> DType:
        """The type of the elements."""
    @property
    def device(self) -> Device:
        """The device that holds the memory."""
    @property
    def buffer(self) -> Buffer:
        """The `Buffer` that this is a view of."""
    @property
    def ndim(self) -> int:
        """The number of axes."""
    @property
    def size(self) -> int:
        """The number of elements."""
    @property
    def nbytes(self) -> int:
        """The bytes in all the elements, without padding."""
    def numpy(self) -> NDArray[Any]:
        """Waits for pending writes, then gives a NumPy view if the CPU can see the memory, else a copy."""
    def item(self) -> Any:
        """The only element, as a Python scalar."""
    def tolist(self) -> Any:
        """The elements, as nested lists."""
    def to(self, device: _DeviceLike) -> TensorData:
        """The tensor on a device: a view if that device can address the memory, else a copy."""
    def transpose(self, axes: _Ints | None = None) -> TensorData:
        """A view with the axes in this order, or by default reversed."""
    def reshape(self, shape: _Ints, copy: builtins.bool | None = None) -> TensorData:
        """A view if strides can express the shape, else a copy. One extent may be -1.

        `copy=True` always copies, and `copy=False` raises instead of copying.
        """
    def __getitem__(self, key: _Index | tuple[_Index, ...], /) -> TensorData:
        """A view that is chosen by integers, slices, `...` and None, as in NumPy."""
    def __len__(self) -> int: ...
    def __iter__(self) -> Iterator[TensorData]: ...
    def __bool__(self) -> builtins.bool: ...
    def __int__(self) -> int: ...
    def __float__(self) -> float: ...
    def __buffer__(self, flags: int, /) -> memoryview: ...
    def __array__(self, dtype: Any = None, copy: builtins.bool | None = None) -> NDArray[Any]: ...
    def _dlpack_at_once(self) -> Any: ...
    def __dlpack_device__(self) -> tuple[int, int]: ...
    def __dlpack__(
        self,
        *,
        stream: Any = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: builtins.bool | None = None,
    ) -> Any: ...

def from_dlpack(obj: object, *, device: _DeviceLike = None, copy: builtins.bool | None = None) -> TensorData:
    """A `TensorData` that shares the memory of another library's tensor. The options are `TensorData`'s."""

def map_file(path: str | bytes | os.PathLike[str], /) -> Buffer: ...
def release_pages(buffer: Buffer, offset: int, size: int, /) -> None: ...
def count_copy(nbytes: int, /) -> None: ...
def through_native_images(pixels: TensorData, device: Device, /) -> TensorData | None: ...

# Command buffers

_Out = TypeVar("_Out")

@final
class ComputeEncoder:
    """Takes the reshapes of an `NDArrayIdentity` for its command buffer, until that is committed."""

@final
class CommandBuffer:
    """Runs and reshapes that go to a device together, and run in order once they are committed.

    `Device.command_buffer` makes one. At the end of a `with` block it commits and waits; an exception inside
    the block discards the work.
    """

    @property
    def device(self) -> Device:
        """The device that runs the work."""
    def compute_encoder(self) -> ComputeEncoder:
        """A `ComputeEncoder`, to pass to `NDArrayIdentity.reshape` as `encoder`."""
    def commit(self) -> None:
        """Starts the work. Its errors come from `wait`."""
    def wait(self) -> None:
        """Waits for committed work, and raises its first error."""
    def __enter__(self) -> CommandBuffer: ...
    def __exit__(self, error_type: object, error: object, traceback: object, /) -> None: ...

@final
class NDArrayIdentity:
    """Reshapes as Apple's `MPSNDArrayIdentity` does, on any device."""

    def __init__(self, device: _DeviceLike = None) -> None: ...
    @property
    def device(self) -> Device:
        """The device that reshapes."""
    @overload
    def reshape(
        self,
        source: object,
        shape: _Ints | None = None,
        *,
        dimension_sizes: _Ints | None = None,
        command_buffer: CommandBuffer | None = None,
        encoder: ComputeEncoder | None = None,
        out: None = None,
    ) -> TensorData | None:
        """Gives `source` another shape. `dimension_sizes` is the shape with its innermost axis first.

        Without `out` it never copies: the result is a view if the source is C-contiguous or only axes of
        extent 1 change, and otherwise None.

        With `out` it copies into that, and returns it. `out` may have any strides, but may not overlap the
        source. The copy is added to the command buffer or encoder if there is one, and is otherwise made at
        once.
        """
    @overload
    def reshape(
        self,
        source: object,
        shape: _Ints | None = None,
        *,
        dimension_sizes: _Ints | None = None,
        command_buffer: CommandBuffer | None = None,
        encoder: ComputeEncoder | None = None,
        out: _Out,
    ) -> _Out: ...

# Graphs. Values are ids, and a symbolic dimension is (factor, term).

@final
class Graph:
    def shape(self, value: int, /) -> tuple[int | str | None, ...]: ...
    def dtype(self, value: int, /) -> DType: ...
    def dims(self, value: int, /) -> list[int | tuple[int, int]]: ...
    def known_elements(self, value: int, /) -> list[int | tuple[int, int] | None] | None: ...
    def constant(self, value: int, /) -> NDArray[Any] | None: ...
    def inputs(self) -> dict[str, int]: ...
    def outputs(self) -> dict[str, int]: ...
    def node_count(self) -> int: ...
    def add_constant(self, data: object, dtype: _DTypeLike | None, /) -> int: ...
    def import_value(self, source: Graph, value: int, /) -> int: ...

def build(
    graph: object, function: str, shown_name: str, source: bytes, arguments: tuple[object, ...], /
) -> Any: ...
def promote_types(a: _DTypeLike, b: _DTypeLike, /) -> DType: ...
def block_formats() -> dict[str, tuple[int, int]]:
    """The elements and the bytes in one unit of each packed format."""

def op_table() -> list[tuple[str, str, str, list[str], str]]: ...

# Metal

_PackageOrder = list[tuple[str, tuple[int, ...], str]]

def metal_adopt(
    addresses: list[int], rank: int | None, may_copy: builtins.bool, readonly: builtins.bool, owner: object, /
) -> tuple[str, TensorData]: ...
def metal_object(data: object, kind: str, /) -> tuple[int, object, builtins.bool, int]: ...
def metal_write_package(
    exe: Executable, shapes: list[_Ints], path: bytes, /
) -> tuple[_PackageOrder, _PackageOrder]: ...
def metal_run_package(
    path: bytes, inputs: list[TensorData], outputs: list[TensorData], /, runs: int = 1
) -> list[float]: ...
def metal_trim() -> None: ...

# Formats

def decode_text(data: bytes, /) -> bytes: ...
def dump_graph(graph: Graph, elide_constants: builtins.bool, /) -> str: ...
def run_pass(text: str, name: str, /) -> str: ...
def parse_graph(text: bytes, /) -> Graph: ...
def graph_to_dot(graph: Graph, /) -> str: ...
def save_graph(graph: Graph, path: bytes, /) -> None: ...
def save_coreml(
    graph: Graph, path: bytes, shapes: dict[str, list[list[tuple[int, int, int]]]], precision: object, /
) -> None: ...
def replace_file(path: bytes, data: bytes, /) -> None: ...
def load_graph(path: bytes, mmap: builtins.bool, /) -> Graph: ...
def graph_to_bytes(graph: Graph, /) -> bytes: ...
def graph_from_bytes(data: bytes, /) -> Graph: ...
def graph_nodes(graph: Graph, /) -> list[tuple[str, bytes, list[int], list[int]]]: ...
def constant_bytes(graph: Graph, /) -> int: ...

class Started: ...

class Executable:
    def __init__(
        self,
        graph: Graph,
        outputs: dict[str, int],
        structure: int,
        options: dict[str, Any],
        convert: object,
        /,
    ) -> None: ...
    @property
    def device(self) -> Device:
        """The device that it was compiled for."""
    def run(self, feeds: Mapping[str, Any], out: Mapping[str, Any] | None = None) -> dict[str, TensorData]:
        """Runs on a dict of arrays, and returns a dict of finished `TensorData`.

        `out` maps the names of any outputs to arrays that receive them.
        """
    def encode(
        self, command_buffer: CommandBuffer, feeds: Mapping[str, Any], out: Mapping[str, Any] | None = None
    ) -> dict[str, TensorData]:
        """Adds a run to a command buffer, and returns its results as `run` does.

        They can be fed to later work at once, and read after the commit. The feeds and `out` are borrowed
        until the work ends.
        """
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Runs on inputs by position or by name. Returns a tensor, a list or a dict, as was compiled."""
    def _start(
        self,
        feeds: Mapping[str, Any],
        out: Mapping[str, Any] | None,
        should_stop: Callable[[], builtins.bool] | None,
        /,
    ) -> Started: ...
    def _has_loop(self) -> builtins.bool: ...
    def _unfinished(self, started: Started, /) -> dict[str, TensorData]: ...
    def _finish(self, started: Started, /) -> dict[str, TensorData]: ...
    def _plan(self, feeds: Mapping[str, Any], /) -> list[tuple[str, str]]: ...
    def _profile(self, feeds: Mapping[str, Any], /) -> list[tuple[str, bytes, float]]: ...
    def _warm_up(self, shapes: list[Any], /) -> None: ...
    def _dump(self, feeds: Mapping[str, Any] | None, /) -> bytes: ...
    def _evaluate(self, feeds: Mapping[str, Any], /) -> dict[str, TensorData]: ...
    def _graph(self) -> Graph: ...
    def _cache_info(self) -> tuple[int, int, int, int]: ...
    def _close(self) -> None: ...

class WordPieces:
    def __init__(
        self,
        first: dict[str, int],
        later: dict[str, int],
        added: dict[str, int],
        longest_word: int,
        lowers: builtins.bool,
        /,
    ) -> None: ...
    def encode(
        self,
        texts: Sequence[str],
        opening: list[int],
        room: int,
        closing: list[int],
        ask: Callable[[list[str]], list[list[int]]],
        /,
    ) -> tuple[bytes, bytes]: ...

def fit_into_rows(sizes: list[int], widths: list[int], /) -> tuple[list[int], list[int]]: ...
def count_ctrl_c() -> int: ...
def set_package_folders(folders: list[bytes], /) -> None: ...
def compile_cuda_model(graph: Graph, architecture: int, /) -> str: ...
