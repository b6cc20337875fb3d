"""Choosing among patches that all pass, and saying how sure the choice is."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, product

from repairer.patch.patch import Patch, changed_tokens
from repairer.record.state import Node
from repairer.text import one_line, some_of
from repairer.verification.overfitting import Difference, OverfittingReport, disagreement
from repairer.verification.verifier import Verifier
from repairer_sandboxes.cancel import Cancel

_SCRUTINISED = 8  # Each costs a traced run of some tests.

# What each kind of evidence does to the belief that a patch is right.
_FLAGGED = 0.4
_DEAD_CODE = 0.4
_ORPHANS = 0.6
_CHANGED_RESULTS = 0.6
_ACCIDENT = 0.6
_UNDO = 0.6
_EVERY_PROBE_CHANGED = 0.2  # The share of the belief that is lost.
_FURTHER_LINE = 0.97
_RESTORING_BELIEF = 0.95

# Below these priors, edits more often just fit the tests than repair the code. Where patches
# that behave differently all pass, the tests say less, and the prior has to say more.
_LIKELY_AMONG_RIVALS = 0.6
_LIKELY_ALONE = 0.47
_CLOSE_RIVAL = 0.8  # A rival with this share of the winner's belief could as well be right.
_NEARBY_LINES = 3
_SLIGHT_TOKENS = 3  # An operator, a name, or a call with its brackets.

_UNLIKELY = "Edits of this kind often fit the tests without being the real fix; read it closely."


@dataclass(frozen=True)
class Selection:
    node: Node
    reason: str
    warnings: tuple[str, ...]  # Each makes the confidence low.
    notes: tuple[str, ...] = ()  # Worth knowing, but no doubt.
    weak: bool = False  # A longer search may well find a better one.


@dataclass(frozen=True)
class _Contender:
    node: Node
    overfitting: OverfittingReport
    undo: tuple[str, ...]
    slight: bool  # To undo so little is to mend a slip, and throws no work away.
    restores: bool  # It only reverts the breaking change, so its behaviour is known to have worked.

    @property
    def belief(self) -> float:
        if self.restores:
            return _RESTORING_BELIEF
        evidence = (
            (self.overfitting.dead_lines, _DEAD_CODE),
            (self.overfitting.unused_names, _ORPHANS),
            (self.overfitting.changed_results, _CHANGED_RESULTS),
            (self.overfitting.new_exceptions, _ACCIDENT),
            (self.undo and not self.slight, _UNDO),
        )
        belief = _first_belief(self.node) * (1 - _EVERY_PROBE_CHANGED * self.overfitting.breadth)
        for found, factor in evidence:
            belief *= factor if found else 1
        return belief


def select(passing: Sequence[Node], verifier: Verifier, cancel: Cancel) -> Selection:
    restoring = [node for node in passing if verifier.reverts_breaking_change(node.patch)]
    smallest_reverts = sorted(restoring, key=lambda node: node.patch.size)[:1]
    others = sorted((n for n in passing if n not in restoring), key=_first_belief, reverse=True)
    shortlist = [*smallest_reverts, *others][:_SCRUTINISED]
    scrutinies = verifier.check_overfitting([node.patch for node in shortlist], cancel)
    contenders = [
        _Contender(
            node,
            overfitting,
            undo_warnings(node.patch, verifier),
            _is_slight(node, verifier),
            restores=node in restoring,
        )
        for node, overfitting in zip(shortlist, scrutinies, strict=True)
    ]
    winner, *rivals = _ranked(contenders)
    rival, difference = _first_to_differ(winner, rivals)
    warnings = list(_warnings(winner))
    notes: list[str] = []
    # Later edits have lower priors still, so they can beat only one with evidence against it.
    weak = bool(warnings or winner.node.warnings) and not winner.undo
    likely = _LIKELY_AMONG_RIVALS if difference else _LIKELY_ALONE
    if _weakest_prior(winner.node) < likely and not winner.node.warnings:
        warnings.append(_UNLIKELY)
    if difference:
        close = rival.belief >= _CLOSE_RIVAL * winner.belief
        (warnings if close else notes).append(_missing_test(rival.node, difference))
    if not warnings:
        warnings += islice(_close_rivals_elsewhere(winner, rivals), 1)
    reason = f"belief {winner.belief:.2f}, the highest of {len(passing)} that passed"
    return Selection(winner.node, reason, tuple(warnings), tuple(notes), weak)


def _ranked(contenders: list[_Contender]) -> list[_Contender]:
    """Order by belief, except that an edit which does a revert's job beats the revert."""
    ranked = sorted(contenders, key=lambda contender: contender.belief, reverse=True)
    revert = ranked[0]
    if revert.restores and not revert.slight:
        for other in ranked[1:]:
            if _keeps_the_change(other, revert):
                return [other, *(contender for contender in ranked if contender is not other)]
    return ranked


def _keeps_the_change(other: _Contender, revert: _Contender) -> bool:
    """Whether a patch is a likely edit of code that the revert would delete, and acts the same."""
    ours, theirs = other.overfitting.behaviour, revert.overfitting.behaviour
    hunks = [hunk for change in revert.node.patch.changes for hunk in change.hunks]
    compared = ours.probes.keys() & theirs.probes.keys()
    return (
        bool(compared)
        and disagreement(ours, theirs) is None
        and sum(hunk.removed for hunk in hunks) >= sum(hunk.added for hunk in hunks)
        and _overlap(other.node.patch, revert.node.patch)
        and _weakest_prior(other.node) >= _LIKELY_ALONE
        and not (other.node.warnings or any(_warnings(other)))
    )


def _weakest_prior(node: Node) -> float:
    """Of the blind edits that it is made of; 1 if there is none."""
    return min((step.proposed.prior for step in node.steps() if step.proposed.rule), default=1)


def undo_warnings(patch: Patch, verifier: Verifier) -> tuple[str, ...]:
    undone = " and ".join(verifier.undone_changes(patch))
    warning = f"It only reverses {undone}; if that change was meant, the test is out of date."
    return (warning,) if undone else ()


def _is_slight(node: Node, verifier: Verifier) -> bool:
    return node.patch.size == 1 and changed_tokens(node.patch, verifier.snapshot) <= _SLIGHT_TOKENS


def _first_to_differ(
    winner: _Contender, rivals: Sequence[_Contender]
) -> tuple[_Contender, Difference | None]:
    for rival in rivals:
        if difference := disagreement(winner.overfitting.behaviour, rival.overfitting.behaviour):
            return rival, difference
    return winner, None


def _close_rivals_elsewhere(winner: _Contender, rivals: Sequence[_Contender]) -> Iterator[str]:
    """Then the tests do not even show where the fault is, whatever the probes find."""
    for rival in rivals:
        proposed = rival.node.proposed
        close = rival.belief >= _CLOSE_RIVAL * winner.belief
        if close and not _overlap(winner.node.patch, rival.node.patch):
            yield f"A patch at another place passes too (#{proposed.node}, {proposed.location})."


def _overlap(one: Patch, other: Patch) -> bool:
    return any(
        abs(mine.start - theirs.start) <= _NEARBY_LINES
        for a, b in product(one.changes, other.changes)
        if a.path == b.path
        for mine, theirs in product(a.hunks, b.hunks)
    )


def _missing_test(rival: Node, difference: Difference) -> str:
    return (
        f"Another patch passes too (#{rival.id}, {one_line(rival.proposed.summary, 60)}). "
        f"A test of {one_line(difference.call, 160)} would tell them apart: with this patch it "
        f"{one_line(difference.before)}, with that one it {one_line(difference.after)}."
    )


def _first_belief(node: Node) -> float:
    """Before any scrutiny. Edits that were composed must each be right."""
    belief = _FLAGGED if node.warnings else 1.0
    if node.proposed.rule:
        for step in node.steps():
            belief *= step.proposed.prior if step.proposed.rule else 1
    return belief * _FURTHER_LINE ** max(node.patch.size - 1, 0)


def _warnings(contender: _Contender) -> Iterator[str]:
    overfitting, node = contender.overfitting, contender.node
    yield from contender.undo
    if overfitting.dead_lines:
        lines = some_of(overfitting.dead_lines)
        yield f"With it the tests no longer reach {lines}, which may now be dead code."
    if overfitting.unused_names:
        names = some_of([f"`{name}`" for name in overfitting.unused_names])
        yield f"With it nothing uses {names} any more."
    for found in overfitting.changed_results[:1]:
        yield (
            f"It changes a result that a passing test does not check: {one_line(found.call, 160)} "
            f"gave {one_line(found.before)} and now gives {one_line(found.after)}."
        )
    # A model reasons about which inputs are valid; a template does not.
    for found in overfitting.new_exceptions[:1] if node.proposed.rule else ():
        yield f"With it {one_line(found.call, 160)} {found.after}, where it had a result before."
