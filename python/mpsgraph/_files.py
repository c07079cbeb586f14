"""Opening model files: telling what one holds from its content, and finding the weights beside it."""

from __future__ import annotations

import importlib.util
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from enum import Enum, auto
from pathlib import Path, PurePosixPath
from typing import BinaryIO

from ._core import Buffer, Error, FormatError, UnsupportedError, decode_text, map_file, replace_file

MIL_START = re.compile(r"\bprogram\s*\(\s*\d+\.\d+\s*\)(?=\s*(?:[\[{]|//|$))")

_HEAD_SIZE = 4096
_MAX_LINKS = 40  # Linux follows no more
_HUB_REPOSITORY_PREFIXES = ("models--", "datasets--", "spaces--")
_EXPORT_FROM_PYTORCH = (
    "a PyTorch checkpoint, not a graph; load it into its module, and give that to mpsgraph.torch.from_module"
)
_PT2 = (
    "a program that torch.export saved; reading one unpickles it, so if you trust the file, use "
    "mpsgraph.torch.from_exported(torch.export.load(path))"
)

_FOREIGN = [
    (rb"version https://git-lfs", "a Git LFS pointer, not the file itself; fetch that with `git lfs pull`"),
    (
        rb"(?i)\s*(<\?xml[^>]*>\s*)?(<!--.*?-->\s*)?<(!doctype\s+html|html|head|body)\b",
        "an HTML page, such as an error or a sign-in page; download the raw file again",
    ),
    (rb"PK\x03\x04.*(/archive_format|/data/(weights|constants|sample_inputs)/|serialized_exported_)", _PT2),
    (rb"PK\x03\x04.*/(data|constants)\.pkl|\x80[\x02-\x05].{0,9}\x8a\x0al\xfc\x9cF", _EXPORT_FROM_PYTORCH),
    (rb"PK\x03\x04", "a zip archive; unpack it first"),
    (rb"\x80[\x02-\x05]", "a Python pickle, such as a PyTorch checkpoint; export the model to ONNX"),
    (rb"\x1f\x8b\x08", "a gzip archive; unpack it first"),
    (rb".{4}\x00{4}\{\s*\"", "safetensors weights with no graph; read them with mpsgraph.load_weights"),
    (rb"\x93NUMPY", "a NumPy array, not a model"),
    (rb"GGUF", "a GGUF model, which has no graph; run it with mpsgraph.text.Generator"),
    (rb".{4}TFL3", "a TensorFlow Lite model, which is not supported; convert it to ONNX"),
    (rb".{4}ORTM", "in ONNX Runtime's own .ort format; use the .onnx file that it was made from"),
    (rb"\x89HDF", "an HDF5 file, such as a Keras model; convert it to ONNX"),
    (rb"ML\xefR", "MLIR bytecode, which is not supported; use the text of MPSGraph's dump"),
]


class Format(Enum):
    MPSG = auto()
    DUMP = auto()
    MIL = auto()
    ONNX = auto()
    COREML_SPECIFICATION = auto()
    COREML_PACKAGE = auto()
    COREML_COMPILED = auto()


def describe_foreign(head: bytes) -> str | None:
    """What the first bytes belong to and what to do about it, when it is often mistaken for a model."""
    head = head[:_HEAD_SIZE].removeprefix(b"\xef\xbb\xbf")
    return next((advice for pattern, advice in _FOREIGN if re.match(pattern, head, re.DOTALL)), None)


def checked_path(path: str | os.PathLike[str]) -> str:
    """The path as text, if the operating system could have a file of that name."""
    location = os.fsdecode(path)
    with suppress(UnicodeEncodeError):
        if location and b"\0" not in os.fsencode(location):
            return location
    raise FormatError(f"{location[:80]!r} is not a path")


def identify(path: Path) -> Format:
    try:
        return _identify_folder(path) if path.is_dir() else _identify_file(path)
    except OSError as error:
        raise FormatError(f"cannot read '{path}': {error.strerror}") from None


@contextmanager
def reporting_path(path: Path) -> Iterator[None]:
    """Names the file in the errors that reading it raises."""
    try:
        yield
    except (FormatError, UnsupportedError) as error:
        raise type(error)(f"{path}: {error}") from None
    except OSError as error:
        raise FormatError(f"cannot read '{error.filename or path}': {error.strerror}") from None


def read_file(path: Path, mmap: bool) -> memoryview:
    """A file's bytes, read-only."""
    mapped = memoryview(map_file(path))
    # Graphs that are made from one `Buffer` share their packed weights.
    return mapped if mmap else memoryview(Buffer.wrap(path.read_bytes()))


def write_file(path: Path, data: bytes) -> None:
    """If this fails, an older file at the path stays whole."""
    if path.exists() and not path.is_file():
        path.write_bytes(data)  # a pipe or a device
    else:
        replace_file(os.fsencode(path), data)


def read_text(data: bytes) -> str:
    """Text in UTF-8 or UTF-16, with or without a byte-order mark."""
    return decode_text(data).decode(errors="replace")


def relative_location(location: str) -> PurePosixPath:
    """Where a model says that it keeps weights, checked to lie below its own folder."""
    relative = PurePosixPath(location.replace("\\", "/"))
    if relative.is_absolute() or ".." in relative.parts or "\0" in location:
        raise FormatError(f"external data {location!r} lies outside the model's folder")
    return relative


def resolve_inside(origin: Path, location: str) -> Path:
    """The file that a model names. `origin` is the model's own file, or else the folder that stands for it.

    Links may lead only to where the model's file leads too, and to the blobs of Hugging Face's cache.
    """
    relative = relative_location(location)
    folders = _folders_of(origin)
    trusted = folders + [store for folder in folders for store in _hub_stores(folder)]
    nearest = next((folder for folder in folders if os.path.lexists(folder / relative)), folders[0])
    path = Path(os.path.realpath(nearest / relative))
    if not any(path.is_relative_to(folder) for folder in trusted):
        raise FormatError(f"external data {location!r} links to a file outside the model's folder")
    if not os.path.isfile(path):
        raise FormatError(f"external data {location!r} is missing from {folders[0]}")
    return path


def _folders_of(origin: Path) -> list[Path]:
    """The real folder of a model's file, then that of each file on the way if it is a link."""
    if not os.path.isfile(origin):
        return [Path(os.path.realpath(origin))]
    folders = [Path(os.path.realpath(origin.parent))]
    while origin.is_symlink() and len(folders) <= _MAX_LINKS:
        origin = folders[-1] / origin.readlink()
        folders.append(Path(os.path.realpath(origin.parent)))
    return folders


def _hub_stores(folder: Path) -> Iterator[Path]:
    """Where the files of a snapshot in Hugging Face's cache really lie."""
    for snapshots in folder.parents:
        repository = snapshots.parent
        if snapshots.name == "snapshots" and repository.name.startswith(_HUB_REPOSITORY_PREFIXES):
            yield repository / "blobs"
            # Large files move on to a store that all repositories share.
            if os.path.isfile(repository.parent / "blobs/.huggingface-shared-blobs"):
                yield repository.parent / "blobs"


def require_extra(extra: str, module: str, purpose: str) -> None:
    if importlib.util.find_spec(module) is None:
        raise Error(f'{purpose} needs {module}: pip install "mpsgraph[{extra}]"')


def _identify_file(path: Path) -> Format:
    if path.exists() and not path.is_file():
        raise FormatError(f"{path} is not a regular file")
    with path.open("rb") as file:
        head = file.read(_HEAD_SIZE)
        if not head:
            raise FormatError(f"{path} is empty")
        if head.startswith(b"\x89MPS"):
            return Format.MPSG
        if advice := describe_foreign(head):
            raise FormatError(f"{path} is {advice}")
        if not _is_text(head):
            return Format.COREML_SPECIFICATION if _has_coreml_field(file) else Format.ONNX
        with reporting_path(path):
            text = read_text(head + file.read())
    # A dump may quote anything in a name, so whichever starts first decides.
    mil = MIL_START.search(text)
    if mil:
        return Format.DUMP if '"mps.' in text[: mil.start()] else Format.MIL
    return Format.MIL if path.suffix == ".mil" and '"mps.' not in text else Format.DUMP


def _identify_folder(path: Path) -> Format:
    if (path / "Manifest.json").is_file():
        return Format.COREML_PACKAGE
    # A compiled pipeline has a folder for each stage.
    if (path / "model.mil").is_file() or any(path.glob("model[0-9]*/model.mil")):
        return Format.COREML_COMPILED
    if (path / "coremldata.bin").is_file():
        raise UnsupportedError(
            f"{path} is a compiled Core ML model with no ML program in it; "
            'convert the original again with convert_to="mlprogram"'
        )
    suffixes = {".onnx", ".mpsg", ".mlpackage", ".mlmodelc", ".mil"}
    models = sorted(entry.name for entry in path.iterdir() if entry.suffix in suffixes)
    hint = f"; it holds {', '.join(models[:5])}" if models else ""
    raise FormatError(f"{path} is a folder with neither a Manifest.json nor a model.mil, not a model{hint}")


def _is_text(head: bytes) -> bool:
    if head.startswith((b"\xff\xfe", b"\xfe\xff", b"\x00\x00\xfe\xff")):
        return True
    # A stray control character leaves it text, so that the parser can say where that is.
    controls = re.findall(rb"[\x00-\x08\x0e-\x19]", decode_text(head[: len(head) // 2 * 2]))
    return not head.startswith(b"\x08") and len(controls) <= 1 + len(head) // 200


def _read_varint(file: BinaryIO) -> int | None:
    value = 0
    for shift in range(0, 63, 7):
        byte = file.read(1)
        if not byte:
            break
        value |= (byte[0] & 0x7F) << shift
        if byte[0] < 0x80:
            return value
    return None


def _has_coreml_field(file: BinaryIO) -> bool:
    """Both are protobuf, but Core ML keeps a model's body in a field numbered from 200, unlike ONNX."""
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    for _ in range(4):
        tag, value = _read_varint(file), _read_varint(file)
        if tag is None or value is None or tag & 7 not in (0, 2):
            break
        if tag >> 3 >= 200:
            return tag & 7 == 2 and file.tell() > 8 and tag >> 3 <= 3000
        if tag & 7 == 2:
            file.seek(min(value, size), os.SEEK_CUR)
    return False
