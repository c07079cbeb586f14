"""The `.mpsg` file, and how `load` tells files apart."""

import io
import os
import pickle
import struct
import subprocess
import sys
import zipfile

import numpy as np
import pytest
from format_helpers import SAMPLES, WEIGHT, check_sample, run, sample_graph, through_file

import mpsgraph as mg

SAMPLE = (SAMPLES / "version1.mpsg").read_bytes()


def scaling_graph(*weights):
    g = mg.Graph()
    x = g.placeholder((), mg.float32, name="x")
    g.outputs = [x * g.constant(weight) for weight in weights]
    return g


def test_the_layout_is_as_documented(tmp_path):
    weights = [np.arange(count, dtype=np.float32) + count for count in (300, 5000)]
    scaling_graph(*weights).save(tmp_path / "a.mpsg")
    data = (tmp_path / "a.mpsg").read_bytes()
    magic, version, flags, text_size, start, size = struct.unpack_from("<8sIIQQQ", data)
    assert (magic, version, flags, start, size) == (b"\x89MPSG\r\n\x1a", 1, 0, 16384, len(data))
    text = data[64 : 64 + text_size].decode()
    assert '"mps.multiply"' in text and "weight<16384> : tensor<5000xf32>" in text
    assert [data.index(weight.tobytes()) for weight in weights] == [16384, 32768]


def test_a_weight_that_regions_share_is_stored_once(tmp_path):
    sample_graph().save(tmp_path / "a.mpsg")
    mg.load(tmp_path / "a.mpsg").save(tmp_path / "b.mpsg")
    data = (tmp_path / "b.mpsg").read_bytes()
    assert data == (tmp_path / "a.mpsg").read_bytes()
    assert (data.count(b"weight<0>"), len(data)) == (2, 16384 + WEIGHT.nbytes)


@pytest.mark.parametrize("mmap", [True, False])
def test_weights_are_mapped_unless_asked(tmp_path, mmap):
    path, weight = tmp_path / "a.mpsg", np.arange(1 << 18, dtype=np.float32)
    scaling_graph(weight).save(path)
    before = mg.stats()["bytes_allocated"]
    graph = mg.load(path, mmap=mmap)
    assert (mg.stats()["bytes_allocated"] - before < weight.nbytes / 2) == mmap
    if mmap:
        scaling_graph(-weight).save(path)
    else:
        path.write_bytes(b"")
    np.testing.assert_array_equal(run(graph, {"x": 2})["output0"], 2 * weight)


def test_errors_still_name_the_line_that_made_the_node(tmp_path):
    g = mg.Graph()
    g.outputs = mg.take(g.constant([1, 2]), g.placeholder((1,), mg.int64, name="i"))
    g.save(tmp_path / "a.mpsg")
    with pytest.raises(mg.BoundsError, match=r"test_graph_files\.py:\d+"):
        run(mg.load(tmp_path / "a.mpsg"), {"i": [2]})


def test_a_script_whose_name_is_not_unicode_can_save(tmp_path):
    g = mg.Graph()
    g.outputs = eval(compile("-x", os.fsdecode(b"caf\xe9.py"), "eval"), {"x": g.placeholder((), mg.int8)})
    assert through_file(g, tmp_path).dump() == g.dump()


def test_a_full_disk_leaves_the_old_file_whole(tmp_path):
    path = tmp_path / "a.mpsg"
    path.write_bytes(SAMPLE)
    script = """if True:
        import resource, sys, numpy, mpsgraph
        graph = mpsgraph.Graph()
        graph.outputs = graph.constant(numpy.ones(1 << 20))
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
        try:
            graph.save(sys.argv[1])
        except mpsgraph.Error as error:
            print(error)"""
    printed = subprocess.check_output([sys.executable, "-c", script, path], text=True)
    assert f"cannot write '{path}': File too large" in printed
    assert path.read_bytes() == SAMPLE
    assert os.listdir(tmp_path) == ["a.mpsg"]


def test_saving_keeps_links_and_permissions(tmp_path):
    target, link = tmp_path / "модель 1.mpsg", tmp_path / "link"
    target.write_bytes(b"old")
    target.chmod(0o640)
    link.symlink_to(target)
    sample_graph().save(link)
    assert link.is_symlink() and target.stat().st_mode & 0o777 == 0o640
    check_sample(mg.load(target))


@pytest.mark.parametrize("name", [".", "missing/a.mpsg", "pipe", "a\0b"])
def test_places_that_cannot_be_written(tmp_path, name):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(mg.Error, match=r"cannot write|not a path"):
        sample_graph().save(tmp_path / name)
    assert os.listdir(tmp_path) == ["pipe"]


def patched(offset, data):
    return SAMPLE[:offset] + data + SAMPLE[offset + len(data) :]


def zipped(name):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr(name, b"")
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (SAMPLE[:30], "byte 30: the file is truncated"),
        (SAMPLE[:-1], f"byte {len(SAMPLE) - 1}: the file is truncated"),
        (SAMPLE + b"\0", "too long"),
        (SAMPLE.replace(b"\r\n", b"\n"), "transferred as text"),
        (patched(8, b"\2"), "byte 8: the file has version 2"),
        (patched(12, b"\1"), "byte 12"),
        (patched(16, b"\xff" * 8), "byte 16"),
        (patched(24, b"\1"), "byte 24"),
        (SAMPLE.replace(b"weight<0>", b"weight<8>"), r"line \d+, column \d+: the file holds no such weight"),
        (SAMPLE.replace(b"mps.tanh", b"mps.\xff\xffnh"), r"line \d+, column \d+: unknown ops"),
        (b"", "is empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "Git LFS pointer"),
        (b"\xef\xbb\xbf\n<!DOCTYPE html><html>Not found", "HTML page"),
        (zipped("model/data.pkl"), "PyTorch checkpoint"),
        (pickle.dumps(0x1950A86A20F9469CFC6C, 2), "PyTorch checkpoint"),
        (zipped("model.onnx"), "zip archive"),
        (struct.pack("<Q", 8) + b'{"a":{}}', "safetensors"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_named_with_its_fault(tmp_path, data, message):
    path = tmp_path / "model.onnx"
    path.write_bytes(data)
    with pytest.raises(mg.FormatError, match=message) as caught:
        mg.load(path)
    assert str(path) in str(caught.value)


def test_what_is_not_a_file(tmp_path):
    (tmp_path / "inner.onnx").touch()
    os.mkfifo(tmp_path / "pipe")
    for path, message in [
        (tmp_path / "absent", "No such file"),
        (tmp_path, r"folder.*inner\.onnx"),
        (tmp_path / "pipe", "not a regular file"),
        ("", "not a path"),
        ("x" * 5000, "too long"),
        ("https://example.invalid/a.onnx", "download"),
        ("hf://owner", "OWNER/REPO"),
        ("hf://owner/repository/../a.onnx", "OWNER/REPO"),
    ]:
        with pytest.raises(mg.FormatError, match=message):
            mg.load(path)
    with pytest.raises(TypeError):
        mg.load(3)


def test_a_hub_url_names_its_repository_revision_and_file(monkeypatch):
    import huggingface_hub

    calls = []

    def download(repository, name, revision):
        calls.append((repository, revision, name))
        return SAMPLES / "version1.mpsg"

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    for url in ["hf://a/b/c/d.mpsg", "hf://a/b@v1/c", "hf://a/b@refs/pr/2/c"]:
        assert list(mg.load(url).outputs) == ["y", "grown"]
    assert calls == [("a/b", None, "c/d.mpsg"), ("a/b", "v1", "c"), ("a/b", "refs/pr/2", "c")]


def test_a_missing_extra_is_named_with_its_install_line(monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    with pytest.raises(mg.Error, match=r'pip install "mpsgraph\[hub\]"'):
        mg.load("hf://a/b/c.onnx")
