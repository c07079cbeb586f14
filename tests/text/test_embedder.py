"""`Embedder` and `Reranker` against sentence-transformers."""

import json
import shutil
from unittest import mock

import numpy as np
import pytest

import mpsgraph as mg
from mpsgraph.text import Embedder, Reranker
from mpsgraph.text._embedding.backbone import _has_safetensors
from mpsgraph.text._folder import ModelFolder
from text.tiny_encoders import LIMIT, change_json, save_onnx, save_transformer, sentences

FAMILIES = ["bert", "roberta", "xlm-roberta", "distilbert", "mpnet"]
SHORT = [*sentences(4, longest=9), "", "w1 <pad> w2", "W1 ü"]
TEXTS = [*SHORT, *sentences(30), " ".join(sentences(40)), "w3 " * 150]
REAL_TEXTS = [
    "The quick brown fox jumps over the lazy dog.",
    "",
    "  Leading and trailing space \t",
    "Ein Café in München, 東京のカフェ 🐈",
    "Special [SEP] tokens </s> as <pad> text",
    "A very long text, which has to be cut. " * 90,
    "word",
]


def reference(model, **options):
    from sentence_transformers import SentenceTransformer

    return SentenceTransformer(str(model), device="cpu", **options)


def reference_scores(model, query, texts):
    from sentence_transformers import CrossEncoder

    return CrossEncoder(str(model), device="cpu").predict([(query, text) for text in texts])


def assert_same(actual, expected):
    assert actual.dtype == np.float32 and actual.shape == expected.shape
    np.testing.assert_allclose(actual, expected, atol=1e-4)


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    path = tmp_path_factory.mktemp("bert")
    save_transformer(path, "bert")
    return path


def with_modules(bert, path, pooling, *after, **options):
    from sentence_transformers import SentenceTransformer

    transformer, mean = reference(bert)
    modules = [transformer, type(mean)(16, **pooling), *after]
    model = SentenceTransformer(modules=modules, device="cpu", **options)
    model.save(str(path), create_model_card=False)
    return model


@pytest.mark.parametrize("family", FAMILIES)
def test_each_family(tmp_path, family, device):
    save_transformer(tmp_path, family)
    assert_same(Embedder(tmp_path, device=device).encode(SHORT), reference(tmp_path).encode(SHORT))


@pytest.mark.parametrize("family", FAMILIES)
def test_many_rows_and_texts_past_the_limit(tmp_path, family):
    save_transformer(tmp_path, family, "AutoModelForSequenceClassification", num_labels=1)
    assert_same(Embedder(tmp_path, device="cpu").encode(TEXTS), reference(tmp_path).encode(TEXTS))
    assert_same(Reranker(tmp_path, device="cpu").score("w5", TEXTS), reference_scores(tmp_path, "w5", TEXTS))


@pytest.mark.parametrize(("family", "labels"), [("bert", 1), ("roberta", 1), ("distilbert", 3), ("mpnet", 1)])
def test_each_family_reranks(tmp_path, family, labels, device):
    save_transformer(tmp_path, family, "AutoModelForSequenceClassification", num_labels=labels)
    reranker = Reranker(tmp_path, device=device)
    assert_same(reranker.score("w5 w6", SHORT), reference_scores(tmp_path, "w5 w6", SHORT))
    assert reranker.score("w5", []).shape == (0, 3)[: 1 + (labels > 1)]


def test_another_architecture_runs_from_its_onnx_file(tmp_path, device):
    model = save_transformer(tmp_path, "electra", embedding_size=8)
    with pytest.raises(mg.UnsupportedError, match=r"electra.*onnx/model\.onnx"):
        Embedder(tmp_path)
    save_onnx(tmp_path, model)
    assert_same(Embedder(tmp_path, device=device).encode(SHORT), reference(tmp_path).encode(SHORT))


def test_another_architecture_reranks_from_its_onnx_file(tmp_path):
    save_onnx(
        tmp_path, save_transformer(tmp_path, "electra", "AutoModelForSequenceClassification", num_labels=1)
    )
    assert_same(Reranker(tmp_path, device="cpu").score("w5", TEXTS), reference_scores(tmp_path, "w5", TEXTS))


@pytest.mark.parametrize("include_prompt", [True, False])
def test_every_pooling_mode_and_prompts(bert, tmp_path, include_prompt, device):
    modes = ("cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken")
    pooling = {"pooling_mode": modes, "include_prompt": include_prompt}
    prompts = {"query": "w7 w8 ", "document": "w9 "}
    model = with_modules(bert, tmp_path, pooling, prompts=prompts, default_prompt_name="document")
    embedder, texts = Embedder(tmp_path, device=device), SHORT
    assert_same(embedder.encode(texts), model.encode(texts))
    assert_same(embedder.encode(texts, prompt="query"), model.encode(texts, prompt_name="query"))
    for prompt in ("", "w1 w1 "):
        assert_same(embedder.encode(texts, prompt=prompt), model.encode(texts, prompt=prompt))


def test_dense_layers_normalising_and_dimensions(bert, tmp_path):
    from sentence_transformers.base.modules import Dense, Normalize

    model = with_modules(
        bert, tmp_path, {}, Dense(16, 12), Normalize(), Dense(12, 10, bias=False), Normalize()
    )
    embedder = Embedder(tmp_path, device="cpu")
    assert (embedder.dimensions, embedder.max_tokens, embedder.device) == (10, LIMIT, "cpu")
    assert_same(embedder.encode(TEXTS), model.encode(TEXTS))
    assert_same(embedder.encode(TEXTS[0]), model.encode(TEXTS[0]))
    assert_same(embedder.encode(TEXTS, dimensions=4), model.encode(TEXTS, truncate_dim=4))
    expected = model.encode(TEXTS, truncate_dim=4, normalize_embeddings=True)
    assert_same(embedder.encode(TEXTS, dimensions=4, normalize=True), expected)
    del model[-1]
    assert_same(embedder.encode(TEXTS, normalize=False), model.encode(TEXTS))
    assert embedder.encode([]).shape == (0, 10)


def test_the_files_of_older_releases(bert, tmp_path):
    with_modules(bert, tmp_path, {})
    flags = {"word_embedding_dimension": 16, "pooling_mode_cls_token": True, "pooling_mode_max_tokens": True}
    (tmp_path / "1_Pooling/config.json").write_text(json.dumps(flags))
    (tmp_path / "sentence_bert_config.json").write_text('{"max_seq_length": 9, "do_lower_case": true}')
    assert_same(Embedder(tmp_path, device="cpu").encode(TEXTS), reference(tmp_path).encode(TEXTS))


def test_a_huge_text_gives_what_its_start_gives(bert):
    embedder = Embedder(bert, device="cpu")
    assert_same(embedder.encode(["w3 w4 " * 5_000_000]), reference(bert).encode(["w3 w4 " * LIMIT]))
    assert_same(embedder.encode(["w3" + " " * 100_000 + "w4"]), reference(bert).encode(["w3 w4"]))


def test_a_result_does_not_depend_on_its_neighbours(bert):
    embedder, texts = Embedder(bert, device="cpu"), sentences(700, longest=25)
    together = embedder.encode(texts)
    np.testing.assert_allclose(together[::9], [embedder.encode(text) for text in texts[::9]], atol=1e-5)


def test_more_batches_than_are_under_way_at_once(bert, device):
    texts = sentences(37) * 104
    expected = np.tile(reference(bert).encode(texts[:37]), (104, 1))
    assert_same(Embedder(bert, device=device).encode(texts), expected)


def test_few_shapes_are_compiled(bert):
    embedder = Embedder(bert, device="cpu")
    for seed in range(40):
        embedder.encode(sentences(1 + seed, seed=seed))
    assert embedder._runner.executable.cache_info().misses <= 12


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"texts": ["w1", None]}, "text 1 must be a string, not NoneType"),
        ({"texts": ["w1"] * 50 + ["\ud800"]}, "text 50 has a lone surrogate"),
        ({"texts": 3}, "texts must be strings"),
        ({"texts": b"w1"}, "texts must be strings"),
        ({"dimensions": 17}, "from 1 to 16"),
        ({"dimensions": 2.0}, "must be an integer"),
        ({"normalize": "yes"}, "True, False or None"),
        ({"prompt": 1}, "prompt must be a string"),
    ],
)
def test_bad_arguments_leave_it_working(bert, arguments, message):
    embedder = Embedder(bert, device="cpu")
    with pytest.raises(mg.Error, match=message):
        embedder.encode(**{"texts": ["w1"]} | arguments)
    assert np.isfinite(embedder.encode(["w1"])).all()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"num_hidden_layers": 3}, r"lack encoder\.layer\.2"),
        ({"num_attention_heads": 5}, "a divisor of 16"),
        ({"hidden_act": "quick"}, "hidden_act must be one of"),
        ({"position_embedding_type": "relative_key"}, "needs an ONNX file"),
        ({"max_position_embeddings": 2}, "leaves none for text"),
    ],
)
def test_a_model_that_cannot_run_is_refused(bert, tmp_path, changes, message):
    shutil.copytree(bert, tmp_path, dirs_exist_ok=True)
    change_json(tmp_path / "config.json", **changes)
    with pytest.raises(mg.Error, match=message):
        Embedder(tmp_path)


@pytest.mark.parametrize(
    ("listed", "expected"),
    [(["model.safetensors"], True), (["2_Dense/model.safetensors"], False), (mg.Error("offline"), False)],
)
def test_a_cached_onnx_file_does_not_hide_the_safetensors_on_the_hub(tmp_path, listed, expected):
    (tmp_path / "model.onnx").touch()
    repository = mock.Mock(list_files=mock.Mock(side_effect=[listed]))
    assert _has_safetensors(ModelFolder("hf://a/b", tmp_path, repository)) == expected


def test_an_embedding_model_does_not_rerank(bert):
    with pytest.raises(mg.UnsupportedError, match="BertModel, not a sequence classifier"):
        Reranker(bert)


@pytest.mark.slow
@pytest.mark.parametrize(
    "model",
    [
        "sentence-transformers/all-MiniLM-L6-v2",
        "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
        "sentence-transformers/all-mpnet-base-v2",
        "distilbert/distilbert-base-uncased",
        "FacebookAI/roberta-base",
        "FacebookAI/xlm-roberta-base",
    ],
)
def test_real_models(model):
    assert_same(Embedder(model, device="cpu").encode(REAL_TEXTS), reference(model).encode(REAL_TEXTS))


@pytest.mark.slow
def test_a_repository_with_only_an_onnx_file():
    found = Embedder("Xenova/all-MiniLM-L6-v2", device="cpu").encode(REAL_TEXTS[:5], normalize=True)
    assert_same(found, reference("sentence-transformers/all-MiniLM-L6-v2").encode(REAL_TEXTS[:5]))


@pytest.mark.slow
def test_real_models_rerank():
    model, query = "cross-encoder/ms-marco-MiniLM-L6-v2", "What does the fox do?"
    assert_same(
        Reranker(model, device="cpu").score(query, REAL_TEXTS), reference_scores(model, query, REAL_TEXTS)
    )
