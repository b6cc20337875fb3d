"""Failing tests and suspect lines, and a failure as short text for users and prompts."""

import re
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby

from repairer.patch.patch import PatchedFiles
from repairer.python.source import load_source
from repairer.record.events import SuspectLine
from repairer.text import count, one_line, shorten
from repairer_sandboxes.messages import Failure, Frame, Observations

Lines = Mapping[str, frozenset[int]]


"""Line numbers, counted from 1, by path."""

IDENTIFIER = re.compile(r"[^\W\d]\w*")
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_KEYWORD = re.compile(r"[(,]\s*(\w+)=(?!=)")
_MAX_TESTS = 20  # More failures than this repeat the same names.
_STEM_LENGTH = 5  # Words are compared by this many leading letters.


@dataclass(frozen=True)
class FailingTest:
    """A failing test, with its failure and the lines that it ran."""

    id: str  # A test, a file that could not be collected, or STARTUP.
    failure: Failure
    lines: Lines = field(default_factory=dict)
    regression: bool = False  # It passed before the node's patch.


@dataclass(frozen=True)
class Evidence:
    """What is known about the failures at one node. Line numbers refer to its patched files."""

    files: PatchedFiles
    failing: tuple[FailingTest, ...]
    editable: Callable[[str], bool]  # Whether the guard lets a patch change this path.
    passed: int = 0  # How many tests pass in the baseline.
    passing_count: Callable[[str, int], int] = lambda path, line: 0  # How many of them run a line.
    # The passing tests that run some of the same code as a failing one, the most similar first.
    nearest_passing: Callable[[FailingTest], Sequence[str]] = lambda test: ()
    imported: Lines = field(default_factory=dict)  # Lines run while the tests were collected.
    observations: Observations = field(default_factory=Observations)
    commands: str = ""  # The commands that validate a patch, if there are any besides pytest.
    updates: str = ""  # A description of recent dependency updates.
    # For an editable file that also contains tests, the lines of its test code.
    test_lines: Callable[[str], Container[int]] = lambda path: ()

    def is_editable_file(self, path: str) -> bool:
        """Return whether the file exists and a patch may change it."""
        return path in self.files and self.editable(path)

    def is_editable_line(self, path: str, line: int) -> bool:
        return self.is_editable_file(path) and line not in self.test_lines(path)


@dataclass(frozen=True)
class SuspectFunction:
    """A function, with the score of its most suspect line."""

    path: str
    qualname: str
    first_line: int
    last_line: int
    score: float  # In [0, 1].


@dataclass(frozen=True)
class Suspects:
    """The ranked lines and functions: editable code only, the likeliest first."""

    lines: tuple[SuspectLine, ...] = ()
    functions: tuple[SuspectFunction, ...] = ()


@dataclass(frozen=True)
class MentionedNames:
    """The names and words that the failing tests use."""

    names: frozenset[str]  # Identifiers in the tests' code and in their failures.
    options: frozenset[str]  # The keyword arguments in their calls.
    title_words: frozenset[str]  # Stems of the words in the tests' own names.
    file_words: frozenset[str]  # Stems of the words in their files' names.


def words(name: str) -> frozenset[str]:
    """Return the stems of the words in a snake-case or camel-case name."""
    return frozenset(word.lower().removesuffix("s")[:_STEM_LENGTH] for word in _WORD.findall(name))


def mentions(evidence: Evidence) -> MentionedNames:
    """Collect the names and words that the failing tests use."""
    names: set[str] = set()
    options: set[str] = set()
    title_words: set[str] = set()
    file_words: set[str] = set()
    for test in evidence.failing[:_MAX_TESTS]:
        path, _, title = test.id.partition("[")[0].partition("::")
        title_words |= words(title)
        file_words |= words(path.rpartition("/")[2].removesuffix(".py"))
        for text in (test.failure.message, *code_of_test(evidence, test)):
            names.update(IDENTIFIER.findall(text))
            options.update(_KEYWORD.findall(text))
    return MentionedNames(
        frozenset(names),
        frozenset(options),
        frozenset(title_words - {"test"}),
        frozenset(file_words - {"test"}),
    )


def code_of_test(evidence: Evidence, test: FailingTest) -> Iterator[str]:
    """Yield the source of the test function, and of the test helpers in its traceback."""
    path, *qualname = test.id.partition("[")[0].split("::")
    frames = [f for f in test.failure.frames if not evidence.is_editable_line(f.path, f.line)]
    for each in dict.fromkeys([path, *(frame.path for frame in frames)]):
        if not each.endswith(".py") or each not in evidence.files:
            continue
        source = load_source(evidence.files[each])
        found = [source.function_at(frame.line) for frame in frames if frame.path == each]
        found += [f for f in source.functions if each == path and f.qualname == ".".join(qualname)]
        for function in dict.fromkeys(filter(None, found)):
            yield "".join(source.lines[function.first_line - 1 : function.last_line])


@dataclass(frozen=True)
class _Detail:
    """Limits on how much of one failure is shown."""

    message_chars: int
    frames: int
    values: int  # For each frame.
    value_chars: int
    output_chars: int
    other_tests: int  # How many further tests with the same cause are named.


_DETAILS = (  # From the most detailed to the least.
    _Detail(1200, 10, 10, 200, 500, 6),
    _Detail(500, 6, 6, 100, 200, 3),
    _Detail(240, 3, 3, 60, 0, 1),
    _Detail(140, 1, 0, 60, 0, 0),
)
_MAX_CYCLE_FRAMES = 4  # Frames in a mutual recursion that is still folded.
_SUMMARY_CHARS = 60  # Kept free for the line that counts what was left out.
_ADDRESS = re.compile(r" at 0x[0-9a-f]+")

# The kinds of failure that come from a command. Their frames are the locations in its output.
CHECK, COMMAND, COMPILER = "Check", "Command", "Compiler"
FROM_COMMANDS = (CHECK, COMMAND, COMPILER)

Cause = list[FailingTest]


def describe_failures(failing: Sequence[FailingTest], limit_chars: int = 6000) -> str:
    """Describe the failures in at most `limit_chars`: each cause once, and regressions first."""
    regressions = [test for test in failing if test.regression]
    remaining = [test for test in failing if not test.regression]
    if not (regressions and remaining):
        return _section(failing, limit_chars) if failing else ""
    first = _section(regressions, limit_chars // 2)
    return f"{first}\n\n{_section(remaining, limit_chars - len(first) - 2)}"


def group_by_cause(failing: Sequence[FailingTest]) -> list[Cause]:
    """Group the tests that fail with the same error at the same line, the largest group first."""
    tests_by_cause: dict[tuple[object, ...], Cause] = {}
    for test in failing:
        failure = test.failure
        where: tuple[object, ...] = (re.sub(r"\d+", "", failure.message.partition("\n")[0]),)
        if failure.kind == CHECK:
            where = (test.id,)
        elif failure.frames:
            where = (failure.frames[-1].path, failure.frames[-1].line)
        tests_by_cause.setdefault((failure.kind, *where), []).append(test)
    return sorted(tests_by_cause.values(), key=len, reverse=True)


def _section(tests: Sequence[FailingTest], limit_chars: int) -> str:
    """Describe a list of failures under one heading, in as much detail as fits."""
    title = "Regressions (passed before the patch)" if tests[0].regression else "Failing"
    parts = [f"{title}: {count(len(tests), 'test')}"]
    causes = group_by_cause(tests)
    chars_left = limit_chars - len(parts[0]) - (_SUMMARY_CHARS if len(causes) > 1 else 0)
    for index, cause in enumerate(causes):
        # One detailed failure is more useful than many brief ones, so each gets half of the rest.
        share = chars_left if index == len(causes) - 1 else chars_left // 2
        texts = ("\n".join(_describe_cause(cause, detail)) for detail in _DETAILS)
        for text in texts:
            if len(text) + 2 <= share:
                break
        if index and len(text) + 2 > chars_left:
            left_out = count(sum(map(len, causes[index:])), "more test")
            parts.append(f"Not shown: {left_out}, with {count(len(causes) - index, 'cause')}.")
            break
        parts.append(text)
        chars_left -= len(text) + 2
    return shorten("\n\n".join(parts), max(limit_chars, 3))


def _describe_cause(tests: Cause, detail: _Detail) -> Iterator[str]:
    """Yield the lines that describe the first test's failure, and then name the other tests."""
    failure = tests[0].failure
    yield one_line(tests[0].id, 200)
    from_command = failure.kind in FROM_COMMANDS
    # A command's failure has no variable values, so its message gets more space.
    message_chars = 2 * detail.message_chars if from_command else detail.message_chars
    yield _indent(shorten(_headline(failure), message_chars), "  ")
    if failure.compared:
        left, operator, right = failure.compared
        if not (left in failure.message and right in failure.message):
            sides = (_value_line(side, 2 * detail.value_chars) for side in (left, right))
            yield "  compared: " + f" {operator} ".join(sides)
    yield from _traceback(failure.frames, detail)
    if from_command and detail.output_chars and _adds_to_message(failure):
        yield "  output:"
        yield _indent(shorten(failure.output, 4 * detail.output_chars), "    ")
    elif not from_command and detail.output_chars and failure.output.strip():
        yield "  output, at its end:"
        yield _indent(failure.output.strip()[-detail.output_chars :], "    ")
    for other in tests[1 : 1 + detail.other_tests]:
        brief = _brief(other.failure)
        differs = "" if brief == _brief(failure) else f": {_value_line(brief, detail.value_chars)}"
        yield f"  likewise {one_line(other.id, 160)}{differs}"
    if (more := len(tests) - 1 - detail.other_tests) > 0:
        yield f"  likewise {count(more, 'more test')}"


def _adds_to_message(failure: Failure) -> bool:
    return any(line.strip() not in failure.message for line in failure.output.splitlines())


def _headline(failure: Failure) -> str:
    message = _ADDRESS.sub("", failure.message.strip())
    if message.startswith(failure.kind) or (message and failure.kind in FROM_COMMANDS):
        return message
    return f"{failure.kind}: {message}" if message else failure.kind


def _brief(failure: Failure) -> str:
    return " ".join(failure.compared) if failure.compared else _headline(failure).partition("\n")[0]


def _traceback(frames: Sequence[Frame], detail: _Detail) -> Iterator[str]:
    entries = _folded(frames)
    if len(entries) > detail.frames + 1:
        # Keep the test's own frame, which shows the call, and the innermost, which show the error.
        head = 1 if detail.frames > 1 else 0
        skipped = f"{count(len(entries) - detail.frames, 'frame')} left out"
        entries = [*entries[:head], skipped, *entries[head - detail.frames :]]
    for entry in entries:
        if isinstance(entry, str):
            yield f"  ({entry})"
            continue
        source = f": {one_line(entry.source, 160)}" if entry.source.strip() else ""
        function = f" in {entry.function}" if entry.function else ""
        yield f"  at {entry.path}:{entry.line}{function}{source}"
        yield from _values(entry, detail)


def _values(frame: Frame, detail: _Detail) -> Iterator[str]:
    used = set(re.findall(r"\w+", frame.source))
    names = sorted(frame.values, key=lambda name: name.rpartition(".")[2] not in used)
    for name in names[: detail.values]:
        value = _ADDRESS.sub("", frame.values[name])
        yield f"      {one_line(name, 60)} = {_value_line(value, detail.value_chars)}"


def _value_line(text: str, limit: int) -> str:
    """Return a value on one line. Its spaces stay, since they may be what is wrong with it."""
    return shorten(" ".join(line.strip() for line in text.splitlines()), limit)


def _folded(frames: Sequence[Frame]) -> list[Frame | str]:
    """Return the frames, replacing the middle of each recursion with a note.

    The first and last cycles are kept, because their values show how the recursion progresses.
    """
    places = [(frame.path, frame.line) for frame in frames]
    hidden = [False] * len(frames)
    for period in range(1, _MAX_CYCLE_FRAMES + 1):
        position = period
        repeats = (places[i] == places[i - period] for i in range(period, len(frames)))
        for repeating, run in groupby(repeats):
            length = len(list(run))
            if repeating and length >= 2 * period and not any(hidden[position : position + length]):
                hidden[position : position + length - period] = [True] * (length - period)
            position += length
    entries: list[Frame | str] = []
    for folded, pairs in groupby(zip(hidden, frames, strict=True), key=lambda pair: pair[0]):
        stretch = [frame for _, frame in pairs]
        if folded:
            entries.append(f"the recursion repeats: {count(len(stretch), 'frame')}")
        else:
            entries += stretch
    return entries


def _indent(text: str, margin: str) -> str:
    return "\n".join(margin + line for line in text.splitlines() if line.strip())
