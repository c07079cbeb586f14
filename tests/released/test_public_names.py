"""Every call that worked with a released name of Python or the command line still binds as it did."""

import json
from typing import NamedTuple

import pytest
from public_names import RECORD, current_names


class Parameter(NamedTuple):
    name: str
    default: str
    position: int | None
    by_name: bool


def parse(written):
    """The named parameters, and which of "*args" and "**keywords" follow them, as "*" and "**"."""
    named, rest, positional = [], set(), True
    for index, item in enumerate(written):
        if item.startswith("*"):
            positional = False
            rest |= {"**" if item.startswith("**") else "*"} if item != "*" else set()
        elif item != "/":
            name, _, default = item.partition("=")
            by_name = "/" not in written[index:] and name != "self"
            named.append(Parameter(name, default, len(named) if positional else None, by_name))
    return named, rest


def breaks(released, current):
    (before, rest_before), (after, rest_after) = parse(released), parse(current)
    yield from (f"takes no {stars}" for stars in rest_before - rest_after)
    for old in before:
        key = "name" if old.by_name else "position"
        new = next((item for item in after if getattr(item, key) == getattr(old, key)), None)
        if new is None or (old.by_name and not new.by_name) or old.position not in (None, new.position):
            yield f"{old.name} is gone or has moved"
        elif old.default not in ("", new.default):
            yield f"the default of {old.name} has changed"
        after = [item for item in after if item != new]
    yield from (f"{new.name} is new and required" for new in after if not new.default)


def test_released_names_keep_working():
    released, current = json.loads(RECORD.read_text()), current_names()
    assert len(released) > 500
    assert not released.keys() - current.keys()
    assert not [
        f"{name}: {reason}"
        for name, parameters in released.items()
        if parameters is not None
        for reason in (["has no signature"] if current[name] is None else breaks(parameters, current[name]))
    ]


@pytest.mark.parametrize(
    ("current", "compatible"),
    [
        ("x / axis=0 * keep=False", True),
        ("y / axis=0 keep=False more=1 **options", True),
        ("x=None axis=0 * more=1 keep=False", True),
        ("x / dim=0 * keep=False", False),
        ("x / axis=1 * keep=False", False),
        ("x / axis * keep=False", False),
        ("x / * axis=0 keep=False", False),
        ("x axis=0 / * keep=False", False),
        ("x / more=1 axis=0 * keep=False", False),
        ("x / axis=0", False),
        ("x / axis=0 * more keep=False", False),
    ],
)
def test_the_check_tells_additions_from_breaks(current, compatible):
    assert (not list(breaks(["x", "/", "axis=0", "*", "keep=False"], current.split()))) == compatible
