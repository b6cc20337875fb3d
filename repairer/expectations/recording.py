"""Runs failing tests with their assertions instrumented, and works out each one's edits."""

import re
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, date, datetime
from functools import cache
from typing import Any

from repairer.expectations.assertions import Assertion, find_assertions, instrument
from repairer.expectations.doctests import update_example
from repairer.expectations.strings import CannotUpdate
from repairer.expectations.values import FileEdit, ValueUpdate, update_assertion
from repairer.patch.patch import Files
from repairer.propose.templates.rewriting import Code, load_code
from repairer.python.source import load_source
from repairer.verification.execution import NOT_RUN, Outcomes
from repairer.verification.ids import function_of
from repairer_sandboxes.client import Contents
from repairer_sandboxes.messages import DoctestMismatch, Failure, Mismatch, Mode, TestId

_ASSERTION_FAILURES = ("AssertionError", "Failed", "DocTestFailure")
_UNFINISHED = (NOT_RUN, "Timeout")
_SECONDS_BETWEEN_RUNS = 1.0  # So that a timestamp differs.
_TRACEBACK = "Traceback (most recent call last)"
_EXCEPTION_VALUE = re.compile(r"\b[A-Z]\w*(?:Error|Exception)\(")
_INCIDENTAL = re.compile(r"0x[0-9a-f]{6,}|/tmp/\S+|id='\d+'")

RunTests = Callable[..., Outcomes]
"""Takes the tests, the changed files, a mode and further fields of the request."""


@dataclass
class Recording:
    """What was learnt about one failing test."""

    updates: list[ValueUpdate] = field(default_factory=list)
    has_other_mismatch: bool = False  # An assertion fails that no edit was found for.
    raises: bool = False  # The code under test raised an exception.
    varies: bool = False  # A compared value differs between runs, days or machines.
    is_unfinished: bool = False  # The test did not start, or ran out of time.


def is_assertion_failure(failure: Failure | None) -> bool:
    return failure is not None and failure.kind in _ASSERTION_FAILURES


def is_specific_to_run(old: str, new: str, root: str) -> bool:
    """Return whether the new text gains today's date, or a path on this machine."""
    days = (date.today(), datetime.now(UTC).date())
    marks = [root, "/tmp/", *(day.isoformat() for day in days)]
    marks += [f"({day.year}, {day.month}, {day.day}" for day in days]
    return any(mark in new and mark not in old for mark in marks)


class MismatchCollector:
    """Collects the mismatches of failing tests in `files`.

    `contents` are the changes that `files` has over the sandbox's own, and `root` is the
    project's directory.
    """

    def __init__(
        self,
        files: Files,
        contents: Contents,
        root: str,
        is_test_code: Callable[[str], bool],
        run_tests: RunTests,
    ) -> None:
        self._files = files
        self._contents = contents
        self._root = root
        self._is_test_code = is_test_code
        self._run_tests = run_tests
        self._assertions: list[Assertion] = []
        self._code = cache(self._load_code)  # Nodes are compared by identity.

    def record(
        self, tests: Sequence[TestId], paths: Sequence[str], functions: Collection[str]
    ) -> dict[TestId, Recording]:
        """Run the tests twice, with the assertions in these files instrumented.

        Of the test functions only the named ones are instrumented, since pytest's rewriting of
        assertions makes that slow in a large file.
        """
        contents = {**self._contents, **dict(self._instrumented(paths, functions))}
        options: dict[str, Any] = {"record_mismatches": True, "detail": True}
        first = self._run_tests(tests, contents, Mode.NEW_PROCESS, **options)
        time.sleep(max(_SECONDS_BETWEEN_RUNS - first.last.exit_info.seconds / 2, 0))
        second = self._run_tests(tests, contents, Mode.NEW_PROCESS, hash_seed=1, **options)
        once, again = _mismatches_by_test(first, tests), _mismatches_by_test(second, tests)
        recordings = {}
        for test in tests:
            failure, repeated = first.report(test).failure, second.report(test).failure
            recording = recordings[test] = self._compare(once[test], again[test])
            recording.is_unfinished = any(f and f.kind in _UNFINISHED for f in (failure, repeated))
            if is_assertion_failure(failure):
                is_doctest = any(isinstance(each, DoctestMismatch) for each in once[test])
                recording.has_other_mismatch |= not is_doctest
                recording.varies |= not is_doctest and _gist(failure) != _gist(repeated)
            else:
                recording.raises |= failure is not None
        return recordings

    def _load_code(self, path: str) -> Code | None:
        if path.endswith(".py") and path in self._files and self._is_test_code(path):
            return load_code(load_source(self._files[path]))
        return None

    def _instrumented(
        self, paths: Sequence[str], functions: Collection[str]
    ) -> Iterator[tuple[str, bytes]]:
        def may_run(assertion: Assertion, code: Code) -> bool:
            function = code.source.function_at(assertion.node.lineno)
            name = function.qualname.rpartition(".")[2] if function else ""
            return name in functions or not name.startswith("test")

        for path in paths:
            if code := self._code(path):
                wanted = (each for each in find_assertions(path, code) if may_run(each, code))
                found = dict(enumerate(wanted, len(self._assertions)))
                self._assertions += found.values()
                yield path, code.source.encode(instrument(code, found))

    def _compare(
        self,
        first: Sequence[Mismatch | DoctestMismatch],
        second: Sequence[Mismatch | DoctestMismatch],
    ) -> Recording:
        """Keep the updates on which the two runs agree."""
        recording = Recording(varies=len(first) != len(second))
        seen_again = list(map(_values_of, second))
        updates_again = cache(lambda: list(map(self._update_for, second)))
        for mismatch in first:
            update = self._update_for(mismatch)
            # The values may vary in a part that the assertion does not check.
            is_stable = _values_of(mismatch) in seen_again or (update and update in updates_again())
            if not is_stable or (update and is_specific_to_run(update.old, update.new, self._root)):
                recording.varies = True
            elif update is None:
                recording.has_other_mismatch = True
            elif _shows_exception(update, mismatch):
                recording.raises = True
            else:
                recording.updates.append(update)
        return recording

    def _update_for(self, mismatch: Mismatch | DoctestMismatch) -> ValueUpdate | None:
        try:
            if isinstance(mismatch, Mismatch):
                assertion = self._assertions[mismatch.assertion]
                return update_assertion(assertion, mismatch, self._code)
            code = load_code(load_source(self._files[mismatch.path]))
            span = update_example(code, mismatch)
        except (CannotUpdate, LookupError):  # The sandbox may name any assertion or file.
            return None
        new = "\n".join(line.strip() for line in span.text.strip().splitlines())
        return ValueUpdate(mismatch.expected.strip(), new, (FileEdit(mismatch.path, span),))


def _mismatches_by_test(
    outcomes: Outcomes, tests: Sequence[TestId]
) -> dict[TestId, list[Mismatch | DoctestMismatch]]:
    found: dict[TestId, list[Mismatch | DoctestMismatch]] = defaultdict(list)
    known = set(tests)
    for response in outcomes.responses:
        for mismatch in response.mismatches + response.doctest_mismatches:
            found[mismatch.id if mismatch.id in known else function_of(mismatch.id)].append(
                mismatch
            )
    return found


def _values_of(mismatch: Mismatch | DoctestMismatch) -> tuple[object, ...]:
    if isinstance(mismatch, Mismatch):
        return mismatch.assertion, mismatch.operands
    return mismatch.line, mismatch.actual


def _gist(failure: Failure | None) -> str:
    """Return a failure's message, without what differs between runs of the same failure."""
    return _INCIDENTAL.sub("", failure.message) if failure else ""


def _shows_exception(update: ValueUpdate, mismatch: Mismatch | DoctestMismatch) -> bool:
    """Return whether the new value reports an exception that something has caught."""
    if _TRACEBACK in update.new and _TRACEBACK not in update.old:
        return True
    if _EXCEPTION_VALUE.search(update.new) and not _EXCEPTION_VALUE.search(update.old):
        return True
    return isinstance(mismatch, Mismatch) and mismatch.follows_crash and update.new.isdigit()
