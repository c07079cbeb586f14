"""Each form that a language model comes in, whole and damaged."""

import json
import struct

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file
from tiny_models import CONFIG, expected_logits, random_weights, write_folder, write_gguf, write_mlx

import mpsgraph as mg
from mpsgraph._core import block_formats
from mpsgraph.text import Generator

IDS = list(range(40, 60))
CHAT = [{"role": "user", "content": "Why is the naïve sky blue? 🙂"}]


def exact(model, **options):
    return Generator(model, device="cpu", threads=1, precision=None, activations=None, **options)


def check(model, weights, config=CONFIG):
    np.testing.assert_allclose(exact(model).logits(IDS), expected_logits(weights, IDS, config), atol=2e-4)


@pytest.mark.parametrize("kind", ["F32", "F16", "BF16", "Q4_0", "Q8_0"])
def test_gguf(tmp_path, kind):
    check(tmp_path / "model.gguf", write_gguf(tmp_path / "model.gguf", kind))


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in block_formats() if name.startswith("gguf:")])
def test_every_gguf_format(tmp_path, monkeypatch, name):
    """The `gguf` package cannot write most formats, so it gets random blocks with small values."""
    import gguf

    kind = gguf.GGMLQuantizationType[name[5:].upper()]
    if kind.name == "Q8_1":
        # The package has neither its decoder nor its size. It is Q8_0 with a sum after the scale.
        monkeypatch.setitem(gguf.GGML_QUANT_SIZES, kind, (32, 36))
        plain = gguf.dequantize

        def decode(data, packing):
            if packing != kind:
                return plain(data, packing)
            blocks = np.delete(data.reshape(len(data), -1, 36), [2, 3], axis=-1)
            return plain(blocks.reshape(len(data), -1).copy(), gguf.GGMLQuantizationType.Q8_0)

        monkeypatch.setattr(gguf, "dequantize", decode)
    elements, size = gguf.GGML_QUANT_SIZES[kind]
    rng = np.random.default_rng(0)
    blocks = rng.integers(0, 256, (4000, size), np.uint8)
    with np.errstate(all="ignore"):
        largest = abs(gguf.dequantize(blocks, kind)).max(axis=1)
    blocks = blocks[(largest > 0.01) & (largest < 0.3)]

    def encode(weight, packing):
        if packing != kind:
            return weight
        return rng.choice(blocks, weight.size // elements).reshape(len(weight), -1)

    monkeypatch.setattr(gguf, "quantize", encode)
    config = CONFIG | {"hidden_size": 256, "intermediate_size": 256, "num_hidden_layers": 1}
    check(tmp_path / "model.gguf", write_gguf(tmp_path / "model.gguf", kind.name, config), config)


def test_split_gguf(tmp_path):
    weights = write_gguf(tmp_path / "model.gguf", split_max_tensors=8)
    check(tmp_path / "model-00002-of-00003.gguf", weights)
    check(tmp_path, weights)


def test_a_gguf_file_has_its_tokenizer_and_template(tmp_path):
    write_gguf(tmp_path / "model.gguf", "F32")
    found, expected = (exact(model) for model in (tmp_path / "model.gguf", write_folder(tmp_path / "folder")))
    assert found.tokenize(CHAT) == expected.tokenize(CHAT)
    assert found.generate(CHAT, max_tokens=20) == expected.generate(CHAT, max_tokens=20)


@pytest.mark.parametrize("bits", [3, 4, 8])
def test_mlx(tmp_path, bits):
    check(tmp_path, write_mlx(tmp_path, bits))


def test_shards(tmp_path):
    weights = random_weights()
    (write_folder(tmp_path) / "model.safetensors").unlink()
    homes = {name: f"part{index % 2}.safetensors" for index, name in enumerate(weights)}
    for shard in set(homes.values()):
        save_file({name: weights[name] for name in weights if homes[name] == shard}, tmp_path / shard)
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": homes}))
    check(tmp_path, weights)


@pytest.mark.parametrize("form", ["bfloat16", "gguf"])
def test_the_default_precision_is_close(tmp_path, form):
    if form == "gguf":
        weights = write_gguf(tmp_path / "model.gguf")
    else:
        weights = {name: weight.astype(ml_dtypes.bfloat16) for name, weight in random_weights().items()}
        write_folder(tmp_path, weights)
        weights = {name: weight.astype(np.float32) for name, weight in weights.items()}
    expected = expected_logits(weights, IDS)
    error = np.linalg.norm(Generator(tmp_path, device="cpu").logits(IDS) - expected) / np.linalg.norm(
        expected
    )
    assert 1e-4 < error < 0.05


def test_weights_are_not_expanded(tmp_path):
    config = CONFIG | {"hidden_size": 256, "intermediate_size": 1024}
    weights = write_gguf(tmp_path / "model.gguf", config=config)
    before = mg.stats()["bytes_allocated"]
    generator = Generator(tmp_path, device="cpu", context=32, max_sequences=1)
    generator.generate([5], max_tokens=2)
    assert mg.stats()["bytes_allocated"] - before < sum(weight.size for weight in weights.values())


def test_a_model_with_no_tokenizer_takes_ids(tmp_path):
    (write_folder(tmp_path) / "tokenizer.json").unlink()
    generator = exact(tmp_path)
    assert len(generator.generate(IDS, max_tokens=3).tokens) == 3
    with pytest.raises(mg.FormatError, match="has no tokenizer"):
        generator.generate("text")


def test_files_saved_on_windows(tmp_path):
    expected = exact(write_folder(tmp_path))
    (tmp_path / "chat_template.jinja").write_text(expected.chat_template)
    for file in [*tmp_path.glob("*.json"), tmp_path / "chat_template.jinja"]:
        file.write_text(file.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert exact(tmp_path).tokenize(CHAT) == expected.tokenize(CHAT)
    (tmp_path / "config.json").write_text(json.dumps(CONFIG), encoding="utf-16")
    with pytest.raises(mg.FormatError, match=r"config.json is not in UTF-8"):
        exact(tmp_path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model_type": "mamba"}, "'mamba'; Generator knows llama"),
        ({"hidden_size": None}, "has no hidden_size"),
        ({"hidden_size": "64"}, "hidden_size must be a whole number"),
        ({"hidden_size": 128}, r"shape \[320, 64\], but the settings need \[320, 128\]"),
        ({"num_hidden_layers": 10**7}, "lacks the weight model.layers.2"),
        ({"num_hidden_layers": 1}, "has weights for more than its 1 layers"),
        ({"num_key_value_heads": 3}, "a divisor"),
        ({"head_dim": 10**12}, "must be from 1"),
        ({"rms_norm_eps": -1}, "positive"),
        ({"hidden_act": "mish"}, "'mish'"),
        ({"rope_scaling": {"rope_type": "longrope"}}, "'longrope'"),
        ({"quantization_config": {"quant_method": "awq"}}, "quantised with awq"),
        ({"eos_token_id": "</s>"}, "a list of int"),
    ],
    ids=str,
)
def test_bad_settings_are_refused(tmp_path, change, message):
    with pytest.raises(mg.Error, match=message):
        exact(write_folder(tmp_path, random_weights(), **change))


@pytest.mark.parametrize(
    "name", ["config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"]
)
def test_a_truncated_file_is_named(tmp_path, name):
    file = write_folder(tmp_path) / name
    file.write_bytes(file.read_bytes()[:-20])
    with pytest.raises(mg.FormatError, match=name):
        exact(tmp_path)


def test_what_is_not_a_model(tmp_path):
    (tmp_path / "a.gguf").write_text("version https://git-lfs.github.com/spec/v1")
    (tmp_path / "b.gguf").touch()
    (tmp_path / "empty").mkdir()
    for model, message in [
        (tmp_path / "a.gguf", "Git LFS pointer"),
        (tmp_path / "b.gguf", "not a GGUF file"),
        (tmp_path, "2 GGUF models; name one"),
        (tmp_path / "empty", "neither a config.json nor a GGUF"),
        ("models/absent.gguf", "does not exist"),
        (3, "not int"),
    ]:
        with pytest.raises(mg.Error, match=message):
            exact(model)


def test_gguf_counts_are_checked(tmp_path):
    write_gguf(tmp_path / "model.gguf")
    data = (tmp_path / "model.gguf").read_bytes()
    tokens = data.index(b"tokenizer.ggml.tokens") + len(b"tokenizer.ggml.tokens") + 8
    shape = data.index(b"token_embd.weight") + len(b"token_embd.weight") + 4
    for at, message in [
        (8, "claims 1099511627776 tensors"),
        (16, "claims 1099511627776 keys"),
        (24, "needs 1099511627776 bytes"),
        (tokens, "claims 1099511627776 items"),
        (shape, "truncated"),
        (shape + 20, "truncated"),
    ]:
        (tmp_path / f"{at}.gguf").write_bytes(data[:at] + struct.pack("<Q", 1 << 40) + data[at + 8 :])
        with pytest.raises(mg.FormatError, match=f"{at}.gguf: .*{message}"):
            exact(tmp_path / f"{at}.gguf")


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda writer: writer.add_tokenizer_pre("other"), "by the rule 'other'"),
        (lambda writer: writer.add_token_merges(["q z"]), "damaged tokenizer"),
        (lambda writer: writer.add_expert_count(8), "mixture of experts"),
        (lambda writer: writer.add_string("general.architecture", "rwkv6"), "'rwkv6'; Generator knows"),
        (lambda writer: writer.add_tensor("x", np.zeros(66, np.uint8), raw_dtype=16), "the type IQ2_XXS"),
    ],
)
def test_what_a_gguf_file_may_need(tmp_path, edit, message):
    write_gguf(tmp_path / "model.gguf", edit=edit)
    with pytest.raises(mg.Error, match=message):
        exact(tmp_path / "model.gguf")


@pytest.mark.slow
def test_a_damaged_gguf_header_gives_an_error_or_a_model(tmp_path):
    write_gguf(tmp_path / "model.gguf")
    data, rng, refused = (tmp_path / "model.gguf").read_bytes(), np.random.default_rng(0), 0
    header = data.index(b"blk.1.ffn_down.weight") + 60
    for index in range(400):
        damaged = bytearray(data[: rng.integers(len(data))] if index % 10 == 0 else data)
        damaged[rng.integers(min(len(damaged), header if index % 2 else 700))] = rng.integers(256)
        (tmp_path / f"{index}.gguf").write_bytes(damaged)
        try:
            exact(tmp_path / f"{index}.gguf").generate(CHAT, max_tokens=1)
        except mg.Error:
            refused += 1
    assert 200 < refused < 400


def test_a_sentencepiece_vocabulary(tmp_path):
    """Neighbours join in the order of their scores, and what has no token is spelt in bytes."""
    pieces = {"▁": -9.0, "a": -9.0, "b": -9.0, "c": -9.0, "bc": -1.0, "ab": -2.0, "▁a": -3.0}
    tokens = ["<unk>", "<s>", *(f"<0x{byte:02X}>" for byte in range(256)), *pieces]

    def edit(writer):
        writer.add_tokenizer_model("llama")
        writer.add_token_list(tokens)
        writer.add_token_types([2, 3] + [6] * 256 + [1] * len(pieces))
        writer.add_token_scores([0.0] * 258 + list(pieces.values()))
        writer.add_bos_token_id(1)

    write_gguf(tmp_path / "model.gguf", edit=edit)
    found = [tokens[index] for index in exact(tmp_path).tokenize("abc abé")]
    assert found == ["<s>", "▁a", "bc", "▁", "ab", "<0xC3>", "<0xA9>"]
