"""Runs published applications, unmodified, under `mpsgraph launch`, and compares with ONNX Runtime's answers.

Run it with the Python that has mpsgraph's `test` extra. The applications go into an environment of their own,
which borrows that Python's packages. Prefix it with `scripts/standin` to use `--device metal` without a Mac.
"""

import argparse
import os
import site
import subprocess
import sys
import venv
from pathlib import Path

import numpy as np
from programs import PROGRAMS

PROGRAM_FILE = str(Path(__file__).resolve().with_name("programs.py"))
STOPWATCH_FILE = str(Path(__file__).resolve().with_name("stopwatch.py"))
PACKAGES = ["magika==1.0.3", "fastembed==0.10.0", "rapidocr==3.10.0", "piper-tts==1.8.0"]
# Its other dependencies only read and write audio files.
WITHOUT_DEPENDENCIES = ["silero-vad==6.3"]
# Optimum needs an older transformers than the tests use, so these lie in a folder of their own.
OPTIMUM_PACKAGES = [
    *("optimum==2.1.0", "optimum-onnx", "transformers==4.57.*", "huggingface_hub<1", "tokenizers==0.22.*"),
    *("sentence-transformers<5.3", "scikit-learn", "joblib", "cloudpickle", "threadpoolctl", "narwhals"),
]
NO_TELEMETRY = {"ORT_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "DO_NOT_TRACK": "1"}
# Relative to an answer's largest value.
TOLERANCE = 1e-3


def install(folder: Path) -> Path:
    """Returns the environment's Python."""
    python, done = folder / "venv/bin/python", folder / "installed"
    if not done.exists():
        venv.create(folder / "venv", symlinks=True)
        (packages,) = folder.glob("venv/lib/*/site-packages")
        (packages / "shared.pth").write_text("\n".join(site.getsitepackages()))
        for arguments in (
            PACKAGES,
            ["--no-deps", *WITHOUT_DEPENDENCIES],
            ["--no-deps", "--upgrade", "--target", folder / "optimum-site", *OPTIMUM_PACKAGES],
        ):
            subprocess.run([python, "-m", "pip", "install", "--quiet", *arguments], check=True)
        done.touch()
    return python


def difference(actual: np.ndarray, expected: np.ndarray) -> float:
    if actual.shape != expected.shape:
        return np.inf
    if expected.dtype.kind != "f":
        return 0 if np.array_equal(actual, expected) else np.inf
    return float(np.nan_to_num(np.abs(actual - expected).max() / np.abs(expected).max(), nan=np.inf))


def check(name: str, devices: list[str], python: Path, folder: Path, timed: bool) -> bool:
    environment = os.environ | NO_TELEMETRY
    if name.startswith(("optimum", "sentence")):
        paths = [str(folder / "optimum-site"), os.environ.get("PYTHONPATH")]
        environment["PYTHONPATH"] = os.pathsep.join(filter(None, paths))

    def succeeds(label: str, *arguments: object, **variables: str) -> bool:
        log = folder / f"{name}.{label}.log"
        with log.open("w") as file:
            command = [python, *arguments]
            status = subprocess.call(
                command, cwd=folder, env=environment | variables, stdout=file, stderr=file
            )
        if status:
            print(f"{name}, {label}: FAILED with status {status}; see {log}", flush=True)
        return status == 0

    def answers(label: str, *launcher: str) -> dict[str, np.ndarray] | None:
        file = folder / f"{name}.{label}.npz"
        ran = succeeds(label, *launcher, PROGRAM_FILE, "run", name, file, HF_HUB_OFFLINE="1")
        return dict(np.load(file)) if ran else None

    def print_times(label: str, *launcher: str) -> bool:
        ran = succeeds(f"{label}.time", *launcher, STOPWATCH_FILE, name, HF_HUB_OFFLINE="1")
        if ran:
            lines = (folder / f"{name}.{label}.time.log").read_text().splitlines()
            print(
                f"{name}, {label}: {next(line for line in lines if line.startswith('in sessions'))}",
                flush=True,
            )
        return ran

    saved = folder / f"{name}.onnxruntime.npz"
    if not saved.exists() and not (
        succeeds("prepare", PROGRAM_FILE, "prepare", name) and answers("onnxruntime")
    ):
        return False
    expected, all_agree = dict(np.load(saved)), True
    assert expected.pop("runtime") == "onnxruntime"
    if timed:
        all_agree &= print_times("onnxruntime")
    for device in devices:
        launcher = ("-m", "mpsgraph", "launch", "--device", device)
        if (actual := answers(device, *launcher)) is None:
            all_agree = False
            continue
        assert actual.pop("runtime") == "mpsgraph.onnx"
        differences = {key: difference(actual[key], expected[key]) for key in expected}
        agrees = max(differences.values()) <= TOLERANCE
        figures = ", ".join(f"{key} {value:.1g}" for key, value in differences.items())
        print(f"{name}, {device}: {'agrees' if agrees else 'DIFFERS'} ({figures})", flush=True)
        all_agree &= agrees
        if timed:
            all_agree &= print_times(device, *launcher)
    return all_agree


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "names", nargs="*", metavar="NAME", help=f"any of {', '.join(PROGRAMS)} (default: all)"
    )
    parser.add_argument("--device", action="append", help="may be repeated (default: cpu)")
    parser.add_argument("--time", action="store_true", help="also print the time spent in sessions")
    parser.add_argument(
        "--folder",
        type=Path,
        default=Path(__file__).parents[2] / "build/applications",
        help="keeps the packages, the models and the expected answers (default: build/applications)",
    )
    args = parser.parse_args()
    if unknown := set(args.names) - set(PROGRAMS):
        parser.error(f"unknown applications: {', '.join(unknown)}")
    folder = args.folder.resolve()
    folder.mkdir(parents=True, exist_ok=True)
    python = install(folder)
    results = [
        check(name, args.device or ["cpu"], python, folder, args.time) for name in args.names or PROGRAMS
    ]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
