"""The layers that are composed in Python refuse shapes that would broadcast into a wrong answer."""

import numpy as np
import pytest

import mpsgraph as mg
from mpsgraph import nn


def lstm(x, weight_ih, weight_hh, bias, h, c):
    return nn.lstm(x, weight_ih, weight_hh, bias, hx=(h, c))[0]


def gru(x, weight_ih, weight_hh, lengths):
    return nn.gru(x, weight_ih, weight_hh, lengths=lengths.astype(mg.int32))[0]


def partial_rotary(x, cos, sin):
    return nn.rotary_embedding(x, cos, sin, rotary_dim=4)


VALID = {
    lstm: [(5, 2, 4), (12, 4), (12, 3), (12,), (2, 3), (2, 3)],
    gru: [(5, 2, 4), (9, 4), (9, 3), (2,)],
    nn.grid_sample: [(2, 1, 3, 3), (2, 4, 4, 2)],
    nn.rotary_embedding: [(2, 1, 6), (1, 3), (1, 3)],
    partial_rotary: [(2, 5, 6), (5, 2), (5, 2)],
}
# A function, and the shapes that replace some of its valid ones.
WRONG = [
    (lstm, {1: (9, 4)}),
    (lstm, {1: (12, 5)}),
    (lstm, {2: (12, 1)}),
    (lstm, {3: (1,)}),
    (lstm, {4: (1, 3)}),
    (lstm, {5: (2, 1)}),
    (lstm, {5: (1, 2, 3)}),
    (gru, {1: (12, 4), 2: (12, 3)}),
    (gru, {3: (1,)}),
    (nn.grid_sample, {1: (1, 4, 4, 2)}),
    (nn.grid_sample, {1: (2, 4, 4, 3)}),
    (nn.grid_sample, {0: (2, 3, 3)}),
    (nn.rotary_embedding, {2: (1, 1)}),
    (nn.rotary_embedding, {1: (4, 3), 2: (4, 3)}),
    (nn.rotary_embedding, {0: (2, 1, 4)}),
    (nn.rotary_embedding, {0: (2, 1, 1), 1: (1, 1), 2: (1, 1)}),
    (partial_rotary, {1: (5, 1), 2: (5, 1)}),
]


def run(function, shapes, symbolic):
    graph = mg.Graph()
    inputs = [graph.placeholder([None] * len(shape) if symbolic else shape, mg.float32) for shape in shapes]
    return graph.compile(function(*inputs), device="cpu")(*(np.ones(shape, np.float32) for shape in shapes))


@pytest.mark.parametrize("symbolic", [False, True])
@pytest.mark.parametrize(("function", "wrong"), WRONG)
def test_a_wrong_shape_is_refused(function, wrong, symbolic):
    run(function, VALID[function], symbolic)
    with pytest.raises(mg.ShapeError):
        run(function, [wrong.get(i, shape) for i, shape in enumerate(VALID[function])], symbolic)


def test_errors_name_the_layer_and_the_callers_line():
    x = mg.Graph().placeholder((5, 2, 4), mg.float32)
    with pytest.raises(mg.ShapeError, match=r"gru: weight_ih must have the shape \[9, 4\].*test_layer_arg"):
        nn.gru(x, np.ones((4, 9)), np.ones((9, 3)))
    with pytest.raises(mg.DTypeError, match="gru: lengths must be integers"):
        nn.gru(x, np.ones((9, 4)), np.ones((9, 3)), lengths=[1.5, 2])
    with pytest.raises(mg.DTypeError, match="lstm: hx must be a pair"):
        nn.lstm(x, np.ones((12, 4)), np.ones((12, 3)), hx=np.ones((2, 3)))
    with pytest.raises(mg.DTypeError, match="grid_sample: the input must be floating-point"):
        nn.grid_sample(x[None].astype(mg.uint8), np.ones((1, 1, 1, 2)))
    with pytest.raises(mg.ShapeError, match="rotary_dim must be even"):
        nn.rotary_embedding(x, np.ones((2, 2)), np.ones((2, 2)), rotary_dim=3)


@pytest.mark.parametrize("position", [-1, 3])
def test_a_position_outside_the_tables_is_an_error(device, position):
    graph = mg.Graph()
    positions = graph.placeholder((1,), mg.int64)
    y = nn.rotary_embedding(np.ones((1, 4)), np.ones((3, 2)), np.zeros((3, 2)), positions)
    executable = graph.compile(y, device=device)
    assert executable([2]).tolist() == [[1, 1, 1, 1]]
    with pytest.raises(mg.BoundsError):
        executable([position]).tolist()


def test_a_sequence_of_no_steps_keeps_its_state(device):
    graph = mg.Graph()
    lengths = graph.placeholder((2,), mg.int64)
    results = nn.gru(np.ones((3, 2, 1)), np.ones((3, 1)), np.ones((3, 1)), hx=[[7.0], [0.0]], lengths=lengths)
    output, final = (result.numpy() for result in graph.compile(list(results), device=device)([0, 3]))
    assert (output[:, 0] == 0).all() and (output[:, 1] > 0).all()
    assert final.tolist() == [[7], output[2, 1].tolist()]
