"""A small Llama with random weights, in each form that `Generator` reads, and the same model in NumPy."""

import functools
import json

import numpy as np

CONFIG = {
    "model_type": "llama",
    "vocab_size": 320,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 768,
    "rms_norm_eps": 1e-5,
    "rope_theta": 5000.0,
}
SPECIAL = ["<|im_start|>", "<|im_end|>"]
TEMPLATE = (
    "{% for message in messages %}<|im_start|>{{ message.role }}\n"
    "{{ message.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


@functools.cache
def tokenizer():
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

    result = Tokenizer(models.BPE())
    result.pre_tokenizer, result.decoder = (
        pre_tokenizers.ByteLevel(add_prefix_space=False),
        decoders.ByteLevel(),
    )
    trainer = trainers.BpeTrainer(
        vocab_size=CONFIG["vocab_size"],
        special_tokens=SPECIAL,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    text = (
        "The user asks why the sky is blue, and the assistant answers that light scatters in the naïve air."
    )
    result.train_from_iterator([text], trainer)
    return result


def random_weights(config=CONFIG):
    rng = np.random.default_rng(0)
    width, hidden = config["hidden_size"], config["intermediate_size"]
    keys = width // config["num_attention_heads"] * config["num_key_value_heads"]
    shapes = {"model.embed_tokens": (config["vocab_size"], width), "model.norm": (width,)}
    shapes["lm_head"] = shapes["model.embed_tokens"]
    layer = {
        "input_layernorm": (width,),
        "post_attention_layernorm": (width,),
        "self_attn.q_proj": (width, width),
        "self_attn.k_proj": (keys, width),
        "self_attn.v_proj": (keys, width),
        "self_attn.o_proj": (width, width),
        "mlp.gate_proj": (hidden, width),
        "mlp.up_proj": (hidden, width),
        "mlp.down_proj": (width, hidden),
    }
    for index in range(config["num_hidden_layers"]):
        shapes |= {f"model.layers.{index}.{name}": shape for name, shape in layer.items()}
    return {
        f"{name}.weight": rng.normal(len(shape) == 1, 1.5 * shape[-1] ** -0.5, shape).astype(np.float32)
        for name, shape in shapes.items()
    }


def expected_logits(weights, ids, config=CONFIG):
    heads, count = config["num_attention_heads"], len(ids)
    size = config["hidden_size"] // heads
    turns = np.exp(1j * np.arange(count)[:, None] * config["rope_theta"] ** -(np.arange(0, size, 2) / size))

    def linear(x, name):
        return x @ weights[f"{name}.weight"].T

    def norm(x, name):
        return (
            x / np.sqrt((x * x).mean(-1, keepdims=True) + config["rms_norm_eps"]) * weights[f"{name}.weight"]
        )

    def split(x, rotated):
        x = x.reshape(count, -1, size).transpose(1, 0, 2)
        if rotated:
            pairs = (x[..., : size // 2] + 1j * x[..., size // 2 :]) * turns
            x = np.concatenate([pairs.real, pairs.imag], -1)
        return np.repeat(x, heads // len(x), axis=0)

    x = weights["model.embed_tokens.weight"][ids].astype(np.float64)
    for layer in (f"model.layers.{index}" for index in range(config["num_hidden_layers"])):
        h = norm(x, f"{layer}.input_layernorm")
        q, k, v = (split(linear(h, f"{layer}.self_attn.{part}_proj"), part != "v") for part in "qkv")
        scores = np.tril(np.exp(q @ k.mT / size**0.5))
        mixed = (scores / scores.sum(-1, keepdims=True) @ v).transpose(1, 0, 2).reshape(count, -1)
        x = x + linear(mixed, f"{layer}.self_attn.o_proj")
        h = norm(x, f"{layer}.post_attention_layernorm")
        gate = linear(h, f"{layer}.mlp.gate_proj")
        x = x + linear(
            gate / (1 + np.exp(-gate)) * linear(h, f"{layer}.mlp.up_proj"), f"{layer}.mlp.down_proj"
        )
    return linear(norm(x, "model.norm"), "lm_head")


def is_greedy(weights, prompt, tokens, config=CONFIG):
    """Whether each token is the likeliest after those before it."""
    return (
        expected_logits(weights, [*prompt, *tokens], config)[len(prompt) - 1 : -1].argmax(-1).tolist()
        == tokens
    )


def write_folder(folder, weights=None, **config):
    from safetensors.numpy import save_file

    folder.mkdir(exist_ok=True)
    save_file(weights or random_weights(CONFIG | config), folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(CONFIG | config, indent=2))
    tokenizer().save(str(folder / "tokenizer.json"))
    settings = {"eos_token": SPECIAL[1], "chat_template": TEMPLATE}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings, indent=2))
    return folder


def write_mlx(folder, bits, group=32):
    """Returns the weights that the codes stand for. The output layer has 8 bits, whatever the others have."""
    stored, meant = {}, random_weights()
    for name, weight in meant.items():
        if weight.ndim == 1:
            stored[name] = weight
            continue
        layer, width = name.removesuffix(".weight"), 8 if name == "lm_head.weight" else bits
        groups = weight.reshape(len(weight), -1, group)
        biases = groups.min(-1, keepdims=True)
        scales = np.ptp(groups, axis=-1, keepdims=True) / np.float32(2**width - 1)
        codes = np.rint((groups - biases) / scales).astype(np.uint8)
        stream = np.unpackbits(codes[..., None], -1, width, "little").reshape(len(weight), -1)
        stored[name] = np.packbits(stream, -1, "little").view(np.uint32)
        stored[f"{layer}.scales"], stored[f"{layer}.biases"] = scales[..., 0], biases[..., 0]
        meant[name] = (codes * scales + biases).reshape(weight.shape)
    write_folder(folder, stored, quantization={"group_size": group, "bits": bits, "lm_head": {"bits": 8}})
    return meant


def write_gguf(path, kind="Q4_0", config=CONFIG, weights=None, edit=None, **writer_options):
    """As llama.cpp's converter would. Returns the weights that the file stands for."""
    import gguf

    architecture = config["model_type"].removesuffix("_text")
    writer = gguf.GGUFWriter(path, architecture, **writer_options)
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    size = config.get("head_dim", config["hidden_size"] // config["num_attention_heads"])
    writer.add_key_length(size)
    described = json.loads(tokenizer().to_str())["model"]
    tokens = sorted(described["vocab"], key=described["vocab"].get)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list(tokens)
    writer.add_token_types([3 if token in SPECIAL else 1 for token in tokens])
    writer.add_token_merges([" ".join(pair) for pair in described["merges"]])
    writer.add_eos_token_id(1)
    writer.add_chat_template(TEMPLATE)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH[architecture.upper()], config["num_hidden_layers"])
    meant = dict(weights or random_weights(config))
    for name, weight in meant.items():
        packing = gguf.GGMLQuantizationType[kind if weight.ndim == 2 else "F32"]
        data = gguf.quantize(weight, packing)
        meant[name] = gguf.dequantize(data, packing)
        if architecture == "llama" and ("q_proj" in name or "k_proj" in name):
            data = data.reshape(-1, 2, size // 2, data.shape[-1]).swapaxes(1, 2).reshape(data.shape)
        if architecture == "gemma3" and name.endswith("norm.weight"):
            data = data + 1
        writer.add_tensor(names.get_name(name, (".weight", ".bias")), data, raw_dtype=packing)
    if edit:
        edit(writer)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return meant
