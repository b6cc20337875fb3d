"""Measures the baseline: runs the suite on the snapshot's own code, and chooses the targets."""

import logging
import time
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from posixpath import dirname, join

from repairer.patch.patch import Files
from repairer.stops import Stop, StopReason, bad_input
from repairer.text import some_of
from repairer.verification import environment_errors
from repairer.verification.baseline import Baseline
from repairer.verification.execution import (
    NOT_RUN,
    Outcomes,
    Progress,
    run_selected,
    run_to_end,
    suite_request,
)
from repairer.verification.flakiness import FailureRerunner
from repairer.verification.ids import is_check, is_named_by, without_checks
from repairer.verification.suite import Suite
from repairer_sandboxes.cancel import Cancel
from repairer_sandboxes.manifests import PACKAGE_MANIFESTS
from repairer_sandboxes.messages import Collection, Mode, TestId
from repairer_sandboxes.pool import Pool

logger = logging.getLogger(__name__)

_SOURCE_DIRS = ("src", "lib", "python", "source")
_NOT_SOURCE_DIRS = frozenset(
    {"test", "tests", "testing", "examples", "docs", "fixtures", "vendor", "third_party", "build"}
)

_OTHER_SEEDS = 3  # Tried when nothing fails, in case the user saw a failure under another seed.
_OTHER_SEEDS_SECONDS = 30
_CUT_SHORT_SHARE = 0.95  # A timeout before this share of the time limit was cut short.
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
    if problem := suite.runner.no_tests_problem(baseline):
        raise Stop(StopReason.NO_TESTS, problem)
    _check_names_exist(wanted, baseline)
    if expect_failure and suite.runner.selects_tests and not _wanted_failures(wanted, baseline):
        baseline = _try_other_seeds(suite, wanted, baseline, cancel, progress)
    baseline.targets = _wanted_failures(wanted, baseline)
    baseline.without_tests = _files_without_tests(baseline, suite.pool.project.files)
    suite.use_baseline(baseline)
    FailureRerunner(suite, baseline, cancel).rerun_targets()
    baseline.ignored = tuple(sorted(set(baseline.failing) - set(baseline.targets)))
    if not wanted:  # A test that the user names is a target, even if it is flaky.
        baseline.flaky = tuple(test for test in baseline.targets if test in baseline.flakiness)
        baseline.targets = tuple(test for test in baseline.targets if test not in baseline.flaky)
    suite.use_baseline(baseline)
    return baseline


def baseline_after(outcomes: Outcomes, files: Files, suite: Suite) -> Baseline | None:
    """Return the baseline of changed files from their final verification, if that is enough.

    That run has no coverage and no re-runs, and only a failure calls for those.
    """
    run = outcomes.first
    reports = {report.id: report for report in run.reports}  # Under the ids of this run.
    is_complete = run.collection is not None and reports.keys() >= set(run.collection.ids)
    installed, roots = run.loaded_modules.installed_modules, suite.pool.project.import_roots
    if not is_complete or outcomes.failures() or _further_roots(files, installed, roots):
        return None
    return _baseline_of(Outcomes([run], reports), suite, has_coverage=False)


def rerun_cut_short(
    suite: Suite, baseline: Baseline, tests: Sequence[TestId], cancel: Cancel
) -> None:
    """Give the full time limit to each of these tests that was stopped early, and may be slow."""
    tests = [test for test in tests if test in baseline.cut_short]
    limit = suite.test_timeout
    runs = [partial(_run_again, suite, baseline, [test], cancel, limit) for test in tests]
    for test, outcomes in zip(tests, suite.side_by_side(runs), strict=True):
        if report := outcomes.by_id.get(test):
            baseline.replace_report(report)


def _files_without_tests(baseline: Baseline, files: Files) -> tuple[TestId, ...]:
    broken = (test for test in baseline.targets if test.endswith(".py") and test in files)
    return tuple(path for path in broken if b"def test" not in files[path])


def _check_names_exist(wanted: Sequence[str], baseline: Baseline) -> None:
    for name in wanted:
        if not any(is_named_by(name, test, baseline.test_index) for test in baseline.reports):
            failing = baseline.failing
            choices = f"the failing ones are {some_of(failing)}" if failing else "none fails"
            raise bad_input(f"--target {name} names no test of the suite; {choices}.")


def _wanted_failures(wanted: Sequence[str], baseline: Baseline) -> tuple[TestId, ...]:
    """Return the failures that `wanted` names, and the failing checks."""
    if not wanted:
        return tuple(baseline.failing)
    return tuple(
        test
        for test in baseline.failing
        if is_check(test) or any(is_named_by(name, test, baseline.test_index) for name in wanted)
    )


def _try_other_seeds(
    suite: Suite, wanted: Sequence[str], passing: Baseline, cancel: Cancel, progress: Progress
) -> Baseline:
    """Return the baseline under the first hash seed that shows a failure, or else `passing`."""
    for seed in range(1, _OTHER_SEEDS + 1):
        if seed * passing.seconds > _OTHER_SEEDS_SECONDS:
            break
        suite.pool.update(hash_seed=seed)
        baseline = _run_suite(suite, cancel, progress)
        if _wanted_failures(wanted, baseline):
            return baseline
    return passing


def _baseline_of(outcomes: Outcomes, suite: Suite, has_coverage: bool) -> Baseline:
    return Baseline(
        collection=outcomes.first.collection or Collection(),
        reports=outcomes.by_id,
        imported=outcomes.first.imported,
        loaded_modules=outcomes.last.loaded_modules,
        import_roots=suite.pool.project.import_roots,
        seconds=outcomes.first.exit_info.seconds,
        hash_seed=suite.pool.project.hash_seed,
        has_coverage=has_coverage,
    )


def _run_suite(suite: Suite, cancel: Cancel, progress: Progress) -> Baseline:
    outcomes = _run_on_own_code(suite, cancel, progress)
    baseline = _baseline_of(outcomes, suite, suite.runner.has_coverage)
    logger.debug(
        "Ran the suite with hash seed %d in %.1f s: %d of %d tests failed",
        baseline.hash_seed,
        baseline.seconds,
        len(outcomes.failures()),
        len(baseline.reports),
    )
    if suite.runner.selects_tests:
        _run_unreached(suite, baseline, cancel)
        baseline.cut_short = _stopped_early(suite, baseline)
    return baseline


def _run_unreached(suite: Suite, baseline: Baseline, cancel: Cancel) -> None:
    """Run the tests that crashes kept from running. Any that are left count as failing."""
    deadline = time.monotonic() + _UNREACHED_TIMEOUTS * suite.test_timeout
    while time.monotonic() < deadline:
        reports = baseline.reports.values()
        unreached = [r.id for r in reports if r.failure and r.failure.kind == NOT_RUN]
        if not unreached:
            return
        outcomes = _run_again(suite, baseline, unreached, cancel, suite.test_timeout)
        reached = [outcomes.by_id[test] for test in unreached if test in outcomes.by_id]
        if not reached:
            return
        for report in reached:
            baseline.replace_report(report)


def _stopped_early(suite: Suite, baseline: Baseline) -> set[TestId]:
    early = _CUT_SHORT_SHARE * suite.test_timeout
    timeouts = (r for r in baseline.reports.values() if r.outcome == "timeout" and not r.collector)
    return set(without_checks(report.id for report in timeouts if report.seconds < early))


def _run_again(
    suite: Suite, baseline: Baseline, tests: Sequence[TestId], cancel: Cancel, seconds: float
) -> Outcomes:
    logger.debug("Running %s again, with %g s each", some_of(tests), seconds)
    mode = Mode.NEW_PROCESS if len(tests) == 1 else Mode.UNCOLLECTED_FORK
    limits = dict.fromkeys(tests, seconds)
    return run_selected(suite, baseline, limits, {}, cancel, mode, detail=True, coverage="quick")


def _run_on_own_code(suite: Suite, cancel: Cancel, progress: Progress) -> Outcomes:
    """Run the suite, adding import roots until it uses no installed copy of the project."""
    pool = suite.pool
    request = suite_request(suite, coverage="quick", loaded_modules=True, report_bytecode=True)
    while True:
        outcomes = run_to_end(suite, request, {}, cancel, progress=progress)
        environment_errors.check_started(outcomes.first, pool.sandbox.environment)
        environment_errors.check_programs(outcomes.failures())
        _keep_bytecode(pool, outcomes.last.bytecode)
        modules = environment_errors.missing_modules(outcomes.failures())
        modules.update(outcomes.last.loaded_modules.installed_modules)
        roots = pool.project.import_roots
        further = _further_roots(pool.project.files, modules, roots)
        if not further:
            return outcomes
        logger.debug("Adding the import roots %s", further)
        pool.update(import_roots=further + roots)


def _keep_bytecode(pool: Pool, used: Mapping[str, bytes]) -> None:
    """Give every later process the code that the baseline used."""
    known = pool.project.bytecode
    if used:
        pool.update(bytecode={key: data or known.get(key, b"") for key, data in used.items()})


def usual_roots(files: Files) -> tuple[str, ...]:
    """Return the first import roots: `src`, and the project's directory as with `python -m`."""
    has_src = "src/__init__.py" not in files and any(path.startswith("src/") for path in files)
    return ("src", ".") if has_src else (".",)


def _further_roots(files: Files, modules: Iterable[str], roots: Sequence[str]) -> tuple[str, ...]:
    """Return the new directories that hold the project's own copy of one of these modules."""
    names = set(modules)
    found: set[str] = set()
    for path in files:
        if not path.endswith(".py"):
            continue
        # Any directory on the way may be the package: a namespace package has no `__init__.py`.
        parts = path.removesuffix(".py").split("/")
        found.update("/".join(parts[:n]) for n in range(1, len(parts)) if parts[n] in names)
    return tuple(sorted(root for root in found - set(roots) if _is_source_root(root, files)))


def _is_source_root(root: str, files: Files) -> bool:
    parts = root.split("/")
    if join(root, "__init__.py") in files or not _NOT_SOURCE_DIRS.isdisjoint(parts):
        return False
    project = dirname(root) if parts[-1] in _SOURCE_DIRS else root
    return not project or any(join(project, name) in files for name in PACKAGE_MANIFESTS)
