"""Runs the targets with earlier packages and Pythons, to find the upgrades that broke them."""

import os
import sys
from collections.abc import Sequence, Set
from contextlib import closing, suppress
from dataclasses import replace
from datetime import UTC, date, datetime, timedelta
from functools import cache
from pathlib import Path
from typing import cast

from repairer.record.events import EarlierVersionsTried
from repairer.run.run import Run
from repairer.run.sandbox import access_for, limits_of, make_plan, requires_image, sandbox_on_host
from repairer.settings.model import SandboxName
from repairer.stops import Stop
from repairer.upgrades.age import last_commit_day
from repairer.upgrades.bisection import HeldBack, Step, UpgradeBisection, steps_since
from repairer.upgrades.faults import RETIREMENT
from repairer.verification.comparison import all_reports, unmet_tests
from repairer.verification.execution import Outcomes, run_selected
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
_MAX_DEPRECATIONS = 200
_MIN_AGE = timedelta(days=2)


def try_earlier_versions(run: Run, verifier: SandboxVerifier) -> EarlierVersionsTried:
    """Return the versions with which the targets pass. They are sought only once in a run."""
    if run.state.earlier_versions is None and (day := _unchanged_since(run, verifier)):
        pool = verifier.suite.pool
        plan = make_plan(pool.project.files, run.settings)
        newest = int(pool.python_version.split(".")[1])
        if newest in (bases := _bases(plan, run.project, newest)):
            run.note(f"Trying the versions of Python and of the dependencies since {day}…")
            with scratch_directory() as directory:
                current = find_environment(run.project, pool.sandbox.environment, os.environ)
                environments = EarlierEnvironments(current, bases, plan, directory, run.cancel)
                run.emit(_search(run, verifier, environments, steps_since(day, bases)))
    return run.state.earlier_versions or EarlierVersionsTried()


def _unchanged_since(run: Run, verifier: SandboxVerifier) -> date | None:
    """Return the day of the last commit, if the environment may have broken the tests since."""
    history = History(verifier.snapshot)
    if run.state.breakage or not _can_rebuild(run, verifier) or history.has_uncommitted_change:
        return None
    day = last_commit_day(history)
    return day if day and datetime.now(UTC).date() - day >= _MIN_AGE else None


def _search(
    run: Run, verifier: SandboxVerifier, environments: EarlierEnvironments, steps: Sequence[Step]
) -> EarlierVersionsTried:
    targets = set(without_checks(verifier.baseline.targets))
    warnings: list[str] = []

    def run_tests(minor: int, versions: Versions, stop_early: bool) -> Set[str]:
        with environments.built(minor, versions) as host:
            outcomes = host and _run_targets(run, verifier, host, stop_early)
        if not outcomes:
            return targets
        warnings.extend(text for response in outcomes.responses for text in response.warnings)
        return {each.id for each in all_reports(unmet_tests(verifier.baseline, outcomes, targets))}

    resolve = cache(environments.resolve)
    # Every virtual environment once had it, so projects used it without asking for it.
    assumed = () if environments.has("setuptools") else ("setuptools",)
    if resolve(steps[0].minor, steps[0].day, assumed) is None:
        environments.keep_unavailable(steps[0].minor, steps[0].day)
        resolve.cache_clear()
    seconds = max(_TIME_SHARE * run.settings.max_seconds, _MIN_SECONDS)
    bisection = UpgradeBisection(steps, targets, resolve, run_tests, seconds)
    found = bisection.find(assumed)
    held = found or HeldBack()
    return EarlierVersionsTried(
        tuple(held.bounds),
        held.unsearched,
        held.suspects,
        tuple(sorted(bisection.always_failing)) if found else (),
        tuple(filter(RETIREMENT.search, dict.fromkeys(warnings)))[:_MAX_DEPRECATIONS],
    )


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


def _run_targets(
    run: Run, verifier: SandboxVerifier, host: HostEnvironment, stop_early: bool
) -> Outcomes | None:
    """Run the targets in a new sandbox with this environment. Return None if it does not work."""
    baseline, usual, settings = verifier.baseline, verifier.suite, run.settings
    tests = baseline.with_prerequisites(without_checks(baseline.targets))
    limits = dict.fromkeys(tests, usual.test_timeout)
    project = replace(usual.pool.project, preload=(), bytecode={})
    name, root = cast(SandboxName, usual.pool.sandbox.name), sandbox_root(run.project)
    with suppress(EnvironmentBroken, SandboxDied, SandboxUnavailable, Stop):
        access = access_for(run.project, settings)
        sandbox = sandbox_on_host(name, root, limits_of(settings), host, access)
        with closing(Pool(sandbox, project, size=1)) as pool:
            suite, index = Suite(pool, test_timeout=usual.test_timeout), baseline.test_index
            return run_selected(
                suite,
                index,
                limits,
                {},
                run.cancel,
                Mode.NEW_PROCESS,
                record_warnings=True,
                fail_fast_count=sys.maxsize if stop_early else 0,
            )
    return None
