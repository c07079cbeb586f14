"""Decoding, batching, the cache and sampling, on a small model that NumPy also runs."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from tiny_models import expected_logits, is_greedy, random_weights, tokenizer, write_folder, write_gguf

import mpsgraph as mg
from mpsgraph.text import Generator
from mpsgraph.text._generating.programs import CHUNK_LENGTHS, Programs, next_chunk

WEIGHTS = random_weights()
rng = np.random.default_rng(0)


def random_ids(count):
    return rng.integers(2, 300, count).tolist()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_folder(tmp_path_factory.mktemp("llama"))


@pytest.fixture(scope="module")
def generator(folder):
    with Generator(folder, device="cpu", threads=1) as result:
        yield result


@pytest.fixture(params=["in turn", "ahead"])
def small(request, folder):
    """Room for 3 sequences and 192 tokens. The second kind queues each step early, as on a GPU."""
    with Generator(folder, device="cpu", threads=1, context=128, max_sequences=3, cache_tokens=192) as result:
        result._scheduler._programs.is_asynchronous = request.param == "ahead"
        yield result
        assert result.cache_usage() == (0, 192)


@pytest.fixture
def steps(monkeypatch):
    """The shape of each step that is run, and how many of its tokens are not padding."""
    seen, launch = [], Programs.launch

    def counting(self, sampler, feeds):
        seen.append((feeds["positions"].shape, int((feeds["positions"] >= 0).sum())))
        return launch(self, sampler, feeds)

    monkeypatch.setattr(Programs, "launch", counting)
    return seen


def test_logits_are_right_across_chunks(generator, steps):
    ids = random_ids(600)
    np.testing.assert_allclose(generator.logits(ids), expected_logits(WEIGHTS, ids), atol=2e-4)
    assert steps == [((1, 512), 512), ((1, 64), 64), ((1, 32), 24)]


@pytest.mark.parametrize("length", [1, 31, 32, 33, 100])
def test_greedy_tokens(generator, length):
    prompt = random_ids(length)
    completion = generator.generate(np.array(prompt), max_tokens=40, ignore_eos=True)
    assert (len(completion.tokens), completion.finish_reason) == (40, "length")
    assert is_greedy(WEIGHTS, prompt, completion.tokens)


@pytest.mark.slow
def test_each_device_decodes_and_draws_the_same(folder, generator, device):
    prompts = [random_ids(length) for length in (3, 30, 9)]
    drawing = [
        {"temperature": 1, "seed": 1} | more
        for more in ({"top_p": 0.8}, {"top_k": 9, "top_p": 0.9, "min_p": 0.1})
    ]
    with Generator(folder, device=device, context=64, max_sequences=4) as other:
        np.testing.assert_allclose(other.logits(prompts[1]), expected_logits(WEIGHTS, prompts[1]), atol=2e-4)
        for settings in [{}, *drawing]:
            found, expected = (g.generate_many(prompts, max_tokens=5, **settings) for g in (other, generator))
            assert [each.tokens for each in found] == [each.tokens for each in expected]


@pytest.mark.slow
@pytest.mark.parametrize("settings", [{}, {"temperature": 0.8, "top_k": 20}], ids=["greedy", "drawing"])
def test_nothing_compiles_after_warming_up(tmp_path, device, settings):
    write_gguf(tmp_path / "model.gguf")
    with Generator(tmp_path / "model.gguf", device=device, context=32, max_sequences=2) as generator:
        generator.warmup(**settings)
        (executable, *_) = reversed(generator._scheduler._programs._executables.values())
        before = mg.stats()["compilations"], executable.cache_info().misses
        generator.generate_many([random_ids(length) for length in (1, 7, 25)], max_tokens=4, **settings)
        assert (mg.stats()["compilations"], executable.cache_info().misses) == before


def test_the_cache_is_not_copied(generator):
    generator.generate([5, 6], max_tokens=3)
    before = mg.stats()["bytes_copied"]
    generator.generate([7, 8], max_tokens=3)
    assert mg.stats()["bytes_copied"] == before


def test_chunks_cover_every_prompt_with_little_padding():
    for length in range(1, 1100):
        left, computed = length, 0
        while left:
            count, padded = next_chunk(left)
            assert 0 < count <= padded and padded in (1, *CHUNK_LENGTHS)
            left, computed = left - count, computed + padded
        assert computed <= max(length + 16, length * 4 / 3)


@pytest.mark.parametrize("settings", [{}, {"temperature": 1.0, "top_p": 0.9, "seed": 3}])
def test_a_batch_gives_what_single_calls_give(generator, small, steps, settings):
    start = random_ids(40)
    prompts = [start[: rng.integers(40)] + random_ids(rng.integers(1, 70)) for _ in range(12)]
    together = small.generate_many(prompts, max_tokens=20, stop=["a", "e"], **settings)
    assert max(count for (_, length), count in steps if length == 1) in (2, 3)
    alone = [generator.generate(prompt, max_tokens=20, stop=["a", "e"], **settings) for prompt in prompts]
    assert [(c.tokens, c.text) for c in together] == [(c.tokens, c.text) for c in alone]
    assert {c.finish_reason for c in together} == {"stop", "length"}


def test_sharing_and_evicting_pages_changes_no_token(small):
    """Each prompt starts with some of an earlier sequence, in a cache that is too small to keep them."""
    known, reused = [random_ids(70)], 0
    for _ in range(25):
        starts = [known[rng.integers(-min(3, len(known)), 0)][: rng.integers(1, 100)] for _ in range(3)]
        prompts = [start + random_ids(rng.integers(3)) for start in starts]
        for prompt, found in zip(prompts, small.generate_many(prompts, max_tokens=6), strict=True):
            assert is_greedy(WEIGHTS, prompt, found.tokens)
            known.append(prompt + found.tokens + random_ids(20))
            reused += found.cached_tokens
    assert reused > 500


def test_the_second_turn_computes_only_its_new_tokens(small, steps):
    first = random_ids(45)
    answer = small.generate(first, max_tokens=10, ignore_eos=True)
    steps.clear()
    second = first + answer.tokens + random_ids(7)
    following = small.generate(second, max_tokens=1)
    # The answer's last token was never fed back.
    assert steps == [((1, 16), 8)] and (following.prompt_tokens, following.cached_tokens) == (62, 54)
    assert is_greedy(WEIGHTS, second, following.tokens)


def test_prompts_of_one_call_share_their_start(small):
    start = random_ids(70)
    found = small.generate_many([[*start, token] for token in (5, 6, 7)], max_tokens=3)
    assert [completion.cached_tokens for completion in found] == [0, 64, 64]


def test_sequences_join_a_stream_that_is_under_way(generator, small, steps):
    first, second = random_ids(10), random_ids(12)
    stream = small.stream(first, max_tokens=60, ignore_eos=True)
    text = next(stream)
    joined = small.generate(second, max_tokens=8, temperature=1, top_k=5, seed=2, ignore_eos=True)
    assert ((2, 1), 2) in steps
    assert text + "".join(stream) == generator.generate(first, max_tokens=60, ignore_eos=True).text
    alone = generator.generate(second, max_tokens=8, temperature=1, top_k=5, seed=2, ignore_eos=True)
    assert joined.tokens == alone.tokens


def test_threads_share_steps(generator, small):
    prompts, barrier = [random_ids(length) for length in (4, 9, 33, 20, 50, 2)], threading.Barrier(6)

    def ask(prompt):
        barrier.wait()
        return "".join(small.stream(prompt, max_tokens=30)), small.logits(prompt)[-1].argmax()

    with ThreadPoolExecutor(6) as pool:
        found = list(pool.map(ask, prompts))
    assert found == [(c.text, c.tokens[0]) for c in generator.generate_many(prompts, max_tokens=30)]


def test_cancelling_frees_the_pages(small):
    streams = [small.stream(random_ids(20), max_tokens=70, ignore_eos=True) for _ in range(2)]
    assert all(next(stream) for stream in streams) and small.cache_usage().reserved == 192
    streams[0].close()
    assert small.cache_usage().reserved == 96
    streams.clear()
    assert small.cache_usage().reserved == 0


def test_a_stream_that_nobody_reads_blocks_nobody(generator, small):
    prompt = random_ids(20)
    stream = small.stream(prompt, ignore_eos=True)
    text = next(stream)
    assert len(small.generate(random_ids(100), max_tokens=9, ignore_eos=True).tokens) == 9
    assert text + "".join(stream) == generator.generate(prompt, max_tokens=109, ignore_eos=True).text


@pytest.mark.parametrize("failing", [0, 1, 4])
def test_an_interrupted_call_leaves_the_others_right(generator, small, monkeypatch, failing):
    prompt, launch, calls = random_ids(20), Programs.launch, itertools.count()
    stream = small.stream(prompt, max_tokens=30, ignore_eos=True)
    text = next(stream)

    def interrupted(*arguments):
        result = launch(*arguments)
        if next(calls) == failing:
            raise KeyboardInterrupt
        return result

    monkeypatch.setattr(Programs, "launch", interrupted)
    with pytest.raises(KeyboardInterrupt):
        small.generate_many([random_ids(5)] * 4, max_tokens=20, ignore_eos=True)
    assert text + "".join(stream) == generator.generate(prompt, max_tokens=30, ignore_eos=True).text


def test_each_way_to_end(tmp_path, generator):
    prompt = tokenizer().encode("The sky").ids
    whole = generator.generate(prompt, max_tokens=30, ignore_eos=True)
    end = whole.tokens[5]
    with Generator(
        write_folder(tmp_path, eos_token_id=[end]), device="cpu", context=len(prompt) + 9
    ) as short:
        ended, full = short.generate(prompt), short.generate(prompt, ignore_eos=True)
        assert (ended.tokens, ended.finish_reason) == (whole.tokens[: whole.tokens.index(end) + 1], "stop")
        assert (full.tokens, full.finish_reason) == (whole.tokens[:10], "length")
        assert short.generate(prompt, max_tokens=0).tokens == list(short.stream(prompt, max_tokens=0)) == []
    with pytest.raises(mg.Error, match="closed"):
        short.generate(prompt)
    stop = whole.text[10:14]
    stopped = generator.generate(prompt, max_tokens=30, ignore_eos=True, stop=["never", stop])
    assert (stopped.text, stopped.finish_reason) == (whole.text.partition(stop)[0], "stop")


@pytest.mark.parametrize(
    "filters",
    [
        {},
        {"top_k": 5},
        {"top_p": 0.5},
        {"top_p": 0.7, "min_p": 0.01},
        {"min_p": 0.2},
        {"top_k": 100, "top_p": 0.7, "min_p": 0.02},
    ],
    ids=str,
)
def test_draws_follow_the_filtered_distribution(generator, filters):
    weights = np.exp(expected_logits(WEIGHTS, [9])[0] / 0.8)
    order = np.argsort(-weights)
    weights[order[filters.get("top_k", len(order)) :]] = 0
    before = np.cumsum(weights[order]) - weights[order]
    weights[order[before >= filters.get("top_p", 2) * weights.sum()]] = 0
    weights[weights < filters.get("min_p", 0) * weights.max()] = 0
    draws = [generator.generate([9], max_tokens=1, temperature=0.8, seed=i, **filters) for i in range(300)]
    counts = np.bincount([draw.tokens[0] for draw in draws], minlength=len(weights))
    expected = weights / weights.sum() * len(draws)
    assert not counts[expected == 0].any() and counts[expected > 10].all()
    # Kolmogorov and Smirnov's bound, at one chance in a thousand.
    assert abs(np.cumsum((counts - expected)[order])).max() < 1.95 * len(draws) ** 0.5


def test_sequences_with_different_filters_share_a_step(generator):
    filters = [{}, {"top_p": 0.8}, {"top_p": 0.3}, {"top_k": 4}, {"min_p": 0.3}, {"temperature": 0}]
    for group in (filters, filters[:2] + filters[3:]):
        settings = [{"temperature": 2, "seed": 1, "max_tokens": 40, "ignore_eos": True} | f for f in group]
        streams = [generator.stream([9], **each) for each in settings]
        starts = [next(stream) for stream in streams]
        found = [start + "".join(stream) for start, stream in zip(starts, streams, strict=True)]
        assert found == [generator.generate([9], **each).text for each in settings]
        assert len(set(found)) == len(group)


def test_a_seed_repeats_and_no_seed_does_not(generator):
    seeds = [7, 7, 8, 2**70, None, None]
    draws = [generator.generate([9], max_tokens=20, temperature=50, seed=s, ignore_eos=True) for s in seeds]
    assert draws[0].tokens == draws[1].tokens and len({tuple(draw.tokens) for draw in draws}) == 5
    assert len(set(draws[0].tokens)) > 15


@pytest.mark.parametrize(
    ("prompt", "settings", "message"),
    [
        ([5] * 769, {}, "769 tokens, but the context is 768"),
        pytest.param("word " * 10**7, {}, "at least 50000000 characters", id="long text"),
        pytest.param([{"role": "user", "content": "x" * 10**6}], {}, "context is 768", id="long message"),
        ("", {}, "empty"),
        ([], {}, "empty"),
        ([320], {}, "320 is outside"),
        ([-1], {}, "-1 is outside"),
        ([1.5], {}, "not float"),
        (["a", "b"], {}, "not str"),
        ([[1, 2]], {}, "not list"),
        (b"bytes", {}, "not bytes"),
        (None, {}, "not NoneType"),
        ({"role": "user", "content": "a"}, {}, "not dict"),
        ("\ud800", {}, "not valid Unicode"),
        ([{"content": "a"}], {}, "a chat message is"),
        ([{"role": "user", "content": [{"type": "image"}]}], {}, "must be text"),
        ([5], {"max_tokens": -1}, "max_tokens must be at least 0"),
        ([5], {"max_tokens": 2.5}, "must be an integer"),
        ([5], {"temperature": float("nan")}, "temperature must be from 0"),
        ([5], {"top_p": 1.5}, "top_p must be from 0 to 1"),
        ([5], {"seed": "a"}, "seed must be an integer"),
        ([5], {"stop": [""]}, "none of them empty"),
        ([5], {"stop": 3}, "stop must be"),
        ([5], {"temp": 1}, "no setting 'temp'"),
    ],
)
def test_a_bad_call_is_refused_and_harms_nothing(generator, prompt, settings, message):
    with pytest.raises(mg.Error, match=message):
        generator.generate_many([[5], prompt], **settings)
    with pytest.raises(mg.Error, match=message):
        generator.stream(prompt, **settings)
    assert generator.cache_usage().reserved == 0
    assert is_greedy(WEIGHTS, [5], generator.generate([5], max_tokens=2).tokens)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"context": 769}, "at most 768"),
        ({"context": 0}, "at least 1"),
        ({"max_sequences": 10**9}, "at most 1024"),
        ({"cache_tokens": 100}, "at least 768"),
        ({"cache_tokens": 10**12}, "at most"),
        ({"precision": "int8"}, "precision"),
        ({"activations": "int4"}, "activations"),
        ({"thread": 2}, "no option 'thread'"),
    ],
)
def test_bad_options_are_refused(folder, options, message):
    with pytest.raises(mg.Error, match=message):
        Generator(folder, device="cpu", **options)
