"""The examples about building graphs."""

import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("computed_reshape", ["from the input's shape: (8, 3)\nfrom a fed value: (2, 12)\n"]),
        ("print_dtype", ["f32\nfloat32\nTensor(float32[])\n"]),
        ("arange_loop", [f"{list(range(9))}\n" * 2]),
        ("growing_loop", ["Tensor(int64[?])\n[0, 1, 4, 9, 16]\n"]),
        ("print_graph", ['"mps.add"(', "-> tensor<3x1xf32>", "[[0.0], [1.0], [4.0]]\n"]),
    ],
)
def test_example(name, expected, device, monkeypatch, capsys):
    monkeypatch.setenv("MPSGRAPH_DEVICE", device)
    runpy.run_path(str(ROOT / "examples" / f"{name}.py"))
    printed = capsys.readouterr().out
    assert [text for text in expected if text not in printed] == [], printed
