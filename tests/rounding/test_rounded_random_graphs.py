"""Rounded shapes give the results and the errors of exact ones, with NaN in the padding."""

import numpy as np
import pytest

import mpsgraph as mg
from rounding.random_graphs import STEPS, random_feeds, random_graph


def outcome(exe, feeds):
    try:
        return [np.asarray(result) for result in exe(*feeds)]
    except (mg.ShapeError, mg.BoundsError) as error:
        return error


def compare(seed, device, calls):
    """Returns whether the last call ran padded."""
    graph, outputs, steps = random_graph(seed)
    exact = graph.compile(outputs, device="cpu", threads=1, round_shapes=False)
    rounded = graph.compile(outputs, device=device, threads=1, round_shapes=True)
    was_padded = False
    for feeds in random_feeds(seed, calls):
        expected, actual = outcome(exact, feeds), outcome(rounded, feeds)
        case = f"seed {seed}: {steps} on {[feed.shape for feed in feeds]}"
        if isinstance(expected, Exception) or isinstance(actual, Exception):
            assert repr(actual) == repr(expected), case
            continue
        for result, reference in zip(actual, expected, strict=True):
            np.testing.assert_allclose(result, reference, 2e-4, 2e-4, err_msg=case, strict=True)
        steps_run = rounded.plan(dict(zip(rounded.inputs, feeds, strict=True)))
        was_padded |= any(step.name == "padding" for step in steps_run)
    return was_padded


def test_each_kind_of_step():
    padded = [compare(seed, "cpu", 10) for seed in range(3 * len(STEPS))]
    assert np.mean(padded) > 0.75


@pytest.mark.slow
def test_many_graphs(device):
    count, calls = (400, 12) if device == "cpu" else (len(STEPS), 6)
    padded = [compare(seed, device, calls) for seed in range(1000, 1000 + count)]
    assert np.mean(padded) > 0.75
