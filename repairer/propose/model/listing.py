"""Listings of code for the model: verbatim lines of files, within a size limit."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import takewhile

from repairer.patch.patch import Files
from repairer.propose.model.search_replace import without_ending
from repairer.propose.model.untrusted_text import as_data, public_source
from repairer.python.source import Source
from repairer.text import shorten

_MAX_LINE_CHARS = 500
_FILE_CHARS = 40  # The size of a file's data tags, without its path.
_GAP_CHARS = 16  # The size of one `@@ line N @@`.
_LEAST_KNOWN_LINES = 8  # A shorter run is not worth a gap, and may be another file's.
_RUN_START = re.compile(r"^@@ line (\d{1,9}) @@\n", re.M)


class CodeListing:
    """Selected lines of files, up to a size limit. They are verbatim, so edits can copy them."""

    def __init__(
        self, files: Files, limit: int, seen: Mapping[str, set[int]] | None = None
    ) -> None:
        """Start an empty listing. The lines in `seen` were shown earlier, and are not repeated."""
        self.files = files
        self.lines_by_path: dict[str, set[int]] = {}
        self.size = 0
        self.limit = limit  # In characters.
        self._seen = seen or {}
        self._notes_by_path: dict[str, list[str]] = {}

    def add(self, path: str, lines: Iterable[int]) -> bool:
        """Add all the lines if they fit within `limit`, or else none. Return whether they fit."""
        source = public_source(self.files, path)
        if source is None:
            return False
        shown = self.lines_by_path.get(path, set())
        wanted = {line for line in lines if 1 <= line <= len(source.lines)}
        if wanted <= self._seen.get(path, set()):
            return True
        new = wanted - shown
        cost = size_of(source, new)
        if not shown:
            cost += _FILE_CHARS + len(path)
        cost += _GAP_CHARS * sum(line - 1 not in new and line - 1 not in shown for line in new)
        if self.size + cost > self.limit:
            return False
        self.lines_by_path[path] = shown | new
        self.size += cost
        return True

    def add_whole(self, path: str, lines: Collection[int], what: str) -> bool:
        """Add a file or class if it fits, and say that it is whole, so that it is not fetched."""
        note = f"@@ whole {what} @@\n"
        notes = self._notes_by_path.setdefault(path, [])
        if notes and all(self.shows(path, line) for line in lines):
            return True
        with self.at_most(self.limit - self.size - len(note)):
            if not self.add(path, lines):
                return False
        notes.append(note)
        self.size += len(note)
        return True

    def add_file(self, path: str) -> bool:
        """Add every line of a file if it fits."""
        source = public_source(self.files, path)
        return source is not None and self.add_whole(path, range(1, len(source.lines) + 1), "file")

    @contextmanager
    def at_most(self, chars: int) -> Iterator[None]:
        """Let the listing grow by at most this much within the block."""
        limit, self.limit = self.limit, min(self.limit, self.size + chars)
        try:
            yield
        finally:
            self.limit = limit

    def shows(self, path: str, line: int) -> bool:
        """Return whether the line is in this listing, or was shown earlier."""
        return line in self.lines_by_path.get(path, ()) or line in self._seen.get(path, ())

    def render(self) -> str:
        return "\n".join(
            as_data(path, "".join(self._notes_by_path.get(path, ())) + show_lines(source, lines))
            for path, lines in self.lines_by_path.items()
            if (source := public_source(self.files, path))
        )


def size_of(source: Source, lines: Iterable[int]) -> int:
    """Return the number of characters that these lines take up in a listing."""
    return sum(min(len(source.lines[line - 1]), _MAX_LINE_CHARS + 1) for line in lines)


def lines_already_shown(source: Source, sent: str) -> set[int]:
    """Return the file's lines that listings in `sent` hold, with the same text and numbers."""
    known: set[int] = set()
    _, *parts = _RUN_START.split(sent)
    for number, run in zip(parts[::2], parts[1::2], strict=True):
        first = int(number)
        pairs = zip(run.split("\n"), source.lines[first - 1 :], strict=False)
        same = list(takewhile(lambda pair: pair[0] == without_ending(pair[1]), pairs))
        if len(same) >= _LEAST_KNOWN_LINES:
            known.update(range(first, first + len(same)))
    return known


def show_lines(source: Source, lines: Iterable[int]) -> str:
    """Format lines, with a line number at the start of each consecutive run.

    This takes about a sixth fewer tokens than numbering every line.
    """
    parts = []
    previous = None
    for line in sorted(lines):
        gap = source.lines[previous : line - 1]
        if previous is None or len(gap) > 3 or sum(map(len, gap)) > _GAP_CHARS:
            parts.append(f"@@ line {line} @@")
        else:
            parts += map(without_ending, gap)
        parts.append(shorten(without_ending(source.lines[line - 1]), _MAX_LINE_CHARS))
        previous = line
    return "\n".join(parts)
