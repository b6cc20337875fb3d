"""Explains why a search could not find a patch, when more time or an LLM would not help."""

from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Protocol

from repairer.locate.evidence import Evidence, FailingTest, Suspects
from repairer.locate.rank import rank_suspects
from repairer.python.source import load_source

SYNTAX_ERRORS = ("SyntaxError", "IndentationError", "TabError")
# The code under test cannot cause these errors in its caller, whatever it returns.
_CALLER_ERRORS = ("NameError", "UnboundLocalError", *SYNTAX_ERRORS)


class ObstacleKind(Enum):
    PROTECTED_FILE = auto()  # The likeliest faulty file may not be changed.
    RAISED_IN_TESTS = auto()  # Every failure arises in test code, not from the code under test.
    UNPARSED_FILE = auto()  # The likeliest faulty file cannot be parsed, so templates skip it.
    NO_SUSPECTS = auto()  # Nothing links the failures to code that may be changed.


@dataclass(frozen=True)
class Obstacle:
    """A reason why the search cannot reach the faulty code, and the file concerned."""

    kind: ObstacleKind
    path: str = ""  # Empty for NO_SUSPECTS.
    reason: str = ""  # The guard's sentence on why the file is protected.


class FileProtection(Protocol):
    """What the guard knows about a file."""

    def is_test_code(self, path: str) -> bool: ...

    def why_protected(self, path: str) -> str | None: ...


def find_obstacle(evidence: Evidence, suspects: Suspects, guard: FileProtection) -> Obstacle | None:
    """Return the most specific obstacle, or None if the search had the right code to edit."""

    def may_be_at_fault(path: str) -> bool:
        return evidence.editable(path) or not guard.is_test_code(path)

    unrestricted = replace(evidence, editable=may_be_at_fault)
    if evidence.failing and all(_arises_in_tests(unrestricted, t) for t in evidence.failing):
        path = evidence.failing[0].failure.frames[-1].path
        return Obstacle(ObstacleKind.RAISED_IN_TESTS, path, guard.why_protected(path) or "")
    ranked = rank_suspects(unrestricted).lines
    if ranked and (reason := guard.why_protected(ranked[0].path)):
        return Obstacle(ObstacleKind.PROTECTED_FILE, ranked[0].path, reason)
    if not suspects.lines:
        return Obstacle(ObstacleKind.NO_SUSPECTS)
    if suspects.lines[0].path in unparsed_files(evidence, suspects):
        return Obstacle(ObstacleKind.UNPARSED_FILE, suspects.lines[0].path)
    return None


def unparsed_files(evidence: Evidence, suspects: Suspects) -> list[str]:
    """Return the suspect Python files that repairer cannot parse, the likeliest first.

    A file that the project's own Python rejects is left out: its syntax error is the bug.
    """
    failures = [test.failure for test in evidence.failing]
    broken = {f.frames[-1].path for f in failures if f.frames and f.kind in SYNTAX_ERRORS}
    paths = dict.fromkeys(suspect.path for suspect in suspects.lines)
    return [
        path
        for path in paths
        if path.endswith(".py") and path not in broken
        if load_source(evidence.files[path]).tree is None
    ]


def _arises_in_tests(evidence: Evidence, test: FailingTest) -> bool:
    """Return whether the failure comes from the test code alone."""
    frames = test.failure.frames
    if not frames or any(evidence.is_editable_line(frame.path, frame.line) for frame in frames):
        return False
    if test.failure.kind in _CALLER_ERRORS:
        return True
    # A test that runs none of the code under test may still check one of its constants.
    ran_only_tests = bool(test.lines) and not any(map(evidence.editable, test.lines))
    # Only the functions in the traceback count: after a fixture fails, the test's body never runs.
    traceback_only = replace(test, id=test.id.partition("::")[0])
    return ran_only_tests and not rank_suspects(replace(evidence, failing=(traceback_only,))).lines
