"""Each application as its own users call it. Nothing here knows of mpsgraph.

programs.py prepare NAME        fetches or exports its model, into the current folder
programs.py run NAME OUT.npz    saves its answers
"""

import sys
from pathlib import Path

import numpy as np

SENTENCES = [
    "A cat sleeps.",
    "The ferry to the island leaves twice a day, unless the wind is too strong.",
    "Good morning, how are you today?",
]
VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"


def fetch(repository, folder, *files):
    from huggingface_hub import hf_hub_download

    for file in files:
        hf_hub_download(repository, file, local_dir=folder)


def export(kind, repository, folder):
    import optimum.onnxruntime
    import transformers

    if not Path(folder, "tokenizer_config.json").exists():
        getattr(optimum.onnxruntime, kind).from_pretrained(repository, export=True).save_pretrained(folder)
        transformers.AutoProcessor.from_pretrained(repository).save_pretrained(folder)


def fetch_minilm():
    files = ["config.json", "tokenizer.json", "tokenizer_config.json", "special_tokens_map.json"]
    fetch("Xenova/all-MiniLM-L6-v2", "minilm", "onnx/model.onnx", *files)


def fetch_voice():
    fetch("rhasspy/piper-voices", "voices", VOICE, f"{VOICE}.json")


def record_speech():
    """A sentence between two silences, at 16 kHz."""
    if not Path("speech.npy").exists():
        fetch_voice()
        audio = speak(SENTENCES[1])
        resampled = np.interp(np.arange(0, len(audio), 22050 / 16000), np.arange(len(audio)), audio)
        np.save("speech.npy", np.pad(resampled, 8000).astype(np.float32))


def speak(text):
    from piper import PiperVoice, SynthesisConfig

    without_noise = SynthesisConfig(noise_scale=0, noise_w_scale=0)
    chunks = PiperVoice.load(f"voices/{VOICE}").synthesize(text, without_noise)
    return np.concatenate([chunk.audio_float_array for chunk in chunks])


def run_magika():
    from magika import Magika

    samples = [
        Path(__file__).read_bytes(),
        b'{"name": "x", "sizes": [1, 2, 3]}\n' * 9,
        " ".join(SENTENCES).encode(),
    ]
    results = list(map(Magika().identify_bytes, samples))
    return {
        "labels": [str(each.output.label) for each in results],
        "scores": [each.score for each in results],
    }


def run_silero():
    import torch
    from silero_vad import get_speech_timestamps, load_silero_vad

    model, audio = load_silero_vad(onnx=True), torch.from_numpy(np.load("speech.npy"))
    spans = [[span["start"], span["end"]] for span in get_speech_timestamps(audio, model)]
    return {"spans": spans, "probabilities": model.audio_forward(audio[None], 16000).numpy()}


def run_fastembed():
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType

    source = ModelSource(hf="Xenova/all-MiniLM-L6-v2")
    if all(model["model"] != "local/minilm" for model in TextEmbedding.list_supported_models()):
        TextEmbedding.add_custom_model("local/minilm", PoolingType.MEAN, True, source, 384, "onnx/model.onnx")
    model = TextEmbedding("local/minilm", specific_model_path="minilm", cache_dir="fastembed")
    return {"embeddings": list(model.embed(SENTENCES, batch_size=2))}


def run_rapidocr():
    import rapidocr
    from PIL import Image, ImageDraw, ImageFont

    image = Image.new("RGB", (480, 160), "white")
    for row, line in enumerate(["Platform 9 is closed", "Next train at 10:45"]):
        ImageDraw.Draw(image).text((20, 20 + 60 * row), line, "black", ImageFont.load_default(36))
    models = Path(rapidocr.__file__).parent / "models"
    paths = {
        f"{part}.model_path": str(next(models.glob(f"*_{part.lower()}_*.onnx")))
        for part in ("Det", "Cls", "Rec")
    }
    result = rapidocr.RapidOCR(params=paths | {"Det.limit_side_len": 160})(np.asarray(image))
    return {"texts": result.txts, "scores": result.scores, "boxes": result.boxes}


def run_piper():
    return {"audio": speak(SENTENCES[2])}


def run_sentence_transformers():
    from sentence_transformers import SentenceTransformer

    return {"embeddings": SentenceTransformer("minilm", backend="onnx").encode(SENTENCES, batch_size=2)}


def generated(model, decoder, **inputs):
    result = model.generate(
        **inputs, max_new_tokens=12, do_sample=False, output_logits=True, return_dict_in_generate=True
    )
    return {
        "text": decoder.batch_decode(result["sequences"], skip_special_tokens=True),
        "tokens": result["sequences"].numpy(),
        "logits": [step.numpy() for step in result["logits"]],
    }


def run_whisper():
    from optimum.onnxruntime import ORTModelForSpeechSeq2Seq
    from transformers import AutoProcessor

    processor = AutoProcessor.from_pretrained("whisper")
    features = processor(np.load("speech.npy"), sampling_rate=16000, return_tensors="pt")
    return generated(
        ORTModelForSpeechSeq2Seq.from_pretrained("whisper"), processor, **features, language="en"
    )


def run_t5():
    from optimum.onnxruntime import ORTModelForSeq2SeqLM
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained("t5")
    prompt = tokenizer(f"translate English to German: {SENTENCES[2]}", return_tensors="pt")
    return generated(ORTModelForSeq2SeqLM.from_pretrained("t5"), tokenizer, **prompt)


def run_smollm():
    from optimum.onnxruntime import ORTModelForCausalLM
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained("smollm")
    prompt = tokenizer("The capital of France is", return_tensors="pt")
    model = ORTModelForCausalLM.from_pretrained("smollm", use_io_binding=True)
    return generated(model, tokenizer, **prompt)


def prepare_whisper():
    record_speech()
    export("ORTModelForSpeechSeq2Seq", "openai/whisper-tiny", "whisper")


# Smallest first: how to prepare each, and how to run it.
PROGRAMS = {
    "magika": (lambda: None, run_magika),
    "silero-vad": (record_speech, run_silero),
    "fastembed": (fetch_minilm, run_fastembed),
    "rapidocr": (lambda: None, run_rapidocr),
    "piper-tts": (fetch_voice, run_piper),
    "sentence-transformers": (fetch_minilm, run_sentence_transformers),
    "optimum-whisper": (prepare_whisper, run_whisper),
    "optimum-t5": (lambda: export("ORTModelForSeq2SeqLM", "google-t5/t5-small", "t5"), run_t5),
    "optimum-smollm": (
        lambda: export("ORTModelForCausalLM", "HuggingFaceTB/SmolLM2-135M-Instruct", "smollm"),
        run_smollm,
    ),
}

if __name__ == "__main__":
    prepare, run = PROGRAMS[sys.argv[2]]
    if sys.argv[1] == "prepare":
        prepare()
    else:
        np.savez(sys.argv[3], **run(), runtime=sys.modules["onnxruntime"].__name__)
