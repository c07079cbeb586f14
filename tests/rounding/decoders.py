"""A 4-bit ONNX decoder with random weights, laid out as ONNX Runtime's model builder does it."""

from dataclasses import dataclass

import numpy as np
from onnx import TensorProto, helper, numpy_helper

BLOCK = 32
POSITIONS = 1024


@dataclass(frozen=True)
class Sizes:
    layers: int = 2
    heads: int = 4
    key_heads: int = 2
    features: int = 16
    inner: int = 64
    vocabulary: int = 96


SMOLLM2 = Sizes(layers=30, heads=9, key_heads=3, features=64, inner=1536, vocabulary=49152)


def grouped_query_decoder(sizes):
    rng, nodes, constants = np.random.default_rng(0), [], []
    width, key_width = sizes.heads * sizes.features, sizes.key_heads * sizes.features

    def constant(array):
        constants.append(numpy_helper.from_array(np.asarray(array), f"constant{len(constants)}"))
        return constants[-1].name

    def node(op, *inputs, outputs=None, **attributes):
        outputs = outputs or [f"value{len(nodes)}"]
        domain = "com.microsoft" if op in ("MatMulNBits", "GroupQueryAttention") else ""
        nodes.append(helper.make_node(op, inputs, outputs, f"{op}{len(nodes)}", domain=domain, **attributes))
        return outputs[0]

    def project(x, k, n, **names):
        levels = constant(rng.integers(0, 256, (n, k // BLOCK, BLOCK // 2), np.uint8))
        scales = constant(rng.standard_normal(n * k // BLOCK, np.float32) / np.float32(5 * k**0.5))
        return node("MatMulNBits", x, levels, scales, K=k, N=n, bits=4, block_size=BLOCK, **names)

    def norm(x):
        return node("SimplifiedLayerNormalization", x, constant(np.ones(width, np.float32)), axis=-1)

    angles = np.arange(POSITIONS)[:, None] * 1e4 ** -np.linspace(0, 1, sizes.features // 2, endpoint=False)
    tables = [constant(function(angles).astype(np.float32)) for function in (np.cos, np.sin)]
    seen = node("ReduceSum", "attention_mask", constant([1]))
    last = node("Cast", node("Sub", seen, constant([1])), to=TensorProto.INT32)
    total = node("Cast", node("Gather", node("Shape", "attention_mask"), constant(1)), to=TensorProto.INT32)
    x = node("Gather", constant(rng.standard_normal((sizes.vocabulary, width), np.float32)), "input_ids")
    pasts, presents = (
        [f"{prefix}.{layer}.{part}" for layer in range(sizes.layers) for part in ("key", "value")]
        for prefix in ("past_key_values", "present")
    )
    for layer in range(sizes.layers):
        normed, own = norm(x), slice(2 * layer, 2 * layer + 2)
        attended = node(
            "GroupQueryAttention",
            *(project(normed, width, n) for n in (width, key_width, key_width)),
            *(*pasts[own], last, total, *tables),
            outputs=[f"attended{layer}", *presents[own]],
            num_heads=sizes.heads,
            kv_num_heads=sizes.key_heads,
            do_rotary=1,
        )
        x = node("Add", x, project(attended, width, width))
        normed = norm(x)
        gate, up = (project(normed, width, sizes.inner) for _ in range(2))
        gated = node("Mul", node("Mul", gate, node("Sigmoid", gate)), up)
        x = node("Add", x, project(gated, sizes.inner, width))
    project(norm(x), width, sizes.vocabulary, outputs=["logits"])

    def floats(names, *shape):
        return [helper.make_tensor_value_info(name, TensorProto.FLOAT, ("batch", *shape)) for name in names]

    inputs = [
        helper.make_tensor_value_info(name, TensorProto.INT64, ("batch", dim))
        for name, dim in (("input_ids", "length"), ("attention_mask", "total"))
    ] + floats(pasts, sizes.key_heads, "past", sizes.features)
    outputs = floats(["logits"], "length", sizes.vocabulary)
    outputs += floats(presents, sizes.key_heads, "total", sizes.features)
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)]
    graph = helper.make_graph(nodes, "decoder", inputs, outputs, constants)
    return helper.make_model(graph, opset_imports=opsets, ir_version=9)


def decode(run, inputs, tokens, prompt=5):
    """Feeds [batch, length] tokens: a prompt, and then one at a time. Yields each step's feeds and results.

    `inputs` are an executable's, with the names that optimum and the model builder use.
    """
    batch, length = tokens.shape
    cache = {
        name: np.zeros((batch, info.shape[1], 0, info.shape[3]), np.float32)
        for name, info in inputs.items()
        if name.startswith("past_key_values")
    }
    for start, end in zip([0, *range(prompt, length)], range(prompt, length + 1), strict=True):
        feeds = {
            "input_ids": tokens[:, start:end],
            "attention_mask": np.ones((batch, end), np.int64),
            **cache,
        }
        if "position_ids" in inputs:
            feeds["position_ids"] = np.tile(np.arange(start, end), (batch, 1))
        results = run(feeds)
        cache = {name: results[name.replace("past_key_values", "present")] for name in cache}
        yield feeds, results
