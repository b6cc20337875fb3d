"""Proposes a migration as one patch, and keeps other cheap proposers from dodging it."""

from collections.abc import Callable, Iterable, Iterator

from repairer.patch.patch import Files, PatchedFiles
from repairer.propose.protocol import Batch, Proposal, ProposalRequest, Proposer, ProposerTraits
from repairer.stops import Stop, StopReason
from repairer.text import count, some_of
from repairer.upgrades.constructs import Place
from repairer.upgrades.faults import find_faults
from repairer.upgrades.migration import Migration, Migrator
from repairer.upgrades.names import is_within
from repairer.upgrades.replacements import Replacement
from repairer.verification.ids import file_part
from repairer_sandboxes.messages import TestId, TestReport

_TESTS_NEED_OPTION = "Uses inside tests change only with --update-tests"


class UpgradeProposer:
    """Replaces the retired names that a node's failures are about.

    Its patch has no template rule, so it is not minimised: it also changes code that no test runs.
    """

    name = "upgrade"
    traits = ProposerTraits(costly=False, screened=False, reads_feedback=False)

    def __init__(
        self, migrator: Migrator, is_test_code: Callable[[str], bool], updates_tests: bool
    ) -> None:
        self._migrator = migrator
        self._is_test_code = is_test_code
        self._updates_tests = updates_tests  # Then what could change in the tests has changed.
        self._upgraded_at: set[int] = set()

    def propose(self, request: ProposalRequest) -> Batch:
        node = request.node
        evidence = request.examine(node).evidence
        failures = [TestReport(TestId(t.id), "failed", failure=t.failure) for t in evidence.failing]
        migration = self._migrator.migrate(node.patch, failures)
        if not self._updates_tests:
            self._require_current_tests(migration, evidence.files.original)
        is_certain = migration.places and not any(each.basis.is_guess for each in migration.places)
        if is_certain or self._migrator.fails_on_upgrade(node.patch, failures):
            self._upgraded_at.add(node.id)
        if migration.patch == node.patch:
            return Batch(exhausted=True)
        return Batch((self.proposal(migration),), exhausted=True)

    def found_upgrade_at(self, node: int) -> bool:
        """Return whether this node fails on something that is known to be retired."""
        return node in self._upgraded_at

    def proposal(self, migration: Migration) -> Proposal:
        made = migration.places
        changes = [f"{each.fault.label} → {each.label}" for each in made]
        sentences = [
            f"At {_listed(places)}, {each.fault.label} becomes {each.label}, {each.basis}."
            for each, places in made.items()
        ]
        warnings = tuple(self._warnings(migration))
        first = min((place for places in made.values() for place in places), default=None)
        return Proposal(
            migration.patch,
            some_of(changes) or "remove the unused import of a retired module",
            location=_listed([first]) if first else "",
            warnings=warnings,
            explanation=" ".join(sentences),
            support="" if warnings else _support(made),
            caveat=" ".join(self._caveats(migration)),
        )

    def _warnings(self, migration: Migration) -> Iterator[str]:
        """Yield what may make the patch wrong. Unlike a caveat, each lowers the confidence."""
        for each in migration.places:
            if each.basis.is_guess:
                yield (
                    f"That {each.label} replaces {each.fault.label} is a guess; check the "
                    "package's release notes."
                )
            if places := self._migrator.unadapted(migration, each):
                yield f"Check {_listed(places)}, which may expect the result of {each.fault.label}."

    def _caveats(self, migration: Migration) -> Iterator[str]:
        if needed := self._migrator.new_dependencies(migration):
            yield f"Add {some_of(needed)} to the project's dependencies."
        fixed = (places for each, places in migration.places.items() if each.version)
        if in_models := {place for places in fixed for place in places if "models" in place[0]}:
            yield f"The change at {_listed(in_models)} may need a database migration."
        for each, places in migration.protected.items():
            if in_tests := {place for place in places if self._is_test_code(place[0])}:
                yield f"{each.fault.label} stays at {_listed(in_tests)}. {_TESTS_NEED_OPTION}."
            if others := places - in_tests:
                yield f"{each.fault.label} stays at {_listed(others)}, which is protected."
        for each, places in migration.left.items():
            if places:
                yield f"Check {_listed(places)}, which may also use {each.fault.label}."

    def _require_current_tests(self, migration: Migration, files: Files) -> None:
        """Raise Stop if a test fails on its own use of a name that is known to be retired."""
        faults = find_faults(migration.failures, PatchedFiles(files, migration.patch)).values()
        in_tests = {each.through or each.name for each in faults if self._is_test_code(each.path)}
        failing_files = {file_part(each.id) for each in migration.failures}
        blocked: dict[Replacement, set[Place]] = {
            each: {place for place in places if self._is_test_code(place[0])}
            for each, places in migration.protected.items()
            if self._migrator.is_dated or not each.basis.is_guess
            if any(is_within(each.fault.name, name) for name in in_tests)
            # The test may mock the old object, or expect its exception.
            or (each in migration.places and any(path in failing_files for path, _ in places))
        }
        if places := set[Place]().union(*blocked.values()):
            changes = some_of([f"{each.fault.label} → {each.label}" for each in blocked])
            raise Stop(
                StopReason.TEST_OUTDATED,
                f"The tests use {count(len(blocked), 'retired name')} at {_listed(places)}: "
                f"{changes}. {_TESTS_NEED_OPTION}.",
            )


class WithoutDodges:
    """Wraps a proposer of blind edits, which can make an error go away without replacing anything.

    It is not asked about a node that fails on a retired name, and builds on the replacement.
    """

    def __init__(self, proposer: Proposer, upgrades: UpgradeProposer) -> None:
        self.name = proposer.name
        self.traits = proposer.traits
        self._proposer = proposer
        self._upgrades = upgrades

    def propose(self, request: ProposalRequest) -> Batch:
        if self._upgrades.found_upgrade_at(request.node.id):
            return Batch(exhausted=True)
        return self._proposer.propose(request)


def _support(made: Iterable[Replacement]) -> str:
    named = [f"{each.fault.label} → {each.label} ({each.basis})" for each in made]
    return f"No replacement is a guess: {some_of(named)}." if named else ""


def _listed(places: Iterable[Place]) -> str:
    return some_of([f"{path}:{line}" for path, line in sorted(places)], 5)
