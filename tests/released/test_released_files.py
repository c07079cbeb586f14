"""The first release's examples, sample files and pickles keep working.

`tests/test_docs.py` runs the programs of its manual, which are in `manual/`.
"""

import hashlib
import pickle
from pathlib import Path

import numpy as np

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
X = np.linspace(-1, 1, 48, dtype=np.float32).reshape(3, 16)
# The pickled program multiplies `x` by this and takes tanh, `steps` times. It gives the result and its sum.
WEIGHT = (np.arange(256, dtype=np.float32).reshape(16, 16) % 7 - 3) / 8


def test_the_examples_and_samples_that_other_tests_run_are_the_released_ones():
    listed = [line.split() for line in (HERE / "files.sha256").read_text().splitlines()]
    changed = [name for sha, name in listed if hashlib.sha256((ROOT / name).read_bytes()).hexdigest() != sha]
    assert listed
    assert changed == [], (
        "keep each released version in tests/released/frozen/, give that path in files.sha256, and have "
        "the file's test run both versions"
    )


def check(y, total, x=X):
    expected = np.tanh(np.tanh(x @ WEIGHT) @ WEIGHT)
    np.testing.assert_allclose(y, expected, atol=1e-5)
    np.testing.assert_allclose(total, expected.sum(), atol=1e-4)


def test_a_pickled_graph_opens(device):
    graph = pickle.loads((HERE / "graph.pickle").read_bytes())
    assert graph.inputs["x"].shape == ("batch", 16)
    check(**graph.compile(device=device).run({"x": X, "steps": 2}))


def test_a_pickled_executable_opens_with_its_options():
    exe = pickle.loads((HERE / "executable.pickle").read_bytes())
    results = exe(X, 2)
    assert exe.device == "cpu" and isinstance(results, tuple)
    check(*results)
    # It was compiled with max_specializations=1.
    check(*exe(X[:1], 2), x=X[:1])
    assert exe.cache_info().evictions > 0
