"""Every variant of the kernels, on this processor and on emulated Arm ones, and the BLAS path."""

import os
import platform
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

HERE = Path(__file__).parent
AVX512 = "amx avx512_bf16 avx512_vnni avx512"
on_x86_linux = pytest.mark.skipif(
    (sys.platform, platform.machine()) != ("linux", "x86_64"), reason="checks what other hosts run natively"
)


def run(*command, **environment):
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def require(found, package):
    if not found:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs `apt install {package}`")


def build(folder, *options):
    run("cmake", "-S", HERE / "native", "-B", folder, *options)
    run("cmake", "--build", folder, "--parallel", str(os.cpu_count()))
    return folder


@pytest.fixture(scope="module")
def host_build(tmp_path_factory):
    return build(tmp_path_factory.mktemp("kernels"))


def test_kernels_match_plain_loops(host_build):
    report = run("ctest", "--test-dir", host_build, "--verbose")
    assert re.search(r"(baseline|neon)( with BLAS)?: \d+ checks, 0 failures", report)
    assert "bfloat16 kernels: tile_model" in report


@on_x86_linux
def test_the_accelerate_path_on_openblas(host_build):
    require(list(Path("/usr/include").glob("*/cblas.h")), "libopenblas-dev")
    assert "with BLAS" in run(build(host_build, "-DBLAS_LIBRARY=openblas") / "check_blas")


@on_x86_linux
def test_kernels_built_by_clang(tmp_path):
    """Clang has a pragma of its own for a variant's instructions."""
    require(shutil.which("clang++-16"), "clang-16")
    run("ctest", "--test-dir", build(tmp_path, "-DCMAKE_CXX_COMPILER=clang++-16"), "--output-on-failure")


@on_x86_linux
@pytest.mark.parametrize(
    ("setting", "off"),
    [
        ("", ""),
        ("avx512", ""),
        ("-amx", "amx"),
        ("-amx,-avx512_bf16", "amx avx512_bf16"),
        ("-avx512_vnni", "amx avx512_vnni"),
        ("-avx512", AVX512),
        ("-avx512,-avx_vnni", f"{AVX512} avx_vnni"),
        ("avx2", f"{AVX512} avx_vnni"),
        ("-avx2", f"{AVX512} avx_vnni avx2"),
        ("baseline", f"{AVX512} avx_vnni avx2"),
    ],
)
def test_x86_takes_the_best_narrow_kernels_that_are_left(host_build, setting, off):
    text = Path("/proc/cpuinfo").read_text().replace("avx512vl", "avx512").replace("amx_tile", "amx")
    left = {*text.split(), "baseline"} - set(off.split())
    int8, bfloat16 = (
        next(name for name in best_first.split() if name in left)
        for best_first in (
            "amx avx512_vnni avx512 avx_vnni avx2 baseline",
            "amx avx512_bf16 avx512 avx2 baseline",
        )
    )
    report = run(host_build / "check_kernels", "narrow", MPSGRAPH_CPU_ISA=setting)
    assert report.startswith(f"int8 kernels: {int8}\nbfloat16 kernels: {bfloat16}\n")


@pytest.fixture(scope="module")
def arm_program(tmp_path_factory):
    require(
        shutil.which("aarch64-linux-gnu-g++") and shutil.which("qemu-aarch64"),
        "g++-aarch64-linux-gnu qemu-user",
    )
    options = ["-DCMAKE_SYSTEM_NAME=Linux", "-DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++"]
    return build(tmp_path_factory.mktemp("arm"), *options) / "check_kernels"


def emulate(processor, *command, **environment):
    return run("qemu-aarch64", "-cpu", processor, "-L", "/usr/aarch64-linux-gnu", *command, **environment)


@on_x86_linux
def test_neon_on_the_oldest_processor(arm_program):
    assert re.search(r"^neon: \d+ checks, 0 failures", emulate("cortex-a53", arm_program), re.MULTILINE)


@on_x86_linux
@pytest.mark.parametrize(
    ("processor", "setting", "features", "variants"),
    [
        ("cortex-a53", "", "neon", "baseline baseline none"),
        ("neoverse-n1", "", "neon dotprod", "dotprod baseline none"),
        ("max", "", "neon dotprod i8mm bf16 fp16fml", "i8mm bf16 fp16fml"),
        ("max", "-i8mm,-bf16", "neon dotprod fp16fml", "dotprod baseline fp16fml"),
        ("max", "baseline", "neon", "baseline baseline none"),
    ],
)
def test_one_arm_program_suits_its_processor(arm_program, processor, setting, features, variants):
    report = emulate(processor, arm_program, "narrow", MPSGRAPH_CPU_ISA=setting)
    assert re.findall(r"kernels: (\w+)", report) == variants.split()
    assert re.search(rf"^{features}: [1-9]\d* checks, 0 failures", report, re.MULTILINE)


def functions_with(instruction, program, objdump="objdump"):
    functions = re.split(r"\n\n[0-9a-f]+ <(?=.*>:\n)", run(objdump, "-d", "--no-show-raw-insn", program))
    return [function.partition(">")[0] for function in functions if re.search(instruction, function)]


@on_x86_linux
@pytest.mark.parametrize(
    ("instruction", "variant"),
    [("sdot", "dotprod"), ("smmla", "i8mm"), ("bfmmla", "bf16"), ("fmlal2?", "fp16fml")],
)
def test_only_an_arm_variant_has_its_instruction(arm_program, instruction, variant):
    names = functions_with(rf"\t{instruction}\t", arm_program, "aarch64-linux-gnu-objdump")
    assert any("multiply_tile" in name for name in names)
    assert [name for name in names if f"{len(variant)}{variant}" not in name] == []


@on_x86_linux
def test_wide_code_stays_in_its_namespace():
    """Else the linker could hand an AVX2 copy of an inline function to code that runs on any processor."""
    import mpsgraph

    # Installing strips the names that this needs; the build's own copy has them.
    library = Path(os.environ.get("MPSGRAPH_BUILD_DIR", Path(mpsgraph.__file__).parent)) / "libmpsgraph.so"
    wide = functions_with(r"\tv\w+ .*%[xyz]mm", library)
    assert wide
    assert [
        name for name in wide if not re.search(r"4avx2|8avx_vnni|6avx512|11avx512_(vnni|bf16)|3amx", name)
    ] == []
