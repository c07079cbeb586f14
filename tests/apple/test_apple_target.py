"""Checks 2 and 3: everything compiles for macOS, with old and new SDKs and compilers, and links."""

import os
import re
import shlex
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from . import darwin_build
from .apple_tools import IOS, ROOT, apple_flags, clang16, off_a_mac, run, succeed, zig
from .darwin_build import BUILD

pytestmark = [off_a_mac, pytest.mark.slow, pytest.mark.timeout(1800)]

JOBS = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 1
STANDARD_HEADERS = """
    algorithm array atomic chrono cmath condition_variable functional map memory mutex numeric optional span
    string thread unordered_map variant vector
"""
FRAMEWORKS = ["Accelerate", "Foundation", "Metal", "MetalPerformanceShaders", "MetalPerformanceShadersGraph"]


@pytest.fixture(scope="module")
def commands():
    return darwin_build.configure()


@pytest.fixture(scope="module")
def link_command(commands):
    """Builds the library and a program, and returns the library's link command."""
    darwin_build.ninja(f"-j{JOBS}", "-k0", "--quiet", "program")
    lines = darwin_build.ninja("-t", "commands", "mpsgraph").splitlines()
    return shlex.split(next(part for part in lines[-1].split("&&") if "-dynamiclib" in part))


def objective_cpp(commands):
    entries = [entry for entry in commands if entry["file"].endswith(".mm")]
    assert entries
    return entries


def sources(entry):
    """The file, or those that it stands for in a unity build or as a variant of a kernel."""
    path = Path(entry["file"])
    if path.parent.name not in ("Unity", "variants"):
        return [path]
    return [ROOT / "csrc" / name for name in re.findall(r'#include "(.*)"', path.read_text())]


def preprocessor_flags(entry):
    """The project's own include paths and definitions for one file."""
    words = entry["arguments"]
    kept = [word for word in words if word.startswith(("-I", "-D", "-std=")) and "__MAC_OS" not in word]
    return kept + [f"-isystem{words[i + 1]}" for i, word in enumerate(words) if word == "-isystem"]


def check_with_clang_16(sdk, language, entries, folder):
    # Parsing the standard library is most of the cost, so it is done once. Zig finds missing includes.
    header = folder / "standard.h"
    header.write_text("".join(f"#include <{name}>\n" for name in STANDARD_HEADERS.split()))
    compiler = [*clang16(sdk), "-std=gnu++20", *(["-fobjc-arc"] if language != "c++" else [])]
    succeed(*compiler, "-fpch-instantiate-templates", f"-x{language}-header", header, "-o", f"{header}.pch")

    def errors(entry):
        flags = ["-include-pch", f"{header}.pch", *preprocessor_flags(entry)]
        result = run(*compiler, *flags, "-fsyntax-only", entry["file"])
        return result.stdout[-3000:] if result.returncode else ""

    with ThreadPoolExecutor(JOBS) as pool:
        assert "".join(pool.map(errors, entries)) == ""


def test_the_build_takes_every_source_with_arc_for_macos_15(commands):
    built = {Path(source).resolve() for entry in commands for source in sources(entry)}
    left_out = {path for path in ROOT.glob("csrc/**/*") if path.suffix in (".cpp", ".mm")} - built
    assert {path for path in left_out if "cuda" not in path.parts} == {ROOT / "csrc/metal/absent.cpp"}
    assert all("-fobjc-arc" in entry["arguments"] for entry in objective_cpp(commands))
    assert all("-mmacosx-version-min=15.0" in entry["arguments"] for entry in commands)
    assert not any("-Werror" in entry["arguments"] for entry in commands)


def test_the_library_and_a_program_link(link_command):
    assert "dynamic_lookup" not in " ".join(link_command)
    assert (BUILD / "program").read_bytes()[:8] == bytes.fromhex("cffaedfe0c000001")  # Mach-O, arm64


def test_the_extension_compiles(commands):
    """Zig cannot link a Python extension."""
    objects = [
        os.path.relpath(BUILD / entry["output"], BUILD)
        for entry in commands
        if "/_core.dir/" in entry["output"]
    ]
    assert objects
    darwin_build.ninja(f"-j{JOBS}", "-k0", "--quiet", *objects)


@pytest.mark.parametrize("missing", [*FRAMEWORKS, "source"])
def test_a_missing_framework_or_source_fails_the_link(link_command, missing, tmp_path):
    words = list(link_command)
    words[words.index("-o") + 1] = tmp_path / "library.dylib"
    if missing == "source":
        words = [word for word in words if not str(word).endswith(".mm.o")]
    else:
        at = words.index(missing)
        del words[at - 1 : at + 1]
    result = run(*words, cwd=BUILD)
    assert result.returncode != 0 and "undefined symbol" in result.stdout


def test_portable_code_compiles_with_clang_16(commands, tmp_path):
    entries = [entry for entry in commands if not entry["file"].endswith(".mm")]
    check_with_clang_16(15, "c++", entries, tmp_path)


@pytest.mark.parametrize("sdk", [15, 26, 27])
def test_metal_compiles_with_clang_16_and_each_sdk(commands, sdk, tmp_path):
    check_with_clang_16(sdk, "objective-c++", objective_cpp(commands), tmp_path)


def test_the_swift_package_sources_compile_for_ios(commands, tmp_path):
    """Those that differ between systems, and those that only apps use."""

    def differs(path):
        return path.parent.name in ("c_api", "coreml") or "__APPLE__" in path.read_text()

    portable = [e for e in commands if e["file"].endswith(".cpp") and differs(Path(e["file"]))]
    assert len(portable) > 10
    check_with_clang_16(IOS, "c++", portable, tmp_path)
    check_with_clang_16(IOS, "objective-c++", objective_cpp(commands), tmp_path)


RESHAPE = "[kernel reshapeWithSourceArray:array shape:@[]];"
GUARDED = f"if (@available(macOS 27.0, *)) {RESHAPE}"


@pytest.mark.parametrize(
    ("compiler", "sdk", "code", "error"),
    [
        ("zig", 27, GUARDED, None),
        ("zig", 27, RESHAPE, "only available on macOS 27"),
        ("zig", 27, "[array lengthOfDimensions:0];", "no visible @interface"),
        ("zig", 27, "[array arrayViewWithDescriptor:nil];", "non-null"),
        ("zig", 27, "[array arrayViewWithDescriptor:kernel];", "cannot initialize|incompatible pointer"),
        ("zig", 27, "(void)[[MPSNDArray alloc] init];", "unavailable"),
        ("clang16", 27, GUARDED, None),
        ("clang16", 27, RESHAPE, "only available on macOS 27"),
        ("clang16", 26, GUARDED, "no visible @interface"),
        ("clang16", 15, "if (@available(macOS 26.0, *)) (void)MTLGPUFamilyMetal4;", "undeclared"),
        ("clang16", 15, "using namespace ours; Size size;", "ambiguous"),
        ("clang16", 15, "}\n#include <thread>\nstd::jthread thread;\nvoid g() {", "jthread"),
    ],
)
def test_the_compilers_reject_mistakes(compiler, sdk, code, error, tmp_path):
    (tmp_path / "mistake.mm").write_text(f"""
#import <MetalPerformanceShaders/MetalPerformanceShaders.h>
namespace ours {{ struct Size {{}}; }}
void f(MPSNDArrayIdentity* kernel, MPSNDArray* array) {{ {code} }}
""")
    command = (
        [zig(), "c++", "-target", "aarch64-macos.15.0", *apple_flags(sdk)]
        if compiler == "zig"
        else clang16(sdk)
    )
    result = run(*command, "-std=c++20", "-fobjc-arc", "-c", "mistake.mm", cwd=tmp_path)
    assert (result.returncode != 0) == bool(error), result.stdout
    assert re.search(error or "", result.stdout)
