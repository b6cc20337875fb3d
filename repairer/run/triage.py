"""Sorting the baseline's failures into targets and failures that are not the bug."""

import os
from collections.abc import Sequence
from dataclasses import replace

from repairer.record import events
from repairer.record.events import SetAside, SetAsideReason
from repairer.run.run import Run
from repairer.stops import Stop, StopReason
from repairer.text import count, some_of
from repairer.verification import environment_errors
from repairer.verification.baseline import Baseline, Flakiness
from repairer.verification.bisect import Bisection, Breakage
from repairer.verification.ids import is_check
from repairer.verification.measure import finish_cut_short
from repairer.verification.suite import Suite
from repairer.verification.withheld import Need, Withheld
from repairer.workspace.git import GitFailed
from repairer.workspace.history import History, LogEntry, RecentChange
from repairer_sandboxes.messages import STARTUP

_HISTORY_SHARE = 0.25  # Of --max-seconds, and in addition to it.
_MIN_HISTORY_SECONDS = 30
_OLD_REMEDY = "pass --require-all to have it fixed too"


class Triage:
    """Decides the baseline's targets, and records each decision as an event."""

    def __init__(self, run: Run, suite: Suite, baseline: Baseline, history: History) -> None:
        self._run, self._suite, self._baseline, self._history = run, suite, baseline, history
        self._settings = run.settings
        self._withheld = Withheld(history.snapshot, baseline, run.settings, os.environ)

    def decide(self, situation: environment_errors.Situation) -> None:
        baseline = self._baseline
        self._set_aside_needs(self._withheld.needs(baseline.reports[t] for t in self._optional()))
        if breakage := self._find_breakage():
            self._record(breakage)
            # A missing dependency ends the run, unless the history shows a bug beside it.
            if breakage.regressions:
                others = [test for test in self._optional() if test not in breakage.regressions]
                needs = environment_errors.missing_dependencies(
                    [baseline.reports[test] for test in others], self._history.snapshot, situation
                )
                self._set_aside_needs(needs)
            self._set_aside_old(breakage)
        self._set_aside([_flaky_entry(test) for test in baseline.flaky])
        self._finish()

    def restore(self) -> None:
        """Take over the decisions of the run that is being resumed."""
        baseline, state = self._baseline, self._run.state
        baseline.make_targets([test for test in baseline.flaky if test in state.targets])
        baseline.set_aside(state.set_aside.values())
        self._finish()

    def drop_flaky_targets(self, tests: Sequence[str]) -> None:
        """Set aside targets that have passed without a patch. Raises Stop if none is left."""
        self._baseline.flaky += tuple(tests)
        self._set_aside([_flaky_entry(test) for test in tests])
        if not self._baseline.targets and (stop := stop_without_targets(self._run)):
            raise stop

    def _finish(self) -> None:
        baseline = self._baseline
        finish_cut_short(self._suite, baseline, baseline.excluded, self._run.cancel)
        for test in baseline.targets:
            if name := self._withheld.unset_variable(baseline.reports[test]):
                baseline.unset_variable_by_target[test] = name

    def _optional(self) -> list[str]:
        """Return the targets that may be set aside: not a check, and not asked for by name."""
        if self._settings.require_all or self._settings.target:
            return []
        return [test for test in self._baseline.targets if not is_check(test)]

    def _find_breakage(self) -> Breakage | None:
        baseline, run = self._baseline, self._run
        if not self._history.has_earlier_state or not (baseline.targets or baseline.flaky):
            return None
        run.emit(events.PhaseStarted(events.Phase.BISECT))
        seconds = max(_HISTORY_SHARE * self._settings.max_seconds, _MIN_HISTORY_SECONDS)
        bisection = Bisection(self._suite, baseline, self._history, seconds, run.cancel)
        last_good = self._history.last_good_commit(self._settings.since)
        random = [t for t, kind in baseline.flakiness.items() if kind is Flakiness.RANDOM]
        failing = [test for test in (*baseline.targets, *baseline.flaky) if test not in random]
        breakage = bisection.find(failing, last_good)
        if not _explains_any(breakage, failing) and random:
            breakage = bisection.find_for_random_failures(random, last_good) or breakage
        if breakage:
            baseline.make_targets([test for test in baseline.flaky if test in breakage.regressions])
        if bisection.ran_out_of_time and not (breakage and breakage.is_exact):
            run.note(
                f"The commit that broke the tests was not found within {seconds:g} s; "
                "name the last good one with --since, or raise --max-seconds."
            )
        return breakage if baseline.targets else None

    def _record(self, breakage: Breakage) -> None:
        first = breakage.suspects[0]
        self._run.emit(
            events.BreakageFound(
                suspects=tuple(map(_id_of, breakage.suspects)),
                subject=first.subject if first and breakage.is_exact else "",
                also=tuple(map(_id_of, breakage.also)),
            )
        )

    def _set_aside_needs(self, need_by_test: dict[str, Need]) -> None:
        self._set_aside(
            [
                SetAside(test, SetAsideReason.SANDBOX, f"it needs {need.what}; {need.remedy}")
                for test, need in need_by_test.items()
            ]
        )

    def _set_aside_old(self, breakage: Breakage) -> None:
        baseline, optional = self._baseline, self._optional()
        old = [test for test in optional if test in breakage.old_failures]
        # These lie in a file that no longer imports, so the baseline has no report of them.
        hidden = sorted(breakage.old_failures - set(baseline.reports)) if optional else []
        new = [test for test in baseline.targets if test not in old]
        if any(test in breakage.regressions or self._tests_the_code(test) for test in new):
            self._set_aside([SetAside(t, SetAsideReason.OLD, _OLD_REMEDY) for t in old + hidden])

    def _tests_the_code(self, test: str) -> bool:
        """Whether a patch may fix a newly added test: not if it runs only its own file."""
        report = self._baseline.reports[test]
        if report.collector or not self._baseline.traced:
            return True
        return not set(report.lines).issubset(self._baseline.test_files)

    def _set_aside(self, entries: Sequence[SetAside]) -> None:
        if entries:
            self._baseline.set_aside(entries)
            _record_set_aside(self._run, entries)


def _flaky_entry(test: str) -> SetAside:
    return SetAside(test, SetAsideReason.FLAKY, "name it with --target to have it fixed")


def _record_set_aside(run: Run, entries: Sequence[SetAside]) -> None:
    """Record the tests, with one warning for all that share a reason and a remedy."""
    run.emit(events.TestsSetAside(tuple(entries)))
    tests_by_cause: dict[tuple[SetAsideReason, str], list[str]] = {}
    for entry in entries:
        tests_by_cause.setdefault((entry.reason, entry.remedy), []).append(entry.test)
    for (reason, remedy), tests in tests_by_cause.items():
        heading = f"{count(len(tests), 'test')} set aside as {reason.description}"
        each = " for each," if len(tests) > 1 else ""
        run.note(f"{heading}: {', '.join(tests)};{each} {remedy}.", warning=True)


def suspected_changes(run: Run, history: History, recent: list[RecentChange]) -> list[RecentChange]:
    """Return the changes to suspect, with the one that broke the tests first."""
    found = run.state.breakage
    if found is None:
        return recent
    try:
        suspects = history.changes(_commit_of(history, each) for each in found.suspects)
        others = history.changes(_commit_of(history, each) for each in found.also)
    except GitFailed:
        return recent
    suspects = [replace(change, broke_tests=found.is_exact) for change in suspects]
    if run.settings.since:  # The user asked for all of these to be suspected.
        others += recent
    change_by_label: dict[str, RecentChange] = {}
    for change in (*suspects, *others):
        change_by_label.setdefault(change.label, change)
    return list(change_by_label.values())


def stop_without_targets(run: Run) -> Stop | None:
    """Return the reason to stop if tests fail, but every one of them was set aside."""
    entries = list(run.state.set_aside.values())
    for entry in entries:
        if entry.reason is SetAsideReason.SANDBOX:
            subject = "The suite" if entry.test == STARTUP else entry.test
            message = f"{subject} {entry.remedy.removeprefix('it ')}."
            return Stop(StopReason.ENVIRONMENT_BROKEN, message)
    if flaky := [entry.test for entry in entries if entry.reason is SetAsideReason.FLAKY]:
        message = (
            f"Only flaky tests fail ({some_of(flaky)}); "
            "name one with --target to search for a patch anyway."
        )
        return Stop(StopReason.FLAKY_ONLY, message)
    return None


def _explains_any(breakage: Breakage | None, failing: Sequence[str]) -> bool:
    return breakage is not None and any(test not in breakage.old_failures for test in failing)


def _id_of(commit: LogEntry | None) -> str | None:
    return commit.id if commit else None


def _commit_of(history: History, commit: str | None) -> LogEntry | None:
    return history.commits(commit, limit=1)[0] if commit else None
