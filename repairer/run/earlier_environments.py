"""Runs the targets with earlier packages and Pythons, to find the upgrades that broke them."""

import os
from collections.abc import Callable, Iterator, Sequence, Set
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, timedelta
from functools import cache
from pathlib import Path
from typing import cast

from repairer.record.events import EarlierVersionsTried, Phase, PhaseStarted
from repairer.run.run import Run
from repairer.run.sandbox import access_for, limits_of, make_plan, requires_image, sandbox_on_host
from repairer.settings.model import SandboxName
from repairer.stops import Stop
from repairer.upgrades.age import last_commit_day
from repairer.upgrades.bisection import HeldBack, Step, UpgradeBisection, steps_since
from repairer.upgrades.faults import RETIREMENT
from repairer.verification.comparison import all_reports, unmet_tests
from repairer.verification.environment_errors import RunnerDoesNotStart
from repairer.verification.execution import run_selected, suite_request
from repairer.verification.ids import without_checks
from repairer.verification.suite import Suite
from repairer.verification.verifier import SandboxVerifier
from repairer.workspace.history import History
from repairer.workspace.snapshot import Snapshot
from repairer_sandboxes.building.build import find_interpreters, scratch_directory
from repairer_sandboxes.building.earlier import EarlierEnvironments, Versions
from repairer_sandboxes.building.plan import Plan
from repairer_sandboxes.building.recipe import read_index_settings
from repairer_sandboxes.environment import HostEnvironment, find_environment, sandbox_root
from repairer_sandboxes.messages import STARTUP, Mode
from repairer_sandboxes.pool import Pool
from repairer_sandboxes.protocol import EnvironmentBroken, SandboxDied, SandboxUnavailable

_TIME_SHARE = 0.5  # Of --max-seconds.
_MIN_SECONDS = 30
_MAX_DEPRECATIONS = 200
_MIN_AGE = timedelta(days=2)
_SANDBOX_ERRORS = (EnvironmentBroken, SandboxDied, SandboxUnavailable, Stop)


@dataclass(frozen=True)
class _Trial:
    """What to run in each environment. `run` returns the failing tests, and their messages."""

    suite: Suite  # In today's environment.
    targets: Set[str]
    run: Callable[[Suite], tuple[Set[str], Sequence[str]]]


def try_earlier_versions(run: Run, verifier: SandboxVerifier) -> EarlierVersionsTried:
    """Return the versions with which the targets pass. They are sought only once in a run."""
    baseline = verifier.baseline
    targets = without_checks(baseline.targets)

    def run_targets(suite: Suite) -> tuple[Set[str], Sequence[str]]:
        limits = dict.fromkeys(baseline.with_prerequisites(targets), suite.test_timeout)
        outcomes = run_selected(
            suite, baseline, limits, {}, run.cancel, Mode.NEW_PROCESS, record_warnings=True
        )
        failing = all_reports(unmet_tests(baseline, outcomes, targets))
        texts = [text for response in outcomes.responses for text in response.warnings]
        # For some releases after a removal, the error may name the replacement.
        texts += (report.failure.message for report in failing if report.failure)
        return {report.id for report in failing}, texts

    return _try_once(run, verifier.snapshot, _Trial(verifier.suite, set(targets), run_targets))


def open_last_good(run: Run, suite: Suite) -> Pool | None:
    """Return a pool with the latest versions that the targets passed with. The run closes it."""
    last_good = run.state.earlier_versions and run.state.earlier_versions.last_good
    if not (last_good and _can_rebuild(run, suite)):
        return None
    stack = ExitStack()
    run.cleanups.append(stack.close)
    environments = stack.enter_context(_environments(run, suite.pool))
    if not (environments and last_good[0] in environments.minors):
        return None
    with suppress(*_SANDBOX_ERRORS):
        if host := stack.enter_context(environments.built(*last_good)):
            return stack.enter_context(closing(_pool_with(host, run, suite.pool)))
    return None


@contextmanager
def explaining_failed_start(run: Run, snapshot: Snapshot, suite: Suite) -> Iterator[None]:
    """If pytest does not start for `fix`, add the versions with which it does."""

    def start(other: Suite) -> tuple[Set[str], Sequence[str]]:
        response = other.run(suite_request(other, select=()), {}, run.cancel)
        return set() if response.collection else {STARTUP}, ()

    try:
        yield
    except RunnerDoesNotStart as stop:
        trial = _Trial(suite, {STARTUP}, start)
        if run.command == "fix" and (versions := _try_once(run, snapshot, trial).versions):
            advice = f"An upgrade caused that: pytest starts with {versions}."
            raise Stop(stop.reason, f"{stop.message} {advice}") from stop
        raise


def _try_once(run: Run, snapshot: Snapshot, trial: _Trial) -> EarlierVersionsTried:
    is_due = run.state.earlier_versions is None and trial.targets and _can_rebuild(run, trial.suite)
    if is_due and (day := _unchanged_since(run, History(snapshot))):
        with _environments(run, trial.suite.pool) as environments:
            if environments:
                run.note(f"Trying the versions of Python and of the dependencies since {day}…")
                steps = steps_since(day, environments.minors)
                with _as_own_phase(run):
                    run.emit(_search(run, trial, environments, steps))
    return run.state.earlier_versions or EarlierVersionsTried()


@contextmanager
def _environments(run: Run, pool: Pool) -> Iterator[EarlierEnvironments | None]:
    """Provide the variants of the pool's environment, if its Python is among those installed."""
    plan = make_plan(pool.project.files, run.settings)
    newest = int(pool.python_version.split(".")[1])
    if newest not in (bases := _bases(plan, run.project, newest)):
        yield None
        return
    with scratch_directory() as directory:
        current = find_environment(run.project, pool.sandbox.environment, os.environ)
        yield EarlierEnvironments(current, bases, plan, directory, run.cancel)


@contextmanager
def _as_own_phase(run: Run) -> Iterator[None]:
    interrupted = run.state.phase
    run.emit(PhaseStarted(Phase.EARLIER_VERSIONS))
    yield
    if interrupted and run.state.phase is Phase.EARLIER_VERSIONS:
        run.emit(PhaseStarted(interrupted))


def _can_rebuild(run: Run, suite: Suite) -> bool:
    settings = run.settings
    # An index may hold a stranger's package under a private name. It must find nothing to steal.
    if settings.network or settings.env or suite.pool.sandbox.name == "process":
        return False
    if requires_image(settings) or not Path(suite.pool.sandbox.environment).is_absolute():
        return False
    if suite.commands.test or suite.commands.build:
        return False
    return not read_index_settings(os.environ, local=True).no_index


def _unchanged_since(run: Run, history: History) -> date | None:
    """Return the day of the last commit, if the environment may have broken the tests since."""
    day = None if run.state.breakage else last_commit_day(history)
    is_old = day and datetime.now(UTC).date() - day >= _MIN_AGE
    return day if is_old and not history.has_uncommitted_change else None


def _bases(plan: Plan, project: Path, newest: int) -> dict[int, HostEnvironment]:
    """Return an interpreter for each minor version that the project allows, up to the tests'."""
    pythons = find_interpreters(plan, project, os.environ)
    by_minor = {int(python.suffix[1:]): python for python in reversed(pythons)}
    return {
        minor: find_environment(project, str(python), os.environ)
        for minor, python in by_minor.items()
        if minor <= newest
    }


def _search(
    run: Run, trial: _Trial, environments: EarlierEnvironments, steps: Sequence[Step]
) -> EarlierVersionsTried:
    warnings: list[str] = []

    def run_tests(minor: int, versions: Versions) -> Set[str]:
        with (
            environments.built(minor, versions) as host,
            suppress(*_SANDBOX_ERRORS),
        ):
            if host:
                with closing(_pool_with(host, run, trial.suite.pool)) as pool:
                    failing, texts = trial.run(Suite(pool, test_timeout=trial.suite.test_timeout))
                warnings.extend(texts)
                return failing
        return trial.targets

    resolve = cache(environments.resolve)
    # Every virtual environment once had it, so projects used it without asking for it.
    assumed = () if environments.has("setuptools") else ("setuptools",)
    if resolve(steps[0].minor, steps[0].day, assumed) is None:
        if not environments.keep_unavailable(steps[0].minor, steps[0].day):
            run.note("The package index cannot be reached, or gives no upload times.")
            return EarlierVersionsTried()
        resolve.cache_clear()
    seconds = max(_TIME_SHARE * run.settings.max_seconds, _MIN_SECONDS)
    bisection = UpgradeBisection(steps, trial.targets, resolve, run_tests, seconds)
    found = bisection.find(assumed)
    if found is None:
        run.note("No upgrade could be shown to be the cause.")
    held = found or HeldBack()
    return EarlierVersionsTried(
        tuple(held.bounds),
        held.unsearched,
        held.suspects,
        tuple(sorted(bisection.always_failing)) if found else (),
        tuple(filter(RETIREMENT.search, dict.fromkeys(warnings)))[:_MAX_DEPRECATIONS],
        bisection.last_good if found else None,
    )


def _pool_with(host: HostEnvironment, run: Run, usual: Pool) -> Pool:
    """Return a pool like the usual one, with another environment."""
    name, root = cast(SandboxName, usual.sandbox.name), sandbox_root(run.project)
    access = access_for(run.project, run.settings)
    sandbox = sandbox_on_host(name, root, limits_of(run.settings), host, access)
    return Pool(sandbox, replace(usual.project, preload=(), bytecode={}), size=1)
