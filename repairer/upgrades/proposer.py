"""Proposes a migration as one patch, and keeps other cheap proposers from dodging it."""

from collections.abc import Callable, Iterable, Iterator

from repairer.patch.patch import Files, PatchedFiles
from repairer.propose.protocol import Batch, Proposal, ProposalRequest, Proposer, ProposerTraits
from repairer.stops import Stop, StopReason
from repairer.text import count, some_of
from repairer.upgrades.faults import find_faults
from repairer.upgrades.migration import Migration, Migrator, Place
from repairer.upgrades.replacements import Replacement
from repairer_sandboxes.messages import TestId, TestReport

_TESTS_NEED_OPTION = "Uses inside tests change only with --update-tests"


class UpgradeProposer:
    """Replaces the retired names that a node's failures are about.

    Its patch has no template rule, so it is not minimised: it also changes code that no test runs.
    """

    name = "upgrade"
    traits = ProposerTraits(costly=False, screened=False, reads_feedback=False)

    def __init__(self, migrator: Migrator, is_test_code: Callable[[str], bool]) -> None:
        self._migrator = migrator
        self._is_test_code = is_test_code
        self._replaced_at: set[int] = set()

    def propose(self, request: ProposalRequest) -> Batch:
        node = request.node
        evidence = request.examine(node).evidence
        failures = [TestReport(TestId(t.id), "failed", failure=t.failure) for t in evidence.failing]
        migration = self._migrator.migrate(node.patch, failures)
        self._require_current_tests(migration, evidence.files.original)
        if migration.patch == node.patch:
            return Batch(exhausted=True)
        if not any(each.basis.is_guess for each in migration.places):
            self._replaced_at.add(node.id)
        return Batch((self.proposal(migration),), exhausted=True)

    def has_replacement_at(self, node: int) -> bool:
        """Return whether it has given this node a child that involves no guess."""
        return node in self._replaced_at

    def proposal(self, migration: Migration) -> Proposal:
        made = migration.places
        changes = [f"{each.fault.label} → {each.label}" for each in made]
        sentences = [
            f"{each.fault.label} becomes {each.label}, {each.basis}, at {_listed(places)}."
            for each, places in made.items()
        ]
        guesses = tuple(
            f"{each.label} is a guess at what replaces {each.fault.label}; check the package's "
            "release notes."
            for each in made
            if each.basis.is_guess
        )
        first = min((place for places in made.values() for place in places), default=None)
        return Proposal(
            migration.patch,
            some_of(changes) or "remove the unused import of a retired module",
            location=_listed([first]) if first else "",
            warnings=guesses,
            explanation=" ".join(sentences),
            caveat=" ".join(self._caveats(migration)),
        )

    def _caveats(self, migration: Migration) -> Iterator[str]:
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
        in_tests = {fault for fault in faults if self._is_test_code(fault.path)}
        blocked: dict[Replacement, set[Place]] = {
            each: {place for place in places if self._is_test_code(place[0])}
            for each, places in migration.protected.items()
            if each.fault in in_tests and not each.basis.is_guess
        }
        if places := set[Place]().union(*blocked.values()):
            changes = some_of([f"{each.fault.label} is now {each.label}" for each in blocked])
            raise Stop(
                StopReason.TEST_OUTDATED,
                f"The tests use {count(len(blocked), 'retired name')} at {_listed(places)}: "
                f"{changes}. {_TESTS_NEED_OPTION}.",
            )


class WithoutDodges:
    """Wraps a proposer of blind edits, which can make an error go away without replacing anything.

    It is not asked about a node whose fault has a known replacement, and builds on that instead.
    """

    def __init__(self, proposer: Proposer, upgrades: UpgradeProposer) -> None:
        self.name = proposer.name
        self.traits = proposer.traits
        self._proposer = proposer
        self._upgrades = upgrades

    def propose(self, request: ProposalRequest) -> Batch:
        if self._upgrades.has_replacement_at(request.node.id):
            return Batch(exhausted=True)
        return self._proposer.propose(request)


def _listed(places: Iterable[Place]) -> str:
    return some_of([f"{path}:{line}" for path, line in sorted(places)], 5)
