"""A model's files, in a local folder or in a repository on the Hugging Face Hub."""

from __future__ import annotations

import glob
import json
import os
import posixpath
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import mpsgraph as mg
from mpsgraph._files import checked_path, describe_foreign, relative_location, reporting_path
from mpsgraph._hub import Repository, is_hub_url, parse_url

from ._config import Config

_REPOSITORY_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*(@.+)?")
# These are fetched together at the start, so that whether one exists is known offline too.
_SMALL_FILES = ("*.json", "*.jinja")
_WEIGHTS = "model.safetensors"
_INDEX = "model.safetensors.index.json"


@dataclass(frozen=True)
class ModelFolder:
    """The folder at `path`. For a repository, `path` is in the hub's cache and stands for its `subfolder`."""

    name: str
    path: Path
    repository: Repository | None = None
    subfolder: str = ""

    def has(self, name: str) -> bool:
        """Of a repository, this knows the JSON and Jinja files, and those fetched earlier."""
        return os.path.isfile(self.path / relative_location(name))

    def list_files(self) -> list[str]:
        if not self.repository:
            return sorted(entry.name for entry in self.path.iterdir())
        prefix = self.subfolder and f"{self.subfolder}/"
        return [name.removeprefix(prefix) for name in self.repository.list_files() if name.startswith(prefix)]

    def file(self, name: str) -> Path:
        """The path of a file, which is downloaded if need be."""
        if self.has(name):
            return self.path / relative_location(name)
        if not self.repository:
            raise mg.FormatError(f"{self.name} has no file {name}")
        return self.repository.fetch_file(posixpath.join(self.subfolder, name))

    def location(self, name: str) -> str:
        """What `mg.load` takes for a model's file here, so that it finds the weights beside it too."""
        if not self.repository:
            return str(self.file(name))
        return (
            f"hf://{self.repository.name}@{self.repository.revision}/{posixpath.join(self.subfolder, name)}"
        )

    def inside(self, name: str) -> ModelFolder:
        if not (parts := relative_location(name).parts):
            return self
        subfolder = posixpath.join(self.subfolder, *parts)
        return ModelFolder(
            posixpath.join(self.name, *parts), self.path.joinpath(*parts), self.repository, subfolder
        )

    def text(self, name: str) -> str:
        path = self.file(name)
        with reporting_path(path):
            data = path.read_bytes()
        if advice := describe_foreign(data):
            raise mg.FormatError(f"{path} is {advice}")
        try:
            return data.decode("utf-8-sig")
        except UnicodeDecodeError as error:
            raise mg.FormatError(
                f"{path} is not in UTF-8 (see byte {error.start}); save it as that"
            ) from None

    def json(self, name: str) -> Any:
        text = self.text(name)
        try:
            return json.loads(text)
        except (ValueError, RecursionError) as error:
            raise mg.FormatError(f"{self.path / name} is not valid JSON: {error}") from None

    def config(self, name: str = "config.json", *, optional: bool = False) -> Config:
        """The object in a JSON file. An optional file that is absent gives an empty one."""
        values = {} if optional and not self.has(name) else self.json(name)
        if not isinstance(values, dict):
            raise mg.FormatError(f"{self.path / name} must hold a JSON object")
        return Config(values, str(self.path / name))

    def weights(self) -> Mapping[str, mg.TensorData]:
        """The mapped tensors of the safetensors file, or of all its shards."""
        if self.has(_WEIGHTS) or (self.repository and not self.has(_INDEX)):
            return mg.load_weights(self.file(_WEIGHTS))
        if self.repository:
            shards = self.config(_INDEX).section("weight_map")
            for shard in sorted({shards.text(tensor) for tensor in shards.values}):
                self.file(shard)
        return mg.load_weights(self.file(_INDEX) if self.has(_INDEX) else self.path)


def find_model(model: str | os.PathLike[str], suffix: str | None = None) -> tuple[ModelFolder, str | None]:
    """The folder of a model, and the file in it if `model` names one that ends in `suffix`.

    `model` is a path, `OWNER/REPO[@REVISION]`, or an `hf://` URL, which may go on to a folder or a file.
    """
    if not isinstance(model, str | os.PathLike):
        raise mg.DTypeError(f"a model is a path or the name of a repository, not {type(model).__name__}")
    name = checked_path(model)
    if is_hub_url(name):
        return _find_on_hub(name, suffix)
    path = Path(os.path.expanduser(name))
    if os.path.isdir(path):
        return ModelFolder(name, path), None
    if os.path.exists(path):
        if not suffix:
            raise mg.FormatError(f"{name} is a file; name the folder that holds the model")
        return ModelFolder(str(path.parent), path.parent), path.name
    if isinstance(model, str) and _REPOSITORY_NAME.fullmatch(name) and not (suffix and name.endswith(suffix)):
        return _find_on_hub(f"hf://{name}", suffix)
    raise mg.FormatError(f"{name} does not exist, and is not the name of a repository (OWNER/REPO)")


def _find_on_hub(url: str, suffix: str | None) -> tuple[ModelFolder, str | None]:
    repository, inside = parse_url(url)
    subfolder, file = inside or "", None
    if inside and suffix and inside.endswith(suffix):
        subfolder, file = posixpath.split(inside)
        snapshot = repository.fetch_file(inside).parents[inside.count("/")]
    else:
        patterns = [posixpath.join(glob.escape(subfolder), pattern) for pattern in _SMALL_FILES]
        snapshot = repository.fetch_matching(patterns, "its configuration")
    # The branch may move on before the weights are fetched. A snapshot's folder is named after its commit.
    return ModelFolder(
        url, snapshot / subfolder, replace(repository, revision=snapshot.name), subfolder
    ), file
