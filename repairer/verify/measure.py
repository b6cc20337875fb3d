"""Measuring the baseline: one run of the suite, then a closer look at each failure."""

from collections.abc import Sequence

from repairer.stops import Stop, StopReason, bad_input
from repairer.text import some_of
from repairer.verify import diagnosis, imports
from repairer.verify.baseline import Baseline, startup_limit
from repairer.verify.catalogue import file_part, is_check, is_within
from repairer.verify.flaky import Rerunner
from repairer.verify.runs import Outcomes, Progress, run_to_end
from repairer.verify.suite import Suite
from repairer_sandboxes.cancel import Cancel
from repairer_sandboxes.jobs import Job
from repairer_sandboxes.reports import Collection


def measure_baseline(
    suite: Suite, wanted: Sequence[str], cancel: Cancel, progress: Progress
) -> Baseline:
    """`wanted` names the failures to fix; if it is empty, all are."""
    outcomes = _run_on_own_code(suite, cancel, progress)
    first = outcomes.first
    baseline = Baseline(
        collection=first.collection or Collection(),
        reports=outcomes.by_id,
        imported=first.imported,
        survey=outcomes.last.survey,
        import_roots=suite.pool.project.import_roots,
        seconds=first.ending.seconds,
        traced=not suite.commands.test,
    )
    failed = baseline.catalogue.in_order(report.id for report in outcomes.failures())
    if suite.junit_xml and all(map(is_check, baseline.reports)):
        message = f"--test-cmd passed, but left no test in {suite.junit_xml}; check --junit-xml."
        raise Stop(StopReason.NO_TESTS, message)
    if not failed and not baseline.passing:
        found = "Every test was skipped" if baseline.reports else "pytest found no tests"
        raise Stop(StopReason.NO_TESTS, f"{found}; name the tests to run after `--`.")
    _check_wanted(wanted, baseline, failed)
    chosen = [
        test
        for test in failed
        if not wanted or is_check(test) or any(_is_named(n, test, baseline) for n in wanted)
    ]
    baseline.ignored = tuple(sorted(set(failed) - set(chosen)))
    baseline.targets = tuple(chosen)
    suite.compare_with(baseline)
    Rerunner(suite, baseline, cancel).sort_out(chosen)
    return baseline


def _run_on_own_code(suite: Suite, cancel: Cancel, progress: Progress) -> Outcomes:
    pool, timeout = suite.pool, suite.test_timeout
    job = Job(
        mode="fresh",
        startup_seconds=startup_limit(timeout),
        test_seconds=timeout,
        detail=True,
        coverage="quick",
        survey=True,
    )
    while True:
        outcomes = run_to_end(suite, job, {}, cancel, progress=progress)
        diagnosis.check_started(outcomes.first, pool.sandbox.environment)
        diagnosis.check_programs(outcomes.failures())
        strangers = diagnosis.missing_modules(outcomes.failures())
        strangers.update(outcomes.last.survey.installed_modules)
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
