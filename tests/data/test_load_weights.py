import json
import os

import numpy as np
import pytest
from safetensors.numpy import save, save_file
from view_strategies import DTYPES, assert_same

import mpsgraph as mg
from mpsgraph import _core

WEIGHTS = {dtype.name: np.arange(6).reshape(2, 3).astype(dtype) for dtype in DTYPES}
WEIGHTS |= {"scalar": np.array(2.5, np.float32), "empty": np.zeros((0, 3), np.float32)}
ENTRY = {"dtype": "F32", "shape": [2], "data_offsets": [0, 8]}


def file_with(header, data=bytes(8), padding=0):
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8 + padding)
    return len(text).to_bytes(8, "little") + text + data


def assert_loaded(weights):
    assert weights.keys() == WEIGHTS.keys()
    for name, data in weights.items():
        assert_same(data, WEIGHTS[name])
        assert not data.numpy().flags.writeable


def test_weights_are_mapped_and_outlive_their_file(tmp_path, copied, live_bytes):
    save_file(WEIGHTS, tmp_path / "model.safetensors", metadata={"format": "np"})
    weights = mg.load_weights(str(tmp_path / "model.safetensors"))
    assert_loaded(mg.load_weights(tmp_path))
    (tmp_path / "model.safetensors").unlink()
    buffer = weights["int8"].buffer
    _core.release_pages(buffer, 1, buffer.nbytes)
    assert_loaded(weights)
    assert mg.TensorData(weights["float32"].numpy()[1:]).buffer is buffer
    assert (copied(), live_bytes()) == (0, 0)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_shards(tmp_path, encoding):
    homes = {name: f"part-{index % 2}.safetensors" for index, name in enumerate(WEIGHTS)}
    for shard in set(homes.values()):
        save_file({name: WEIGHTS[name] for name in homes if homes[name] == shard}, tmp_path / shard)
    (tmp_path / "model.safetensors.index.json").write_text(
        json.dumps({"weight_map": homes}, indent=2), encoding
    )
    assert_loaded(mg.load_weights(tmp_path / "model.safetensors.index.json"))
    assert_loaded(mg.load_weights(tmp_path))


@pytest.mark.parametrize("padding", [0, 1, ord("{") - 64])
def test_weights_at_any_alignment_are_constants(tmp_path, device, padding):
    (tmp_path / "w").write_bytes(file_with({"w": ENTRY}, np.float32([2, 3]).tobytes(), padding))
    graph = mg.Graph()
    y = graph.placeholder((2,), mg.float32) * graph.constant(mg.load_weights(tmp_path / "w")["w"])
    assert graph.compile(y, device=device)([1, 10]).tolist() == [2, 30]


def test_every_truncation_is_refused(tmp_path):
    whole = save({"w": np.ones(3, np.float32)})
    for size in range(len(whole)):
        (tmp_path / "w").write_bytes(whole[:size])
        with pytest.raises(mg.FormatError):
            mg.load_weights(tmp_path / "w")


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (b"version https://git-lfs.github.com/spec/v1", "not a safetensors file"),
        (file_with([]), "not an object"),
        (file_with({"w": 3}), "lacks a valid"),
        (file_with({"w": ENTRY | {"shape": [-2]}}), "lacks a valid"),
        (file_with({"w": ENTRY | {"data_offsets": [-4, 4]}}), "lacks a valid"),
        (file_with({"w": ENTRY | {"shape": [3]}}), "has 8 bytes"),
        (file_with({"w": ENTRY | {"dtype": "F8_E4M3"}}), "F8_E4M3"),
        (b'{"weight_map": []}', "weight_map"),
        (b'{"weight_map": {"w": "../other"}}', "outside"),
        (b'{"weight_map": {"w": "absent"}}', "No such file"),
        (b'{"weight_map": {"v": "shard"}}', "does not have it"),
        (b'{"a":' * 5000, "not a safetensors file"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_damaged_files_are_refused(tmp_path, contents, message):
    (tmp_path / "shard").write_bytes(file_with({"w": ENTRY}))
    (tmp_path / "file").write_bytes(contents)
    with pytest.raises(mg.Error, match=message):
        mg.load_weights(tmp_path / "file")


def test_what_is_not_a_file_is_refused(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for path, message in [("absent", "No such file"), ("pipe", "not a regular file"), (".", "must hold one")]:
        with pytest.raises(mg.FormatError, match=message):
            mg.load_weights(tmp_path / path)
    with pytest.raises(mg.FormatError, match="folder"):
        _core.map_file(tmp_path)


def test_float8_is_widened_and_an_unknown_dtype_spoils_only_its_own_tensor(tmp_path):
    torch = pytest.importorskip("torch")
    codes = {
        "F8_E4M3": torch.float8_e4m3fn,
        "F8_E4M3FNUZ": torch.float8_e4m3fnuz,
        "F8_E5M2": torch.float8_e5m2,
        "F8_E5M2FNUZ": torch.float8_e5m2fnuz,
        "F8_E8M0": torch.float8_e8m0fnu,
    }
    header = {code: {"dtype": code, "shape": [16, 16], "data_offsets": [8, 264]} for code in codes}
    header |= {"plain": ENTRY, "complex": ENTRY | {"dtype": "C64", "shape": [1]}}
    (tmp_path / "w").write_bytes(file_with(header, np.float32([1, 2]).tobytes() + bytes(range(256))))
    weights = mg.load_weights(tmp_path / "w")
    assert list(weights) == list(header) and weights["plain"].tolist() == [1, 2]
    for code, dtype in codes.items():
        expected = torch.arange(256).to(torch.uint8).view(dtype).float().reshape(16, 16)
        assert weights[code].dtype == mg.bfloat16 and weights[code] is weights.get(code)
        np.testing.assert_array_equal(weights[code].numpy().astype(np.float32), expected)
    with pytest.raises(mg.UnsupportedError, match="'complex' has the dtype C64"):
        weights["complex"]
