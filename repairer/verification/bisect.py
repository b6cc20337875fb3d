"""Finding the change that broke the tests, by running them on earlier states of the project.

The states are tried in this order: HEAD without the uncommitted change, the base of the branch,
and then ever earlier commits until one is good. A bisection narrows the answer to one commit.
Each state is run with its own tests, so a test that was added later is absent there, not failing.
"""

import time
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from repairer.verification.baseline import Baseline, Flakiness, startup_limit
from repairer.verification.execution import Outcomes, run_to_end
from repairer.verification.ids import collectors, file_part
from repairer.verification.suite import Suite
from repairer.workspace.git import GitFailed
from repairer.workspace.history import History, LogEntry
from repairer_sandboxes.cancel import Cancel
from repairer_sandboxes.client import Contents
from repairer_sandboxes.messages import Mode, TestRequest
from repairer_sandboxes.protocol import SandboxDied

_MAX_COMMITS = 128  # Further back, today's environment seldom suits the code.
_EXPECTED_RUNS = 8  # The tests of one run may take this fraction of the time limit.
_HANG_SECONDS = 3  # The time limit for a test that hangs today, and the least for any other.
_SLOWDOWN = 10
_OTHER_SEEDS = 5  # A test that depends on the hash seed was steady if it passed under all these.
# A test that fails at random is searched for only if it fails often. It then passes this many
# runs in a row by chance about once in 2,000 times.
_RANDOM_RUNS, _RANDOM_FAILURES = 16, 6


@dataclass(frozen=True)
class Breakage:
    # The commits that may have caused it, the newest first. None is the uncommitted change.
    suspects: tuple[LogEntry | None, ...]
    # Later commits that broke more of the tests, where the suspects do not explain all.
    also: tuple[LogEntry | None, ...] = ()
    regressions: frozenset[str] = frozenset()  # The tests that passed before the suspects.
    old_failures: frozenset[str] = frozenset()  # The tests that existed and failed before them.

    @property
    def is_exact(self) -> bool:
        """Whether the bisection was finished, which a time limit may prevent."""
        return len(self.suspects) == 1


@dataclass
class _Results:
    """What the tests did on one state. A test in none of the sets could not be run there."""

    passed: set[str] = field(default_factory=set)
    failed: set[str] = field(default_factory=set)
    absent: set[str] = field(default_factory=set)  # Not yet written, or skipped.
    timed_out: set[str] = field(default_factory=set)  # Under a shortened time limit.

    def not_failing(self, tests: Collection[str]) -> set[str]:
        return (self.passed | self.absent).intersection(tests)


class _OutOfTime(Exception):
    pass


class Bisection:
    def __init__(
        self, suite: Suite, baseline: Baseline, history: History, seconds: float, cancel: Cancel
    ) -> None:
        self.ran_out_of_time = False
        self._suite, self._baseline, self._history, self._cancel = suite, baseline, history, cancel
        self._seconds_per_run = seconds / _EXPECTED_RUNS
        self._deadline = time.monotonic() + seconds
        self._results_by_state: dict[tuple[str, frozenset[str]], _Results] = {}
        self._sample: list[str] = []
        self._runs_per_state = 1

    def find(self, failing: Sequence[str], last_good: str | None) -> Breakage | None:
        """Return what broke these tests. Nothing before `last_good` is searched, if it is given."""
        if not failing:
            return None
        self._sample = self._affordable(failing)
        self._results_by_state.clear()
        with suppress(GitFailed, _OutOfTime):
            if found := self._search(last_good):
                return self._with_all_tests(*found, failing)
        return None

    def find_for_random_failures(
        self, flaky: Sequence[str], last_good: str | None
    ) -> Breakage | None:
        """Return the change before which tests that now often fail at random always passed."""
        tests = self._affordable(flaky)
        try:
            runs = [self._run(tests, {}) for _ in range(_RANDOM_RUNS)]
        except _OutOfTime:
            return None
        often = [t for t in tests if sum(t in run.failed for run in runs) >= _RANDOM_FAILURES]
        self._runs_per_state = _RANDOM_RUNS
        return self.find(often, last_good)

    def _search(self, last_good: str | None) -> tuple[Breakage, str] | None:
        """Return the breakage, with the last state before it."""
        head = str(self._history.head)
        if self._history.has_uncommitted_change and self._results(head).not_failing(self._sample):
            if self._results(head).passed:
                return Breakage((None,)), head
            return self._break_before_tests(self._results(head).absent, head, None, last_good)
        base = last_good or self._history.merge_base()
        if base and base != head and self._results(base).not_failing(self._sample):
            return self._search_branch(head, base)
        return None if last_good else self._search_backwards(base or head)

    def _search_branch(self, head: str, base: str) -> tuple[Breakage, str] | None:
        """Find the first commit after `base` that fails. All that fails since `base` is new."""
        commits = [commit for commit in self._history.commits(head, base) if commit.parents]
        new = self._results(base).not_failing(self._sample)
        watched = self._results(base).passed or new
        if not commits:
            return None

        def is_good(state: str) -> bool:
            return self._results(state).not_failing(watched) == watched

        suspects = self._narrow(commits, is_good)
        explained = False
        with suppress(_OutOfTime):
            explained = not self._results(suspects[0].id).not_failing(new)
        also = () if explained else tuple(commit for commit in commits if commit not in suspects)
        return Breakage(tuple(suspects), also), base

    def _search_backwards(self, newest: str) -> tuple[Breakage, str] | None:
        """Find the latest commit that broke a passing test, or else that added a failing one."""
        commits = [c for c in self._history.commits(newest, limit=_MAX_COMMITS) if c.parents]
        tests = set(self._sample)
        addition: tuple[set[str], str, LogEntry] | None = None
        with suppress(_OutOfTime):
            while tests and (suspects := self._latest_change(commits, tests)):
                state = suspects[-1].parents[0]
                before = self._results(state)
                if before.passed & tests:
                    return Breakage(tuple(suspects)), state
                if len(suspects) == 1:
                    addition = addition or (before.absent & tests, state, suspects[0])
                tests -= before.absent
                commits = (
                    commits[commits.index(suspects[-1]) + 1 :] if suspects[-1] in commits else []
                )
        return self._break_before_tests(*addition, None) if addition else None

    def _break_before_tests(
        self, tests: set[str], state: str, added_by: LogEntry | None, last_good: str | None
    ) -> tuple[Breakage, str]:
        """Look for a regression that came before the failing tests which show it were added."""
        files = frozenset(map(self._file_of, tests))
        with suppress(_OutOfTime):
            if not self._results(state, files).passed & tests:
                commits = [
                    c for c in self._history.commits(state, last_good, _MAX_COMMITS) if c.parents
                ]
                suspects = self._widen(
                    commits, lambda s: bool(self._results(s, files).passed & tests)
                )
                if suspects:
                    return Breakage(tuple(suspects), (added_by,)), suspects[-1].parents[0]
        return Breakage((added_by,)), state

    def _latest_change(self, commits: list[LogEntry], tests: set[str]) -> list[LogEntry]:
        return self._widen(commits, lambda state: bool(self._results(state).not_failing(tests)))

    def _widen(self, commits: list[LogEntry], is_good: Callable[[str], bool]) -> list[LogEntry]:
        """Go back 1, 2, 4, … commits until a state is good, and bisect the last step."""
        start, end = 0, 1
        while start < len(commits):
            step = commits[start:end]
            if is_good(step[-1].parents[0]):
                return self._narrow(step, is_good)
            start, end = end, 2 * end
        return []

    def _narrow(self, commits: list[LogEntry], is_good: Callable[[str], bool]) -> list[LogEntry]:
        """Bisect commits of which the newest is bad and the oldest has a good parent."""
        with suppress(_OutOfTime):
            while len(commits) > 1:
                middle = len(commits) // 2
                commits = commits[:middle] if is_good(commits[middle].id) else commits[middle:]
            return self._within_merge(commits[0], is_good)
        return commits

    def _within_merge(self, commit: LogEntry, is_good: Callable[[str], bool]) -> list[LogEntry]:
        """Return the bad commit on the branch that `commit` merged, if the branch was bad."""
        if len(commit.parents) == 2:
            merged = self._history.commits(commit.parents[1], after=commit.parents[0])
            fork = merged[-1].parents[:1] if merged else ()
            if fork and not is_good(merged[0].id) and is_good(fork[0]):
                found = self._narrow(merged, is_good)
                if len(found) == 1:
                    return found
        return [commit]

    def _with_all_tests(self, breakage: Breakage, state: str, failing: Sequence[str]) -> Breakage:
        """Sort every failing test, sampled or not, into old and new by the last good state."""
        results = self._results(state)
        passed, failed = set(results.passed), set(results.failed)
        contents = self._history.contents_at(state)
        with suppress(_OutOfTime):
            if rest := [test for test in failing if test not in self._sample]:
                more = self._run(rest, contents)
                passed |= more.passed
                failed |= more.failed
                results.timed_out |= more.timed_out
            for test in sorted(results.timed_out):
                again = self._run([test], contents, patient=True)
                passed |= again.passed
                failed |= again.failed
        unsteady = self._unsteady(passed, contents)
        return replace(
            breakage, regressions=frozenset(passed - unsteady), old_failures=frozenset(failed)
        )

    def _unsteady(self, passed: set[str], contents: Contents) -> set[str]:
        """Return the tests that depend on the hash seed today and did so on that state too."""
        flakiness = self._baseline.flakiness
        tests = sorted(test for test in passed if flakiness.get(test) is Flakiness.HASH_SEED)
        steady = set(tests)
        self._deadline = float("inf")  # Without these few runs, the search would prove nothing.
        for seed in range(1, _OTHER_SEEDS + 1):
            if steady:
                steady &= self._run(sorted(steady), contents, hash_seed=seed).passed
        return set(tests) - steady

    def _results(self, state: str, kept_files: frozenset[str] = frozenset()) -> _Results:
        """Run the sampled tests on a commit, with `kept_files` as they are today."""
        if (state, kept_files) not in self._results_by_state:
            contents = self._history.contents_at(state)
            contents = {path: data for path, data in contents.items() if path not in kept_files}
            results = self._run(self._sample, contents)
            results.passed |= self._passing_in_todays_files(results, contents)
            for _ in range(1, self._runs_per_state):
                if results.passed:
                    again = self._run(sorted(results.passed), contents)
                    results.passed &= again.passed
            self._results_by_state[state, kept_files] = results
        return self._results_by_state[state, kept_files]

    def _passing_in_todays_files(self, results: _Results, contents: Contents) -> set[str]:
        """Try today's version of test files that could not be imported as they were then.

        They may have needed a package that the project has dropped since.
        """
        known = results.passed | results.failed | results.absent | results.timed_out
        reports = self._baseline.reports
        tests = [test for test in self._sample if test not in known and not reports[test].collector]
        files = set(map(self._file_of, tests))
        older = {
            path: data
            for path, data in contents.items()
            if path not in files and not path.endswith("conftest.py")
        }
        return self._run(tests, older).passed if tests and older != contents else set()

    def _run(
        self, tests: Sequence[str], contents: Contents, patient: bool = False, hash_seed: int = 0
    ) -> _Results:
        if time.monotonic() > self._deadline:
            self.ran_out_of_time = True
            raise _OutOfTime
        baseline, timeout = self._baseline, self._suite.test_timeout
        results = _Results(absent={t for t in tests if contents.get(self._file_of(t), b"") is None})
        present = [test for test in tests if test not in results.absent]
        if not present:
            return results
        selection = baseline.with_context(present)
        mode = Mode.NEW_PROCESS if hash_seed else Mode.UNCOLLECTED_FORK
        job = TestRequest(
            mode=mode,
            startup_seconds=startup_limit(timeout),
            select=tuple(
                baseline.test_index.choice(test, timeout if patient else self._limit(test))
                for test in selection
            ),
            files=baseline.test_index.files(selection),
            hash_seed=hash_seed,
        )
        with suppress(SandboxDied):
            outcomes = run_to_end(self._suite, job, contents, self._cancel)
            for test in present:
                self._classify(test, outcomes, results, patient)
        return results

    def _classify(self, test: str, outcomes: Outcomes, results: _Results, patient: bool) -> None:
        report, collection = outcomes.by_id.get(test), outcomes.first.collection
        if self._baseline.reports[test].collector and report is None:
            inside = outcomes.within(test)
            if any(each.outcome == "passed" for each in inside):
                results.passed.add(test)
                # The failure to import hides these today, and a patch will bring them back.
                results.failed.update(each.id for each in inside if each.outcome == "failed")
            return
        if report is None and any(name in outcomes.by_id for name in collectors(test)):
            return  # Its file could not be imported there, which says nothing of the test.
        is_single = not (self._baseline.reports[test].collector or test in self._baseline.grouped)
        if is_single and collection and test not in collection.ids:
            results.absent.add(test)  # Any report is of another case, which took its place.
        elif report is None:
            return
        elif report.outcome == "timeout" and not patient:
            results.timed_out.add(test)
        elif report.failed:
            results.failed.add(test)
        elif report.outcome == "passed":
            results.passed.add(test)
        else:
            results.absent.add(test)

    def _affordable(self, tests: Sequence[str]) -> list[str]:
        """Return the quickest of the tests, as many as can be run on every state."""
        sample: list[str] = []
        seconds = 0.0
        for test in sorted(tests, key=self._seconds):
            seconds += self._seconds(test)
            if sample and self._baseline.traced and seconds > self._seconds_per_run:
                break
            sample.append(test)
        return sample

    def _seconds(self, test: str) -> float:
        report = self._baseline.reports[test]
        return _HANG_SECONDS if report.outcome == "timeout" else report.seconds

    def _limit(self, test: str) -> float:
        usual = self._baseline.usual_seconds(test)
        return min(self._suite.test_timeout, _HANG_SECONDS + _SLOWDOWN * usual)

    def _file_of(self, test: str) -> str:
        return self._baseline.collection.files.get(file_part(test), file_part(test))
