"""Describes the failing tests for the model: one failure of each kind, and every test's id."""

import re
from collections.abc import Sequence
from dataclasses import replace

from msgspec import structs

from repairer.locate.evidence import FROM_COMMANDS, FailingTest, describe_failures, group_by_cause
from repairer.text import one_line, shorten
from repairer_sandboxes.messages import Failure, Frame

_FIRST_FAILURE_CHARS = 1200
_FURTHER_FAILURE_CHARS = 250
_SHORT_VALUE_CHARS = 120  # Two such values need no diff to show how they differ.
_CASE_CHARS = 60

_PASSES_ARGUMENTS_ON = re.compile(r"\*\w+, *\*\*\w+\)")  # As a decorator's wrapper does.
_OPAQUE_VALUE = re.compile(r"<(function|module|bound method) |<\S+ (object|instance|testMethod=)")


def write_failures(failing: Sequence[FailingTest], max_chars: int) -> str:
    """Describe each distinct failure, and then list the tests that this leaves out."""
    distinct: dict[object, FailingTest] = {}
    for test, *_ in group_by_cause(failing):
        failure = test.failure
        is_alike = failure.message and failure.kind not in ("AssertionError", *FROM_COMMANDS)
        distinct.setdefault((failure.kind, failure.message) if is_alike else test.id, test)
    shown = [replace(test, failure=_trimmed(test)) for test in distinct.values()]
    limit = max_chars  # A command's output is all that there is to go on.
    if not any(test.failure.kind in FROM_COMMANDS for test in shown):
        limit = min(limit, _FIRST_FAILURE_CHARS + _FURTHER_FAILURE_CHARS * (len(shown) - 1))
    text = describe_failures(shown, limit).partition("\n\n")[2]  # Its title counts only these.
    named = set(text.splitlines())
    others = _ids([test.id for test in failing if one_line(test.id, 200) not in named])
    return f"{text}\n\nAlso failing:\n{shorten(others, max_chars)}" if others else text


def _ids(ids: Sequence[str]) -> str:
    """List test ids, writing each file, class and function only once."""
    cases_by_scope: dict[str, dict[str, list[str]]] = {}
    for each in ids:
        function, bracket, case = each.partition("[")
        scope, colons, name = function.rpartition("::")
        cases = cases_by_scope.setdefault(scope + colons, {}).setdefault(name, [])
        cases.append(bracket + shorten(case, _CASE_CHARS))
    return "\n".join(
        scope + ", ".join(name + " ".join(cases) for name, cases in cases_by_name.items())
        for scope, cases_by_name in cases_by_scope.items()
    )


def _trimmed(test: FailingTest) -> Failure:
    """Return the failure without what repeats or says little."""
    failure = test.failure
    message = failure.message
    if failure.compared and max(map(len, failure.compared)) <= _SHORT_VALUE_CHARS:
        message = "" if message.startswith("assert ") else message.partition("\n")[0]
    outer = [
        frame for frame in failure.frames[:-1] if not _PASSES_ARGUMENTS_ON.search(frame.source)
    ]
    frames = [_trimmed_frame(frame, test, is_innermost=False) for frame in outer]
    frames += (_trimmed_frame(frame, test, is_innermost=True) for frame in failure.frames[-1:])
    return structs.replace(failure, message=message, frames=tuple(frames))


def _trimmed_frame(frame: Frame, test: FailingTest, *, is_innermost: bool) -> Frame:
    """Keep variables only in the test's own frame and in the one that raised."""
    is_test = frame.function == test.id.partition("[")[0].rpartition("::")[2]
    compared = test.failure.compared or ()
    values = {
        name: text
        for name, text in frame.values.items()
        if (is_test or is_innermost) and text not in compared and not _OPAQUE_VALUE.match(text)
    }
    return structs.replace(frame, function="" if is_test else frame.function, values=values)
