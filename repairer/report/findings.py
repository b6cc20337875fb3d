"""A verified change's result as a list of sentences, each with the line that it is about."""

import re
from typing import NamedTuple

from repairer.record.changes import EditKind, FailureKind, TestEdit, TestFailure
from repairer.record.events import Result

_PLACE = re.compile(r"(?P<path>[^\s:]+)(?::(?P<line>\d+))?")  # A refusal starts with it.
_WORDS_BY_FAILURE = {
    FailureKind.REGRESSION: "passed before, and now fails",
    FailureKind.NEW: "is new, and fails",
    FailureKind.UNFIXED: "still fails",
}


class Finding(NamedTuple):
    """A sentence about a change. The path is within the project, and empty if there is none."""

    text: str
    path: str = ""
    line: int = 0


def damage(result: Result) -> list[Finding]:
    """Return what the change makes worse: refused edits, weakened tests and regressions."""
    return [
        *map(_from_refusal, result.refusals),
        *(_from_edit(edit) for edit in result.test_edits if _is_damage(edit)),
        *(_from_failure(f) for f in result.failures if f.kind is FailureKind.REGRESSION),
    ]


def other_failures(result: Result) -> list[Finding]:
    """Return the failing tests that did not pass before the change either."""
    return [_from_failure(f) for f in result.failures if f.kind is not FailureKind.REGRESSION]


def changed_expectations(result: Result) -> list[Finding]:
    """Return the values that tests now expect, and the tests that went with their code."""
    values = [
        Finding(f"{row.test} expects {row.old} → {row.new or '(removed)'}", row.path, row.line)
        for row in result.changed_expectations
    ]
    listed = {row.test for row in result.changed_expectations}
    edits = [e for e in result.test_edits if e.accepted and e.kind.needs_update_tests]
    return [*values, *(_from_edit(edit) for edit in edits if edit.test not in listed)]


def _is_damage(edit: TestEdit) -> bool:
    return not edit.accepted or edit.kind is EditKind.WEAKENED


def _from_refusal(refusal: str) -> Finding:
    place = _PLACE.match(refusal)
    return Finding(refusal, place["path"], int(place["line"] or 0)) if place else Finding(refusal)


def _from_edit(edit: TestEdit) -> Finding:
    return Finding(edit.message, edit.path, edit.line)


def _from_failure(failure: TestFailure) -> Finding:
    text = f"{failure.test} {_WORDS_BY_FAILURE[failure.kind]}: {failure.message}"
    return Finding(text, failure.path, failure.line)
