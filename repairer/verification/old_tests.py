"""Runs the tests from before a change: on its new code, and on the old code if they fail."""

from dataclasses import dataclass, field

from repairer.guard.change import SplitChange
from repairer.verification.baseline import Baseline
from repairer.verification.execution import NOT_RUN, Outcomes, run_to_end, suite_request
from repairer.verification.ids import TestIndex, collectors
from repairer.verification.suite import Suite
from repairer_sandboxes.cancel import Cancel
from repairer_sandboxes.messages import Collection, TestId, TestReport


@dataclass(frozen=True)
class OldTests:
    """The results of the old tests. A file that never imports stands for the tests in it."""

    on_new_code: dict[TestId, TestReport] = field(default_factory=dict)
    # With coverage, and only for the files in which something fails on the new code.
    on_old_code: dict[TestId, TestReport] = field(default_factory=dict)
    index: TestIndex = field(default_factory=lambda: TestIndex(Collection()))
    not_collected: frozenset[TestId] = frozenset()  # Their file does not import on the new code.

    def passed_before(self, test: TestId) -> bool:
        return test in self.on_old_code and self.on_old_code[test].outcome == "passed"


def run_old_tests(
    suite: Suite, baseline: Baseline, change: SplitChange, cancel: Cancel
) -> OldTests:
    """Run the whole old suite on the new code, without the new tests, which could do its work."""
    skip = baseline.known_to_hang
    contents = change.code.contents(suite.pool.project.files) | change.old_tests_on_new_code

    def run_on_new_code() -> Outcomes:
        return run_to_end(suite, suite_request(suite, skip=skip), contents, cancel)

    new = run_on_new_code()
    collection = new.first.collection or Collection()
    failed = new.failures()
    if not failed:
        return OldTests(new.by_id, {}, TestIndex(collection))

    index = TestIndex(collection)
    paths = sorted({index.path_of(report.id) for report in failed})
    known = {**dict.fromkeys(suite.pool.project.files, b""), **change.old_tests}
    files = tuple(paths) if all(known.get(path) is not None for path in paths) else ()
    request = suite_request(suite, skip=skip, files=files, coverage="full")
    old = run_to_end(suite, request, change.old_tests, cancel)
    hidden = old.first.collection or Collection()
    index = TestIndex(Collection((*collection.ids, *hidden.ids), hidden.files | collection.files))

    reports = dict(new.by_id)
    # A failure in a file that is not edited is least likely to be the change's doing.
    suspects = [r.id for r in failed if index.path_of(r.id) not in change.old_tests]
    if any(map(old.passed, suspects)):
        again = run_on_new_code()
        reports |= {test: again.by_id[test] for test in suspects if again.passed(test)}
    reports = _with_hidden_tests(reports, old)
    return OldTests(reports, old.by_id, index, frozenset(reports.keys() - new.by_id.keys()))


def _with_hidden_tests(
    reports: dict[TestId, TestReport], old: Outcomes
) -> dict[TestId, TestReport]:
    """Replace the report of each file that no longer imports with one for each of its tests."""
    found = dict(reports)
    for test, before in old.by_id.items():
        if test in reports or before.outcome == "skipped":
            continue
        for cause in (reports[each] for each in collectors(test) if each in reports):
            if cause.failure and cause.failure.kind != NOT_RUN:
                found.pop(cause.id, None)
                found[test] = TestReport(test, "failed", failure=cause.failure)
    return found
