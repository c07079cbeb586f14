"""Streams, concurrent callers and `mpsgraph embed`. Each must give what one plain call gives."""

import asyncio
import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import mpsgraph as mg
from mpsgraph._cli import main
from mpsgraph.text import Embedder
from text.tiny_encoders import change_json, save_transformer, sentences

TEXTS = sentences(200)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("bert")
    save_transformer(path, "bert")
    return path


@pytest.fixture
def embedder(model):
    return Embedder(model, device="cpu")


def test_a_stream_is_lazy_and_bounded(embedder):
    counter = itertools.count()
    vectors = embedder.stream(TEXTS[index % 200] for index in counter)
    assert repr(counter) == "count(0)"
    taken = list(itertools.islice(vectors, 3000))
    assert next(counter) <= 3000 + 1024
    np.testing.assert_allclose(taken[-200:], embedder.encode(TEXTS), atol=1e-5)


def test_threads_share_batches(embedder):
    expected, runner = embedder.encode(TEXTS[:20]), embedder._runner
    run, sizes, is_busy, all_wait = runner._run, [], threading.Event(), threading.Event()

    def held(batch):
        is_busy.set()
        all_wait.wait()
        sizes.append(len(batch.lengths))
        return run(batch)

    runner._run = held
    futures = [runner._submit(TEXTS[:1], embedder._backbone.tokenize)]
    # A worker that woke later could take a request along before it is cancelled.
    assert is_busy.wait(60)
    futures += [runner._submit([text], embedder._backbone.tokenize) for text in TEXTS[1:20]]
    assert futures[7].cancel()
    all_wait.set()
    del futures[7]
    np.testing.assert_allclose([each.result()[0] for each in futures], np.delete(expected, 7, 0), atol=1e-5)
    assert sizes == [1, 18]


def test_more_callers_than_the_queue_holds(embedder):
    async def gather():
        return await asyncio.gather(*map(embedder.encode_async, TEXTS * 2), embedder.encode_async(TEXTS))

    with ThreadPoolExecutor(8) as pool:
        threaded = pool.map(embedder.encode, TEXTS)
        *single, whole = asyncio.run(gather())
    for vectors in (list(threaded), single[200:], whole):
        np.testing.assert_allclose(vectors, embedder.encode(TEXTS), atol=1e-5)


def test_one_callers_fault_does_not_reach_the_others(tmp_path):
    save_transformer(tmp_path, "bert")
    stranger = {"id": 94, "content": "stranger", "special": False, "normalized": False}
    change_json(
        tmp_path / "tokenizer.json",
        added_tokens=[stranger | dict.fromkeys(["single_word", "lstrip", "rstrip"], False)],
    )
    embedder = Embedder(tmp_path, device="cpu")

    async def gather():
        return await asyncio.gather(
            *map(embedder.encode_async, ["w1", "stranger"] * 20), return_exceptions=True
        )

    results = asyncio.run(gather())
    assert all(isinstance(result, mg.BoundsError) for result in results[1::2])
    np.testing.assert_allclose(results[::2], embedder.encode(["w1"] * 20), atol=1e-5)


def test_progress_goes_to_standard_error_when_asked(embedder, capsys):
    embedder.encode(TEXTS)
    assert capsys.readouterr() == ("", "")
    embedder.encode(TEXTS, progress=True)
    printed = capsys.readouterr()
    assert "200/200" in printed.err and not printed.out


def embed(model, folder, data, *options):
    (folder / "in.txt").write_bytes(data)
    return main(
        [
            "embed",
            str(model),
            str(folder / "in.txt"),
            "-o",
            str(folder / "out.npy"),
            "--device",
            "cpu",
            *options,
        ]
    )


@pytest.mark.parametrize(
    ("start", "ending", "last"), [("", "\n", "\n"), ("\ufeff", "\r\n", ""), ("", "\r", "\r")]
)
def test_each_line_keeps_its_row(model, embedder, tmp_path, start, ending, last):
    lines = ["w1 w2", "", "w3\u2028w4\fw5", *TEXTS, "w6"]
    assert embed(model, tmp_path, (start + ending.join(lines) + last).encode()) == 0
    np.testing.assert_allclose(np.load(tmp_path / "out.npy"), embedder.encode(lines), atol=1e-5)


def test_the_commands_options_and_an_empty_file(model, embedder, tmp_path):
    assert embed(model, tmp_path, b"w1", "--dimensions", "3", "--normalize", "--prompt", "w2 ") == 0
    expected = embedder.encode(["w2 w1"], dimensions=3, normalize=True)
    np.testing.assert_allclose(np.load(tmp_path / "out.npy"), expected, atol=1e-5)
    assert embed(model, tmp_path, b"") == 0
    assert np.load(tmp_path / "out.npy").shape == (0, 16)


@pytest.mark.parametrize(
    ("data", "line"),
    [(b"w1\n" * 99 + b"caf\xe9\n", 100), ("w1".encode("utf-16"), 1), ("w1".encode("utf-16-le"), 1)],
)
def test_other_encodings_are_named_and_the_old_output_stays(model, tmp_path, capsys, data, line):
    (tmp_path / "out.npy").write_bytes(b"old")
    assert embed(model, tmp_path, data) == 1
    assert f"line {line} of {tmp_path / 'in.txt'} is not UTF-8" in capsys.readouterr().err
    assert (tmp_path / "out.npy").read_bytes() == b"old"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in.txt", "out.npy"]
