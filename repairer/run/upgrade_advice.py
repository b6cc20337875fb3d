"""Adds to a closing message which upgrade broke the tests, and the versions that restore them."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from repairer.expectations.recording import is_assertion_failure
from repairer.llm import KEY_VARIABLE
from repairer.patch.patch import Patch, PatchedFiles
from repairer.record.events import ROOT, EarlierVersionsTried
from repairer.record.state import RunState
from repairer.run.earlier_environments import try_earlier_versions
from repairer.run.run import Run
from repairer.run.update_tests import update_command
from repairer.run.upgrades import age_of, failures_with, likely_causes, target_failures
from repairer.stops import Stop, StopReason
from repairer.text import some_of
from repairer.upgrades import bounds, causes, runner
from repairer.upgrades.age import Age
from repairer.upgrades.causes import Cause
from repairer.upgrades.faults import Fault, Kind, find_faults
from repairer.upgrades.installed import Installed, Package
from repairer.upgrades.proposer import UpgradeProposer
from repairer.verification.verifier import SandboxVerifier

_MAX_ADVISED = 2
_MAX_SUSPECTS = 6
# These stops advise more time, which does not help against an upgrade.
_GENERAL_ADVICE = (
    StopReason.TIME_BUDGET,
    StopReason.CANDIDATE_BUDGET,
    StopReason.DEPTH_LIMIT,
    StopReason.FRONTIER_EMPTY,
)


@contextmanager
def advising_on_upgrades(run: Run, verifier: SandboxVerifier) -> Iterator[None]:
    """Add the package and its version bound to a Stop that leaves the tests failing."""
    try:
        yield
    except Stop as stop:
        advised = with_upgrade_advice(stop, run, verifier)
        if advised is stop:
            raise
        raise advised from stop


def with_upgrade_advice(stop: Stop, run: Run, verifier: SandboxVerifier) -> Stop:
    """Return the Stop with the package and its version bound, if it leaves the tests failing."""
    if stop.reason.exit_status != 1 and stop.reason is not StopReason.ENVIRONMENT_BROKEN:
        return stop
    return Stop(stop.reason, _advised_message(stop, run, verifier))


def _advised_message(stop: Stop, run: Run, verifier: SandboxVerifier) -> str:
    diagnosis = _Diagnosis(run, verifier)
    has_next_step = stop.reason is StopReason.TEST_OUTDATED and not run.settings.update_tests
    if not has_next_step and (tried := try_earlier_versions(run, verifier)).found_upgrade:
        sentences, is_explained = list(diagnosis.tested(tried)), True
    else:
        sentences, is_explained = diagnosis.untested(stop.reason)

    if stop.reason is StopReason.TEST_OUTDATED:  # It ends with what to do about the tests.
        return " ".join([*sentences, stop.message])
    if not is_explained or stop.reason not in _GENERAL_ADVICE:
        return " ".join([stop.message, *sentences])
    if not run.state.calls:
        sentences.append(f"To let a model port it, set {KEY_VARIABLE} or pass --agent.")
    return " ".join(["No patch passed.", *sentences])


class _Diagnosis:
    """The causes of the targets' failures, before and after the known replacements."""

    def __init__(self, run: Run, verifier: SandboxVerifier) -> None:
        self._run = run
        self._verifier = verifier
        self._installed = installed = Installed(verifier.suite.pool, run.cancel)
        self._age = age = age_of(verifier, installed)
        files, failures = verifier.project.files, target_failures(verifier.baseline)
        at_start = remaining = likely_causes(failures, files, run.state, installed, age)
        self._migrated = migrated = PatchedFiles(files, _migration_patch(run.state))
        if migrated.patch:
            failures = failures_with(run, verifier, migrated.patch)
            remaining = likely_causes(failures, migrated, run.state, installed, age)
        self._failures = failures
        self._faults = find_faults(failures, migrated).values()
        self._remaining = remaining
        self._causes = remaining + at_start

    def tested(self, tried: EarlierVersionsTried) -> Iterator[str]:
        """Yield the sentences for an upgrade that a run with earlier versions has shown."""
        yield f"An upgrade broke the tests: they pass with {tried.versions}."
        if tried.suspects:
            suspects = some_of(tried.suspects, _MAX_SUSPECTS)
            yield f"A later release of one of these breaks them: {suspects}."
        if tried.still_failing:
            yield f"This fails with those versions too: {some_of(tried.still_failing)}."
        certain = (cause for cause in self._causes if cause.is_upgrade)
        yield from (f"{cause.finding}." for cause in _first_of_each_package(certain))
        yield from self._about_missing_modules()
        yield from self._left_by_migration()
        only_values_differ = all(is_assertion_failure(each.failure) for each in self._failures)
        if self._failures and only_values_differ and not self._run.settings.update_tests:
            command = update_command(self._run.project)
            yield f"If the new results are right, update the tests with `{command}`."

    def untested(self, reason: StopReason) -> tuple[list[str], bool]:
        """Return what the errors and the manifests suggest, and whether it is an explanation."""
        failures, installed, age = self._failures, self._installed, self._age
        sentences = list(map(self._likely_bound, _first_of_each_package(self._causes)))
        sentences += self._about_missing_modules()
        sentences += self._left_by_migration()
        is_explained = bool(self._remaining) and self._remaining[0].is_upgrade
        if failures and age.is_dated and not self._run.state.breakage:
            pytest = installed.package(Fault(Kind.NAME, "pytest"))
            if reason is StopReason.ENVIRONMENT_BROKEN:
                advice = runner.fixture_advice(failures, installed, age)
            else:
                advice = runner.advice(failures, pytest, age) if pytest else None
                is_explained = bool(advice or sentences or self._verifier.test_changes)
                if not (advice or (self._faults and sentences)):
                    packages = causes.packages_in_use(failures, self._migrated, installed)
                    advice = _general_advice([installed.python, *packages], age)
            sentences += filter(None, [advice])
        return sentences, is_explained

    def _about_missing_modules(self) -> Iterable[str]:
        return dict.fromkeys(filter(None, map(bounds.missing_module_advice, self._faults)))

    def _likely_bound(self, cause: Cause) -> str:
        """Return sentences on the bound that avoids the causes of this kind in its package."""
        verifier, kind = self._verifier, (cause.package.name, cause.is_upgrade)
        same = (each for each in self._causes if (each.package.name, each.is_upgrade) == kind)
        specifiers = causes.earlier_specifiers(
            cause.package, verifier.project.files, verifier.update
        )
        bound = min(bounds.find_bound(c, self._installed, specifiers, self._age) for c in same)
        opening = "Until the code is ported" if cause.is_upgrade else "If an upgrade caused that"
        # The baseline has that patch, so the faults that it repairs set no bound.
        condition = " once the partial patch is applied" if verifier.test_changes else ""
        return f"{cause.finding}. {opening}, {bound.advice}{condition}."

    def _left_by_migration(self) -> Iterator[str]:
        if self._migrated.patch and self._failures:
            tests = some_of([report.id for report in self._failures])
            yield f"With the known replacements made, this still fails: {tests}."


def _first_of_each_package(found: Iterable[Cause]) -> list[Cause]:
    first_by_package: dict[str, Cause] = {}
    for cause in found:
        first_by_package.setdefault(cause.package.name, cause)
    return list(first_by_package.values())[:_MAX_ADVISED]


def _general_advice(packages: Sequence[Package], age: Age) -> str:
    """Return what is newer than a dated project whose failures point to no package."""
    signs, remedies = [], []
    if age.listed_python:
        signs.append(f"lists Python only up to {age.listed_python}")
        remedies.append("try that Python with --python")
    if age.unchanged_since:
        signs.append(f"was last changed on {age.unchanged_since}")
        remedies.append(f"install the packages of that time with {bounds.as_of(age)}")
    return (
        f"The failing code runs on {some_of([each.label for each in packages], len(packages))}. "
        f"The project {' and '.join(signs)}; {', or '.join(remedies)}."
    )


def _migration_patch(state: RunState) -> Patch:
    children = state.nodes[ROOT].children if ROOT in state.nodes else ()
    patches = (node.patch for node in children if node.proposed.proposer == UpgradeProposer.name)
    return next(patches, Patch())
