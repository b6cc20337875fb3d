"""The input and output of fault localisation: failing tests and suspect lines."""

import re
from collections.abc import Callable, Container, Iterator, Mapping
from dataclasses import dataclass, field

from repairer.patch.patch import PatchedFiles
from repairer.python.source import load_source
from repairer.record.events import SuspectLine
from repairer_sandboxes.messages import Failure, Observations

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
