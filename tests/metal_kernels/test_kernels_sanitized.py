"""Metal's kernels under ASan with UBSan, and under TSan, to which every GPU thread is a thread."""

import hashlib
import platform
import subprocess
from pathlib import Path

import numpy as np
import pytest

from apple.apple_tools import HERE, off_a_mac, run, succeed
from apple.apple_tools import program as tool

from .cases import ALL, EVERYDAY, OTHERS, assert_agree
from .replay import INCLUDE, call_of, replay

pytestmark = [pytest.mark.slow, off_a_mac]
SANITIZERS = {"address": "-fsanitize=address,undefined", "thread": "-fsanitize=thread"}
OPTIONS = {
    "ASAN_OPTIONS": "detect_leaks=0:detect_stack_use_after_return=0:symbolize=0",
    "TSAN_OPTIONS": "halt_on_error=1:symbolize=0",
}
BARRIER = "wait_for_threadgroup();"


class SanitizerError(Exception):
    pass


class Sanitized:
    def __init__(self, folder, objects, flag):
        self.folder, self.clang = folder, [tool("clang++-19"), flag, "-fno-sanitize-recover=all"]
        succeed(*self.clang, *objects, "-o", folder / "dispatch")
        # TSan may not start under the wider address randomisation of new kernels.
        fixed = ["setarch", platform.machine(), "-R"]
        self.launcher = fixed if run(*fixed, "true").returncode == 0 else []

    def library(self, source):
        path = self.folder / hashlib.sha256(source.encode()).hexdigest()
        if not path.exists():
            text, call = call_of(source)
            entry = "run_thread(char* const* buffers, void* shared, uint group, uint member, uint members)"
            flags = "-xc++ - -std=c++14 -march=native -shared -fPIC -w -DSTANDIN_INSTRUMENTED"
            text += f'extern "C" void {entry} {{ {call}; }}\n'
            assert INCLUDE in text
            succeed(*self.clang, *flags.split(), "-I", HERE / "standin", "-o", path, input=text)
        return path

    def __call__(self, source, step, groups, buffers):
        files = [self.folder / f"buffer{i}" for i in range(len(buffers))]
        for file, buffer in zip(files, buffers, strict=True):
            buffer.tofile(file)
        sizes = groups, step["members"], step["shared_bytes"]
        command = *self.launcher, self.folder / "dispatch", self.library(source), *sizes, *files
        result = run(*command, env=OPTIONS | {"PATH": "/usr/bin:/bin"})
        if result.returncode:
            raise SanitizerError(f"{step['name']}: {result.stdout[:3000]}")
        for file, buffer in zip(files[: len(step["writes"])], buffers, strict=False):
            buffer[:] = np.fromfile(file, np.uint8)


@pytest.fixture(scope="module")
def under(tmp_path_factory):
    folder = tmp_path_factory.mktemp("objects")
    sources = Path(__file__).with_name("dispatch.cpp"), HERE / "standin/threadgroups.cpp"
    subprocess.run([tool("clang++-19"), "-std=c++20", "-O1", "-c", *sources], cwd=folder, check=True)
    objects = list(folder.glob("*.o"))
    return {
        name: Sanitized(tmp_path_factory.mktemp(name), objects, flag) for name, flag in SANITIZERS.items()
    }


# The formats differ only in what they read, so a race would show in any one of them.
@pytest.mark.parametrize(
    ("sanitizer", "case"),
    [*(("address", case) for case in ALL), *(("thread", case) for case in EVERYDAY | OTHERS)],
)
def test_a_kernel_is_clean(under, sanitizer, case, tmp_path):
    program = ALL[case](False)
    assert_agree(replay(program, tmp_path, under[sanitizer]), program.expected())


def planting(dispatch, kernel, change):
    def changed(source, step, *rest):
        dispatch(change(source) if step["name"] == kernel else source, step, *rest)

    return changed


# The first two barriers are those of a reduction, which every source has.
@pytest.mark.parametrize(
    ("case", "barrier"),
    [
        ("softmax", 0),
        ("softmax", 1),
        ("running_sum", 2),
        ("plain/float32/columns", 2),
        *(("attention/unsplit", barrier) for barrier in range(2, 7)),
    ],
)
def test_each_barrier_is_missed_when_it_is_taken_out(under, case, barrier, tmp_path):
    def without_barrier(source):
        parts = source.split(BARRIER)
        assert len(parts) > barrier + 1
        return BARRIER.join(parts[: barrier + 1]) + BARRIER.join(parts[barrier + 1 :])

    program = ALL[case](False)
    # This one guards the keys' addresses, so a thread that does not wait may fault before the race shows.
    guards_addresses = (case, barrier) == ("attention/unsplit", 2)
    with pytest.raises(SanitizerError, match="data race|SEGV" if guards_addresses else "data race"):
        replay(program, tmp_path, planting(under["thread"], program.kernel, without_barrier))


def test_a_planted_read_past_a_weight_is_found(under, tmp_path):
    def unclamped(source):
        assert "min(first_output + o, s.outputs - 1u)" in source
        return source.replace("min(first_output + o, s.outputs - 1u)", "first_output + o")

    with pytest.raises(SanitizerError, match="heap-buffer-overflow"):
        replay(ALL["packed/u4"](False), tmp_path, planting(under["address"], "block_linear", unclamped))
