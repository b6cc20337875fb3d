"""Finds the change that broke the tests, by running them on earlier states of the project.

The states are tried in this order: HEAD without the uncommitted change, the base of the branch,
and then ever earlier commits until one is good. A bisection narrows the answer to one commit.
Each state is run with its own tests, so a test that was added later is absent there, not failing.
"""

import logging
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import NamedTuple

from repairer.verification.baseline import Baseline, Flakiness
from repairer.verification.execution import Outcomes, run_selected
from repairer.verification.ids import collectors
from repairer.verification.suite import Suite
from repairer.workspace.git import GitFailed
from repairer.workspace.history import History, LogEntry
from repairer_sandboxes.cancel import Cancel
from repairer_sandboxes.client import Contents
from repairer_sandboxes.messages import Mode, TestId
from repairer_sandboxes.protocol import SandboxDied

logger = logging.getLogger(__name__)

_MAX_COMMITS = 128  # Further back, today's environment seldom suits the code.
_MAX_SCANNED = 16  # Commits that are tried one by one, where some states cannot be tested.
_EXPECTED_STATES = 8  # The tests of one state may take this fraction of the time limit.
_HANG_SECONDS = 3  # The time limit for a test that hangs today, and the least for any other.
_SLOWDOWN = 10
_OTHER_SEEDS = 5  # A test that depends on the hash seed was steady if it passed under all these.
# A test that fails at random is searched for only if it fails often. It then passes this many
# runs in a row by chance about once in 2,000 times.
_RANDOM_RUNS = 16
_RANDOM_FAILURES = 6


@dataclass(frozen=True)
class Breakage:
    """The change that broke the tests. In place of a commit, None is the uncommitted change."""

    suspects: tuple[LogEntry | None, ...]  # The commits that may have caused it, newest first.
    # Later commits that broke more of the tests, where the suspects do not explain all.
    also: tuple[LogEntry | None, ...]
    regressions: frozenset[TestId]  # The tests that passed before the suspects.
    old_failures: frozenset[TestId]  # The tests that existed and failed before them.

    @property
    def is_exact(self) -> bool:
        """Whether the bisection was finished, which a time limit may prevent."""
        return len(self.suspects) == 1


class _Located(NamedTuple):
    """A breaking change, before the failures are sorted into old and new."""

    suspects: Sequence[LogEntry | None]
    last_good: str
    also: Sequence[LogEntry | None] = ()


@dataclass
class _Results:
    """What the tests did on one state. A test in none of the sets could not be run there."""

    passed: set[TestId] = field(default_factory=set)
    failed: set[TestId] = field(default_factory=set)
    absent: set[TestId] = field(default_factory=set)  # Not yet written, or skipped.
    timed_out: set[TestId] = field(default_factory=set)  # Under a shortened time limit.

    def not_failing(self, tests: Collection[TestId]) -> set[TestId]:
        return (self.passed | self.absent).intersection(tests)

    def unknown(self, tests: Sequence[TestId]) -> list[TestId]:
        """Return those of the tests that could not be run."""
        known = self.passed | self.failed | self.absent | self.timed_out
        return [test for test in tests if test not in known]

    def add(self, other: "_Results") -> None:
        self.passed |= other.passed
        self.failed |= other.failed
        self.absent |= other.absent
        self.timed_out |= other.timed_out


class _OutOfTime(Exception):
    pass


class Bisection:
    """Searches the history for breaking changes. All its searches share one time limit."""

    def __init__(
        self, suite: Suite, baseline: Baseline, history: History, seconds: float, cancel: Cancel
    ) -> None:
        self.ran_out_of_time = False
        self._suite = suite
        self._baseline = baseline
        self._history = history
        self._cancel = cancel
        self._seconds_per_state = seconds / _EXPECTED_STATES
        self._deadline = time.monotonic() + seconds
        # These three belong to the search in progress.
        self._sample: list[TestId] = []
        self._runs_per_state = 1
        self._results_by_state: dict[tuple[str, frozenset[str]], _Results] = {}

    def find(self, failing: Sequence[TestId], last_good: str | None) -> Breakage | None:
        """Return what broke these tests. Nothing before `last_good` is searched, if it is given."""
        return self._find(self._affordable(failing), failing, last_good, runs_per_state=1)

    def find_for_random_failures(
        self, flaky: Sequence[TestId], others: Sequence[TestId], last_good: str | None
    ) -> Breakage | None:
        """Return the change before which tests that now often fail at random always passed.

        The `others` do not guide the search. They are only sorted into old and new failures.
        """
        tests = self._affordable(flaky)
        try:
            runs = [self._run(tests, {}) for _ in range(_RANDOM_RUNS)]
        except _OutOfTime:
            return None
        often = [t for t in tests if sum(t in run.failed for run in runs) >= _RANDOM_FAILURES]
        return self._find(often, [*often, *others], last_good, _RANDOM_RUNS)

    def _find(
        self,
        sample: list[TestId],
        failing: Sequence[TestId],
        last_good: str | None,
        runs_per_state: int,
    ) -> Breakage | None:
        if not sample:
            return None
        self._sample = sample
        self._runs_per_state = runs_per_state
        self._results_by_state = {}
        with suppress(GitFailed, _OutOfTime):
            if located := self._locate(last_good):
                return self._sort_failures(located, failing)
        return None

    # Choosing the states to test

    def _locate(self, last_good: str | None) -> _Located | None:
        head = str(self._history.head)
        if self._history.has_uncommitted_change:
            at_head = self._results(head)
            if at_head.passed:
                return _Located([None], head)
            if at_head.absent:
                return self._locate_before_tests(at_head.absent, head, None, last_good)
        base = last_good or self._history.merge_base()
        if base and base != head and self._results(base).not_failing(self._sample):
            return self._locate_in_branch(head, base)
        if last_good:
            return None
        located = self._locate_backwards(base or head)
        with suppress(_OutOfTime):
            return self._locate_by_scan(base or head) or located
        return located

    def _locate_in_branch(self, head: str, base: str) -> _Located | None:
        """Find the first commit after `base` that fails. All that fails since `base` is new."""
        commits = self._commits(head, base)
        if not commits:
            return None
        new = self._results(base).not_failing(self._sample)
        watched = self._results(base).passed or new

        def is_good(state: str) -> bool:
            return self._results(state).not_failing(watched) == watched

        suspects = self._bisect(commits, is_good)
        with suppress(_OutOfTime):
            if not self._results(suspects[0].id).not_failing(new):
                return _Located(suspects, base)
        return _Located(suspects, base, [commit for commit in commits if commit not in suspects])

    def _locate_backwards(self, newest: str) -> _Located | None:
        """Find the latest commit that broke a passing test, or else that added a failing one."""
        commits = self._commits(newest, limit=_MAX_COMMITS)
        tests = set(self._sample)
        addition: tuple[set[TestId], str, LogEntry] | None = None

        def is_good(state: str) -> bool:
            return bool(self._results(state).not_failing(tests))

        with suppress(_OutOfTime):
            while tests and (suspects := self._search_backwards(commits, is_good)):
                oldest = suspects[-1]
                before = self._results(oldest.parents[0])
                if before.passed & tests:
                    return _Located(suspects, oldest.parents[0])
                if addition is None and len(suspects) == 1:
                    addition = (before.absent & tests, oldest.parents[0], oldest)
                tests -= before.absent
                if oldest not in commits:  # It lies in a merged branch.
                    break
                commits = commits[commits.index(oldest) + 1 :]
        return self._locate_before_tests(*addition, None) if addition else None

    def _locate_by_scan(self, newest: str) -> _Located | None:
        """Try each recent commit that changed code which the failing tests run.

        Where a state's own tests could not be run, a large step may have passed over the few
        commits in which they passed.
        """
        reports = self._baseline.reports
        tests = [test for test in self._sample if not reports[test].collector]
        if not any(results.unknown(tests) for results in self._results_by_state.values()):
            return None
        paths = {path for test in tests for path in reports[test].lines}
        paths -= set(self._baseline.test_files)

        def is_good(state: str) -> bool:
            return bool(self._results(state).passed)

        for commit in self._history.commits(newest, limit=_MAX_SCANNED, paths=sorted(paths)):
            if commit.parents and is_good(commit.parents[0]):
                suspects = self._bisect(self._commits(newest, commit.parents[0]), is_good)
                return _Located(suspects, suspects[-1].parents[0])
        return None

    def _locate_before_tests(
        self, tests: set[TestId], state: str, added_by: LogEntry | None, last_good: str | None
    ) -> _Located:
        """Look for a regression that came before the failing tests which show it were added."""
        files = frozenset(map(self._baseline.test_index.path_of, tests))

        def is_good(state: str) -> bool:
            return bool(self._results(state, kept_files=files).passed & tests)

        with suppress(_OutOfTime):
            if not is_good(state):
                commits = self._commits(state, last_good, _MAX_COMMITS)
                if suspects := self._search_backwards(commits, is_good):
                    return _Located(suspects, suspects[-1].parents[0], [added_by])
        return _Located([added_by], state)

    def _commits(self, newest: str, after: str | None = None, limit: int = -1) -> list[LogEntry]:
        """Return the commits that have a parent to be compared with, newest first."""
        return [commit for commit in self._history.commits(newest, after, limit) if commit.parents]

    def _search_backwards(
        self, commits: list[LogEntry], is_good: Callable[[str], bool]
    ) -> list[LogEntry]:
        """Go back 1, 2, 4, … commits until a state is good, and bisect the last step."""
        start, end = 0, 1
        while start < len(commits):
            step = commits[start:end]
            if is_good(step[-1].parents[0]):
                return self._bisect(step, is_good)
            start, end = end, 2 * end
        return []

    def _bisect(self, commits: list[LogEntry], is_good: Callable[[str], bool]) -> list[LogEntry]:
        """Return the first bad commit, or those that are left when time runs out.

        The newest commit must be bad, and the oldest must have a good parent.
        """
        with suppress(_OutOfTime):
            while len(commits) > 1:
                middle = len(commits) // 2
                commits = commits[:middle] if is_good(commits[middle].id) else commits[middle:]
            return [self._within_merge(commits[0], is_good)]
        return commits

    def _within_merge(self, commit: LogEntry, is_good: Callable[[str], bool]) -> LogEntry:
        """Return the bad commit on the branch that `commit` merged, or else `commit` itself."""
        if len(commit.parents) != 2:
            return commit
        merged = self._history.commits(commit.parents[1], after=commit.parents[0])
        if not merged or not merged[-1].parents:
            return commit
        if is_good(merged[0].id) or not is_good(merged[-1].parents[0]):
            return commit
        found = self._bisect(merged, is_good)
        return found[0] if len(found) == 1 else commit

    # Sorting the failures into old and new

    def _sort_failures(self, located: _Located, failing: Sequence[TestId]) -> Breakage:
        """Run every failing test, sampled or not, on the last good state."""
        contents = self._history.contents_at(located.last_good)
        results = _Results()
        with suppress(_OutOfTime):
            results.add(self._results(located.last_good))
            if rest := [test for test in failing if test not in self._sample]:
                # Even past the deadline, or an old failure among these would block every patch.
                results.add(self._run_now(rest, contents))
            for test in sorted(results.timed_out):
                results.add(self._run([test], contents, full_limit=True))
            results.failed |= self._failed_before_move(results.absent, located.last_good, contents)
        regressions = results.passed - self._seed_dependent(results.passed, contents)
        return Breakage(
            tuple(located.suspects),
            tuple(located.also),
            frozenset(regressions),
            frozenset(results.failed),
        )

    def _failed_before_move(
        self, absent: set[TestId], state: str, contents: Contents
    ) -> set[TestId]:
        """Return the tests that failed on this state, in a file that has been renamed since."""
        if not absent:
            return set()
        path_of = self._baseline.test_index.path_of
        renamed = self._history.renames_since(state)
        old_by_new = {new: old for old, new in renamed.items()}
        tests = sorted(test for test in absent if path_of(test) in old_by_new)
        if not tests:
            return set()
        # They run under today's ids, so move them, with the helpers and data that moved too.
        directories = {PurePosixPath(old_by_new[path_of(test)]).parent for test in tests}
        moved = dict(contents)
        for old, new in renamed.items():
            if not directories.isdisjoint(PurePosixPath(old).parents):
                moved[old], moved[new] = None, contents.get(old)
        return self._run(tests, moved).failed

    def _seed_dependent(self, passed: set[TestId], contents: Contents) -> set[TestId]:
        """Return the tests that depend on the hash seed today and did so on that state too."""
        tests = {t for t in passed if self._baseline.flakiness.get(t) is Flakiness.HASH_SEED}
        steady = set(tests)
        for seed in range(1, _OTHER_SEEDS + 1):
            if not steady:
                break
            # Even past the deadline: without these few runs, the search would prove nothing.
            steady &= self._run_now(sorted(steady), contents, hash_seed=seed).passed
        return tests - steady

    # Running the tests

    def _results(self, state: str, kept_files: frozenset[str] = frozenset()) -> _Results:
        """Run the sampled tests on a commit, once, with `kept_files` as they are today."""
        if (state, kept_files) not in self._results_by_state:
            started = time.monotonic()
            contents = self._history.contents_at(state)
            contents = {path: data for path, data in contents.items() if path not in kept_files}
            results = self._run_on_state(self._sample, contents)
            for _ in range(1, self._runs_per_state):
                if results.passed:
                    results.passed &= self._run_on_state(sorted(results.passed), contents).passed
            self._results_by_state[state, kept_files] = results
            logger.debug(
                "Commit %s: %d passed, %d failed, %d absent, %d timed out, in %.1f s",
                state[:7],
                len(results.passed),
                len(results.failed),
                len(results.absent),
                len(results.timed_out),
                time.monotonic() - started,
            )
        return self._results_by_state[state, kept_files]

    def _run_on_state(self, tests: Sequence[TestId], contents: Contents) -> _Results:
        """Run the tests, and use today's version of any test file that did not import.

        Its old version may have needed a package that the project has dropped since.
        """
        results = self._run(tests, contents)
        unknown = [t for t in results.unknown(tests) if not self._baseline.reports[t].collector]
        files = set(map(self._baseline.test_index.path_of, unknown))
        with_todays_tests = {
            path: data
            for path, data in contents.items()
            if path not in files and not path.endswith("conftest.py")
        }
        if unknown and with_todays_tests != contents:
            results.passed |= self._run(unknown, with_todays_tests).passed
        return results

    def _run(
        self, tests: Sequence[TestId], contents: Contents, full_limit: bool = False
    ) -> _Results:
        if time.monotonic() > self._deadline:
            self.ran_out_of_time = True
            raise _OutOfTime
        return self._run_now(tests, contents, full_limit)

    def _run_now(
        self,
        tests: Sequence[TestId],
        contents: Contents,
        full_limit: bool = False,
        hash_seed: int = 0,
    ) -> _Results:
        suite, index = self._suite, self._baseline.test_index
        deleted = {path for path, data in contents.items() if data is None}
        results = _Results(absent={test for test in tests if index.path_of(test) in deleted})
        present = [test for test in tests if test not in results.absent]
        if not present:
            return results
        limits = {
            test: suite.test_timeout if full_limit else self._short_limit(test)
            for test in self._baseline.with_prerequisites(present)
        }
        mode = Mode.NEW_PROCESS if hash_seed else Mode.UNCOLLECTED_FORK
        suite.clear_cache()  # A state is run repeatedly to see whether a test was flaky there.
        with suppress(SandboxDied):
            outcomes = run_selected(
                suite, self._baseline, limits, contents, self._cancel, mode, hash_seed=hash_seed
            )
            for test in present:
                self._classify(test, outcomes, results, full_limit)
        return results

    def _classify(
        self, test: TestId, outcomes: Outcomes, results: _Results, full_limit: bool
    ) -> None:
        """Add the test to the set in `results` that its outcome belongs to, if that is known."""
        report, collection = outcomes.by_id.get(test), outcomes.first.collection
        is_collector = self._baseline.reports[test].collector
        if is_collector and report is None:
            inside = outcomes.within(test)
            if any(each.outcome == "passed" for each in inside):
                results.passed.add(test)
                # The failure to import hides these today, and a patch will bring them back.
                results.failed.update(each.id for each in inside if each.outcome == "failed")
            return
        if report is None and any(name in outcomes.by_id for name in collectors(test)):
            return  # Its file could not be imported there, which says nothing of the test.
        is_single = not is_collector and test not in self._baseline.grouped
        if is_single and collection and test not in collection.ids:
            results.absent.add(test)  # Any report is of another case, which took its place.
        elif report is None:
            return
        elif report.outcome == "timeout" and not full_limit:
            results.timed_out.add(test)
        elif report.failed:
            results.failed.add(test)
        elif report.outcome == "passed":
            results.passed.add(test)
        else:
            results.absent.add(test)

    def _affordable(self, tests: Sequence[TestId]) -> list[TestId]:
        """Return the quickest of the tests, as many as can be run on every state."""
        if not self._suite.runner.selects_tests:
            return list(tests)  # They all run in any case.
        sample: list[TestId] = []
        seconds = 0.0
        for test in sorted(tests, key=self._expected_seconds):
            seconds += self._expected_seconds(test)
            if sample and seconds > self._seconds_per_state:
                break
            sample.append(test)
        return sample

    def _expected_seconds(self, test: TestId) -> float:
        if self._baseline.timed_out(test):
            return _HANG_SECONDS
        return self._baseline.reports[test].seconds

    def _short_limit(self, test: TestId) -> float:
        usual = self._baseline.usual_seconds(test)
        return min(self._suite.test_timeout, _HANG_SECONDS + _SLOWDOWN * usual)
