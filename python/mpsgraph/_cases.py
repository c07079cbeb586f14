"""Converting a model whose ranks only a run decides.

Every tensor of a graph has one rank. Where a model's rank depends on what is fed, its converter asks a
question (`_ops.Question`), takes one answer, and leaves an `assume` op that checks it on every run. The
answers together are the case that the graph was converted for.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Generic, TypeVar

from ._core import FormatError

if TYPE_CHECKING:
    from ._ops import Question

# A damaged model fails whatever the answers are, and must still be refused quickly.
_MAX_ATTEMPTS = 32
_MAX_NODES_TRIED = 200_000
# The answer to a question that has had two answers within one run, as it may in a loop.
VARYING = -1

Answers = Mapping[str, int]
_Graph = TypeVar("_Graph")


class VaryingAnswerError(Exception):
    """Unwinds to the body of a loop, to be converted once for each of the question's two answers."""

    def __init__(self, question: Question) -> None:
        self.question = question


@dataclass
class Case(Generic[_Graph]):
    """One conversion of a model. A question is known by its text, which names the node that asks it."""

    convert: Callable[[], _Graph]
    # To be used in place of the likeliest answers.
    given: Answers
    answers: dict[str, int] = field(default_factory=dict)
    # What else each question could be answered with, should the conversion fail.
    alternatives: dict[str, Sequence[int]] = field(default_factory=dict)
    # Questions that were not asked, though an answer would have avoided the failure.
    last_resorts: dict[str, Sequence[int]] = field(default_factory=dict)
    # Questions about one symbol are one question.
    by_symbol: dict[object, str] = field(default_factory=dict)
    # The question behind each `assume` op, by its reason and source.
    checks: dict[tuple[str, str], str] = field(default_factory=dict)
    # The answers to varying questions, in the copy of a loop's body that is being converted.
    in_this_copy: dict[str, int] = field(default_factory=dict)
    nodes_converted: int = 0

    def agrees_with(self, observed: Answers) -> bool:
        return all(self.answers.get(question, answer) == answer for question, answer in observed.items())

    def correction(self, error: Exception) -> tuple[str, int] | None:
        """The question and its true answer, when the error comes from one of this case's checks."""
        message = str(error)
        if found := re.search(r" \[found (-?\d+)\] \(at ", message):
            for (reason, source), question in self.checks.items():
                if f"{reason}{found[0]}{source})" in message:
                    return question, int(found[1])
        return None

    def neighbours(self, fixed: Answers) -> Iterator[Answers]:
        """The cases that differ in one answer. The latest question is the likeliest cause of a failure."""
        for question, answers in (*reversed(self.alternatives.items()), *self.last_resorts.items()):
            if question not in fixed:
                yield from ({**self.given, question: answer} for answer in answers)


current_case: ContextVar[Case[object] | None] = ContextVar("current_case", default=None)


def _attempt(convert: Callable[[], _Graph], given: Answers) -> tuple[Case[_Graph], _Graph | FormatError]:
    case = Case(convert, given)
    token = current_case.set(case)  # type: ignore[arg-type]
    try:
        return case, convert()
    except FormatError as error:
        return case, error
    finally:
        current_case.reset(token)


def find_case(
    convert: Callable[[], _Graph], observed: Answers | None = None, guessed: Answers | None = None
) -> tuple[Case[_Graph], _Graph]:
    """Converts for a case in which the model is valid, keeping to the answers that a run has observed.

    A model is often valid for only one answer, so after a failure the others are tried. A change is kept
    when the conversion gets further with it.
    """
    observed = observed or {}
    case, result = _attempt(convert, {**(guessed or {}), **observed})
    neighbours, nodes_tried = case.neighbours(observed), 0
    for _ in range(_MAX_ATTEMPTS):
        if not isinstance(result, FormatError) or nodes_tried > _MAX_NODES_TRIED:
            break
        if (given := next(neighbours, None)) is None:
            break
        other, outcome = _attempt(convert, given)
        nodes_tried += other.nodes_converted
        got_further = other.nodes_converted > case.nodes_converted and str(outcome) != str(result)
        if not isinstance(outcome, FormatError) or got_further:
            case, result, neighbours = other, outcome, other.neighbours(observed)
    if isinstance(result, FormatError):
        raise result
    return case, result
