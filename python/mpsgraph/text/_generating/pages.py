"""Which pages of the cache belong to which sequences, and what the others still remember."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from .step import PAGE_SIZE


@dataclass(eq=False)
class _Page:
    """A node in the tree of known prefixes. Its tokens follow those of its parent, which is full."""

    number: int
    tokens: tuple[int, ...] = ()
    parent: _Page | None = None
    children: list[_Page] = field(default_factory=list)
    users: int = 0


class PagePool:
    """Sequences that start alike share their full pages. A page with no user keeps its contents until it is
    needed, and the one that has been idle longest goes first.
    """

    def __init__(self, numbers: range) -> None:
        self.size = len(numbers)
        self._pages = {number: _Page(number) for number in numbers}
        self._root = _Page(-1)
        self._empty = [self._pages[number] for number in reversed(numbers)]
        # An ordered set. A page comes after its children, so the first one has none.
        self._idle: dict[_Page, None] = {}

    @property
    def in_use(self) -> int:
        return self.size - len(self._empty) - len(self._idle)

    def acquire(self, prefix: Sequence[int], length: int) -> tuple[list[int], int] | None:
        """The pages for `length` tokens, and how many tokens of `prefix` they already hold. None if too few
        are free. The prefix is shorter than `length`.
        """
        found, known = self._longest_match(prefix)
        missing = -(-length // PAGE_SIZE) - len(found)
        if missing + sum(page.users == 0 for page in found) > self.size - self.in_use:
            return None
        for page in found:
            self._idle.pop(page, None)
        if known % PAGE_SIZE:
            # Its last rows will be overwritten.
            self._forget(found[-1])
        found += [self._take_free_page() for _ in range(missing)]
        for page in found:
            page.users += 1
        return [page.number for page in found], known

    def remember(self, numbers: list[int], tokens: Sequence[int]) -> None:
        """Offers what a sequence's pages hold to later sequences. It may go on only after a full page."""
        parent = self._root
        for number, start in zip(numbers, range(0, len(tokens), PAGE_SIZE), strict=False):
            page = self._pages[number]
            if page.parent is None:
                page.tokens, page.parent = tuple(tokens[start : start + PAGE_SIZE]), parent
                parent.children.append(page)
            parent = page

    def release(self, numbers: list[int]) -> None:
        for page in (self._pages[number] for number in reversed(numbers)):
            page.users -= 1
            if page.users == 0 and page.parent is None:
                self._empty.append(page)
            elif page.users == 0:
                self._idle[page] = None

    def _longest_match(self, prefix: Sequence[int]) -> tuple[list[_Page], int]:
        """Full pages, and perhaps one more to write on: one that nobody uses, and that nothing follows."""
        last, level, known = self._root, self._root.children, 0
        while True:
            wanted = tuple(prefix[known : known + PAGE_SIZE])
            # Sequences that ran side by side may have filled equal pages, each with children of its own.
            equal = [page for page in level if page.tokens == wanted and len(wanted) == PAGE_SIZE]
            if not equal:
                break
            last, level = equal[0], [child for page in equal for child in page.children]
            known += PAGE_SIZE
        spare = [page for page in level if not page.users and not page.children]
        best = max(spare, key=lambda page: _common_length(page.tokens, wanted), default=None)
        common = _common_length(best.tokens, wanted) if best else 0
        # Another conversation's only page is not given up for a few tokens.
        if best is None or 2 * common < min(len(best.tokens), len(wanted)) or common == 0:
            return _path_to(last), known
        return _path_to(best), known + common

    def _take_free_page(self) -> _Page:
        if self._empty:
            return self._empty.pop()
        page = next(iter(self._idle))
        del self._idle[page]
        self._forget(page)
        return page

    def _forget(self, page: _Page) -> None:
        assert page.parent and not page.children
        page.parent.children.remove(page)
        page.tokens, page.parent = (), None


def _path_to(page: _Page) -> list[_Page]:
    path = []
    while page.parent:
        path.append(page)
        page = page.parent
    return path[::-1]


def _common_length(first: Sequence[int], second: Sequence[int]) -> int:
    pairs = enumerate(zip(first, second, strict=False))
    return next((i for i, (a, b) in pairs if a != b), min(len(first), len(second)))
