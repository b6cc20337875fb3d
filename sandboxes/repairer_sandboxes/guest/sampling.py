"""Chooses which cases of a parametrized test to trace, since tracing doubles a small test's time.

Most cases run the same lines as the ones before them. Once a function's cases have stopped reaching
new lines, only some are traced, and each of the others is reported with the lines of the latest.
"""

from __future__ import annotations

from collections import defaultdict
from typing import Mapping

MIN_TESTS = 2000  # A smaller suite is traced whole, which costs it little time.

_ALIKE_CASES = 8  # In a row with no new line, before any is left out.
_INTERVAL = 17  # A prime, so that the sample does not keep step with a product of parameters.


class CaseSample:
    """What is known of the cases of one test function that have run so far."""

    def __init__(self) -> None:
        self.latest_lines: dict[str, str] = {}
        self._mask_by_path: dict[str, int] = defaultdict(int)
        self._cases_since_news = 0

    @property
    def includes_next(self) -> bool:
        count = self._cases_since_news
        return count < _ALIKE_CASES or count % _INTERVAL == 0

    def add(self, lines: Mapping[str, str] | None, failed: bool) -> None:
        """Record a case that has ended, with its lines if it was traced."""
        self._cases_since_news = 0 if failed else self._cases_since_news + 1
        if lines is None:
            return
        self.latest_lines = dict(lines)
        for path, text in lines.items():
            mask = int(text, 16)
            if mask & ~self._mask_by_path[path]:
                self._mask_by_path[path] |= mask
                self._cases_since_news = 0
