"""Seeded, malformed uses of the public API: `python misuse.py DEVICE FIRST END`, in an empty folder.

Each starts from a valid use and spoils its arguments or its order. The seed is printed before each, so the
last line names the use that ended the process.
"""

import asyncio
import collections
import contextlib
import faulthandler
import functools
import pickle
import random
import sys
import traceback
import warnings

import numpy as np
from misuse_calls import areas_on, small_graph
from misuse_values import call_spoiled, spoil
from op_cases import CASES, primitives
from op_cases.case import SMALL

import mpsgraph as mg

SECONDS_PER_USE = 60


class SpoilingNamespace:
    def __init__(self, module, rng, graph):
        self.module, self.rng, self.graph = module, rng, graph

    def __getattr__(self, name):
        return functools.partial(call_spoiled, self.rng, self.graph, getattr(self.module, name))


@functools.cache
def usable_cases():
    """A huge count is a valid, endless loop; and some cases reach past the public API."""
    private = {case.name for case in primitives.CASES if not case.is_layer}
    return [case for case in CASES if not case.name.endswith("_loop") and case.name not in private]


def misuse_an_op(rng, device):
    """Spoils an argument, or the input's type, or what is fed."""
    case = rng.choice(usable_cases())
    arrays = case.sample(SMALL, rng.choice(case.dtypes))
    graph = mg.Graph()
    namespace = mg.nn if case.is_layer else mg
    kind = rng.choice(["argument", "argument", "input", "feed"])
    if kind == "argument":
        namespace = SpoilingNamespace(namespace, rng, graph)
    else:
        spoiled = spoil(rng, arrays[position := rng.randrange(len(arrays))], graph)
        if kind == "feed" or isinstance(spoiled, np.ndarray):
            declared, arrays = list(arrays), [*arrays[:position], spoiled, *arrays[position + 1 :]]
    types = declared if kind == "feed" else arrays
    is_open = kind == "feed" or rng.random() < 0.3
    tensors = [graph.placeholder([None] * a.ndim if is_open else a.shape, a.dtype) for a in types]
    executable = graph.compile(case.apply(tensors, namespace), device=device)
    added = list(graph.inputs.values())[len(arrays) :]
    extra = [np.ones([n if isinstance(n, int) else 3 for n in t.shape], t.dtype.dtype) for t in added]
    return [result.numpy() for result in executable(*arrays, *extra)]


def misuse_a_call(rng, device):
    graph = small_graph()
    areas = areas_on(device)
    call = rng.choice(rng.choices(list(areas), areas.values())[0](graph, device))
    return repr(call.finish(call_spoiled(rng, graph, call.function, *call.arguments, **call.keywords)))


def misuse_the_order(rng, device):
    executable = small_graph().compile(device=device)
    commands = mg.Device(device).command_buffer(metal4=rng.random() < 0.1)
    identity = mg.NDArrayIdentity(device)
    data = [mg.TensorData.zeros((2, 4), mg.float32, device) for _ in range(2)]
    encoders, handles, futures = [None], [None], []

    def feeds():
        return {"x": rng.choice(data), "i": [0, rng.choice([1, 1, 1, 9])]}

    def out():
        return {name: rng.choice(data) for name in rng.sample(["y", "z"], rng.randrange(3))}

    def leave_by_exception():
        with commands:
            raise mg.Error("abandoned")

    async def abandon(run):
        task = asyncio.create_task(run)
        await asyncio.sleep(0)
        task.cancel()

    steps = [
        *[lambda: data.extend(executable.encode(commands, feeds(), out()).values())] * 2,
        lambda: data.extend(executable.run(feeds(), out()).values()),
        lambda: futures.append(executable.submit(feeds(), out())),
        lambda: [future.cancel() for future in futures],
        lambda: data.extend(asyncio.run(executable.run_async(feeds(), out())).values()),
        lambda: asyncio.run(abandon(executable.run_async(feeds(), out()))),
        lambda: data.append(mg.metal.adopt(rng.choice(handles))),
        lambda: handles.append(rng.choice([mg.metal.mpsndarray, mg.metal.tensor_data])(rng.choice(data))),
        lambda: mg.metal.export_package(executable, {"x": (2, 4)}, "order.mpsgraphpackage"),
        mg.metal.trim,
        lambda: next(executable.map(iter(feeds, None))),
        lambda: identity.reshape(rng.choice(data), (2, 4), command_buffer=commands, out=rng.choice(data)),
        lambda: identity.reshape(
            rng.choice(data), (2, 4), encoder=rng.choice(encoders), out=rng.choice(data)
        ),
        lambda: encoders.append(commands.compute_encoder()),
        lambda: rng.choice(data).numpy(),
        lambda: pickle.dumps(rng.choice([executable, commands, *data])),
        *(
            commands.commit,
            commands.wait,
            leave_by_exception,
            executable.close,
            executable.cache_info,
            executable.dump,
        ),
    ]
    for step in rng.choices(steps, k=8):
        with contextlib.suppress(mg.Error, TypeError):
            step()
    return [future.result() for future in futures if not future.cancelled()]


def main(device, first, end):
    warnings.simplefilter("ignore")
    outcomes = collections.Counter()
    for seed in range(first, end):
        print(f"seed {seed}", file=sys.stderr, flush=True)
        faulthandler.dump_traceback_later(SECONDS_PER_USE, exit=True)
        rng = random.Random(seed)
        try:
            rng.choices([misuse_an_op, misuse_a_call, misuse_the_order], [10, 9, 1])[0](rng, device)
            outcomes["results"] += 1
        except (mg.Error, TypeError):
            outcomes["refusals"] += 1
        except Exception:
            outcomes["other errors"] += 1
            print(f"seed {seed}: {traceback.format_exc(limit=-3)}", flush=True)
    print(dict(outcomes))
    # Uses that all work, or are all refused, would mean that they no longer reach anything.
    return int(
        outcomes["other errors"] > 0 or min(outcomes["results"], outcomes["refusals"]) < (end - first) / 10
    )


if __name__ == "__main__":
    faulthandler.enable()
    sys.exit(main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3])))
