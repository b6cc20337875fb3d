"""Chosen lines of files, within a limit, shown verbatim so that an edit can copy them."""

from collections.abc import Iterable, Mapping

from repairer.patch.model import Files
from repairer.propose.model.data import as_data, readable
from repairer.propose.model.matching import bare
from repairer.python.source import Source
from repairer.text import shorten

_LONGEST_LINE = 500
_FILE_CHARS = 40  # A file's markers, without its path.
_GAP_CHARS = 16  # One `@@ line N @@`.


class CodeListing:
    def __init__(self, files: Files, seen: Mapping[str, set[int]] | None = None) -> None:
        """`seen` holds lines that the reader has already, and that are not shown again."""
        self.files = files
        self.lines_by_path: dict[str, set[int]] = {}
        self.size = 0
        self.limit = 0
        self._seen = seen or {}

    def add(self, path: str, lines: Iterable[int]) -> bool:
        """All the lines if they fit within `limit`, else none."""
        source = readable(self.files, path)
        if source is None:
            return False
        shown = self.lines_by_path.get(path, set())
        wanted = {line for line in lines if 1 <= line <= len(source.lines)}
        if wanted <= self._seen.get(path, set()):
            return True
        new = wanted - shown
        cost = size_of(source, new) + (0 if shown else _FILE_CHARS + len(path))
        cost += _GAP_CHARS * sum(line - 1 not in new and line - 1 not in shown for line in new)
        if self.size + cost > self.limit:
            return False
        self.lines_by_path[path] = shown | new
        self.size += cost
        return True

    def render(self) -> str:
        return "\n".join(
            as_data(path, show_lines(source, lines))
            for path, lines in self.lines_by_path.items()
            if (source := readable(self.files, path))
        )


def size_of(source: Source, lines: Iterable[int]) -> int:
    return sum(min(len(source.lines[line - 1]), _LONGEST_LINE + 1) for line in lines)


def show_lines(source: Source, lines: Iterable[int]) -> str:
    """Numbering each stretch, and not each line, saves about a sixth of the tokens."""
    parts = []
    previous = None
    for line in sorted(lines):
        gap = source.lines[previous : line - 1]
        if previous is None or len(gap) > 3 or any(text.strip() for text in gap):
            parts.append(f"@@ line {line} @@")
        else:
            parts += map(bare, gap)
        parts.append(shorten(bare(source.lines[line - 1]), _LONGEST_LINE))
        previous = line
    return "\n".join(parts)
