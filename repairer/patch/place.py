"""Finding each hunk of a diff in a file by its content, and making its change."""

import codecs
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from difflib import get_close_matches
from functools import cached_property

from repairer.patch.errors import PatchError
from repairer.patch.model import split_lines
from repairer.patch.parse import DiffHunk, FileDiff
from repairer.text import one_line, some_of

# A stated line picks among equal matches only if the next is this many times further from it.
_CLEAR_MARGIN = 4
# Enough to point at the right place, without a slow search of a huge or repetitive file.
_HINT_LINES = 50
_HINT_PLACES = 2_000

_Edit = tuple[int, int, list[bytes]]


def patched(original: bytes, diff: FileDiff) -> bytes:
    file = _File(diff.old_path, split_lines(original))
    edits: list[_Edit] = []
    drift = 0
    for number, hunk in enumerate(diff.hunks, 1):
        if all(mark == " " for mark, _ in hunk.marked):
            continue
        stated = None if hunk.line is None else hunk.line - 1
        start = file.find(hunk, number, [] if stated is None else [stated + drift, stated])
        drift = drift if stated is None else start - stated
        edits += _edits(hunk, start, file, diff.exact_endings)
    result: list[bytes] = []
    position = 0
    for start, stop, added in sorted(edits, key=lambda edit: edit[:2]):
        if start < position:
            raise PatchError(f"Two hunks change line {start + 1} of {file.path}; merge them.")
        result += [*file.lines[position:start], *added]
        position = stop
    result += file.lines[position:]
    ended = [line if line.endswith(b"\n") else line + file.newline for line in result[:-1]]
    return b"".join(ended + result[-1:])


def _loosely(line: bytes) -> bytes:
    """Without what saving and pasting lose: trailing blanks, line endings and a BOM."""
    return line.removeprefix(codecs.BOM_UTF8).rstrip()


class _Index:
    def __init__(self, lines: Sequence[bytes], key: Callable[[bytes], bytes]) -> None:
        self.key = key
        self.keys = list(map(key, lines))

    @cached_property
    def places(self) -> dict[bytes, list[int]]:
        places = defaultdict(list)
        for place, key in enumerate(self.keys):
            places[key].append(place)
        return dict(places)

    def matches(self, lines: list[bytes], start: int) -> bool:
        return start >= 0 and self.keys[start : start + len(lines)] == list(map(self.key, lines))

    def starts(self, lines: list[bytes]) -> list[int]:
        keys = list(map(self.key, lines))
        rarest = min(range(len(keys)), key=lambda i: len(self.places.get(keys[i], ())))
        starts = (place - rarest for place in self.places.get(keys[rarest], ()))
        return [s for s in starts if s >= 0 and self.keys[s : s + len(keys)] == keys]


class _File:
    def __init__(self, path: str, lines: tuple[bytes, ...]) -> None:
        self.path = path
        self.lines = lines
        self.newline = _newline(lines)
        self._exact, self._loose = _Index(lines, bytes), _Index(lines, _loosely)

    def find(self, hunk: DiffHunk, number: int, stated: list[int]) -> int:
        """The index of the hunk's first old line. `stated` is where it may be meant to be."""
        old, name = hunk.old, f"Hunk {number} of {self.path}"
        if not old:
            if not self.lines or (stated and 0 <= stated[0] <= len(self.lines)):
                return stated[0] if self.lines else 0
            raise PatchError(f"{name} does not say where its lines go; add lines of context.")
        for index in (self._exact, self._loose):
            for start in stated:
                if index.matches(old, start):
                    return start
        starts = self._exact.starts(old) or self._loose.starts(old)
        if not starts:
            raise PatchError(f"{name} {self._why_not(hunk)}.")
        if len(starts) == 1:
            return starts[0]
        if stated:
            best, second, *_ = sorted(starts, key=lambda start: abs(start - stated[0]))
            if abs(best - stated[0]) * _CLEAR_MARGIN <= abs(second - stated[0]):
                return best
        places = some_of([str(start + 1) for start in starts])
        raise PatchError(f"{name} fits equally at lines {places}; add lines of context.")

    def _why_not(self, hunk: DiffHunk) -> str:
        if any(mark == "+" for mark, _ in hunk.marked) and (done := self._loose.starts(hunk.new)):
            return f"is already applied, at line {done[0] + 1}; undo it, or leave it out"
        remedy = "make the patch against the files as they are now"
        start = self._nearest(hunk)
        for place, line in enumerate(hunk.old, start):
            if place >= len(self.lines):
                return f"expects {_shown(line)} after the file's last line; {remedy}"
            if _loosely(line) != _loosely(self.lines[place]):
                return (
                    f"matches nowhere: it expects {_shown(line)} where line {place + 1} has "
                    f"{_shown(self.lines[place])}{_likely_cause(line, self.lines[place])}; {remedy}"
                )
        raise AssertionError("a hunk that matches was not found")

    def _nearest(self, hunk: DiffHunk) -> int:
        index = _Index(self.lines, lambda line: b" ".join(line.split())[:200])
        wanted = [(i, key) for i, line in enumerate(hunk.old) if (key := index.key(line))]
        if wanted and not any(key in index.places for _, key in wanted):
            offset, key = wanted[0]
            similar = get_close_matches(key, list(index.places)[:_HINT_PLACES], n=1)
            wanted = [(offset, key) for key in similar]
        votes = Counter(
            max(0, place - offset)
            for offset, key in wanted[:_HINT_LINES]
            for place in index.places.get(key, [])[:_HINT_PLACES]
        )
        stated = max(0, min((hunk.line or 1), len(self.lines)) - 1)
        return max(votes, key=lambda start: (votes[start], -abs(start - stated)), default=stated)


def _edits(hunk: DiffHunk, start: int, file: _File, exact_endings: bool) -> Iterator[_Edit]:
    """Each run of changed lines. Context stays as the file has it."""
    old = hunk.old
    real = file.lines[start : start + len(old)]
    # Where the patch's line endings are not the file's, those of its new lines mean nothing.
    convert = not exact_endings or any(
        theirs[-1:] == ours[-1:] == b"\n" and _newline([theirs]) != _newline([ours])
        for theirs, ours in zip(old, real, strict=True)
    )
    newline = _newline(real or file.lines)
    first, place = start, start
    added: list[bytes] = []
    for mark, text in (*hunk.marked, (" ", b"")):
        if mark == "+":
            ended = convert and text.endswith(b"\n")
            added.append(text.rstrip(b"\r\n") + newline if ended else text)
        elif mark == "-":
            place += 1
        else:
            if added and place > first:
                _keep_unseen_ends(added, old[first - start : place - start], file, first)
            if added or place > first:
                yield first, place, added
            first = place = place + 1
            added = []


def _keep_unseen_ends(added: list[bytes], removed: list[bytes], file: _File, first: int) -> None:
    """A BOM or a missing final newline that the patch knows nothing of stays as it is."""
    bom = codecs.BOM_UTF8
    if file.lines[first].startswith(bom) and not removed[0].startswith(bom):
        added[0] = bom + added[0].removeprefix(bom)
    if removed[-1].endswith(b"\n") and not file.lines[first + len(removed) - 1].endswith(b"\n"):
        added[-1] = added[-1].rstrip(b"\r\n")


def _newline(lines: Sequence[bytes]) -> bytes:
    with_return = sum(line.endswith(b"\r\n") for line in lines)
    return b"\r\n" if with_return * 2 > sum(line.endswith(b"\n") for line in lines) else b"\n"


def _shown(line: bytes) -> str:
    text = line.rstrip().decode(errors="backslashreplace")
    return repr(text) if len(text) <= 100 else repr(one_line(text))


def _likely_cause(expected: bytes, found: bytes) -> str:
    if expected.split() == found.split():
        return " (only tabs or spaces differ)"
    skeletons = {bytes(b for b in line.strip() if 32 < b < 127) for line in (expected, found)}
    return " (was the patch saved in another encoding?)" if len(skeletons) == 1 else ""
