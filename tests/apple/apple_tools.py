"""Finds the tools that the Metal checks need."""

import importlib.util
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
HERE = ROOT / "tests" / "apple"
SDK = HERE / "sdk"
SCRATCH = ROOT / "build" / "apple"
# In place of the version of a macOS SDK.
IOS = "ios18"

off_a_mac = pytest.mark.skipif(sys.platform == "darwin", reason="a Mac builds against Apple's own frameworks")


def cannot_run(remedy):
    """In CI a check that cannot run is a failure."""
    if os.environ.get("CI") == "true":
        pytest.fail(f"a Metal check cannot run: {remedy}")
    pytest.skip(remedy)


def program(name, remedy="run scripts/install-metal-tools"):
    path = shutil.which(name, path=os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]))
    return path or cannot_run(f"{name} is missing: {remedy}")


def zig():
    spec = importlib.util.find_spec("ziglang") or cannot_run("zig is missing: pip install ziglang")
    return Path(spec.origin).with_name("zig")


def run(*command, **options):
    """Run a command, with its errors merged into `stdout`."""
    command = [str(word) for word in command]
    return subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options)


def succeed(*command, **options):
    result = run(*command, **options)
    if result.returncode:
        pytest.fail("\n".join(line[:300] for line in result.stdout.splitlines()[-80:]), pytrace=False)
    return result.stdout


def apple_flags(sdk):
    """Target macOS 15 with the declarations of an SDK. Zig overwrites one macro unless both are set."""
    versions = [f"-D__MAC_OS_X_VERSION_MAX_ALLOWED={sdk}0000", "-D__MAC_OS_X_VERSION_MIN_REQUIRED=150000"]
    return [
        f"-F{SDK}",
        *([] if sdk == IOS else versions),
        "-Werror=unguarded-availability-new",
        "-Werror=nonnull",
        "-Werror=objc-method-access",
        "-Werror=incompatible-pointer-types",
        "-Werror=deprecated-declarations",
    ]


def clang16(sdk):
    """A compiler as old as Xcode 16's, with its own libc++ and Apple's C headers from Zig."""
    library = Path("/usr/lib/llvm-16/include/c++/v1")
    if not library.is_dir():
        cannot_run("libc++-16-dev is missing: run scripts/install-metal-tools")
    headers = zig().parent / "lib/libc/include/any-darwin-any"
    target = [
        "-target",
        "arm64-apple-ios18" if sdk == IOS else "arm64-apple-macos15",
        "-Xclang",
        "-fno-cxx-modules",
        "-nostdlibinc",
    ]
    return [program("clang++-16"), *target, "-isystem", library, "-idirafter", headers, *apple_flags(sdk)]
