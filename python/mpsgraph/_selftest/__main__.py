"""The child process: runs each case that standard input names, and answers with a line of JSON."""

from __future__ import annotations

import json
import os
import sys

import mpsgraph as mg

from . import all_cases
from .checking import MismatchError
from .speed import TIMED, time_model


def serve(device: mg.Device) -> None:
    # A framework may print to standard output, so that joins standard error and the answers get a copy.
    answers = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    cases = all_cases()
    for line in sys.stdin:
        try:
            name = line.strip()
            if name.startswith(TIMED):
                answer = ("passed", json.dumps(time_model(name.removeprefix(TIMED), device)))
            else:
                cases[name](device)
                answer = ("passed", "")
        except mg.UnsupportedError as error:
            answer = ("refused", str(error))
        except MismatchError as error:
            answer = ("wrong", str(error))
        except Exception as error:
            answer = ("failed", f"{type(error).__name__}: {error}")
        print(json.dumps(answer), file=answers, flush=True)


if __name__ == "__main__":
    serve(mg.Device(sys.argv[1]))
