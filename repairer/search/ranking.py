"""Ranks the plausible patches by their evidence, and adds what comparing them shows."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product

from msgspec.structs import replace

from repairer.patch.patch import Patch, changed_tokens
from repairer.record.evidence import Effect, Evidence, EvidenceKind, Question
from repairer.record.state import Node
from repairer.search.question import behave_alike, find_question
from repairer.search.tree import Tree
from repairer.text import one_line
from repairer.verification.protocol import Verifier
from repairer_sandboxes.cancel import Cancel
from repairer_sandboxes.messages import Behaviour

_MAX_ASSESSED = 8  # Each costs a traced run of tests, and its mutants.

# Each kind of evidence multiplies a patch's plausibility score by its factor.
_HAS_WARNINGS = 0.4
_OBJECTION = 0.6
_FACTOR_BY_KIND = {EvidenceKind.DEAD_CODE: 0.4, EvidenceKind.TEST_LITERAL: 0.4}
_UNDO = 0.6
_ALL_INPUTS_CHANGED = 0.2  # The share that is lost if every probe's outcome changes.
_EXTRA_LINE = 0.97
_REVERT_PLAUSIBILITY = 0.95  # The whole score of a revert of the breaking change.

# A rule-based edit gets a warning if its prior is below the threshold, as it then more often fits
# the tests than fixes the bug. The threshold is higher when a patch that behaves differently passes
# too, because that shows that the tests are too weak to identify the fix.
_LIKELY_AMONG_ALTERNATIVES = 0.6
_LIKELY_ALONE = 0.47
_CLOSE_SHARE = 0.8  # An alternative with this share of the best score could as well be right.
_NEARBY_LINES = 3
_TINY_TOKENS = 3  # An operator, a name, or a call with its brackets.

_UNLIKELY = "Edits of this kind often fit the tests without being the real fix; read it closely."


@dataclass(frozen=True)
class Selection:
    """The best plausible patch, and what the user should know about it."""

    node: Node
    reason: str
    evidence: tuple[Evidence, ...]  # From the history and the other patches. The node has the rest.
    question: Question | None = None
    worth_searching_longer: bool = False  # A longer search may well find a better one.


@dataclass(frozen=True)
class _Contender:
    """An assessed patch, with its relation to the history."""

    node: Node
    behaviour: Behaviour
    undo_evidence: tuple[Evidence, ...]
    is_tiny: bool  # A revert this small corrects a typo, and discards no work.
    is_revert: bool  # It only reverts the breaking change, so it is known to have worked.

    @property
    def score(self) -> float:
        if self.is_revert:
            return _REVERT_PLAUSIBILITY
        return plausibility(self.node) * (_UNDO if self.undo_evidence and not self.is_tiny else 1)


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


def select(plausible: Sequence[Node], tree: Tree, verifier: Verifier, cancel: Cancel) -> Selection:
    """Assess the likeliest of the plausible patches, and choose the best."""
    ranked = _ranked(_contenders(plausible, tree, verifier, cancel))
    best, *alternatives = ranked
    # Edits are tried in order of their prior, so a later one is likely to win only if there is
    # evidence against this one. A low prior alone, or being a revert, is no reason to go on.
    is_doubted = bool(best.node.objections or best.node.warnings)
    question = find_question({each.node: each.behaviour for each in ranked}, verifier.snapshot)
    differing = [
        each for each in alternatives if behave_alike(best.behaviour, each.behaviour) is False
    ]

    evidence = list(best.undo_evidence or _partial_undo_evidence(best.node, verifier))
    likely = _LIKELY_AMONG_ALTERNATIVES if differing else _LIKELY_ALONE
    if _weakest_prior(best.node) < likely and not best.node.warnings:
        evidence.append(EvidenceKind.UNLIKELY_EDIT.evidence(_UNLIKELY))
    close = [each for each in alternatives if each.score >= _CLOSE_SHARE * best.score]
    rivals = [
        c.node for c in close if c in differing or not _overlap(best.node.patch, c.node.patch)
    ]
    evidence += _alternative_evidence(rivals, question, tree.state.nodes)

    reason = f"plausibility {best.score:.2f}, the highest of {len(plausible)} that passed"
    return Selection(
        best.node, reason, tuple(evidence), question, is_doubted and not best.undo_evidence
    )


def _contenders(
    plausible: Sequence[Node], tree: Tree, verifier: Verifier, cancel: Cancel
) -> list[_Contender]:
    """Assess the smallest revert and the likeliest other patches."""
    reverts = [node for node in plausible if verifier.reverts_breaking_change(node.patch)]
    nodes = [node for node in plausible if node not in reverts]
    nodes.sort(key=plausibility, reverse=True)
    if reverts:
        nodes.insert(0, min(reverts, key=lambda node: node.patch.size))
    return [
        _Contender(
            node,
            tree.assess(node, cancel).behaviour,
            undo_evidence(node.patch, verifier),
            _is_tiny(node, verifier),
            is_revert=node in reverts,
        )
        for node in nodes[:_MAX_ASSESSED]
    ]


def _ranked(contenders: list[_Contender]) -> list[_Contender]:
    """Order by score, except that an edit which does a revert's job beats the revert."""
    ranked = sorted(contenders, key=lambda contender: contender.score, reverse=True)
    revert = ranked[0]
    if revert.is_revert and not revert.is_tiny:
        for other in ranked[1:]:
            if _keeps_the_change(other, revert):
                return [other, *(contender for contender in ranked if contender is not other)]
    return ranked


def _keeps_the_change(other: _Contender, revert: _Contender) -> bool:
    """Return whether a likely edit behaves like the revert, and keeps code that it would delete."""
    hunks = [hunk for change in revert.node.patch.changes for hunk in change.hunks]
    return (
        behave_alike(other.behaviour, revert.behaviour) is True
        and sum(hunk.removed for hunk in hunks) >= sum(hunk.added for hunk in hunks)
        and _overlap(other.node.patch, revert.node.patch)
        and _weakest_prior(other.node) >= _LIKELY_ALONE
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
        place = f" at {rivals[0].proposed.location}" if rivals[0].proposed.location else ""
        text = f"Another patch{place} passes too, and is about as likely ({_name(rivals[0])})."
        yield EvidenceKind.ALTERNATIVE.evidence(text)


def _name(node: Node) -> str:
    return f"#{node.id}, {one_line(node.proposed.summary, 60)}"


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
