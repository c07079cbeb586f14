import numpy as np
import pytest
from onnx_models import assert_matches_reference, floats, ints, parse, run

import mpsgraph as mg


def counts(*values):
    return [{"x": floats(2, 3), "n": np.array(value)} for value in values]


def test_branches_capture_values_and_differ_in_shape(device):
    model = parse("""main (float[a, 3] x, int64 n) => (float[b, 3] y) <int64 zero = {0}> {
        positive = Greater(n, zero)
        y = If(positive) <
            then_branch = yes () => (float[c, 3] out) { out = Concat <axis = 0> (x, x) },
            else_branch = no () => (float[d, 3] out) { out = Neg(x) }>
    }""")
    assert_matches_reference(model, device, *counts(1, 0))


SQUEEZE_IF_ONE = """main (float[%s, 3] x) => (y) <int64[1] one = {1}, int64[1] zero = {0}> {
    rows = Shape <end = 1> (x)
    single = Equal(rows, one)
    y = If(single) <
        then_branch = yes () => (out) { out = Squeeze(x, zero) },
        else_branch = no () => (out) { out = Identity(x) }>
}"""


def test_a_known_condition_picks_its_branch_even_of_another_rank():
    assert run(parse(SQUEEZE_IF_ONE % 1), {"x": floats(1, 3)})[0].shape == (3,)
    assert run(parse(SQUEEZE_IF_ONE % 2), {"x": floats(2, 3)})[0].shape == (2, 3)


def test_a_graph_takes_the_first_of_two_branches_that_differ_in_rank():
    assert run(parse(SQUEEZE_IF_ONE % "n"), {"x": floats(1, 3)})[0].shape == (3,)
    with pytest.raises(mg.ShapeError, match="its condition is true"):
        run(parse(SQUEEZE_IF_ONE % "n"), {"x": floats(2, 3)})


def test_a_counted_loop_stacks_its_scan_outputs(device):
    model = parse("""main (float[a, 3] x, int64 n) => (float[a, 3] y, float[t, a, 3] all) <bool go = {1}> {
        y, all = Loop(n, go, x) <body = step (int64 i, bool c, float[a, 3] v) => (bool d, w, row) {
            d = Identity(c)  f = Cast <to = 1> (i)  w = Add(v, f)  row = Mul(w, x)
        }>
    }""")
    assert_matches_reference(model, device, *counts(4, 1))
    (feeds,) = counts(0)
    y, stacked = run(model, feeds, device)
    assert (y == feeds["x"]).all() and stacked.shape == (0, 2, 3)


def test_a_loop_stops_on_its_condition_while_its_values_grow(device):
    model = parse("""main (float[a, 3] x, int64 n) => (float[b, 3] y, int64[t] all) <bool go = {1}> {
        y, all = Loop("", go, x) <body = step (int64 i, bool c, float[r, 3] v) => (bool d, w, row) {
            d = Less(i, n)  w = Concat <axis = 0> (v, x)  row = Mul(i, i)
        }>
    }""")
    assert_matches_reference(model, device, *counts(0, 15, 16, 33))


def test_scan_with_axes_and_directions(device):
    model = parse("""main (float[2] start, float[2, t] x) => (float[2] total, float[2, t] y) {
        total, y = Scan <
            num_scan_inputs = 1, scan_input_axes = [1], scan_input_directions = [1],
            scan_output_axes = [-1], scan_output_directions = [1],
            body = step (float[2] sum, float[2] v) => (next, out) { next = Add(sum, v)  out = Tanh(next) }
        > (start, x)
    }""")
    assert_matches_reference(model, device, *({"start": floats(2), "x": floats(2, t)} for t in (1, 5)))


def test_a_sequence_of_known_length(device):
    model = parse("""main (float[a, 3] x, int64 n) => (y, z, int64 count) <int64 last = {-1}> {
        parts = SplitToSequence <axis = 1, keepdims = 0> (x)
        y = SequenceAt(parts, n)
        doubled = SequenceMap(parts) <body = twice (float[a] v) => (float[a] w) { w = Add(v, v) }>
        more = SequenceInsert(doubled, y, last)
        fewer = SequenceErase(more)
        count = SequenceLength(fewer)
        z = ConcatFromSequence <axis = 1, new_axis = 1> (fewer)
    }""")
    assert_matches_reference(model, device, *counts(0, -1))


@pytest.mark.parametrize("axis", [0, 1])
def test_a_sequence_that_a_loop_fills(device, axis):
    """How PyTorch exports repeat_interleave."""
    model = parse(f"""main (float[a, b] x, int64[k] sizes) => (y) <bool go = {{1}}> {{
        parts = SplitToSequence <axis = {axis}> (x, sizes)
        count = SequenceLength(parts)
        none = SequenceEmpty()
        all = Loop(count, go, none) <body = step (int64 i, bool c, seq(float) seen) => (bool d, more) {{
            d = Identity(c)  part = SequenceAt(parts, i)  negated = Neg(part)
            both = Concat <axis = {axis}> (part, negated)  more = SequenceInsert(seen, both)
        }}>
        y = ConcatFromSequence <axis = {axis}> (all)
    }}""")
    feeds = [{"x": floats(6, 6), "sizes": sizes} for sizes in (ints(1, 3, 2), ints(6))]
    assert_matches_reference(model, device, *feeds)
