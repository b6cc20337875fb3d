"""Sorts the baseline's failures into targets and failures that a patch need not fix."""

import os
import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from repairer.record import events
from repairer.record.events import SetAside, SetAsideReason
from repairer.record.log import Recorder
from repairer.record.state import RunState
from repairer.settings.model import Settings
from repairer.stops import Stop, StopReason
from repairer.text import count, some_of
from repairer.upgrades.causes import is_upgrade
from repairer.upgrades.faults import find_faults
from repairer.upgrades.installed import Installed
from repairer.verification.baseline import Baseline, Flakiness
from repairer.verification.bisect import Bisection, Breakage
from repairer.verification.environment_errors import (
    EnvironmentFacts,
    Need,
    SandboxFailureClassifier,
    missing_dependencies,
)
from repairer.verification.ids import TestIndex, without_checks
from repairer.verification.measure import rerun_cut_short
from repairer.verification.suite import Suite
from repairer.workspace.git import GitFailed
from repairer.workspace.history import UNCOMMITTED, History, LogEntry, RecentChange
from repairer_sandboxes.cancel import Cancel
from repairer_sandboxes.messages import STARTUP, TestId

_HISTORY_SHARE = 0.25  # Of --max-seconds, and in addition to it.
_MIN_HISTORY_SECONDS = 30
# A mistake in the use of a package would not have failed the tests for this long unnoticed.
_UNNOTICED_SECONDS = 90 * 24 * 3600
_OLD_REMEDY = "pass --require-all to have it fixed too"
_FLAKY_REMEDY = "name it with --target to have it fixed"

IsEdited = Callable[[TestId, TestIndex], bool]
"""Says whether the change that is being verified adds or alters a test."""


class Triage:
    """Decides the baseline's targets, and records each decision as an event."""

    def __init__(
        self,
        settings: Settings,
        recorder: Recorder,
        suite: Suite,
        baseline: Baseline,
        history: History,
        cancel: Cancel,
        is_edited: IsEdited | None = None,
    ) -> None:
        self._is_edited = is_edited or (lambda test, index: False)
        self._settings = settings
        self._recorder = recorder
        self._cancel = cancel
        self._suite = suite
        self._baseline = baseline
        self._history = history
        self._classifier = SandboxFailureClassifier(
            history.snapshot, baseline, settings, os.environ, suite.pool.project.variables
        )

    def decide(self, facts: EnvironmentFacts, installed: Installed) -> None:
        """Find the breaking change, and set aside the sandbox, old and flaky failures."""
        baseline = self._baseline
        self._set_aside_needs(self._classifier.needs(baseline.reports[t] for t in self._optional()))
        breakage = self._find_breakage()
        # A test that passed in the sandbox before the breaking change lacks nothing there.
        regressions = breakage.regressions if breakage else frozenset()
        never_passed = [baseline.reports[t] for t in self._optional() if t not in regressions]
        is_isolated = self._suite.pool.sandbox.name != "process"
        self._set_aside_needs(self._classifier.likely_needs(never_passed, is_isolated))
        if breakage and (outside := self._broken_from_outside(breakage, facts, installed)):
            self._note_no_cause(breakage)
            self._set_aside_old(replace(breakage, old_failures=breakage.old_failures - outside))
        elif breakage and baseline.targets:
            self._record(breakage)
            # A missing dependency ends the run, unless the history shows a bug beside it.
            if breakage.regressions:
                others = [t for t in self._optional() if t not in breakage.regressions]
                reports = [baseline.reports[test] for test in others]
                self._set_aside_needs(missing_dependencies(reports, self._history.snapshot, facts))
            self._set_aside_old(breakage)
        self._set_aside_flaky(baseline.flaky)
        self._complete_baseline()

    def restore(self) -> None:
        """Take over the decisions of the run that is being resumed."""
        baseline, state = self._baseline, self._recorder.state
        baseline.make_targets([test for test in baseline.flaky if test in state.targets])
        baseline.set_aside(state.set_aside.values())
        self._complete_baseline()

    def drop_flaky_targets(self, tests: Sequence[TestId]) -> None:
        """Set aside targets that have passed without a patch. Raise Stop if none is left."""
        self._baseline.flaky += tuple(tests)
        self._set_aside_flaky(tests)
        if not self._baseline.targets and (stop := stop_without_targets(self._recorder.state)):
            raise stop

    def _complete_baseline(self) -> None:
        baseline = self._baseline
        # If one of these was only slow, it has to go on passing.
        rerun_cut_short(self._suite, baseline, baseline.excluded, self._cancel)
        for test in baseline.targets:
            if name := self._classifier.unset_variable(baseline.reports[test]):
                baseline.unset_variable_by_target[test] = name

    def _optional(self) -> list[TestId]:
        """Return the targets that may be set aside: no check, and none that the user gave."""
        if self._settings.require_all or self._settings.target:
            return []
        return without_checks(self._unedited_targets())

    def _unedited_targets(self) -> list[TestId]:
        baseline = self._baseline
        return [t for t in baseline.targets if not self._is_edited(t, baseline.test_index)]

    def _find_breakage(self) -> Breakage | None:
        baseline = self._baseline
        if not self._history.has_earlier_state or not (self._unedited_targets() or baseline.flaky):
            return None
        self._recorder.emit(events.PhaseStarted(events.Phase.BISECT))
        seconds = max(_HISTORY_SHARE * self._settings.max_seconds, _MIN_HISTORY_SECONDS)
        bisection = Bisection(self._suite, baseline, self._history, seconds, self._cancel)
        breakage = self._search_history(bisection)
        if bisection.ran_out_of_time and not (breakage and breakage.is_exact):
            self._recorder.note(
                f"The commit that broke the tests was not found within {seconds:g} s; "
                "name the last good one with --since, or raise --max-seconds."
            )
        return breakage

    def _search_history(self, bisection: Bisection) -> Breakage | None:
        """Return a change that broke a target. A flaky test that it broke becomes a target."""
        baseline = self._baseline
        last_good = self._history.last_good_commit(self._settings.since)
        random = [t for t, kind in baseline.flakiness.items() if kind is Flakiness.RANDOM]
        targets = [test for test in self._unedited_targets() if test not in random]
        seed_dependent = [test for test in baseline.flaky if test not in random]

        found = bisection.find(targets + seed_dependent, last_good)
        breakage = self._adopt(found)
        if found and not breakage and seed_dependent:  # The change only added a flaky test.
            breakage = self._adopt(bisection.find(targets, last_good))
        if not breakage and random:
            breakage = self._adopt(bisection.find_for_random_failures(random, targets, last_good))
        return breakage

    def _adopt(self, breakage: Breakage | None) -> Breakage | None:
        """Make targets of the flaky tests that it broke. Return it if it explains any target."""
        if breakage is None:
            return None
        baseline = self._baseline
        baseline.make_targets([test for test in baseline.flaky if test in breakage.regressions])
        return None if breakage.old_failures.issuperset(baseline.targets) else breakage

    def _broken_from_outside(
        self, breakage: Breakage, facts: EnvironmentFacts, installed: Installed
    ) -> set[TestId]:
        """Return the targets that a missing or upgraded package broke, if they are all that broke.

        Every state is run in today's environment, so the bisection then finds the change that began
        to use the package, although the tests passed when that change was made.
        """
        targets = self._baseline.targets
        reports = [self._baseline.reports[test] for test in targets]
        files = self._suite.pool.project.files
        outside = set(missing_dependencies(reports, files, facts))
        is_old = self._is_old(breakage)
        for test, fault in find_faults(reports, files).items():
            if is_upgrade(fault, installed) or (is_old and installed.package(fault)):
                outside.add(test)
        new = breakage.regressions.intersection(targets) or set(targets) - breakage.old_failures
        return outside if outside >= new else set()

    def _is_old(self, breakage: Breakage) -> bool:
        newest = breakage.suspects[0]
        if newest is None or newest.id == self._history.head:
            return False
        return time.time() - self._history.committed_at(newest.id) > _UNNOTICED_SECONDS

    def _note_no_cause(self, breakage: Breakage) -> None:
        if breakage.is_exact:
            change = breakage.suspects[0].label if breakage.suspects[0] else UNCOMMITTED
            self._recorder.note(
                f"The tests need something that this environment lacks or has retired; {change} "
                "only began to use it."
            )

    def _record(self, breakage: Breakage) -> None:
        first = breakage.suspects[0]
        self._recorder.emit(
            events.BreakageFound(
                suspects=tuple(map(_id_of, breakage.suspects)),
                subject=first.subject if first and breakage.is_exact else "",
                also=tuple(map(_id_of, breakage.also)),
            )
        )

    def _set_aside_needs(self, need_by_test: Mapping[TestId, Need]) -> None:
        entries = []
        for test, need in need_by_test.items():
            verb = "needs" if need.is_certain else "probably needs"
            remedy = f"it {verb} {need.what}; {need.remedy}"
            entries.append(SetAside(test, SetAsideReason.SANDBOX, remedy))
        self._set_aside(entries)

    def _set_aside_old(self, breakage: Breakage) -> None:
        """Set aside the failures from before the breaking change, if a new one can be fixed."""
        baseline, optional = self._baseline, self._optional()
        if not optional:
            return
        old = [test for test in optional if test in breakage.old_failures]
        # These lie in a file that no longer imports, so the baseline has no report of them.
        hidden = sorted(breakage.old_failures - set(baseline.reports))
        new = [test for test in baseline.targets if test not in old]
        if any(test in breakage.regressions or self._runs_project_code(test) for test in new):
            self._set_aside([SetAside(t, SetAsideReason.OLD, _OLD_REMEDY) for t in old + hidden])

    def _runs_project_code(self, test: TestId) -> bool:
        """Return False if the test is known to run only test files, so no patch can fix it."""
        report = self._baseline.reports[test]
        if report.collector or not self._baseline.has_coverage:
            return True
        return not set(report.lines).issubset(self._baseline.test_files)

    def _set_aside_flaky(self, tests: Sequence[TestId]) -> None:
        self._set_aside([SetAside(test, SetAsideReason.FLAKY, _FLAKY_REMEDY) for test in tests])

    def _set_aside(self, entries: Sequence[SetAside]) -> None:
        """Set the tests aside, with one warning for all that share a reason and a remedy."""
        if not entries:
            return
        self._baseline.set_aside(entries)
        self._recorder.emit(events.TestsSetAside(tuple(entries)))
        tests_by_cause: dict[tuple[SetAsideReason, str], list[str]] = defaultdict(list)
        for entry in entries:
            tests_by_cause[entry.reason, entry.remedy].append(entry.test)
        for (reason, remedy), tests in tests_by_cause.items():
            heading = f"{count(len(tests), 'test')} set aside as {reason.description}"
            each = " for each," if len(tests) > 1 else ""
            self._recorder.warn(f"{heading}: {', '.join(tests)};{each} {remedy}.")


def suspected_changes(
    found: events.BreakageFound | None,
    history: History,
    recent: list[RecentChange],
    since: str | None,
) -> list[RecentChange]:
    """Return the changes to suspect, with the one that broke the tests first."""
    if found is None:
        return recent
    try:
        suspects = history.changes(_commit_of(history, each) for each in found.suspects)
        others = history.changes(_commit_of(history, each) for each in found.also)
    except GitFailed:
        return recent
    suspects = [replace(change, broke_tests=found.is_exact) for change in suspects]
    if since:  # The user asked for all of these to be suspected.
        others += recent
    change_by_label: dict[str, RecentChange] = {}
    for change in (*suspects, *others):
        change_by_label.setdefault(change.label, change)
    return list(change_by_label.values())


def stop_without_targets(state: RunState) -> Stop | None:
    """Return the reason to stop if tests fail, but every one of them was set aside."""
    if stop := stop_for_sandbox(state):
        return stop
    entries = state.set_aside.values()
    if flaky := [entry.test for entry in entries if entry.reason is SetAsideReason.FLAKY]:
        message = (
            f"Only flaky tests fail ({some_of(flaky)}); "
            "name one with --target to search for a patch anyway."
        )
        return Stop(StopReason.FLAKY_ONLY, message)
    return None


def stop_for_sandbox(state: RunState) -> Stop | None:
    """Return a stop that names the first test which was set aside for what the sandbox lacks."""
    blocked = [e for e in state.set_aside.values() if e.reason is SetAsideReason.SANDBOX]
    if not blocked:
        return None
    subject = "The suite" if blocked[0].test == STARTUP else blocked[0].test
    message = f"{subject} cannot run in the sandbox: {blocked[0].remedy}."
    return Stop(StopReason.ENVIRONMENT_BROKEN, message)


def _id_of(commit: LogEntry | None) -> str | None:
    return commit.id if commit else None


def _commit_of(history: History, commit: str | None) -> LogEntry | None:
    return history.commits(commit, limit=1)[0] if commit else None
