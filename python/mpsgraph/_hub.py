"""Models named by `hf://[TYPE/]OWNER/REPO[@REVISION][/FILE]`."""

from __future__ import annotations

import glob
import posixpath
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import unquote

from ._core import Error, FormatError
from ._files import require_extra

_URL = re.compile(
    r"hf://?(?:(?P<type>model|dataset|space)s/)?(?P<name>[^/@]+/[^/@]+)"
    r"(?:@(?P<revision>refs/[^/]+/[^/]+|[^/]+))?(?:/(?P<file>.*[^/]))?/?"
)
# A model's file, or the folder that is one.
_MODEL = re.compile(r".*?\.(?:mlpackage|mlmodelc)(?=/)|.*\.(?:onnx|mpsg)$")
_MAX_LISTED_MODELS = 30


def is_hub_url(location: str) -> bool:
    # A `Path` folds the two slashes into one.
    return location.startswith("hf:/")


def parse_url(url: str) -> tuple[Repository, str | None]:
    """The repository that a URL names, and the path within it if there is one."""
    match = _URL.fullmatch(url)
    if not match or ".." in (match["file"] or "").split("/"):
        raise FormatError(f"{url} does not have the form hf://OWNER/REPO[@REVISION][/FILE]")
    require_extra("hub", "huggingface_hub", f"loading {url}")
    revision = match["revision"] and unquote(match["revision"])
    return Repository(url, match["type"] or "model", match["name"], revision), match["file"]


def download(url: str, external_files: Callable[[Path], list[str]]) -> Path:
    """Fetches the model and its weights into Hugging Face's cache, which shows its own progress bar.

    `external_files` lists the files beside a model that hold its weights; a folder's name ends in a slash.
    """
    repository, name = parse_url(url)
    name = name or repository.only_model()
    if name.endswith((".mlpackage", ".mlmodelc")):
        path = repository.fetch_folder(name)
        if not path.exists():
            raise repository.missing_folder(name)
        return path

    path = repository.fetch_file(name)
    # The branch may move on before the weights are fetched. A snapshot's folder is named after its commit.
    snapshot = path.parents[len(PurePosixPath(name).parts) - 1]
    if snapshot.parent.name == "snapshots":
        repository = replace(repository, revision=snapshot.name)
    for weights in external_files(path):
        fetch = repository.fetch_folder if weights.endswith("/") else repository.fetch_file
        fetch(posixpath.join(posixpath.dirname(name), weights.removesuffix("/")))
    return path


@dataclass(frozen=True)
class Repository:
    """One revision of a repository on the hub. `url` is what the user asked for, for messages."""

    url: str
    repo_type: str
    name: str
    revision: str | None

    def list_files(self) -> list[str]:
        from huggingface_hub import list_repo_files

        if _is_offline():
            raise self._failure("offline mode (HF_HUB_OFFLINE) forbids listing it; add the model's file name")
        with self._explaining("its list of files"):
            return list(list_repo_files(self.name, **self._options()))

    def only_model(self) -> str:
        models = sorted({found[0] for file in self.list_files() if (found := _MODEL.match(file))})
        if len(models) == 1:
            return models[0]
        if not models:
            raise FormatError(f"{self.url} holds no ONNX, Core ML or .mpsg model; look for an export of it")
        lines = [f"  {self.url.rstrip('/')}/{model}" for model in models[:_MAX_LISTED_MODELS]]
        lines += ["  ..."] * (len(models) > _MAX_LISTED_MODELS)
        raise FormatError("\n".join([f"{self.url} holds {len(models)} models; name one:", *lines]))

    def fetch_file(self, file: str) -> Path:
        from huggingface_hub import hf_hub_download

        with self._explaining(file):
            return Path(hf_hub_download(self.name, file, **self._options()))

    def fetch_folder(self, folder: str) -> Path:
        """The path does not exist if the repository has no such folder."""
        return self.fetch_matching(f"{glob.escape(folder)}/*", folder) / folder

    def fetch_matching(self, patterns: str | list[str], subject: str) -> Path:
        """The folder of the snapshot that the files went into. `subject` names them in messages."""
        from huggingface_hub import snapshot_download

        with self._explaining(subject):
            return Path(snapshot_download(self.name, allow_patterns=patterns, **self._options()))

    def missing_folder(self, folder: str) -> Error:
        if _is_offline():
            return self._failure(_why_not_fetched(folder, None))
        # Without a connection, the client silently settles for what it has cached of the repository.
        return self._failure(f"{self.name} has no folder {folder}, or the hub is unreachable", FormatError)

    def _options(self) -> dict[str, Any]:
        return {"revision": self.revision} | (
            {} if self.repo_type == "model" else {"repo_type": self.repo_type}
        )

    def _failure(self, reason: str, kind: type[Error] = Error) -> Error:
        return kind(f"cannot download {self.url}: {reason}")

    @contextmanager
    def _explaining(self, file: str) -> Iterator[None]:
        from huggingface_hub import errors

        try:
            yield
        except errors.LocalEntryNotFoundError as error:
            # The client falls back on its cache after most failures, and then reports only that miss.
            reason = self._refusal(error.__cause__) or _why_not_fetched(file, error.__cause__)
            raise self._failure(reason) from error
        except errors.EntryNotFoundError as error:
            raise self._failure(f"{self.name} has no file {file}", FormatError) from error
        except Exception as error:  # the HTTP library and its errors differ between releases of the client
            raise self._failure(self._refusal(error) or _first_line(error)) from error

    def _refusal(self, error: BaseException | None) -> str | None:
        """What the hub meant, if the error holds an answer from it."""
        from huggingface_hub import errors

        if isinstance(error, errors.GatedRepoError):
            return (
                f"{self.name} is gated: ask for access or accept its terms on its page on the hub, "
                "and log in with that account (`hf auth login`)"
            )
        if isinstance(error, errors.RepositoryNotFoundError):
            return f"{self.name} does not exist, or is private and needs you to log in (`hf auth login`)"
        if isinstance(error, errors.RevisionNotFoundError):
            return f"{self.name} has no revision {self.revision or 'main'!r}; name a branch, tag or commit"
        if isinstance(error, errors.DisabledRepoError):
            return f"the hub has disabled {self.name}"
        status = getattr(getattr(error, "response", None), "status_code", 0)
        if status == 401:
            return "the hub wants a valid token (HTTP 401); log in with `hf auth login`"
        if status == 403:
            return f"your token has no access to {self.name} (HTTP 403); check its permissions"
        if status == 429:
            return "the hub is limiting your requests (HTTP 429); wait, or log in with `hf auth login`"
        return f"the hub failed with HTTP {status}" if status >= 400 else None


def _is_offline() -> bool:
    from huggingface_hub import constants

    return bool(constants.HF_HUB_OFFLINE)


def _why_not_fetched(file: str, cause: BaseException | None) -> str:
    if _is_offline():
        return f"{file} is not cached, and offline mode (HF_HUB_OFFLINE) forbids fetching it"
    detail = f" ({_first_line(cause)})" if cause else ""
    return f"the hub is unreachable{detail}, and {file} is not cached"


def _first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__
