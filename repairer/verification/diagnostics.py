"""Finding files and lines in what compilers, linters and test runners print."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
_PATH = r"(?P<path>[\w./@+-]+\.[A-Za-z]\w*)"
_PLACES = [
    re.compile(pattern)
    for pattern in (
        r'File "(?P<path>[^"]+)", line (?P<line>\d+)',
        r"^(?P<path>[^\s:][^:]* [^:]*\.[A-Za-z]\w*):(?P<line>\d+):",  # A name with spaces.
        # `a.c:3:7:` of most tools, tsc's `a.ts(3,7)`, Maven's `A.java:[3,7]`, and stack frames.
        rf"(?<![\w./@+-]){_PATH}(?::\[?|\()(?P<line>\d{{1,7}})\b",
        rf"(?i:would reformat):? {_PATH}(?P<line>)",
    )
]
_BELOW_A_NAME = re.compile(r"\s+(\d{1,7}):\d+\s+(\w.*)")  # ESLint names a file once.
_REMARK = re.compile(r":\d+(:\d+)?: note:|^(note|help):|^In file included|^\s+from \S+:\d+")
_WARNING = re.compile(r"(^|: |\[)warning\b", re.IGNORECASE)
_COMPILE_ERROR = re.compile(
    r":\d+:\d+: (fatal )?error:|\.java:\d+: error:|\.java:\[\d+,\d+\]|error TS\d+"
    r"|^error(\[E\d+\])?: |^\S+\.go:\d+:\d+: |undefined reference"
)
_LONGEST_LINE = 600


@dataclass(frozen=True)
class Diagnostic:
    path: str
    line: int
    message: str  # As printed, with its place.
    index: int  # Of the output's line where it starts.

    @property
    def is_compile_error(self) -> bool:
        return bool(_COMPILE_ERROR.search(self.message))


def plain(output: str) -> str:
    return _COLOUR.sub("", output).replace("\r\n", "\n")


class DiagnosticReader:
    def __init__(self, paths: Iterable[str]) -> None:
        self._by_name: dict[str, list[str]] = defaultdict(list)
        for path in paths:
            self._by_name[posixpath.basename(path)].append(path)

    def read(self, output: str, added: Iterable[str] = ()) -> list[Diagnostic]:
        """Those in the project's files, and in `added` ones; warnings only if there is no error."""
        lines = [line[:_LONGEST_LINE] for line in plain(output).split("\n")]
        by_message = {(d.path, d.message): d for d in self._all(lines, frozenset(added))}
        found = [each for each in by_message.values() if not _REMARK.search(each.message)]
        return [each for each in found if not _WARNING.search(each.message)] or found

    def _all(self, lines: list[str], added: frozenset[str]) -> Iterator[Diagnostic]:
        named = None
        for index, text in enumerate(lines):
            if named and (match := _BELOW_A_NAME.match(text)):
                yield Diagnostic(named, int(match[1]), f"{named}:{match[1]}: {match[2]}", index)
                continue
            named = self.resolve(text, added) if text[:1].strip() else None
            for match in (match for pattern in _PLACES for match in pattern.finditer(text)):
                if path := self.resolve(match["path"], added):
                    line, message = max(int(match["line"] or 1), 1), text.strip()
                    if message.startswith("-->") and index:  # rustc and ruff say what, then where.
                        message, index = f"{lines[index - 1].strip()} {message}", index - 1
                    elif message.endswith(":") and "panicked" in message:
                        message = " ".join(" ".join(lines[index : index + 2]).split())
                    yield Diagnostic(path, line, message, index)
                    break

    def resolve(self, written: str, added: frozenset[str] = frozenset()) -> str | None:
        """Tools print paths from a subfolder, and some only a name. An absolute one is not ours."""
        path = re.sub(r"\A(\.\./)+", "", posixpath.normpath(written))
        namesakes = self._by_name.get(posixpath.basename(path), [])
        if path in added or path in namesakes:
            return path
        fitting = [each for each in namesakes if each.endswith(f"/{path}")]
        return fitting[0] if len(fitting) == 1 else None
