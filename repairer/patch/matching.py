"""Finds a run of lines in a file by content, for a diff's hunks and a model's edits."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from difflib import get_close_matches
from functools import cached_property
from heapq import nlargest
from typing import AnyStr, Generic

# Enough to point at the right place, without a slow search of a huge or repetitive file.
_MAX_LINES = 50
_MAX_PLACES = 2_000
_MAX_MISSING_LINES = 5
_MAX_COMPARISONS = 200
_MAX_LINE_BYTES = 200


class LineIndex(Generic[AnyStr]):
    """A file's lines, which are compared after `key` has normalised them."""

    def __init__(self, lines: Sequence[AnyStr], key: Callable[[AnyStr], AnyStr]) -> None:
        self._key: Callable[[AnyStr], AnyStr] = key
        self._keys: list[AnyStr] = list(map(key, lines))

    @cached_property
    def places(self) -> dict[AnyStr, list[int]]:
        """The indexes at which each normalised line occurs."""
        places = defaultdict(list)
        for place, key in enumerate(self._keys):
            places[key].append(place)
        return dict(places)

    def matches(self, lines: Sequence[AnyStr], start: int) -> bool:
        """Return whether the lines occur at this index."""
        return start >= 0 and self._keys[start : start + len(lines)] == list(map(self._key, lines))

    def starts(self, lines: Sequence[AnyStr]) -> list[int]:
        """Return each index at which the lines occur, in order."""
        keys = list(map(self._key, lines))
        rarest = min(range(len(keys)), key=lambda i: len(self.places.get(keys[i], ())))
        starts = (place - rarest for place in self.places.get(keys[rarest], ()))
        return [s for s in starts if s >= 0 and self._keys[s : s + len(keys)] == keys]


def nearest_start(lines: Sequence[bytes], wanted: Sequence[bytes], expected: int = 0) -> int:
    """Return the index at which `wanted` comes closest to matching, for an error message.

    Each wanted line votes for the starts that its occurrences imply. If it does not occur, the
    most similar line votes for it. A tie goes to the start that is nearest to `expected`.
    """
    places = LineIndex(lines, _collapse_spaces).places
    keys = [(offset, key) for offset, key in enumerate(map(_collapse_spaces, wanted)) if key]
    keys = keys[:_MAX_LINES]
    found = [(offset, key) for offset, key in keys if key in places]
    missing = [(offset, key) for offset, key in keys if key not in places]
    for offset, key in nlargest(_MAX_MISSING_LINES, missing, key=lambda pair: len(pair[1])):
        if similar := _most_similar(key, list(places)):
            found.append((offset, similar))
    votes = Counter(
        max(0, place - offset) for offset, key in found for place in places[key][:_MAX_PLACES]
    )
    return max(votes, key=lambda start: (votes[start], -abs(start - expected)), default=expected)


def _collapse_spaces(line: bytes) -> bytes:
    return b" ".join(line.split())[:_MAX_LINE_BYTES]


def _most_similar(line: bytes, others: Sequence[bytes]) -> bytes | None:
    words = set(re.findall(rb"\w+", line))

    def shared_words(other: bytes) -> int:
        return len(words.intersection(re.findall(rb"\w+", other)))

    # Comparing characters is slow, so it is done only for the lines that share the most words.
    matches = get_close_matches(line, nlargest(_MAX_COMPARISONS, others, key=shared_words), n=1)
    return matches[0] if matches else None
