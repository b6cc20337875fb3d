"""Runs the targets with earlier packages and Pythons, to find the upgrades that broke them."""

import os
from collections.abc import Set
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from functools import cache, partial
from pathlib import Path
from typing import cast

from repairer.record import events
from repairer.run.run import Run
from repairer.run.sandbox import access_for, limits_of, make_plan, requires_image, sandbox_on_host
from repairer.settings.model import SandboxName
from repairer.stops import Stop
from repairer.upgrades.age import last_commit_day
from repairer.upgrades.bisection import HeldBack, UpgradeBisection, steps_since
from repairer.verification.comparison import all_reports, unmet_tests
from repairer.verification.execution import run_selected
from repairer.verification.ids import without_checks
from repairer.verification.suite import Suite
from repairer.verification.verifier import SandboxVerifier
from repairer.workspace.history import History
from repairer_sandboxes.building.build import find_interpreters
from repairer_sandboxes.building.earlier import EarlierEnvironments, Versions, scratch_directory
from repairer_sandboxes.building.plan import Plan
from repairer_sandboxes.building.recipe import read_index_settings
from repairer_sandboxes.environment import HostEnvironment, find_environment, sandbox_root
from repairer_sandboxes.messages import Mode
from repairer_sandboxes.pool import Pool
from repairer_sandboxes.protocol import EnvironmentBroken, SandboxDied, SandboxUnavailable

_TIME_SHARE = 0.5  # Of --max-seconds, and in addition to it.
_MIN_SECONDS = 30
_MIN_AGE = timedelta(days=2)


@dataclass(frozen=True)
class Restored:
    """The earlier versions with which the targets pass."""

    held: HeldBack
    still_failing: Set[str]  # These fail in the environment of the last commit too.


def find_breaking_upgrades(run: Run, verifier: SandboxVerifier) -> Restored | None:
    """Return the versions to hold back, or None if no upgrade can be shown to be the cause."""
    pool, history = verifier.suite.pool, History(verifier.snapshot)
    day = last_commit_day(history)
    if run.state.breakage or day is None or datetime.now(UTC).date() - day < _MIN_AGE:
        return None
    if history.has_uncommitted_change or not _can_rebuild(run, verifier):
        return None
    plan = make_plan(pool.project.files, run.settings)
    newest = int(pool.python_version.split(".")[1])
    bases = _bases(plan, run.project, newest)
    if newest not in bases:
        return None

    run.emit(events.PhaseStarted(events.Phase.EARLIER_VERSIONS))
    steps, targets = steps_since(day, bases), set(without_checks(verifier.baseline.targets))
    seconds = max(_TIME_SHARE * run.settings.max_seconds, _MIN_SECONDS)
    current = find_environment(run.project, pool.sandbox.environment, os.environ)
    with scratch_directory() as directory:
        environments = EarlierEnvironments(current, bases, plan, directory, run.cancel)
        resolve = cache(environments.resolve)
        # Every virtual environment once had it, so projects used it without asking for it.
        assumed = () if environments.has("setuptools") else ("setuptools",)
        if resolve(steps[0].minor, steps[0].day, assumed) is None:
            environments.keep_unavailable(steps[0].minor, steps[0].day)
            resolve.cache_clear()
        run_tests = partial(_failing_with, run, verifier, environments)
        bisection = UpgradeBisection(steps, targets, resolve, run_tests, seconds)
        held = bisection.find(assumed)
    return Restored(held, bisection.always_failing) if held else None


def _can_rebuild(run: Run, verifier: SandboxVerifier) -> bool:
    settings, suite = run.settings, verifier.suite
    # An index may hold a stranger's package under a private name. It must find nothing to steal.
    if settings.network or settings.env or suite.pool.sandbox.name == "process":
        return False
    if requires_image(settings) or not Path(suite.pool.sandbox.environment).is_absolute():
        return False
    if suite.commands.test or suite.commands.build or not without_checks(verifier.baseline.targets):
        return False
    return not read_index_settings(os.environ, local=True).no_index


def _bases(plan: Plan, project: Path, newest: int) -> dict[int, HostEnvironment]:
    """Return an interpreter for each minor version that the project allows, up to the tests'."""
    pythons = find_interpreters(plan, project, os.environ)
    by_minor = {int(python.suffix[1:]): python for python in reversed(pythons)}
    return {
        minor: find_environment(project, str(python), os.environ)
        for minor, python in by_minor.items()
        if minor <= newest
    }


def _failing_with(
    run: Run,
    verifier: SandboxVerifier,
    environments: EarlierEnvironments,
    minor: int,
    versions: Versions,
) -> Set[str]:
    """Run the targets in a new sandbox that has these versions, and return those that fail."""
    baseline, usual, settings = verifier.baseline, verifier.suite, run.settings
    targets = without_checks(baseline.targets)
    limits = dict.fromkeys(baseline.with_prerequisites(targets), usual.test_timeout)
    project = replace(usual.pool.project, preload=(), bytecode={})
    name, root = cast(SandboxName, usual.pool.sandbox.name), sandbox_root(run.project)
    with (
        environments.built(minor, versions) as host,
        suppress(EnvironmentBroken, SandboxDied, SandboxUnavailable, Stop),
    ):
        if host:
            access = access_for(run.project, settings)
            sandbox = sandbox_on_host(name, root, limits_of(settings), host, access)
            with closing(Pool(sandbox, project, size=1)) as pool:
                suite = Suite(pool, test_timeout=usual.test_timeout)
                outcomes = run_selected(
                    suite, baseline.test_index, limits, {}, run.cancel, Mode.NEW_PROCESS
                )
            return {report.id for report in all_reports(unmet_tests(baseline, outcomes, targets))}
    return set(targets)
