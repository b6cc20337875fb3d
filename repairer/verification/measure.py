"""Measures the baseline: runs the suite, finds import roots and detects flaky tests."""

import time
from collections.abc import Iterable, Sequence
from posixpath import dirname, join
from typing import Any

from repairer.patch.patch import Files
from repairer.stops import Stop, StopReason, bad_input
from repairer.text import some_of
from repairer.verification import environment_errors
from repairer.verification.baseline import Baseline, Flakiness, startup_limit
from repairer.verification.execution import NOT_RUN, Outcomes, Progress, run_to_end
from repairer.verification.ids import file_part, function_of, is_check, is_within
from repairer.verification.suite import Suite
from repairer_sandboxes.cancel import Cancel
from repairer_sandboxes.manifests import PACKAGE_MANIFESTS
from repairer_sandboxes.messages import Collection, Mode, TestReport, TestRequest

_SOURCE_DIRS = ("src", "lib", "python", "source")
_NOT_THE_PROJECT = frozenset(
    {"test", "tests", "testing", "examples", "docs", "fixtures", "vendor", "third_party", "build"}
)

RERUNS = 5
_SEED_RERUNS = 2  # The last ones, each with another hash seed.
_RERUN_SECONDS = 10  # What all the re-runs of one test may take, beyond the first.
_HANG_SECONDS = 3  # A test that hangs only now and then is quick when it does not.

_OTHER_SEEDS = 3  # Tried when nothing fails, in case the user saw a failure under another.
_OTHER_SEEDS_SECONDS = 30
_EARLY_SHARE = 0.95  # Of the time limit. A timeout before that was cut short.
_RETRY_SECONDS = 5
_UNREACHED_TIMEOUTS = 4  # The time for tests that crashes kept from running, in test timeouts.


# Making the tests import the snapshot's code, and not an installed copy of it.


def usual_roots(files: Files) -> tuple[str, ...]:
    """`src`, and the folder itself as under `python -m pytest`."""
    has_src = "src/__init__.py" not in files and any(path.startswith("src/") for path in files)
    return ("src", ".") if has_src else (".",)


def further_roots(files: Files, modules: Iterable[str], roots: Sequence[str]) -> tuple[str, ...]:
    """Folders that hold the project's own copy of one of these missing or installed modules."""
    names = set(modules)
    found: set[str] = set()
    for path in files:
        # Any folder on the way may be the package: a namespace package has no `__init__.py`.
        parts = path.removesuffix(".py").split("/") if path.endswith(".py") else []
        found.update("/".join(parts[:n]) for n, name in enumerate(parts) if n and name in names)
    return tuple(sorted(root for root in found - set(roots) if _is_source_root(root, files)))


def _is_source_root(root: str, files: Files) -> bool:
    parts = root.split("/")
    if join(root, "__init__.py") in files or not _NOT_THE_PROJECT.isdisjoint(parts):
        return False
    project = dirname(root) if parts[-1] in _SOURCE_DIRS else root
    return not project or any(join(project, name) in files for name in PACKAGE_MANIFESTS)


# Running the baseline's failures again, to tell the steady ones from the flaky ones.


class Rerunner:
    def __init__(self, suite: Suite, baseline: Baseline, cancel: Cancel) -> None:
        self._suite, self._baseline = suite, baseline
        self._timeout, self._cancel = suite.test_timeout, cancel

    def find_flaky(self, failed: Sequence[str]) -> list[str]:
        """Record which failures are flaky, and what each needs to have run before it.

        Returns the failures' ids, in which a function stands for its cases if their ids vary.
        """
        baseline = self._baseline
        tests = [t for t in failed if not baseline.reports[t].collector and not is_check(t)]
        if not tests:
            return list(failed)
        detailed = self._run_in_detail(tests)
        collected = detailed.first.collection
        if collected and baseline.traced:
            vanished = [test for test in tests if "[" in test and test not in collected.ids]
            if functions := set(map(function_of, vanished)):
                tests = self._group(functions, tests)
                detailed = self._run_in_detail(tests)
        baseline.flakiness = self._flakiness(tests, detailed)
        self._group_shuffled_cases(tests)
        ids = (function_of(t) if function_of(t) in baseline.grouped else t for t in failed)
        return list(dict.fromkeys(ids))

    def _group(self, functions: set[str], tests: Sequence[str]) -> list[str]:
        self._baseline.group_cases(functions)
        self._suite.compare_with(self._baseline)
        ids = (function_of(test) if function_of(test) in functions else test for test in tests)
        return list(dict.fromkeys(ids))

    def _group_shuffled_cases(self, tests: Sequence[str]) -> None:
        """Find functions of which some case fails every time, though under changing ids."""
        baseline = self._baseline
        cases = [test for test in tests if "[" in test and baseline.traced]
        steady = {function_of(test) for test in cases if test not in baseline.flakiness}
        functions = sorted({function_of(test) for test in cases} - steady)
        for rerun in range(RERUNS):
            if functions:
                outcomes = self._rerun(functions, rerun)
                failing = {function_of(report.id) for report in outcomes.failures()}
                functions = [function for function in functions if function in failing]
        if functions:
            self._group(set(functions), tests)

    def _run_in_detail(self, tests: Sequence[str]) -> Outcomes:
        outcomes = self._run(
            tests, Mode.UNCOLLECTED_FORK, detail=True, coverage="full", observe=True
        )
        self._baseline.observations = outcomes.last.observations
        return outcomes

    def _flakiness(self, tests: list[str], detailed: Outcomes) -> dict[str, Flakiness]:
        reports = self._baseline.reports
        differ = [t for t in tests if _signature(detailed.report(t)) != _signature(reports[t])]
        needs_order = differ if self._baseline.traced else []  # A command runs all of its tests.
        for test in set(tests) - set(differ):
            if reports[test].outcome != "timeout":
                reports[test] = detailed.by_id[test]
        passed_by_test = {test: {detailed.passed(test)} for test in tests}
        for test in set(tests) - set(needs_order):
            passed_by_test[test].add(False)
        found = {test: Flakiness.RANDOM for test in tests if len(passed_by_test[test]) == 2}
        for rerun in range(1, RERUNS):
            due = [t for t in tests if t not in found and self._affordable([t], rerun)]
            if not due:
                break
            again = self._rerun(due, rerun)
            for test in due:
                if again.passed(test) not in passed_by_test[test]:
                    by_seed = _hash_seed(rerun) and again.passed(test)
                    found[test] = Flakiness.HASH_SEED if by_seed else Flakiness.RANDOM
        in_order = self._flaky_in_order([test for test in needs_order if test not in found])
        return found | dict.fromkeys(in_order, Flakiness.RANDOM)

    def _flaky_in_order(self, tests: list[str]) -> set[str]:
        """Rerun, after their predecessors, tests that fail differently or pass when run alone."""
        baseline, test_index = self._baseline, self._baseline.test_index
        if not tests:
            return set()
        baseline.context |= {test: test_index.before_in_file(test) for test in tests}
        in_file = self._run(baseline.with_context(tests), Mode.UNCOLLECTED_FORK)
        for test in tests:
            if _signature(in_file.report(test)) != _signature(baseline.reports[test]):
                baseline.context[test] = test_index.before(test)
        flaky: set[str] = set()
        for rerun in range(RERUNS):
            selection = baseline.with_context(set(tests) - flaky)
            if selection and (rerun == 0 or self._affordable(selection, rerun)):
                flaky.update(
                    filter(self._run(selection, Mode.UNCOLLECTED_FORK, files=()).passed, tests)
                )
        return flaky

    def _affordable(self, tests: Sequence[str], rerun: int) -> bool:
        reports = [self._baseline.reports[test] for test in tests if test in self._baseline.reports]
        hung = any(report.outcome == "timeout" for report in reports)
        return not hung and rerun * sum(report.seconds for report in reports) <= _RERUN_SECONDS

    def _rerun(self, tests: Sequence[str], rerun: int) -> Outcomes:
        seed = _hash_seed(rerun)
        return self._run(tests, Mode.NEW_PROCESS if seed else Mode.UNCOLLECTED_FORK, hash_seed=seed)

    def _run(self, tests: Sequence[str], mode: Mode, **options: Any) -> Outcomes:
        test_index = self._baseline.test_index
        job = TestRequest(
            mode=mode,
            startup_seconds=startup_limit(self._timeout),
            select=tuple(test_index.choice(test, self._limit(test)) for test in tests),
            **{"files": test_index.files(tests), **options},
        )
        return run_to_end(self._suite, job, {}, self._cancel)

    def _limit(self, test: str) -> float:
        report = self._baseline.reports.get(test)
        hung = report is not None and report.outcome == "timeout"
        return min(self._timeout, _HANG_SECONDS) if hung else self._timeout


def _hash_seed(rerun: int) -> int:
    """Return 0 for the first re-runs, so that a random failure is not put down to the seed."""
    return max(rerun - (RERUNS - _SEED_RERUNS) + 1, 0)


def _signature(report: TestReport) -> object:
    """Return a value that is equal for two runs that fail in the same way."""
    if report.failure is None or report.outcome != "failed":
        return report.outcome
    frames = [frame for frame in report.failure.frames if frame.function != "<doctest>"]
    return [(frame.path, frame.line) for frame in frames[:1]]


# Measuring the baseline: one run of the suite, then a closer look at each failure.


def measure_baseline(
    suite: Suite,
    wanted: Sequence[str],
    cancel: Cancel,
    progress: Progress,
    expect_failure: bool = False,
) -> Baseline:
    """Run the suite, and sort its failures into targets, flaky tests and ignored ones.

    `wanted` names the failures to fix; if it is empty, all are. With `expect_failure`, a suite
    that passes is run again under other hash seeds.
    """
    baseline = _run_suite(suite, cancel, progress)
    failed = _failures(baseline)
    _check_has_tests(suite, baseline)
    _check_wanted(wanted, baseline, failed)
    if expect_failure and baseline.traced and not _chosen(wanted, baseline):
        baseline = _under_failing_seed(suite, wanted, baseline, cancel, progress)
    baseline.targets = tuple(_chosen(wanted, baseline))
    suite.compare_with(baseline)
    chosen = Rerunner(suite, baseline, cancel).find_flaky(baseline.targets)
    baseline.ignored = tuple(sorted(set(_failures(baseline)) - set(chosen)))
    # A test that the user names is a target, even if it is flaky.
    baseline.flaky = () if wanted else tuple(t for t in chosen if t in baseline.flakiness)
    baseline.targets = tuple(test for test in chosen if test not in baseline.flaky)
    suite.compare_with(baseline)
    return baseline


def finish_cut_short(
    suite: Suite, baseline: Baseline, tests: Sequence[str], cancel: Cancel, seconds: float = 0
) -> None:
    """Run alone each of these tests that was stopped early, since it may only have been slow.

    Each gets the full time limit, or `seconds` if that is given.
    """
    for test in [test for test in tests if test in baseline.cut_short]:
        outcomes = _run_selected(suite, baseline, [test], cancel, seconds or suite.test_timeout)
        report = outcomes.by_id.get(test)
        if report and (report.outcome != "timeout" or not seconds):
            baseline.replace_report(report)


def _under_failing_seed(
    suite: Suite, wanted: Sequence[str], passing: Baseline, cancel: Cancel, progress: Progress
) -> Baseline:
    """Return the baseline under the first hash seed that shows a failure, or else `passing`."""
    for seed in range(1, _OTHER_SEEDS + 1):
        if seed * passing.seconds > _OTHER_SEEDS_SECONDS:
            break
        suite.pool.update(hash_seed=seed)
        baseline = _run_suite(suite, cancel, progress)
        if _chosen(wanted, baseline):
            return baseline
    return passing


def _run_suite(suite: Suite, cancel: Cancel, progress: Progress) -> Baseline:
    outcomes = _run_on_own_code(suite, cancel, progress)
    first = outcomes.first
    baseline = Baseline(
        collection=first.collection or Collection(),
        reports=outcomes.by_id,
        imported=first.imported,
        loaded_modules=outcomes.last.loaded_modules,
        import_roots=suite.pool.project.import_roots,
        seconds=first.exit_info.seconds,
        hash_seed=suite.pool.project.hash_seed,
        traced=not suite.commands.test,
    )
    if baseline.traced:
        _run_unreached(suite, baseline, cancel)
        _retry_cut_short(suite, baseline, cancel)
    return baseline


def _run_unreached(suite: Suite, baseline: Baseline, cancel: Cancel) -> None:
    """Run the tests that crashes kept from running. Any that are left count as failing."""
    deadline = time.monotonic() + _UNREACHED_TIMEOUTS * suite.test_timeout
    while time.monotonic() < deadline:
        reports = baseline.reports.values()
        unreached = [r.id for r in reports if r.failure and r.failure.kind == NOT_RUN]
        if not unreached:
            return
        outcomes = _run_selected(suite, baseline, unreached, cancel, suite.test_timeout)
        reached = [outcomes.by_id[test] for test in unreached if test in outcomes.by_id]
        if not reached:
            return
        for report in reached:
            baseline.replace_report(report)


def _retry_cut_short(suite: Suite, baseline: Baseline, cancel: Cancel) -> None:
    """Mark the timeouts that were stopped early, and share one time limit among them."""
    early = _EARLY_SHARE * suite.test_timeout
    reports = baseline.reports.values()
    tests = [
        r.id for r in reports if r.outcome == "timeout" and r.seconds < early and not r.collector
    ]
    tests = [test for test in tests if not is_check(test)]
    baseline.cut_short = set(tests)
    retried = tests[: max(int(suite.test_timeout / _RETRY_SECONDS), 1)]
    finish_cut_short(suite, baseline, retried, cancel, min(_RETRY_SECONDS, suite.test_timeout))


def _run_selected(
    suite: Suite, baseline: Baseline, tests: Sequence[str], cancel: Cancel, seconds: float
) -> Outcomes:
    job = TestRequest(
        mode=Mode.NEW_PROCESS if len(tests) == 1 else Mode.UNCOLLECTED_FORK,
        startup_seconds=startup_limit(suite.test_timeout),
        select=tuple(baseline.test_index.choice(test, seconds) for test in tests),
        files=baseline.test_index.files(tests),
        detail=True,
        coverage="quick",
    )
    return run_to_end(suite, job, {}, cancel)


def _failures(baseline: Baseline) -> list[str]:
    return baseline.test_index.in_order(
        t for t, report in baseline.reports.items() if report.failed
    )


def _chosen(wanted: Sequence[str], baseline: Baseline) -> list[str]:
    return [
        test
        for test in _failures(baseline)
        if not wanted or is_check(test) or any(_is_named(name, test, baseline) for name in wanted)
    ]


def _check_has_tests(suite: Suite, baseline: Baseline) -> None:
    if suite.junit_xml and all(map(is_check, baseline.reports)):
        message = f"--test-cmd passed, but left no test in {suite.junit_xml}; check --junit-xml."
        raise Stop(StopReason.NO_TESTS, message)
    if not _failures(baseline) and not baseline.passing:
        found = "Every test was skipped" if baseline.reports else "pytest found no tests"
        raise Stop(StopReason.NO_TESTS, f"{found}; name the tests to run after `--`.")


def _run_on_own_code(suite: Suite, cancel: Cancel, progress: Progress) -> Outcomes:
    pool, timeout = suite.pool, suite.test_timeout
    job = TestRequest(
        mode=Mode.NEW_PROCESS,
        startup_seconds=startup_limit(timeout),
        test_seconds=timeout,
        detail=True,
        coverage="quick",
        loaded_modules=True,
    )
    while True:
        outcomes = run_to_end(suite, job, {}, cancel, progress=progress)
        environment_errors.check_started(outcomes.first, pool.sandbox.environment)
        environment_errors.check_programs(outcomes.failures())
        strangers = environment_errors.missing_modules(outcomes.failures())
        strangers.update(outcomes.last.loaded_modules.installed_modules)
        roots = pool.project.import_roots
        further = further_roots(pool.project.files, strangers, roots)
        if not further:
            return outcomes
        pool.update(import_roots=further + roots)


def _check_wanted(wanted: Sequence[str], baseline: Baseline, failed: Sequence[str]) -> None:
    for name in wanted:
        if not any(_is_named(name, test, baseline) for test in baseline.reports):
            choices = f"the failing ones are {some_of(failed)}" if failed else "none fails"
            raise bad_input(f"--target {name} names no test of the suite; {choices}.")


def _is_named(name: str, test: str, baseline: Baseline) -> bool:
    """Ids start at pytest's rootdir, but people give paths from the project's folder."""
    part = file_part(test)
    by_path = baseline.collection.files.get(part, part) + test.removeprefix(part)
    return _names(name, test) or _names(name, by_path)


def _names(name: str, test: str) -> bool:
    """A target is a pytest id or the start of one, or a function's bare name."""
    name = name.removeprefix("./")
    in_broken_file = "::" not in test and is_within(name, test)
    bare = test.partition("[")[0].endswith(f"::{name}") or test.endswith(f"::{name}")
    return is_within(test, name) or in_broken_file or bare
