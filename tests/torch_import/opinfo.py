"""Runs PyTorch's own op samples (OpInfo) through `from_module`, and writes docs/torch-coverage.md.

python tests/torch_import/opinfo.py run cpu results/cpu.json --jobs 8
python tests/torch_import/opinfo.py run cuda results/cuda.json --samples 4
python tests/torch_import/opinfo.py page results/*.json
"""

import argparse
import copy
import functools
import json
import logging
import multiprocessing
import random
import re
import warnings
from collections import Counter
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils import _pytree as pytree

import mpsgraph as mg
import mpsgraph.torch

PAGE = Path(__file__).parents[2] / "docs/torch-coverage.md"
TOLERANCES = {torch.float16: 1e-2, torch.bfloat16: 5e-2}
TOLERANCE = 1e-4
# Exporting costs far more for each module than for each op.
SAMPLES_TO_A_MODULE = 32
# An entry is given up once this many of its samples have been refused, and none has passed.
PATIENCE = 6
# Their values are random or undefined, so only shapes and dtypes can be compared.
UNREPEATABLE = re.compile(r"(new_)?empty.*|rand.*|normal.*|uniform|bernoulli|resize_|resize_as_")


def duplicate(tensor):
    """With the same strides and offset."""
    return copy.deepcopy(tensor.detach()) if tensor.layout == torch.strided else tensor.clone()


def entries(dtype=torch.float32):
    return {op.full_name: op for op in op_db if dtype in op.supported_dtypes("cpu")}


class Calls(torch.nn.Module):
    """Calls an op on each of several samples, whose tensors are the module's arguments."""

    def __init__(self, op, samples):
        super().__init__()
        calls = [((sample.input, *sample.args), sample.kwargs) for sample in samples]
        leaves, layout = pytree.tree_flatten(calls, is_leaf=lambda item: isinstance(item, torch.Size))
        places = [i for i, leaf in enumerate(leaves) if isinstance(leaf, torch.Tensor)]

        def call(tensors):
            given = dict(zip(places, tensors, strict=True))
            filled = pytree.tree_unflatten([given.get(i, leaf) for i, leaf in enumerate(leaves)], layout)
            return [
                x for args, kwargs in filled for x in pytree.tree_leaves(op(*args, **kwargs)) if x is not None
            ]

        # Functions, because export would take tensors that the module holds for its weights.
        self.call, self.tensors = call, lambda: [duplicate(leaves[i]) for i in places]

    def forward(self, tensors):
        return self.call(tensors)


def check(name, op, samples, device):
    """Raises `UnsupportedError` for a refusal, and anything else for a wrong result."""
    module = Calls(op, samples)
    graph = mpsgraph.torch.from_module(module, (module.tensors(),))
    expected = module(module.tensors())
    if not expected:
        return
    results = mg.compile(graph, device=device, threads=1)(*(x.resolve_conj() for x in module.tensors()))
    for position, wanted in enumerate(expected):
        found = torch.from_dlpack(results[f"output{position}"].to("cpu"))
        wanted = wanted.cpu() if isinstance(wanted, torch.Tensor) else torch.tensor(wanted).to(found.dtype)
        if UNREPEATABLE.fullmatch(name):
            found, wanted = found.to("meta"), wanted.to("meta")
        tolerance = TOLERANCES.get(wanted.dtype, TOLERANCE) * wanted.is_floating_point()
        torch.testing.assert_close(found, wanted, rtol=tolerance, atol=tolerance, equal_nan=True)


def reason_for(error):
    text = str(error)
    if text.startswith(("torch.export", "PyTorch cannot")):
        return "PyTorch cannot export it"
    lines = [line.strip().partition(": ")[2] for line in text.splitlines()[1:]] or [text]
    missing = [f"`{line.partition(':')[0]}`" for line in lines if line.endswith("there is no converter")]
    if "torch.complex" in text:
        return "Complex numbers"
    return "No " + ", ".join(dict.fromkeys(missing)) if missing else re.sub(r"\s*\(at .*", "", lines[0])


def run_entry(name, device="cpu", limit=None, dtype=torch.float32):
    """The verdict ("pass", "refused" or "wrong"), the reason, and how many samples passed out of how many."""
    op = entries(dtype)[name]
    samples = list(op.sample_inputs("cpu", dtype, set_seed=True))
    if limit is not None and len(samples) > limit:
        samples = random.Random(name).sample(samples, limit)
    passed, refusals, faults = 0, [], []
    pending = [samples[i : i + SAMPLES_TO_A_MODULE] for i in range(0, len(samples), SAMPLES_TO_A_MODULE)]
    while pending and not faults and (passed or len(refusals) < PATIENCE):
        group = pending.pop(0)
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                check(name, op, group, device)
            passed += len(group)
        except Exception as error:
            if len(group) > 1:
                pending[:0] = [[sample] for sample in group]
            elif isinstance(error, mg.UnsupportedError):
                refusals.append(error)
            else:
                faults.append(f"{group[0].summary()}: {type(error).__name__}: {error}")
    verdict = "wrong" if faults else "refused" if refusals else "pass"
    reason = faults[0] if faults else reason_for(refusals[0]) if refusals else ""
    detail = str(refusals[0]) if refusals else ""
    return {"verdict": verdict, "reason": reason, "detail": detail, "passed": passed, "samples": len(samples)}


def named_result(name, **options):
    torch.set_num_threads(1)
    return name, run_entry(name, **options)


def run(arguments):
    logging.disable(logging.CRITICAL)
    dtype, path = getattr(torch, arguments.dtype), arguments.results
    names = [name for name in entries(dtype) if re.fullmatch(arguments.only, name)]
    if arguments.entries:
        names = random.Random(0).sample(names, arguments.entries)
    results = json.loads(path.read_text())["entries"] if arguments.again else {}
    names = [name for name in names if results.get(name, {}).get("verdict") != "pass"]
    task = functools.partial(named_result, device=arguments.device, limit=arguments.samples, dtype=dtype)
    setting = {
        "device": arguments.device,
        "torch": torch.__version__.partition("+")[0],
        "limit": arguments.samples,
    }
    # A GPU that importing OpInfo has started cannot be used after a fork.
    context = multiprocessing.get_context("spawn" if arguments.device == "cuda" else "fork")
    # Unlike a `Pool`, this raises if a worker dies.
    with ProcessPoolExecutor(arguments.jobs, context) as pool:
        for done in as_completed([pool.submit(task, name) for name in names]):
            name, result = done.result()
            results[name] = result
            path.write_text(json.dumps(setting | {"entries": results}))
            if result["verdict"] == "wrong":
                print(name, result["reason"], flush=True)
    counts = Counter(result["verdict"] for result in results.values())
    print(dict(counts))
    raise SystemExit(counts["wrong"] > 0)


INTRODUCTION = """\
# PyTorch op coverage

<!-- Written by tests/torch_import/opinfo.py. -->

OpInfo is PyTorch's own table of ops with sample inputs. Each entry that takes float32 on the CPU goes
through [`from_module`](torch.md). It passes if every sample matches eager mode within {tolerance:g},
absolute plus relative. It is refused if any sample raises `UnsupportedError`; under `torch.compile` such a
call stays in PyTorch. Random and uninitialised results are compared in shape and dtype only, and are
counted apart. An entry is given up once {patience} of its samples are refused and none has passed. The
`metal` figures are for some entries, chosen by a fixed seed. They come from the stand-in, not from Apple
hardware.

```sh
python tests/torch_import/opinfo.py run cpu cpu.json --jobs 8
python tests/torch_import/opinfo.py page cpu.json
```

| Device | PyTorch | Samples of each entry | Entries | Pass | Pass in shape | Refused | Wrong |
|---|---|---|--:|--:|--:|--:|--:|"""


def page(arguments):
    runs = [json.loads(path.read_text()) for path in arguments.results]
    lines = [INTRODUCTION.format(tolerance=TOLERANCE, patience=PATIENCE)]

    def verdict(name, result):
        return "shape" if result["verdict"] == "pass" and UNREPEATABLE.fullmatch(name) else result["verdict"]

    for found in runs:
        counts = Counter(verdict(*item) for item in found["entries"].items())
        samples = f"{found['limit']}, by a fixed seed" if found["limit"] else "All"
        cells = [f"`{found['device']}`", found["torch"], samples, len(found["entries"])]
        cells += [counts[kind] for kind in ("pass", "shape", "refused", "wrong")]
        lines.append("| " + " | ".join(map(str, cells)) + " |")
    results = sorted(runs[0]["entries"].items(), key=lambda item: item[0].lower())
    lines += [
        f"\n## Refused on `{runs[0]['device']}`\n",
        "| Reason | Entries (samples that pass, if any do) |",
        "|---|---|",
    ]
    by_reason = {}
    for name, result in results:
        if result["verdict"] != "pass":
            share = f" ({result['passed']} of {result['samples']})" if result["passed"] else ""
            by_reason.setdefault(result["reason"], []).append(f"`{name}`{share}")
    lines += [f"| {reason} | {', '.join(names)} |" for reason, names in sorted(by_reason.items())]
    for title, kind in (("Passing", "pass"), ("Passing in shape", "shape")):
        lines += [f"\n## {title}\n", ", ".join(f"`{item[0]}`" for item in results if verdict(*item) == kind)]
    PAGE.write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    commands = parser.add_subparsers(required=True)
    runner = commands.add_parser("run")
    runner.add_argument("device")
    runner.add_argument("results", type=Path)
    runner.add_argument("--jobs", type=int, default=1)
    runner.add_argument("--samples", type=int, help="at most this many of each entry")
    runner.add_argument("--entries", type=int, help="only this many, chosen by a fixed seed")
    runner.add_argument("--dtype", default="float32")
    runner.add_argument("--only", default=".*", help="a pattern for the entries' names")
    runner.add_argument(
        "--again", action="store_true", help="keep the passes that the file has, and run the rest"
    )
    runner.set_defaults(command=run)
    writer = commands.add_parser("page")
    writer.add_argument("results", type=Path, nargs="+", help="the first is listed in full")
    writer.set_defaults(command=page)
    arguments = parser.parse_args()
    arguments.command(arguments)
