"""Ranks the plausible patches by their evidence, and adds what comparing them shows."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product

from msgspec.structs import replace

from repairer.patch.patch import Patch, changed_tokens
from repairer.record.evidence import Effect, Evidence, EvidenceKind, Question
from repairer.record.state import Node
from repairer.record.summaries import all_edits_of
from repairer.search.question import answer_evidence, behave_alike, find_question
from repairer.search.stopping import Estimate
from repairer.search.tree import Tree
from repairer.verification.protocol import Verifier
from repairer_sandboxes.cancel import Cancel
from repairer_sandboxes.messages import Behaviour

_MAX_ASSESSED = 8  # Each costs a traced run of tests, and its mutants.

# A patch with no learned probability has a score, which each kind of evidence multiplies.
_HAS_WARNINGS = 0.4
_OBJECTION = 0.6
_FACTOR_BY_KIND = {EvidenceKind.DEAD_CODE: 0.4, EvidenceKind.TEST_LITERAL: 0.4}
_UNDO = 0.6
_ALL_INPUTS_CHANGED = 0.2  # The share that is lost if every probe's outcome changes.
_EXTRA_LINE = 0.97
_REVERT_PLAUSIBILITY = 0.95  # The whole score of a revert of the breaking change.

_LIKELY = 0.7  # A template's patch with a lower probability never has high confidence.
_LIKELY_PRIOR = 0.47  # A template's edit with a lower prior never replaces a revert.
_CLOSE_SHARE = 0.8  # An alternative with this share of the best score could as well be right.
_NEARBY_LINES = 3
_TINY_TOKENS = 3  # An operator, a name, or a call with its brackets.


@dataclass(frozen=True)
class Selection:
    """The best plausible patch, and what the user should know about it."""

    node: Node
    reason: str
    evidence: tuple[Evidence, ...]  # From the history and the other patches. The node has the rest.
    question: Question | None = None
    worth_searching_longer: bool = False  # A longer search may well find a better one.
    probability: float | None = None
    is_confirmed: bool = False  # It does what the user's answer says.


@dataclass(frozen=True)
class _Contender:
    """An assessed patch, with its relation to the history."""

    node: Node
    behaviour: Behaviour
    undo_evidence: tuple[Evidence, ...]
    is_tiny: bool  # A revert this small corrects a typo, and discards no work.
    is_revert: bool  # It only reverts the breaking change, so it is known to have worked.
    probability: float | None  # The learned one, if it is a template's patch and no such revert.

    @property
    def score(self) -> float:
        if self.is_revert:
            return _REVERT_PLAUSIBILITY
        score = plausibility(self.node) if self.probability is None else self.probability
        return score * (_UNDO if self.undo_evidence and not self.is_tiny else 1)


def plausibility(node: Node) -> float:
    """Return a score in [0, 1] for how likely a passing patch is to be right.

    Before the node is assessed, this rests on its edits alone. Each template edit must be right.
    """
    score = _HAS_WARNINGS if node.warnings else 1.0
    if node.is_rule_based:
        for step in node.steps():
            if step.is_rule_based:
                score *= step.proposed.prior
    for objection in node.objections:
        score *= _FACTOR_BY_KIND.get(objection.kind, _OBJECTION)
    changed_share = node.measures.changed_probes / max(node.measures.probes, 1)
    score *= 1 - _ALL_INPUTS_CHANGED * changed_share
    return score * _EXTRA_LINE ** max(node.patch.size - 1, 0)


def select(
    plausible: Sequence[Node], tree: Tree, verifier: Verifier, cancel: Cancel, estimate: Estimate
) -> Selection:
    """Assess the likeliest of the plausible patches, and choose the best."""
    ranked = _ranked(_contenders(plausible, tree, verifier, cancel, estimate))
    best, *alternatives = ranked
    # Edits are tried in order of their prior, so a later one is likely to win only if there is
    # evidence against this one. A low prior alone, or being a revert, is no reason to go on.
    is_doubted = bool(best.node.objections or best.node.warnings)
    question = find_question({each.node: each.behaviour for each in ranked}, verifier.snapshot)
    differing = [
        each for each in alternatives if behave_alike(best.behaviour, each.behaviour) is False
    ]

    evidence = list(best.undo_evidence or _partial_undo_evidence(best.node, verifier))
    is_confirmed = any(
        item.effect is Effect.FOR for item in answer_evidence(best.node, tree, cancel)
    )
    if best.probability is not None and best.probability < _LIKELY and not is_confirmed:
        text = (
            f"Only about {best.probability:.0%} of such edits that pass are right; read it closely."
        )
        evidence.append(EvidenceKind.UNLIKELY_EDIT.evidence(text))
    close = [each for each in alternatives if each.score >= _CLOSE_SHARE * best.score]
    rivals = [
        c.node for c in close if c in differing or not _overlap(best.node.patch, c.node.patch)
    ]
    evidence += _alternative_evidence(rivals, question, tree.state.nodes)

    reason = f"plausibility {best.score:.2f}, the highest of {len(plausible)} that passed"
    search_longer = is_doubted and not best.undo_evidence
    return Selection(
        best.node, reason, tuple(evidence), question, search_longer, best.probability, is_confirmed
    )


def _contenders(
    plausible: Sequence[Node], tree: Tree, verifier: Verifier, cancel: Cancel, estimate: Estimate
) -> list[_Contender]:
    """Assess the smallest revert and the likeliest other patches."""
    reverts = [node for node in plausible if verifier.reverts_breaking_change(node.patch)]
    nodes = [node for node in plausible if node not in reverts]
    nodes.sort(key=lambda node: estimate(node) or plausibility(node), reverse=True)
    if reverts:
        nodes.insert(0, min(reverts, key=lambda node: node.patch.size))
    return [
        _Contender(
            node,
            tree.assess(node, cancel).behaviour,
            undo_evidence(node.patch, verifier),
            _is_tiny(node, verifier),
            is_revert=node in reverts,
            probability=None if node in reverts else estimate(node),
        )
        for node in nodes[:_MAX_ASSESSED]
    ]


def _ranked(contenders: list[_Contender]) -> list[_Contender]:
    """Order by score, except that an edit which does a revert's job beats the revert."""
    ranked = _usual_form_first(sorted(contenders, key=lambda each: each.score, reverse=True))
    revert = ranked[0]
    if revert.is_revert and not revert.is_tiny:
        for other in ranked[1:]:
            if _keeps_the_change(other, revert):
                return [other, *(contender for contender in ranked if contender is not other)]
    return ranked


def _usual_form_first(ranked: list[_Contender]) -> list[_Contender]:
    """Put the most usual of the best edit's forms first: `a >= b` before `a + 1 > b`.

    Edits that behave alike are right or wrong together, so it takes the best one's probability.
    """
    best = ranked[0]
    forms = [
        each
        for each in ranked
        if None not in (each.probability, best.probability)
        and len(each.node.objections) <= len(best.node.objections)
        and each.undo_evidence == best.undo_evidence
        and _overlap(each.node.patch, best.node.patch)
        and behave_alike(each.behaviour, best.behaviour)
    ]
    usual = max(forms, key=lambda each: plausibility(each.node), default=best)
    others = (each for each in ranked if each is not usual)
    return [dataclasses.replace(usual, probability=best.probability), *others]


def _keeps_the_change(other: _Contender, revert: _Contender) -> bool:
    """Return whether a likely edit behaves like the revert, and keeps code that it would delete."""
    hunks = [hunk for change in revert.node.patch.changes for hunk in change.hunks]
    return (
        behave_alike(other.behaviour, revert.behaviour) is True
        and sum(hunk.removed for hunk in hunks) >= sum(hunk.added for hunk in hunks)
        and _overlap(other.node.patch, revert.node.patch)
        and _weakest_prior(other.node) >= _LIKELY_PRIOR
        and not (other.node.warnings or other.node.objections or other.undo_evidence)
    )


def _weakest_prior(node: Node) -> float:
    """Return the lowest prior among the patch's template edits, or 1 if it has none."""
    return min((step.proposed.prior for step in node.steps() if step.is_rule_based), default=1)


def undo_evidence(patch: Patch, verifier: Verifier) -> tuple[Evidence, ...]:
    """Return evidence if the patch does nothing but revert recent changes."""
    undone = " and ".join(verifier.undone_changes(patch))
    text = f"It only reverses {undone}; if that change was meant, the test is out of date."
    return (EvidenceKind.REVERT.evidence(text),) if undone else ()


def _partial_undo_evidence(node: Node, verifier: Verifier) -> Iterator[Evidence]:
    """Yield evidence if the patch is a revert of the breaking change with further edits."""
    first = node.steps()[0]
    if first is not node and verifier.reverts_breaking_change(first.patch):
        undone = " and ".join(verifier.undone_changes(first.patch))
        text = f"Part of it reverses {undone}; check whether that change was meant."
        yield EvidenceKind.REVERT.evidence(text)


def _alternative_evidence(
    rivals: Sequence[Node], question: Question | None, nodes: Mapping[int, Node]
) -> Iterator[Evidence]:
    """Yield what other passing patches show. Only a rival, which is about as likely, counts."""
    other = None
    if question:
        ours, theirs, *_ = question.choices
        other = nodes[theirs.node]
        asked = EvidenceKind.ALTERNATIVE.evidence(
            f"What should `{question.call}` do? With this patch it {ours.outcome}; with another "
            f"that passes ({_name(other)}) it {theirs.outcome}."
        )
        yield asked if other in rivals else replace(asked, effect=Effect.NOTE)
    if rivals and other not in rivals:
        text = f"Another patch passes too, and is about as likely ({_name(rivals[0])})."
        yield EvidenceKind.ALTERNATIVE.evidence(text)


def _name(node: Node) -> str:
    return f"#{node.id}, {all_edits_of(node, 60)}"


def _is_tiny(node: Node, verifier: Verifier) -> bool:
    return node.patch.size == 1 and changed_tokens(node.patch, verifier.snapshot) <= _TINY_TOKENS


def _overlap(one: Patch, other: Patch) -> bool:
    """Return whether the two patches edit nearby lines."""
    return any(
        abs(mine.start - theirs.start) <= _NEARBY_LINES
        for a, b in product(one.changes, other.changes)
        if a.path == b.path
        for mine, theirs in product(a.hunks, b.hunks)
    )
