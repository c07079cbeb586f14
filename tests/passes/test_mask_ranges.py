"""Masks that are made from positions become ranges of keys, and mean what they meant."""

import re

import numpy as np
import pytest

import mpsgraph as mg
from mpsgraph import _core, _ops

BATCH, HEADS, QUERIES, KEYS = 3, 2, 40, 56
LOWEST = float(np.finfo(np.float32).min)
rng = np.random.default_rng(0)
KEEP = np.arange(KEYS) >= np.array([0, 7, KEYS])[:, None, None, None]
FEEDS = {
    "q": rng.standard_normal((BATCH, HEADS, QUERIES, 16), np.float32),
    "k": rng.standard_normal((BATCH, HEADS, KEYS, 16), np.float32),
    "v": rng.standard_normal((BATCH, HEADS, KEYS, 16), np.float32),
    "offset": np.array(-3),
    "huge": np.array(np.iinfo(np.int64).max),
    "lengths": np.int32([50, 0, 9]).reshape(BATCH, 1, 1, 1),
    "keep": KEEP,
    "padding": np.where(KEEP, 0, LOWEST).astype(np.float32),
    "slopes": rng.standard_normal((HEADS, 1, KEYS), np.float32),
}


class Terms:
    """What a mask is written in, for NumPy or for a graph."""

    def __init__(self, xp, arange, feeds):
        self.__dict__.update(feeds)
        self.xp, self.arange = xp, arange
        self.i, self.j = arange(QUERIES)[:, None], arange(KEYS)

    def bias(self, allowed, fill=-np.inf):
        return self.xp.where(allowed, np.float32(0), np.float32(fill))

    def single(self, x):
        return self.xp.astype(x, self.xp.float32)


RULES = {
    "causal": lambda t: t.j <= t.i,
    "strictly causal": lambda t: t.i > t.j,
    "a fed offset": lambda t: t.j <= t.i + t.offset,
    "negated": lambda t: ~(t.j - t.i > 16),
    "a window behind": lambda t: (t.j <= t.i) & (t.i - t.j < 5),
    "a window on both sides": lambda t: t.xp.abs(t.i - t.j) < 6,
    "outside a window": lambda t: ~((t.xp.abs(t.j - t.i) > 4) | (t.j >= t.lengths)),
    "an endless window": lambda t: (t.j - t.i < t.huge) & (t.j >= t.i),
    "lengths": lambda t: (t.j < t.lengths) & (t.j <= t.i),
    "lengths of both": lambda t: (t.j < t.lengths) & (t.i < t.lengths),
    "blocks": lambda t: (t.j >= t.i // 8 * 8) & (t.j < t.i // 8 * 8 + 8),
    "fed padding": lambda t: t.keep & (t.j <= t.i),
    "fed padding and a window": lambda t: t.keep & (t.j <= t.i) & (t.j > t.i - 9),
    "fed padding for every query": lambda t: t.keep & (t.i >= 0),
    "a triangle": lambda t: t.xp.tril(t.xp.broadcast_to(t.j < KEYS, (QUERIES, KEYS)), k=2),
    "transposed": lambda t: (t.j[:, None] <= t.arange(QUERIES)).T,
    "float positions": lambda t: t.single(t.j) <= t.single(t.i) + 2,
}
MASKS = {
    f"{name}, {fill:g}": lambda t, rule=rule, fill=fill: t.bias(rule(t), fill)
    for name, rule in RULES.items()
    for fill in (-np.inf, LOWEST)
} | {
    "minus a billion": lambda t: t.bias(t.j <= t.i + t.offset, -1e9),
    "a product": lambda t: (1 - t.single(t.keep & (t.j <= t.i))) * LOWEST,
    "a sum of rules": lambda t: t.bias(t.j <= t.i, LOWEST) + t.bias(t.j > t.i - 4, LOWEST),
    "a sum with fed padding": lambda t: t.bias(t.j <= t.i) + t.padding,
    "a finite sum with fed padding": lambda t: t.bias(t.j <= t.i, LOWEST) + t.padding,
    "a finite sum with a flag": lambda t: t.bias(t.j <= t.i, LOWEST) + t.bias(t.keep, LOWEST),
    "a bias for each head": lambda t: t.xp.where(t.j <= t.i + t.offset, t.slopes, np.float32(LOWEST)),
}
KEPT = {
    "a mild fill": lambda t: t.bias(t.j <= t.i + t.offset, -1e4),
    "two ranges": lambda t: t.bias((t.xp.abs(t.i - t.j) < 3) | (t.j < 2)),
    "a hole": lambda t: t.bias(t.xp.abs(t.i - t.j) > 3),
    "every other key": lambda t: t.bias((t.i - t.j) % 2 == 0),
    "a steeper edge": lambda t: t.bias(t.j + t.j <= t.i),
    "positions that wrap": lambda t: t.bias(t.xp.astype(t.j, t.xp.uint8) - t.xp.astype(t.i, t.xp.uint8) < 9),
    "a distance as the bias": lambda t: -t.single(t.xp.abs(t.i - t.j)),
    "three levels": lambda t: t.bias(t.j <= t.i, LOWEST) + t.bias(t.j > t.i - 4, LOWEST) + t.padding,
}


def graph_of(mask, zero_masked_rows=True, causal=False):
    g = mg.Graph()
    t = Terms(mg, g.arange, {name: g.placeholder(a.shape, a.dtype, name) for name, a in FEEDS.items()})
    g.outputs = {
        "y": _ops.attention(t.q, t.k, t.v, mask(t), zero_masked_rows=zero_masked_rows, causal=causal)
    }
    return g


def textbook(mask, zero_masked_rows, causal=False):
    t = Terms(np, np.arange, FEEDS)
    with np.errstate(all="ignore"):
        scores = t.q @ t.k.swapaxes(2, 3) / 4 + mask(t)
        scores = np.where(t.j <= t.i, scores, -np.inf) if causal else scores
        peaks = scores.max(-1, keepdims=True)
        weights = np.exp(scores - peaks)
        result = weights @ t.v / weights.sum(-1, keepdims=True)
    return np.where((peaks == -np.inf) & zero_masked_rows, 0, result)


def is_square(text):
    return re.search(rf"{QUERIES}x{KEYS}x|{KEYS}x{QUERIES}x", text) is not None


@pytest.mark.parametrize("zero_masked_rows", [True, False])
@pytest.mark.parametrize("name", MASKS)
def test_the_mask_is_not_stored(name, zero_masked_rows):
    text = graph_of(MASKS[name], zero_masked_rows).dump()
    changed = _core.run_pass(text, "masks_to_ranges")
    assert is_square(text) and not is_square(changed) and "mps.cached_attention" in changed


@pytest.mark.parametrize("name", KEPT)
def test_another_mask_is_left_alone(name):
    text = graph_of(KEPT[name]).dump()
    assert _core.run_pass(text, "masks_to_ranges") == _core.run_pass(text, "simplify")


@pytest.mark.parametrize(
    ("name", "mask"),
    [("causal, -inf", None), (f"causal, {LOWEST:g}", None), ("fed padding, -inf", f"3x1x1x{KEYS}xf32")],
)
def test_only_the_rest_stays_a_mask(name, mask):
    changed = _core.run_pass(graph_of(MASKS[name]).dump(), "masks_to_ranges")
    types = re.findall(r"tensor<(\w+)>", re.search(r"cached_attention.*\) ->", changed)[0])
    assert types[7:] == ([mask] if mask else [])


@pytest.mark.parametrize(("zero_masked_rows", "causal"), [(True, False), (False, False), (False, True)])
@pytest.mark.parametrize("name", MASKS | KEPT)
def test_the_meaning_is_kept(name, zero_masked_rows, causal):
    mask = (MASKS | KEPT)[name]
    exe = graph_of(mask, zero_masked_rows, causal).compile(device="cpu")
    actual = exe.run({name: FEEDS[name] for name in exe.inputs})["y"].numpy()
    # A mild fill rounds the scores that it is added to.
    tolerance = 2e-3 if name == "a mild fill" else 1e-5
    np.testing.assert_allclose(actual, textbook(mask, zero_masked_rows, causal), atol=tolerance)


@pytest.mark.parametrize("zero_masked_rows", [True, False])
@pytest.mark.parametrize(
    "name", ["fed padding and a window, -inf", f"lengths, {LOWEST:g}", "a sum with fed padding"]
)
def test_under_precision(device, name, zero_masked_rows):
    exe = graph_of(MASKS[name], zero_masked_rows).compile(device=device, precision="float16")
    feeds = {name: FEEDS[name] for name in exe.inputs}
    assert device == "metal" or not is_square(exe.dump(feeds))
    np.testing.assert_allclose(
        exe.run(feeds)["y"].numpy(), textbook(MASKS[name], zero_masked_rows), atol=1e-2
    )


def test_a_widened_cache_is_read_as_it_is():
    g = mg.Graph()
    query, cache = g.placeholder((1, 2, 1, 16), mg.float32), g.placeholder((1, 2, 2048, 16), mg.float16)
    mask = g.arange(2048) < g.placeholder((), mg.int64)
    g.outputs = {"y": mg.nn.scaled_dot_product_attention(query, cache, cache, mask)}
    assert "2048x16xf32" in g.dump() and "2048x16xf32" not in _core.run_pass(g.dump(), "masks_to_ranges")


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("implementation", ["sdpa", "eager"])
@pytest.mark.parametrize("family", ["gpt2", "mistral", "bert"])
def test_masks_as_transformers_exports_them(family, implementation, tmp_path):
    import torch
    import transformers

    sizes = {"num_hidden_layers": 1, "num_attention_heads": 2, "hidden_size": 32, "vocab_size": 10}
    sizes |= (
        {"intermediate_size": 8, "num_key_value_heads": 1, "sliding_window": 5} if family == "mistral" else {}
    )
    config = transformers.AutoConfig.for_model(family, use_cache=False, **sizes)

    class States(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = transformers.AutoModel.from_config(config, attn_implementation=implementation)

        def forward(self, ids, mask):
            return self.model(input_ids=ids, attention_mask=mask).last_hidden_state

    ids = rng.integers(0, 10, (3, 77))
    mask = ((np.arange(77) >= [[0], [20], [0]]) & (np.arange(77) < [[77], [77], [30]])).astype(np.int64)
    model, example, path = States().eval(), (torch.tensor(ids), torch.tensor(mask)), tmp_path / "model.onnx"
    names = ["ids", "mask"]
    axes = {name: {0: "batch", 1: "length"} for name in names}
    with torch.no_grad():
        torch.onnx.export(model, example, path, input_names=names, dynamic_axes=axes, dynamo=False)
        expected = model.eval()(*example).numpy()
    exe = mg.compile(path, device="cpu")
    assert "77x77" not in exe.dump({"ids": ids, "mask": mask})
    np.testing.assert_allclose(exe(ids, mask).popitem()[1].numpy(), expected, atol=1e-4)
