"""A part of the sweeps that `opinfo.py` and `torch_models.py` run in full, and two real models."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch

import mpsgraph.torch
from mpsgraph.torch._registry import converter_for
from mpsgraph.torch._tracing import decompositions

pytestmark = pytest.mark.slow


def test_core_aten_is_converted_or_decomposed():
    names = [
        name[6:].partition(".") for name in torch._C._dispatch_get_all_op_names() if name[:6] == "aten::"
    ]
    ops = [getattr(getattr(torch.ops.aten, name), overload or "default") for name, _, overload in names]
    core = [op for op in ops if torch.Tag.core in op.tags and "backward" not in op.name()]
    missing = {
        op.name().removeprefix("aten::")
        for op in core
        if not (converter_for(op) or op in decompositions() or op._schema.is_mutable or op._can_decompose())
    }
    assert len(core) > 150
    # Tracing itself answers the last.
    assert missing <= {"_fft_c2r", "_fft_r2c", "sym_is_contiguous"}


@pytest.mark.reference_since(torch="2.13")
def test_a_seeded_part_of_opinfo(device):
    pytest.importorskip("expecttest")  # PyTorch's samples need it, and a GPU machine may lack it
    import opinfo

    listed = opinfo.PAGE.read_text().partition("## Passing")[2]
    names = [name for name in opinfo.entries() if f"`{name}`" in listed]
    chosen = np.random.default_rng(0).choice(names, 60, replace=False).tolist()
    results = {name: opinfo.run_entry(name, device, limit=3) for name in chosen}
    others = {name: result for name, result in results.items() if result["verdict"] != "pass"}
    # One of this entry's samples asks for float64.
    assert [*others] == (["randn_like"] if device == "metal" else []), others
    assert all(result["reason"].startswith("Metal has no float64") for result in others.values())


@pytest.mark.parametrize("route", ["check_export", "check_compile"])
@pytest.mark.parametrize("name", ["bert", "llama", "mixtral", "t5", "wav2vec2", "vit", "swin", "resnet"])
def test_architectures(name, route):
    import torch_models

    getattr(torch_models, route)(name, "cpu")


def generated_texts(model, tokenizer, **inputs):
    """In eager mode, and then with every op of the decoder and of the encoder in mpsgraph."""
    torch.compiler.reset()
    inputs["max_new_tokens"] = 12
    expected = model.generate(**inputs)
    for part in (model, model.get_encoder()):
        part.forward = torch.compile(part.forward, backend=mpsgraph.torch.backend, fullgraph=True)
    found = model.generate(**inputs, cache_implementation="static", disable_compile=True)
    return [tokenizer.decode(tokens[0], skip_special_tokens=True).strip() for tokens in (expected, found)]


def test_t5_translates_through_generate():
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained("google-t5/t5-small")
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained("google-t5/t5-small")
    inputs = tokenizer("translate English to German: The house is wonderful.", return_tensors="pt")
    assert generated_texts(model, tokenizer, **inputs) == ["Das Haus ist wunderbar."] * 2


def spoken(phonemes):
    """At 16 kHz, by one of Piper's voices."""
    import onnxruntime
    from huggingface_hub import hf_hub_download

    voice = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    model, settings = (hf_hub_download("rhasspy/piper-voices", file) for file in (voice, f"{voice}.json"))
    codes = json.loads(Path(settings).read_text())["phoneme_id_map"]
    ids = np.int64([[codes[symbol][0] for symbol in "_".join(f"^{phonemes}$")]])
    feeds = {"input": ids, "input_lengths": np.int64([ids.size]), "scales": np.float32([0, 1, 0])}
    audio = onnxruntime.InferenceSession(model).run(None, feeds)[0].ravel()
    return np.interp(np.arange(0, len(audio), 22050 / 16000), np.arange(len(audio)), audio)


def test_whisper_transcribes_through_generate():
    import transformers

    processor = transformers.AutoProcessor.from_pretrained("openai/whisper-tiny")
    model = transformers.AutoModelForSpeechSeq2Seq.from_pretrained("openai/whisper-tiny")
    speech = spoken("ðə hˈaʊs ɪz wˈʌndɚfəl.")  # noqa: RUF001
    inputs = processor(speech, sampling_rate=16000, return_tensors="pt")
    assert generated_texts(model, processor, **inputs, language="en") == ["The house is wonderful."] * 2
