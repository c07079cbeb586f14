"""Runs the kernels of a Metal plan somewhere else than on Metal or the stand-in."""

import functools
import json
import os
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

INCLUDE = "#include <metal_stdlib>"


@functools.cache
def plan_writer():
    """Built on demand in the build that `scripts/standin` or `scripts/gpu` names."""
    if given := os.environ.get("METAL_PLAN_WRITER"):
        return Path(given)
    if "STANDIN_LIBRARY" not in os.environ:
        pytest.skip("run this under scripts/standin or scripts/gpu")
    build = Path(os.environ["STANDIN_LIBRARY"]).parents[1]
    command = ["flock", build, "cmake", "--build", build, "--target", "write_metal_plan"]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return build / "write_metal_plan"


def call_of(source):
    """The source without its attributes, and a call of its kernel for one thread."""
    name = re.search(r"kernel void (\w+)\(", source)[1]
    buffers = re.findall(r"(\w[\w ]*\*) \w+ \[\[buffer\((\d+)\)\]\]", source)
    arguments = "".join(f"({kind})buffers[{slot}], " for kind, slot in buffers)
    return re.sub(r"\[\[.*?\]\]", "", source), f"{name}({arguments}(float*)shared, group, member, members)"


def replay(program, folder, dispatch):
    """The outputs. `dispatch(source, step, groups, buffers)` changes the byte arrays that a step writes."""
    program.graph.save(folder / "graph.mpsg")
    environment = {name: value for name, value in os.environ.items() if name != "LD_PRELOAD"}
    steps = json.loads(
        subprocess.check_output([plan_writer(), folder / "graph.mpsg", folder], env=environment)
    )
    assert "segment" not in [step["kind"] for step in steps]
    assert any(program.kernel in step.get("name", "").split("+") for step in steps)
    feeds = [np.ascontiguousarray(program.feeds[name]) for name in program.graph.inputs]
    memory = {f"input{i}": x.reshape(-1).view(np.uint8) for i, x in enumerate(feeds)}
    memory |= {path.name: np.fromfile(path, np.uint8) for path in folder.glob("constant*")}
    for step in steps:
        buffers = [
            memory[name] if name in memory else memory.setdefault(name, np.full(size, 0xFF, np.uint8))
            for name, size in step["writes"] + step["reads"]
        ]
        if step["kind"] == "copy":
            buffers[0][:] = buffers[1]
            continue
        for number, groups in enumerate(step["passes"]):
            parameters = np.array([number, *step["parameters"][1:]], np.uint32).view(np.uint8)
            dispatch((folder / step["source"]).read_text(), step, groups, [*buffers, parameters])
    return {
        name: memory[f"output{i}"].view(tensor.dtype.name).reshape(tensor.shape)
        for i, (name, tensor) in enumerate(program.graph.outputs.items())
    }
