"""`hf://` through the real client, against a small hub on this machine; and models made of links."""

import hashlib
import http.server
import os
import socket
import threading
from pathlib import Path

import numpy as np
import onnx
import pytest
from format_helpers import run

import mpsgraph as mg
from coreml.test_mil_text import BLOB, BLOB_TEXT, check

FIRST, SECOND = "1" * 40, "2" * 40


def onnx_files(addend):
    model = onnx.parser.parse_model(
        '<ir_version: 9, opset_import: ["": 17]> g (float[2] x) => (float[2] y) { y = Add(x, w) }'
    )
    weight = model.graph.initializer.add(name="w", data_type=onnx.TensorProto.FLOAT, dims=[2])
    weight.data_location = weight.EXTERNAL
    weight.external_data.add(key="location", value="m.data")
    return {"m.onnx": model.SerializeToString(), "m.data": np.full(2, addend, np.float32).tobytes()}


def check_onnx(graph, addend=5):
    assert run(graph, {"x": [1, 2]})["y"].tolist() == [1 + addend, 2 + addend]


MODELS = {
    "m.onnx": (onnx_files(5), check_onnx),
    "model.mil": ({"model.mil": BLOB_TEXT.encode(), "weights/weight.bin": BLOB}, check),
}


class Hub(http.server.BaseHTTPRequestHandler):
    def do_HEAD(self):
        server = self.server
        server.paths.append(self.path)
        revision, _, name = self.path.partition("/resolve/")[2].partition("/")
        commit = server.main if revision == "main" else revision
        data = server.commits.get(commit, {}).get(name)
        status, code = server.refusal or ((404, "EntryNotFound") if data is None else (200, None))
        self.send_response(status)
        if code:
            self.send_header("X-Error-Code", code)
        if status == 200:
            self.send_header("X-Repo-Commit", commit)
            self.send_header("ETag", hashlib.sha256(data).hexdigest())
        self.send_header("Content-Length", str(len(data) if status == 200 else 0))
        self.end_headers()
        if self.command == "GET" and status == 200:
            server.main = server.next_main
            self.wfile.write(data)

    def do_GET(self):
        self.do_HEAD()

    def log_message(self, *arguments):
        pass


def use_endpoint(monkeypatch, port):
    from huggingface_hub import constants

    endpoint = f"http://127.0.0.1:{port}"
    monkeypatch.setattr(constants, "ENDPOINT", endpoint)
    monkeypatch.setattr(
        constants, "HUGGINGFACE_CO_URL_TEMPLATE", endpoint + "/{repo_id}/resolve/{revision}/{filename}"
    )


@pytest.fixture
def hub(monkeypatch, tmp_path):
    import huggingface_hub
    from huggingface_hub import constants

    with http.server.HTTPServer(("127.0.0.1", 0), Hub) as server:
        server.commits = {FIRST: onnx_files(5), SECOND: onnx_files(7)}
        server.main = server.next_main = FIRST
        server.paths, server.refusal = [], None
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        use_endpoint(monkeypatch, server.server_port)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        monkeypatch.setattr("time.sleep", lambda seconds: None)  # the client's pauses between attempts
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        huggingface_hub.close_session()
        yield server
        server.shutdown()
        huggingface_hub.close_session()


@pytest.mark.parametrize(
    ("prefix", "requested"),
    [("", "/a/b/"), ("models/", "/a/b/"), ("datasets/", "/datasets/a/b/"), ("spaces/", "/spaces/a/b/")],
)
def test_a_url_may_name_the_kind_of_repository(hub, prefix, requested):
    check_onnx(mg.load(f"hf://{prefix}a/b/m.onnx"))
    assert hub.paths[0] == f"{requested}resolve/main/m.onnx"


def test_weights_come_from_the_commit_of_the_model(hub):
    hub.next_main = SECOND
    check_onnx(mg.load("hf://a/b/m.onnx"), 5)
    check_onnx(mg.load("hf://a/b/m.onnx"), 7)


@pytest.mark.parametrize(
    ("refusal", "message"),
    [
        ((403, "GatedRepo"), "a/b is gated"),
        ((401, "GatedRepo"), "a/b is gated"),
        ((404, "RepoNotFound"), "a/b does not exist"),
        ((404, "RevisionNotFound"), "a/b has no revision 'v9'"),
        ((404, "EntryNotFound"), "a/b has no file m.onnx"),
        ((403, None), "no access to a/b"),
        ((429, None), "limiting your requests"),
        ((503, None), "HTTP 503"),
    ],
)
def test_each_refusal_is_explained(hub, refusal, message):
    hub.refusal = refusal
    with pytest.raises(mg.Error, match=f"cannot download hf://a/b@v9/m.onnx: .*{message}"):
        mg.load("hf://a/b@v9/m.onnx")


def test_missing_weights_are_named(hub):
    del hub.commits[FIRST]["m.data"]
    with pytest.raises(mg.FormatError, match=r"a/b has no file m\.data"):
        mg.load("hf://a/b/m.onnx")


def test_without_the_hub_the_cache_serves_what_it_has(hub, monkeypatch):
    check_onnx(mg.load("hf://a/b/m.onnx"))
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        use_endpoint(monkeypatch, not_listening.getsockname()[1])
        for offline, message in [(False, "the hub is unreachable"), (True, "HF_HUB_OFFLINE")]:
            monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", offline)
            check_onnx(mg.load("hf://a/b/m.onnx"))
            with pytest.raises(mg.Error, match=message):
                mg.load("hf://a/b/other.onnx")


def test_a_program_in_one_file_brings_its_weights(tmp_path, monkeypatch):
    snapshot = tmp_path / f"models--a--b/snapshots/{FIRST}"

    def fetch_file(repository, name, revision):
        return write(snapshot / name, BLOB_TEXT.encode())

    def fetch_folder(repository, allow_patterns, revision):
        assert (allow_patterns, revision) == ("c.mlmodelc/weights/*", FIRST)
        write(snapshot / "c.mlmodelc/weights/weight.bin", BLOB)
        return snapshot

    monkeypatch.setattr("huggingface_hub.hf_hub_download", fetch_file)
    monkeypatch.setattr("huggingface_hub.snapshot_download", fetch_folder)
    check(mg.load("hf://a/b/c.mlmodelc/model.mil"))


def write(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    return path


def link(path, target):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(os.path.relpath(target, path.parent))
    return path


def shared_cache(cache, files):
    """The client's default layout: a snapshot links to its repository's blobs, and those to the cache's."""
    repository = cache / "models--a--b"
    write(cache / "blobs/.huggingface-shared-blobs", b"1\n")
    for name, data in files.items():
        digest = hashlib.sha256(data).hexdigest()
        blob = link(repository / "blobs" / digest, write(cache / "blobs" / digest[:2] / digest, data))
        link(repository / "snapshots" / FIRST / "part" / name, blob)
    return repository / "snapshots" / FIRST / "part"


def linked_copy(source, folder):
    for parent, _, names in os.walk(source):
        for file in (Path(parent, name) for name in names):
            link(folder / file.relative_to(source), file)
    return folder


@pytest.mark.parametrize("model", MODELS)
def test_the_shared_store_of_the_cache_is_trusted_by_its_marker(tmp_path, model):
    files, verify = MODELS[model]
    snapshot = shared_cache(tmp_path / "cache", files)
    verify(mg.load(snapshot / model))
    verify(mg.load(linked_copy(snapshot, tmp_path / "project") / model))
    (tmp_path / "cache/blobs/.huggingface-shared-blobs").unlink()
    with pytest.raises(mg.FormatError, match="outside the model's folder"):
        mg.load(snapshot / model)


@pytest.mark.parametrize("model", MODELS)
def test_weights_may_lie_beside_the_file_that_the_model_links_to(tmp_path, model):
    files, verify = MODELS[model]
    for name, data in files.items():
        write(tmp_path / "real" / name, data)
    verify(mg.load(linked_copy(tmp_path / "real", tmp_path / "links") / model))
    verify(mg.load(link(tmp_path / "alone" / model, tmp_path / "real" / model)))


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("outside", ["secret", "cache/token", "cache/models--c--d/blobs/0"])
def test_weights_cannot_link_anywhere_else(tmp_path, model, outside):
    files, _ = MODELS[model]
    [weights] = files.keys() - {model}
    snapshot = shared_cache(tmp_path / "cache", {model: files[model]})
    link(snapshot / weights, write(tmp_path / outside, files[weights]))
    for folder in (snapshot, linked_copy(snapshot, tmp_path / "project")):
        with pytest.raises(mg.FormatError, match="outside the model's folder"):
            mg.load(folder / model)
