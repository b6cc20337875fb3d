"""Turns the output of compilers, linters and test commands into failures with files and lines."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Container, Iterator
from dataclasses import dataclass

from repairer.locate.evidence import CHECK, COMMAND, COMPILER
from repairer.patch.patch import Files
from repairer.text import one_line, shorten
from repairer.verification.ids import is_check
from repairer_sandboxes.client import Contents
from repairer_sandboxes.guest.failures import describe_exit
from repairer_sandboxes.messages import (
    STARTUP,
    CommandResult,
    Failure,
    Frame,
    Outcome,
    TestId,
    TestReport,
)

_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
_PATH = r"(?P<path>[\w./@+-]+\.[A-Za-z]\w*)"
_LOCATIONS = [
    re.compile(pattern)
    for pattern in (
        r'File "(?P<path>[^"]+)", line (?P<line>\d+)',
        r"^(?P<path>[^\s:][^:]* [^:]*\.[A-Za-z]\w*):(?P<line>\d+):",  # A name with spaces.
        # `a.c:3:7:` of most tools, tsc's `a.ts(3,7)`, Maven's `A.java:[3,7]`, and stack frames.
        rf"(?<![\w./@+-]){_PATH}(?::\[?|\()(?P<line>\d{{1,7}})\b",
        rf"(?i:would reformat):? {_PATH}(?P<line>)",
    )
]
_LINE_UNDER_HEADING = re.compile(r"\s+(\d{1,7}):\d+\s+(\w.*)")  # ESLint names each file once.
_NOTE = re.compile(r":\d+(:\d+)?: note:|^(note|help):|^In file included|^\s+from \S+:\d+")
_WARNING = re.compile(r"(^|: |\[)warning\b", re.IGNORECASE)
_COMPILE_ERROR = re.compile(
    r":\d+:\d+: (fatal )?error:|\.java:\d+: error:|\.java:\[\d+,\d+\]|error TS\d+"
    r"|^error(\[E\d+\])?: |^\S+\.go:\d+:\d+: |undefined reference"
)

_MAX_LINE_CHARS = 600
_MAX_FRAMES = 2000  # High, because their number measures the progress on a failing check.
_MAX_QUOTED = 25
_MAX_MESSAGE_CHARS = 2000
_MAX_OUTPUT_CHARS = 2500


@dataclass(frozen=True)
class Diagnostic:
    """A message about one line of a project file."""

    path: str
    line: int
    message: str  # As printed, with its location.
    output_line: int  # Where it starts in the output, counted from 0.

    @property
    def is_compile_error(self) -> bool:
        return bool(_COMPILE_ERROR.search(self.message))


class OutputParser:
    """Reads command output that refers to the files of one project."""

    def __init__(self, files: Files) -> None:
        self._files = files
        self._paths_by_name: dict[str, list[str]] = defaultdict(list)
        for path in files:
            self._paths_by_name[posixpath.basename(path)].append(path)

    def report(self, test: TestId, result: CommandResult, contents: Contents) -> TestReport:
        """Return a report for the whole command, which passes if its exit status is 0."""
        if result.status == 0:
            return TestReport(test, "passed", result.seconds)
        diagnostics = self.diagnostics(result.output, contents)
        compile_errors = [each for each in diagnostics if each.is_compile_error]
        if is_check(test):
            kind = CHECK
        elif compile_errors:
            kind, diagnostics = COMPILER, compile_errors
        else:
            kind = COMMAND
        lines = _plain_text(result.output).split("\n")
        if kind == COMMAND or not diagnostics:
            output = shorten("\n".join(lines[-200:]), _MAX_OUTPUT_CHARS)
        else:
            output = "\n".join(lines[diagnostics[0].output_line :])[:_MAX_OUTPUT_CHARS]
        frames = self._frames(diagnostics, result.output, contents)
        failure = Failure(kind, _summary(result, diagnostics, lines), frames, output=output)
        outcome: Outcome = "timeout" if result.status is None else "failed"
        return TestReport(test, outcome, result.seconds, failure, collector=test == STARTUP)

    def case_failure(self, message: str, output: str, contents: Contents) -> Failure:
        """Return the failure of a single test, from its message and what it printed."""
        message, output = _plain_text(message), _plain_text(output)
        diagnostics = self.diagnostics(f"{message}\n{output}", contents)
        return Failure(
            COMMAND,
            shorten(message, _MAX_MESSAGE_CHARS),
            self._frames(diagnostics, message, contents),
            output=output[-_MAX_OUTPUT_CHARS:],
        )

    def diagnostics(self, output: str, added: Container[str] = ()) -> list[Diagnostic]:
        """Return the errors in the project's files or in `added` ones, or else the warnings."""
        lines = [line[:_MAX_LINE_CHARS] for line in _plain_text(output).split("\n")]
        unique = {(each.path, each.message): each for each in self._scan(lines, added)}
        found = [each for each in unique.values() if not _NOTE.search(each.message)]
        errors = [each for each in found if not _WARNING.search(each.message)]
        return errors or found

    def resolve_path(self, printed: str, added: Container[str] = ()) -> str | None:
        """Return the one project file that a printed path can mean.

        Tools print paths from a subdirectory, or only a name. An absolute path is not the
        project's, because the sandbox has made those relative.
        """
        path = re.sub(r"\A(\.\./)+", "", posixpath.normpath(printed))
        same_name = self._paths_by_name.get(posixpath.basename(path), [])
        if path in added or path in same_name:
            return path
        matches = [each for each in same_name if each.endswith(f"/{path}")]
        return matches[0] if len(matches) == 1 else None

    def _scan(self, lines: list[str], added: Container[str]) -> Iterator[Diagnostic]:
        heading = None  # The file that the indented lines below it refer to.
        for index, text in enumerate(lines):
            if heading and (match := _LINE_UNDER_HEADING.match(text)):
                yield Diagnostic(heading, int(match[1]), f"{heading}:{match[1]}: {match[2]}", index)
                continue
            heading = self.resolve_path(text, added) if text[:1].strip() else None
            if location := self._find_location(text, added):
                yield Diagnostic(*location, *_message_at(lines, index))

    def _find_location(self, text: str, added: Container[str]) -> tuple[str, int] | None:
        for pattern in _LOCATIONS:
            for match in pattern.finditer(text):
                if path := self.resolve_path(match["path"], added):
                    return path, max(int(match["line"] or 1), 1)
        return None

    def _frames(
        self, diagnostics: list[Diagnostic], text: str, contents: Contents
    ) -> tuple[Frame, ...]:
        """Return the diagnostics as frames, with the likeliest cause last as in a traceback."""
        frames = []
        for index, each in enumerate(diagnostics[:_MAX_FRAMES]):
            source = b""
            if index < _MAX_QUOTED:
                data = contents.get(each.path) or self._files.get(each.path, b"")
                source = b"".join(data.split(b"\n")[each.line - 1 : each.line])
            frames.append(Frame(each.path, each.line, "", source.decode(errors="replace").strip()))
        if "most recent call last" not in text:
            frames.reverse()
        return tuple(frames)


def _plain_text(output: str) -> str:
    return _COLOUR.sub("", output).replace("\r\n", "\n")


def _message_at(lines: list[str], index: int) -> tuple[str, int]:
    """Return the whole message whose location is on this line, and the line where it starts."""
    message = lines[index].strip()
    if message.startswith("-->") and index:  # rustc and ruff print the message above the location.
        return f"{lines[index - 1].strip()} {message}", index - 1
    if message.endswith(":") and "panicked" in message:  # Rust prints a panic's message below.
        return " ".join(" ".join(lines[index : index + 2]).split()), index
    return message, index


def _summary(result: CommandResult, diagnostics: list[Diagnostic], lines: list[str]) -> str:
    """Return how the command ended, with its diagnostics or else its last lines."""
    details = [each.message for each in diagnostics]
    if not details:
        details = [line for line in lines if line.strip()][-3:]
    summary = [f"`{one_line(result.command, 120)}` {_describe_end(result)}", *details[:_MAX_QUOTED]]
    if len(details) > _MAX_QUOTED:
        summary.append(f"and {len(details) - _MAX_QUOTED:,} more")
    return "\n".join(summary)


def _describe_end(result: CommandResult) -> str:
    if result.status is None:
        return f"was still running after {result.seconds:.0f} s"
    if result.status < 0:
        return describe_exit(result.status)
    return f"ended with status {result.status}"
