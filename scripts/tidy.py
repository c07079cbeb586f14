"""Runs clang-tidy once on every C++ and Objective-C++ file. Usage: tidy.py BUILD_DIR [FILE...]"""

import json
import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
# For tests, examples and benchmarks that have builds of their own.
DEFAULT_FLAGS = ["-std=c++20", f"-I{ROOT}/csrc", f"-I{ROOT}/csrc/include"]
DEFAULT_FLAGS += ['-DMG_KERNEL_FILE="cpu/kernels/narrow/bytes.cpp"']
GCC_ONLY_FLAGS = ("-Wno-", "-fno-semantic-interposition", "-fvect-cost-model", "-Werror")
PRECOMPILED_HEADER = r"-Winvalid-pch -include .*?cmake_pch\.hxx\"?"
KERNEL_FLAGS = ["-DMG_ISA=baseline", "-include", "cpu/kernels/variant.h", "-march=native"]


def flags_by_file(build: Path) -> dict[Path, tuple[str, list[str]]]:
    """The folder and flags of each file. A kernel is checked with this processor's widest vectors."""
    found = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        words = shlex.split(re.sub(PRECOMPILED_HEADER, "", entry["command"]))
        flags = [word for word in words[1 : words.index("-o")] if not word.startswith(GCC_ONLY_FLAGS)]
        path = Path(entry["directory"], entry["file"]).resolve()
        merged = re.findall(r'#include "(.*\.cpp)"', path.read_text()) if path.suffix == ".cxx" else []
        if path.parent.name == "variants":
            flags += KERNEL_FLAGS
        sources = [(ROOT / "csrc" / name).resolve() for name in merged] or [path]
        found |= dict.fromkeys(sources, (entry["directory"], flags))
    return found


def check(path: Path, folder: str, flags: list[str]) -> bool:
    command = ["clang-tidy", "--quiet", f"--config-file={ROOT}/.clang-tidy", str(path), "--", *flags, "-w"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if done.returncode != 0:
        print(done.stdout, done.stderr, sep="", flush=True)
    return done.returncode == 0


def main() -> int:
    known = flags_by_file(Path(sys.argv[1]))
    tracked = subprocess.check_output(["git", "ls-files", "*.cpp", "*.mm"], cwd=ROOT, text=True).splitlines()
    paths = [(ROOT / name).resolve() for name in sys.argv[2:] or tracked]
    # The stand-in is built as one translation unit, and checked as one.
    merged = [path for path in paths if path.suffix == ".mm" and path.parent.name == "standin"]
    unity = [path for path in known if merged and path.parent.name == "Unity"]
    paths = [path for path in paths if path not in merged] + unity
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        passed = list(pool.map(lambda path: check(path, *known.get(path, (str(ROOT), DEFAULT_FLAGS))), paths))
    print(f"clang-tidy: {sum(passed)} of {len(passed)} files are clean")
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
