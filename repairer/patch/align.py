"""Finding the runs of lines in which two files differ."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from difflib import SequenceMatcher
from itertools import compress
from operator import ne

# difflib is quadratic in scattered edits: it took 42 s for 2,500 of them in 50,000 lines.
_MOST_LINES_FOR_DIFFLIB = 1_000

_Lines = Sequence[bytes]


def differences(old: _Lines, new: _Lines) -> Iterator[tuple[int, int, _Lines]]:
    """Each `start, stop, lines` such that `lines` replace `old[start:stop]`, in order."""
    head, old, new = _trimmed(old, new)
    anchors = _anchors(old, new) if len(old) > _MOST_LINES_FOR_DIFFLIB else []
    old_at = new_at = 0
    for old_end, new_end in (*anchors, (len(old), len(new))):
        same, before, after = _trimmed(old[old_at:old_end], new[new_at:new_end])
        if before or after:
            offset = head + old_at + same
            for tag, start, stop, first, last in SequenceMatcher(None, before, after).get_opcodes():
                if tag != "equal":
                    yield offset + start, offset + stop, after[first:last]
        old_at, new_at = old_end + 1, new_end + 1


def _trimmed(old: _Lines, new: _Lines) -> tuple[int, _Lines, _Lines]:
    """Without their common ends, which leaves a line or two of most candidates."""
    shorter = min(len(old), len(new))
    head = _first_difference(old, new, shorter)
    tail = _first_difference(reversed(old), reversed(new), shorter - head)
    return head, old[head : len(old) - tail], new[head : len(new) - tail]


def _first_difference(old: Iterable[bytes], new: Iterable[bytes], limit: int) -> int:
    return next(compress(range(limit), map(ne, old, new)), limit)


def _anchors(old: _Lines, new: _Lines) -> list[tuple[int, int]]:
    """The longest chain of lines that each side has once, in one order: patience diff."""
    old_counts, new_counts = Counter(old), Counter(new)
    old_place = {line: place for place, line in enumerate(old) if old_counts[line] == 1}
    new_by_old = {
        old_place[line]: place
        for place, line in enumerate(new)
        if new_counts[line] == 1 and line in old_place
    }
    ends: list[int] = []  # The lowest old place that ends a chain of each length.
    previous: dict[int, int] = {}
    for place in new_by_old:
        length = bisect_left(ends, place)
        previous[place] = ends[length - 1] if length else -1
        ends[length : length + 1] = [place]
    chain = []
    place = ends[-1] if ends else -1
    while place >= 0:
        chain.append((place, new_by_old[place]))
        place = previous[place]
    return chain[::-1]
