"""Encoders, decoders and convolutional models compile for a few sizes, and give the same answers."""

import ctypes
import io
import warnings

import numpy as np
import onnx
import pytest

import mpsgraph as mg
import mpsgraph.onnx as ort
import real_models
from rounding.decoders import Sizes, decode, grouped_query_decoder

MOST_COMPILING_CALLS = 16


class Checked:
    """Runs a model with rounded shapes, and compares each result with that of exact shapes on the CPU."""

    def __init__(self, model, device, round_shapes=True):
        self.exact = mg.compile(model, device="cpu", threads=1, round_shapes=False, max_specializations=512)
        self.rounded = mg.compile(model, device=device, threads=1, round_shapes=round_shapes)
        self.compiling_calls = 0

    def __call__(self, feeds):
        before = self.rounded.cache_info().misses, mg.stats()["compilations"]
        results = self.rounded.run(feeds)
        self.compiling_calls += before != (self.rounded.cache_info().misses, mg.stats()["compilations"])
        for name, expected in self.exact.run(feeds).items():
            np.testing.assert_allclose(results[name], expected, 1e-3, 1e-4, err_msg=name, strict=True)
        return results


def exported(module, feeds, axes, outputs=("output",)):
    import torch

    file = io.BytesIO()
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")
        arguments = tuple(map(torch.from_numpy, feeds.values()))
        names = {"input_names": list(feeds), "output_names": list(outputs)}
        torch.onnx.export(module.eval(), arguments, file, **names, dynamic_axes=axes, dynamo=False)
    return file.getvalue()


def sentence(length, masked=True, batch=1):
    feeds = real_models.feeds("minilm", batch, int(length), int(length))
    return feeds if masked else {"input_ids": feeds["input_ids"]}


def small_bert(masked):
    import torch
    import transformers

    class Encoder(torch.nn.Module):
        def __init__(self):
            super().__init__()
            sizes = {
                "hidden_size": 16,
                "num_hidden_layers": 2,
                "num_attention_heads": 2,
                "intermediate_size": 16,
            }
            self.bert = transformers.BertModel(transformers.BertConfig(**sizes, initializer_range=0.5))

        def forward(self, *feeds):
            return self.bert(*feeds).last_hidden_state

    torch.manual_seed(0)
    feeds = sentence(8, masked, batch=2)
    return exported(Encoder(), feeds, {name: {0: "batch", 1: "length"} for name in feeds})


def tokens(batch, count):
    return np.random.default_rng(0).integers(0, Sizes.vocabulary, (batch, 5 + count))


def test_by_default_the_cpu_rounds_a_cache_but_not_a_prompt():
    run = Checked(grouped_query_decoder(Sizes()), "cpu", round_shapes=None)
    assert len(list(decode(run, run.rounded.inputs, tokens(2, 50)))) == 51
    assert run.compiling_calls == 3 + 4
    for prompt in range(6, 12):
        next(decode(run, run.rounded.inputs, tokens(2, 10), prompt))
    assert run.compiling_calls == 3 + 4 + 6


def test_a_session_hands_out_the_address_of_a_dense_cache():
    model = grouped_query_decoder(Sizes())
    session, inputs = (
        ort.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"]),
        mg.compile(model, device="cpu").inputs,
    )
    names = [output.name for output in session.get_outputs()]

    def run(feeds):
        return dict(zip(names, session.run_with_ort_values(names, feeds), strict=True))

    *_, (_, results) = decode(run, inputs, tokens(1, 6))
    cache = results["present.0.key"]
    expected = cache.numpy()
    assert not expected.flags.c_contiguous
    assert ctypes.string_at(cache.data_ptr(), expected.nbytes) == expected.tobytes()


def test_transforms_and_determinants_of_a_changing_number_of_frames(device):
    model = onnx.parser.parse_model("""
        <ir_version: 9, opset_import: ["": 17]>
        g (float[N, 2, 2] x) => (float[N, 2, 2] spectrum, float[N] volume) {
            spectrum = DFT(x)
            volume = Det(x)
        }
    """)
    run = Checked(model, device)
    for frames in range(17, 23):
        run({"x": np.random.default_rng(frames).standard_normal((frames, 2, 2), np.float32)})
    assert run.rounded.cache_info().hits >= 2


def test_prompts_of_many_lengths():
    run = Checked(grouped_query_decoder(Sizes()), "cpu")
    for prompt in range(2, 14):
        for _ in decode(run, run.rounded.inputs, tokens(2, 11), prompt):
            pass
    assert run.compiling_calls <= 10


@pytest.mark.slow
def test_200_tokens_with_grouped_query_attention(device):
    run = Checked(grouped_query_decoder(Sizes(1, 2, 1, 16, 32)), device)
    assert len(list(decode(run, run.rounded.inputs, tokens(1, 200)))) == 201
    assert run.compiling_calls <= MOST_COMPILING_CALLS


@pytest.mark.slow
def test_200_tokens_of_an_exported_decoder(device):
    import torch
    import transformers

    class Decoder(torch.nn.Module):
        """With the inputs and outputs of optimum's exports."""

        def __init__(self):
            super().__init__()
            sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "vocab_size": 96}
            heads = {"num_attention_heads": 4, "num_key_value_heads": 2}
            config = transformers.LlamaConfig(**sizes, **heads, initializer_range=0.3)
            self.llama = transformers.LlamaForCausalLM(config)

        def forward(self, input_ids, attention_mask, position_ids, key, value):
            cache = transformers.DynamicCache([(key, value)])
            logits = self.llama(input_ids, attention_mask, position_ids, cache).logits
            return logits, cache.layers[0].keys, cache.layers[0].values

    torch.manual_seed(0)
    feeds = {"input_ids": tokens(2, -2), "attention_mask": np.ones((2, 10), np.int64)}
    feeds["position_ids"] = np.tile(np.arange(7, 10), (2, 1))
    axes = {name: {0: "batch", 1: "total" if name == "attention_mask" else "length"} for name in feeds}
    for part in ("key", "value"):
        feeds[f"past_key_values.0.{part}"] = np.zeros((2, 2, 7, 8), np.float32)
        axes[f"past_key_values.0.{part}"] = {0: "batch", 2: "past"}
    run = Checked(exported(Decoder(), feeds, axes, ["logits", "present.0.key", "present.0.value"]), device)
    assert len(list(decode(run, run.rounded.inputs, tokens(1, 200)))) == 201
    assert run.compiling_calls <= MOST_COMPILING_CALLS


@pytest.mark.slow
@pytest.mark.parametrize("masked", [True, False])
def test_an_encoder_at_100_lengths(device, masked):
    run = Checked(small_bert(masked), device)
    for length in np.random.default_rng(0).integers(1, 257, 100):
        run(sentence(length, masked, batch=2 if masked and device == "cpu" else 1))
    assert run.compiling_calls <= MOST_COMPILING_CALLS


@pytest.mark.slow
def test_minilm_at_100_lengths():
    run = Checked(real_models.onnx_path("minilm"), "cpu")
    for length in np.random.default_rng(0).integers(1, 257, 100):
        run(sentence(length))
    assert run.compiling_calls <= MOST_COMPILING_CALLS


@pytest.mark.slow
def test_a_convolutional_model_over_time(device):
    import torch
    from torch import nn

    torch.manual_seed(0)
    layers = [
        nn.Conv1d(2, 4, 5, 2, 2, padding_mode="reflect"),
        nn.GroupNorm(2, 4),
        nn.ReLU(),
        nn.MaxPool1d(2),
    ]
    layers += [nn.Conv1d(4, 4, 3, padding=2, dilation=2), nn.ConvTranspose1d(4, 2, 4, 2, 1)]
    layers += [nn.Upsample(scale_factor=2), nn.InstanceNorm1d(2)]
    rng = np.random.default_rng(0)
    run = Checked(
        exported(nn.Sequential(*layers), {"x": np.ones((1, 2, 40), np.float32)}, {"x": [2]}), device
    )
    for length in (20, 21, 22, *range(33, 65)):
        run({"x": rng.standard_normal((1, 2, length), np.float32)})
    assert run.compiling_calls == 3 + 2
