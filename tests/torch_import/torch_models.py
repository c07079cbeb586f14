"""Small models of many architectures, with random weights, and the check of one against eager mode.

`python tests/torch_import/torch_models.py [--jobs N] [--device D] [NAME...]` checks them all, with timm's too
if it is installed.
"""

import argparse
import copy
import functools
import multiprocessing
import time
import warnings

import torch
import transformers
from torch.utils import _pytree as pytree

import mpsgraph as mg
import mpsgraph.torch

ENCODER = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 4, "intermediate_size": 48}
TEXT = ENCODER | {"vocab_size": 99, "pad_token_id": 0}
DECODER = TEXT | {"num_key_value_heads": 2, "head_dim": 8, "use_cache": False}
VISION = ENCODER | {"image_size": 32, "patch_size": 8}
SEQUENCES = {"vocab_size": 99, "d_model": 32, "use_cache": False, "pad_token_id": 0}
BART = SEQUENCES | {
    f"{side}_{name}": value
    for side in ("encoder", "decoder")
    for name, value in (("layers", 1), ("attention_heads", 4), ("ffn_dim", 48))
}
SPEECH = ENCODER | {"conv_dim": (16, 16), "conv_stride": (4, 2), "conv_kernel": (8, 3)}
SPEECH |= {"num_conv_pos_embeddings": 8, "num_conv_pos_embedding_groups": 2}
STAGES = {"hidden_sizes": [8, 16], "depths": [1, 1]}


def tokens(batch):
    mask = torch.ones(batch, 12, dtype=torch.int64)
    mask[-1, -3:] = 0
    return {"input_ids": torch.randint(3, 99, (batch, 12)), "attention_mask": mask}


def with_decoder(inputs):
    return lambda batch: inputs(batch) | {"decoder_input_ids": torch.randint(3, 99, (batch, 7))}


def floats(name, *shape):
    return lambda batch: {name: torch.randn(batch, *shape)}


images = floats("pixel_values", 3, 32, 32)
# By model type: the configuration, and the inputs for a batch size.
TRANSFORMERS = {
    **dict.fromkeys(
        ["bert", "roberta", "electra", "mpnet", "deberta-v2", "roformer", "convbert"], (TEXT, tokens)
    ),
    "albert": (TEXT | {"embedding_size": 16}, tokens),
    "distilbert": ({"vocab_size": 99, "dim": 32, "n_layers": 1, "n_heads": 4, "hidden_dim": 48}, tokens),
    "modernbert": (TEXT | {"num_hidden_layers": 2, "local_attention": 4}, tokens),
    **dict.fromkeys(["llama", "qwen2", "qwen3", "gemma", "phi3", "olmo2", "starcoder2"], (DECODER, tokens)),
    "mistral": (DECODER | {"sliding_window": 4}, tokens),
    "gemma2": (DECODER | {"num_hidden_layers": 2, "sliding_window": 4}, tokens),
    "mixtral": (DECODER | {"num_local_experts": 4}, tokens),
    **dict.fromkeys(["gpt2", "gpt_neox", "bloom", "falcon"], (TEXT | {"use_cache": False}, tokens)),
    "opt": (TEXT | {"use_cache": False, "ffn_dim": 48, "word_embed_proj_dim": 32}, tokens),
    "mamba": ({"vocab_size": 99, "hidden_size": 16, "num_hidden_layers": 1, "use_cache": False}, tokens),
    "t5": (SEQUENCES | {"d_kv": 8, "d_ff": 48, "num_layers": 1, "num_heads": 4}, with_decoder(tokens)),
    "bart": (BART, with_decoder(tokens)),
    "whisper": (
        BART | {"num_mel_bins": 8, "max_source_positions": 10},
        with_decoder(floats("input_features", 8, 20)),
    ),
    **dict.fromkeys(["wav2vec2", "hubert"], (SPEECH, floats("input_values", 400))),
    **dict.fromkeys(["vit", "deit", "beit", "clip_vision_model", "siglip_vision_model"], (VISION, images)),
    "dinov2": (VISION | {"image_size": 48}, images),
    "swin": (
        {"image_size": 32, "embed_dim": 8, "depths": [2, 1], "num_heads": [2, 2], "window_size": 4},
        images,
    ),
    "resnet": (STAGES | {"embedding_size": 8}, images),
    "regnet": (STAGES | {"embedding_size": 8, "groups_width": 4}, images),
    **dict.fromkeys(["convnext", "convnextv2"], (STAGES | {"num_stages": 2}, images)),
    "poolformer": (STAGES | {"num_encoder_blocks": 2}, images),
    "segformer": (STAGES | {"num_encoder_blocks": 2}, images),
    "mobilenet_v1": ({"depth_multiplier": 0.25, "image_size": 32}, images),
}
# By name: the side of an image, and what makes the model small.
TIMM = {
    **dict.fromkeys(
        ["test_resnet", "test_efficientnet", "test_byobnet", "test_nfnet", "test_convnext"], (64, {})
    ),
    **dict.fromkeys(
        ["test_efficientnet_gn", "test_mambaout", "mobilenetv3_small_050", "lcnet_035"], (64, {})
    ),
    **dict.fromkeys(["test_vit", "test_vit3"], (64, {"img_size": 64})),
    "mixer_s32_224": (64, {"img_size": 64}),
    "eva02_tiny_patch14_224": (56, {"img_size": 56, "depth": 1}),
    "xcit_nano_12_p16_224": (64, {"depth": 1}),
    "swinv2_tiny_window8_256": (64, {"img_size": 64, "depths": (2, 1), "num_heads": (3, 6)}),
    "pvt_v2_b0": (64, {"depths": (1, 1, 1, 1)}),
    "edgenext_xx_small": (64, {"depths": (1, 2, 2, 2)}),
}


def build(name):
    """The model, and a function from a batch size to its keyword arguments."""
    torch.manual_seed(0)
    if name in TIMM:
        import timm

        side, options = TIMM[name]
        model, inputs = timm.create_model(name, **options), floats("x", 3, side, side)
    else:
        options, inputs = TRANSFORMERS[name]
        model = transformers.AutoModel.from_config(transformers.AutoConfig.for_model(name, **options))
    # Many start with zeros or tiny scales, which would hide the branches behind them.
    for parameter in model.parameters():
        if parameter.ndim == 1 or not parameter.any():
            parameter.data += 0.2 * torch.randn_like(parameter)
    return model.eval(), inputs


def assert_matches(found, expected):
    found, expected = ([x for x in pytree.tree_leaves(tree) if x is not None] for tree in (found, expected))
    assert len(found) == len(expected) > 0
    for ours, theirs in zip(found, expected, strict=True):
        scale = float(theirs.abs().max())
        assert scale > 0
        torch.testing.assert_close(ours.to(theirs.device), theirs, rtol=0, atol=1e-4 * scale)


@torch.no_grad()
def check_export(name, device):
    model, inputs = build(name)
    example = inputs(2)
    shapes = {key: {0: torch.export.Dim.DYNAMIC} for key in example}
    executable = mg.compile(
        mpsgraph.torch.from_module(model, (), example, dynamic_shapes=shapes), device=device
    )
    for given in (example, inputs(3), inputs(1)):
        results = [torch.from_dlpack(x.to("cpu")) for x in executable.run(given).values()]
        assert_matches(results, model(**given))


@torch.no_grad()
def check_compile(name, device):
    """No op may stay in PyTorch, though its tracer may break the graph."""
    model, inputs = build(name)
    torch.compiler.reset()
    place = "cuda" if device == "cuda" else "cpu"
    compiled = torch.compile(
        copy.deepcopy(model).to(place), backend=mpsgraph.torch.backend, options={"device": device}
    )
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "(?s).*PyTorch runs these parts")
        for batch in (2, 3):
            given = inputs(batch)
            placed = {key: x.to(place, copy=True) for key, x in given.items()}
            for x in placed.values():
                torch._dynamo.maybe_mark_dynamic(x, 0)
            assert_matches(compiled(**placed), model(**given))


def report(task, device):
    name, check = task
    torch.set_num_threads(1)
    start = time.perf_counter()
    try:
        check(name, device)
        outcome = "ok"
    except Exception as error:
        outcome = f"FAILED {type(error).__name__}: {str(error)[:1200]}"
    print(f"{name} {check.__name__} ({time.perf_counter() - start:.1f} s): {outcome}", flush=True)
    return outcome == "ok"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args()
    names = arguments.names or [*TRANSFORMERS, *(TIMM if transformers.utils.is_timm_available() else ())]
    tasks = [(name, check) for name in names for check in (check_export, check_compile)]
    # What the workers would each have to import.
    import transformers.modeling_utils

    transformers.logging.set_verbosity_error()
    with multiprocessing.get_context("fork").Pool(arguments.jobs) as pool:
        outcomes = [*pool.imap_unordered(functools.partial(report, device=arguments.device), tasks)]
    print(f"{sum(outcomes)} of {len(outcomes)} match")
    raise SystemExit(not all(outcomes))
