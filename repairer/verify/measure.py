"""Measuring the baseline: one run of the suite, then a closer look at each failure."""

import time
from collections.abc import Sequence

from repairer.stops import Stop, StopReason, bad_input
from repairer.text import some_of
from repairer.verify import diagnosis, imports
from repairer.verify.baseline import Baseline, startup_limit
from repairer.verify.catalogue import file_part, is_check, is_within
from repairer.verify.flaky import Rerunner
from repairer.verify.runs import NOT_RUN, Outcomes, Progress, run_to_end
from repairer.verify.suite import Suite
from repairer_sandboxes.cancel import Cancel
from repairer_sandboxes.jobs import Request
from repairer_sandboxes.reports import Collection

_OTHER_SEEDS = 3  # Tried when nothing fails, in case the user saw a failure under another.
_OTHER_SEEDS_SECONDS = 30
_EARLY_SHARE = 0.95  # Of the time limit. A timeout before that was cut short.
_RETRY_SECONDS = 5
_UNREACHED_TIMEOUTS = 4  # The time for tests that crashes kept from running, in test timeouts.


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
    job = Request(
        mode="fresh" if len(tests) == 1 else "cold",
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
    job = Request(
        mode="fresh",
        startup_seconds=startup_limit(timeout),
        test_seconds=timeout,
        detail=True,
        coverage="quick",
        loaded_modules=True,
    )
    while True:
        outcomes = run_to_end(suite, job, {}, cancel, progress=progress)
        diagnosis.check_started(outcomes.first, pool.sandbox.environment)
        diagnosis.check_programs(outcomes.failures())
        strangers = diagnosis.missing_modules(outcomes.failures())
        strangers.update(outcomes.last.loaded_modules.installed_modules)
        roots = pool.project.import_roots
        further = imports.further_roots(pool.project.files, strangers, roots)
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
