"""Every node case passes or is refused, and the refusals are exactly those in `refusals.toml`."""

import node_cases
import onnx
import op_coverage
import pytest
from node_cases import refusals_on
from packaging.version import Version

import mpsgraph as mg

# Lower these as cases come to pass. Never raise them.
MOST_REFUSALS = {"cpu": 9, "metal": 137, "cuda": 9}
CASE_COUNT = 1987
SHARDS = 8
# ONNX 1.24 corrected these cases' own values. `scripts/gpu` may run with the version before.
WRONG_BEFORE_1_24 = {
    "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True",
    "test_maxunpool_export_with_output_shape",
    "test_resize_downsample_scales_cubic_align_corners",
    "test_resize_downsample_scales_linear_align_corners",
}


@pytest.fixture(scope="module")
def cases():
    is_older = Version(onnx.__version__) < Version("1.24")
    return [case for case in node_cases.load() if not (is_older and case.name in WRONG_BEFORE_1_24)]


def faults(cases, device):
    expected = refusals_on(mg.Device(device).name.partition(":")[0])
    for case in cases:
        try:
            node_cases.check(case, device)
        except mg.UnsupportedError as error:
            if case.name not in expected or expected[case.name] not in str(error):
                yield f"{case.name} is refused: {error}"
        except (mg.Error, AssertionError) as error:
            yield f"{case.name} fails: {error}"
        else:
            if case.name in expected:
                yield f"{case.name} passes: take it off the list of refusals"


@pytest.mark.parametrize("kind", MOST_REFUSALS)
def test_the_list_of_refusals_only_shrinks(cases, kind):
    assert len(cases) == CASE_COUNT
    assert refusals_on(kind).keys() <= {case.name for case in cases}
    assert len(refusals_on(kind)) <= MOST_REFUSALS[kind]


@pytest.mark.parametrize("shard", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in range(1, SHARDS))])
def test_node_cases(cases, device, shard):
    assert not "\n".join(faults(cases[shard::SHARDS], device))


def test_the_coverage_page_is_current():
    assert op_coverage.PAGE.read_text() == op_coverage.render(), "run python tests/onnx_import/op_coverage.py"
