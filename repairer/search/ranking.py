"""Ranks the plausible patches, and finds the warnings that lower confidence in the best."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product

from repairer.patch.patch import Patch, changed_tokens
from repairer.record.state import Node
from repairer.text import one_line, some_of
from repairer.verification.overfitting import Difference, OverfittingReport, disagreement
from repairer.verification.protocol import Verifier
from repairer_sandboxes.cancel import Cancel

_MAX_CHECKED = 8  # Patches that are checked for overfitting. Each costs a traced run of tests.

# Each kind of evidence multiplies a patch's plausibility score by its factor.
_HAS_WARNINGS = 0.4
_DEAD_CODE = 0.4
_UNUSED_NAMES = 0.6
_CHANGED_RESULTS = 0.6
_NEW_EXCEPTION = 0.6
_UNDO = 0.6
_ALL_INPUTS_CHANGED = 0.2  # The share that is lost if every differential test differs.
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
    warnings: tuple[str, ...]  # Each makes the confidence low.
    notes: tuple[str, ...] = ()  # These are shown too, but leave the confidence high.
    worth_searching_longer: bool = False  # A longer search may well find a better one.


@dataclass(frozen=True)
class _Assessment:
    """A plausible patch, with the evidence for and against it."""

    node: Node
    overfitting: OverfittingReport
    undo_warnings: tuple[str, ...]
    is_tiny: bool  # A revert this small corrects a typo, and discards no work.
    is_revert: bool  # It only reverts the breaking change, so it is known to have worked.

    @property
    def plausibility(self) -> float:
        """A score in [0, 1] for how likely the patch is to be right."""
        if self.is_revert:
            return _REVERT_PLAUSIBILITY
        evidence = (
            (self.overfitting.dead_lines, _DEAD_CODE),
            (self.overfitting.unused_names, _UNUSED_NAMES),
            (self.overfitting.changed_results, _CHANGED_RESULTS),
            (self.overfitting.new_exceptions, _NEW_EXCEPTION),
            (self.undo_warnings and not self.is_tiny, _UNDO),
        )
        plausibility = _initial_plausibility(self.node) * (
            1 - _ALL_INPUTS_CHANGED * self.overfitting.changed_probe_share
        )
        for found, factor in evidence:
            if found:
                plausibility *= factor
        return plausibility


def select(plausible: Sequence[Node], verifier: Verifier, cancel: Cancel) -> Selection:
    """Choose the best of the plausible patches."""
    best, *alternatives = _ranked(_assess(plausible, verifier, cancel))
    warnings = list(_warnings(best))
    notes: list[str] = []
    # Edits are tried in order of their prior, so a later one is likely to win only if this one has
    # warnings. A low prior alone, or being a revert, is no reason to search longer.
    worth_searching_longer = bool(warnings or best.node.warnings) and not best.undo_warnings

    if not best.undo_warnings:
        warnings += _partial_undo_warnings(best.node, verifier)
    differing = _first_to_differ(best, alternatives)
    likely = _LIKELY_AMONG_ALTERNATIVES if differing else _LIKELY_ALONE
    if _weakest_prior(best.node) < likely and not best.node.warnings:
        warnings.append(_UNLIKELY)
    if differing:
        other, difference = differing
        if _is_close(other, best):
            warnings.append(_missing_test(other.node, difference))
        else:
            notes.append(_missing_test(other.node, difference))
    if not warnings and (elsewhere := _close_alternative_elsewhere(best, alternatives)):
        # The tests do not even show where the fault is.
        place = f"#{elsewhere.id}, {elsewhere.proposed.location}"
        warnings.append(f"A patch at another place passes too ({place}).")

    reason = f"plausibility {best.plausibility:.2f}, the highest of {len(plausible)} that passed"
    return Selection(best.node, reason, tuple(warnings), tuple(notes), worth_searching_longer)


def _assess(plausible: Sequence[Node], verifier: Verifier, cancel: Cancel) -> list[_Assessment]:
    """Run the overfitting checks on the smallest revert and the likeliest other patches."""
    reverts = [node for node in plausible if verifier.reverts_breaking_change(node.patch)]
    nodes = [node for node in plausible if node not in reverts]
    nodes.sort(key=_initial_plausibility, reverse=True)
    if reverts:
        nodes.insert(0, min(reverts, key=lambda node: node.patch.size))
    nodes = nodes[:_MAX_CHECKED]
    reports = verifier.check_overfitting([node.patch for node in nodes], cancel)
    return [
        _Assessment(
            node,
            report,
            undo_warnings(node.patch, verifier),
            _is_tiny(node, verifier),
            is_revert=node in reverts,
        )
        for node, report in zip(nodes, reports, strict=True)
    ]


def _ranked(assessments: list[_Assessment]) -> list[_Assessment]:
    """Order by plausibility, except that an edit which does a revert's job beats the revert."""
    ranked = sorted(assessments, key=lambda assessment: assessment.plausibility, reverse=True)
    revert = ranked[0]
    if revert.is_revert and not revert.is_tiny:
        for other in ranked[1:]:
            if _keeps_the_change(other, revert):
                return [other, *(assessment for assessment in ranked if assessment is not other)]
    return ranked


def _keeps_the_change(other: _Assessment, revert: _Assessment) -> bool:
    """Return whether a likely edit behaves like the revert, and keeps code that it would delete."""
    ours = other.overfitting.behaviour
    theirs = revert.overfitting.behaviour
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
    """Return the lowest prior among the patch's template edits, or 1 if it has none."""
    return min((step.proposed.prior for step in node.steps() if step.is_rule_based), default=1)


def undo_warnings(patch: Patch, verifier: Verifier) -> tuple[str, ...]:
    """Return a warning if the patch does nothing but revert recent changes."""
    undone = " and ".join(verifier.undone_changes(patch))
    warning = f"It only reverses {undone}; if that change was meant, the test is out of date."
    return (warning,) if undone else ()


def _partial_undo_warnings(node: Node, verifier: Verifier) -> list[str]:
    """Return a warning if the patch is a revert of the breaking change with further edits."""
    first = node.steps()[0]
    if first is node or not verifier.reverts_breaking_change(first.patch):
        return []
    undone = " and ".join(verifier.undone_changes(first.patch))
    return [f"Part of it reverses {undone}; check whether that change was meant."]


def _is_tiny(node: Node, verifier: Verifier) -> bool:
    return node.patch.size == 1 and changed_tokens(node.patch, verifier.snapshot) <= _TINY_TOKENS


def _is_close(other: _Assessment, best: _Assessment) -> bool:
    return other.plausibility >= _CLOSE_SHARE * best.plausibility


def _first_to_differ(
    best: _Assessment, alternatives: Sequence[_Assessment]
) -> tuple[_Assessment, Difference] | None:
    """Return the first alternative that behaves differently, with an input that shows it."""
    for other in alternatives:
        if difference := disagreement(best.overfitting.behaviour, other.overfitting.behaviour):
            return other, difference
    return None


def _close_alternative_elsewhere(
    best: _Assessment, alternatives: Sequence[_Assessment]
) -> Node | None:
    for other in alternatives:
        if _is_close(other, best) and not _overlap(best.node.patch, other.node.patch):
            return other.node
    return None


def _overlap(one: Patch, other: Patch) -> bool:
    """Return whether the two patches edit nearby lines."""
    return any(
        abs(mine.start - theirs.start) <= _NEARBY_LINES
        for a, b in product(one.changes, other.changes)
        if a.path == b.path
        for mine, theirs in product(a.hunks, b.hunks)
    )


def _missing_test(other: Node, difference: Difference) -> str:
    """Describe the test that would tell the best patch from another."""
    return (
        f"Another patch passes too (#{other.id}, {one_line(other.proposed.summary, 60)}). "
        f"A test of {one_line(difference.call, 160)} would tell them apart: with this patch it "
        f"{one_line(difference.first)}, with that one it {one_line(difference.second)}."
    )


def _initial_plausibility(node: Node) -> float:
    """Return the score before the overfitting checks. Each template edit in it must be right."""
    plausibility = _HAS_WARNINGS if node.warnings else 1.0
    if node.is_rule_based:
        for step in node.steps():
            if step.is_rule_based:
                plausibility *= step.proposed.prior
    return plausibility * _EXTRA_LINE ** max(node.patch.size - 1, 0)


def _warnings(assessment: _Assessment) -> Iterator[str]:
    """Yield a warning for each sign that the patch only fits the tests."""
    overfitting = assessment.overfitting
    node = assessment.node
    yield from assessment.undo_warnings
    if overfitting.dead_lines:
        lines = some_of(overfitting.dead_lines)
        yield f"With it the tests no longer reach {lines}, which may now be dead code."
    if overfitting.unused_names:
        names = some_of([f"`{name}`" for name in overfitting.unused_names])
        yield f"With it nothing uses {names} any more."
    if overfitting.changed_results:
        found = overfitting.changed_results[0]
        yield (
            f"It changes a result that a passing test does not check: {one_line(found.call, 160)} "
            f"gave {one_line(found.first)} and now gives {one_line(found.second)}."
        )
    # A model reasons about which inputs are valid; a template does not.
    if overfitting.new_exceptions and node.is_rule_based:
        found = overfitting.new_exceptions[0]
        yield f"With it {one_line(found.call, 160)} {found.second}, where it had a result before."
