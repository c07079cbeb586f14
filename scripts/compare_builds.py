"""Shows what a change does to the op cases: their dumps, their steps and their arenas, in two builds.

    python scripts/compare_builds.py OLD NEW [--device cpu] [--device cuda] [-k WORD]

OLD and NEW are folders that hold a built `mpsgraph` package, such as `pip install --target` makes.
`cuda` needs NVRTC but no GPU. The exit status is 1 if anything differs.
"""

from __future__ import annotations

import argparse
import difflib
import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

TESTS = Path(__file__).resolve().parents[1] / "tests"


def record(devices: list[str], word: str) -> dict[str, str]:
    """Each text by its title, from the build that this process imports."""
    import mpsgraph as mg
    from ops.op_cases import CASES
    from ops.op_cases.case import LARGE

    listings = Path(os.environ["MPSGRAPH_DUMP"])
    texts = {}
    for case in (case for case in CASES if word in case.name):
        graph, arrays = mg.Graph(), case.sample(LARGE, case.dtypes[0])
        graph.outputs = case.build(graph, arrays, False)
        texts[f"{case.name}: graph"] = graph.dump()
        for device in devices:
            if device == "cuda":
                steps = mg._core.compile_cuda_model(graph._native, 80)
            else:
                exe = graph.compile(device=device)
                texts[f"{case.name}: program on {device}"] = exe.dump(
                    dict(zip(exe.inputs, arrays, strict=True))
                )
                written = sorted(listings.glob("*.device.txt"), key=lambda path: int(path.name.split("-")[1]))
                steps = "".join(path.read_text() for path in written)
            texts[f"{case.name}: steps on {device}"] = steps
            for path in listings.iterdir():
                path.unlink()
    return texts


def record_in(build: str) -> dict[str, str]:
    if not Path(build, "mpsgraph").is_dir():
        sys.exit(f"{build} holds no mpsgraph package")
    with tempfile.TemporaryDirectory() as listings:
        paths = os.pathsep.join([build, str(TESTS), *filter(None, [os.environ.get("PYTHONPATH")])])
        environment = os.environ | {"PYTHONPATH": paths, "MPSGRAPH_DUMP": listings}
        command = [sys.executable, __file__, *sys.argv[1:], "--record"]
        texts: dict[str, str] = json.loads(subprocess.check_output(command, env=environment))
    return texts


def arena_bytes(text: str) -> int:
    return sum(map(int, re.findall(r"arena: (\d+) bytes", text)))


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("old")
    parser.add_argument("new")
    parser.add_argument("--device", action="append", help="may be repeated; cpu by default")
    parser.add_argument("-k", default="", metavar="WORD", help="only the cases with this in their names")
    parser.add_argument("--record", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.record:
        json.dump(record(args.device or ["cpu"], args.k), sys.stdout)
        return 0

    old, new = record_in(args.old), record_in(args.new)
    changed = [title for title in old if old[title] != new[title]]
    for title in changed:
        lines = old[title].splitlines(), new[title].splitlines()
        print(*difflib.unified_diff(*lines, f"old {title}", f"new {title}", n=1, lineterm=""), sep="\n")
    grown = [title for title in changed if arena_bytes(new[title]) > arena_bytes(old[title])]
    print(f"{len(changed)} of {len(old)} texts differ; {len(grown)} arenas grew", *grown, sep="\n  ")
    return 1 if changed else 0


if __name__ == "__main__":
    sys.exit(main())
