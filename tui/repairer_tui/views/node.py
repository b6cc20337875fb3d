"""The views that explain the selected node: its validation result, and why it exists."""

from collections.abc import Iterator, Sequence

from repairer.record.events import Critique, StageResult, ValidationResult, describe_prune_rule
from repairer.record.state import Expansion, Node, RunState
from repairer.report.progress import breaking_change
from repairer.text import count
from repairer_tui.text import (
    APPEARANCE_BY_STATUS,
    Line,
    bullet,
    duration,
    evidence_line,
    field,
    heading,
    line,
    node_name,
    quotation,
    styled,
)
from repairer_tui.views import View, ViewContext


def _validation_lines(context: ViewContext) -> Iterator[Line]:
    node = context.node
    if node.parent is None:
        yield from baseline_lines(context.state)
        return
    appearance = APPEARANCE_BY_STATUS[node.status]
    rule = (f"  pruned: {describe_prune_rule(node.pruned_by)}" if node.pruned_by else "", "muted")
    yield bullet(
        appearance.glyph,
        appearance.style,
        (node.status.title(), "bold"),
        f": {appearance.meaning}",
        rule,
    )
    for warning in dict.fromkeys(
        node.proposed.warnings + (node.validation.warnings if node.validation else ())
    ):
        yield bullet("!", "warn", (warning, "warn"))
    yield from map(evidence_line, node.evidence)
    if node.validation:
        yield from _validation(node.validation, len(context.state.targets))
    yield from _reviews(node)


def baseline_lines(state: RunState) -> Iterator[Line]:
    """Yield the root node's page, which shows the baseline since the root has no patch."""
    assert state.baseline
    baseline = state.baseline
    yield line(
        ("The code as it is: ", "bold"),
        (f"{len(state.targets):,} failing", "bad" if state.targets else ""),
        f", {baseline.passed:,} passing, {baseline.skipped:,} skipped",
        (f"  in {duration(baseline.seconds)}", "muted"),
    )
    if state.breakage:
        yield line(f"They began to fail with {breaking_change(state.breakage)}.")
    yield from (bullet("✕", "bad", target) for target in state.targets)
    yield from _critique(baseline.critique)
    yield from _tests("Flaky, so set aside", baseline.flaky, "~", "warn")
    others = tuple(test for test in state.set_aside if test not in baseline.flaky)
    yield from _tests("Set aside", others, "~", "warn")
    yield from _tests("Failing, but not targets", baseline.ignored, "✕", "muted")


def _validation(validation: ValidationResult, targets: int) -> Iterator[Line]:
    if score := validation.score:
        yield Line(
            styled(
                f"Fixes {score.fixed:,} of {count(targets, 'failing test')}",
                f", gets further in {score.progress:,}" if score.progress else "",
                (f", breaks {score.regressions:,}" if score.regressions else "", "bad"),
                f"; changes {count(score.size, 'line')}.",
            ),
            styled("   "),
        )
    if validation.inconclusive:
        yield bullet(
            "!",
            "warn",
            ("Some failing tests were not run, were cut short or ran out of order.", "muted"),
        )
    yield from _critique(validation.critique)
    yield from heading("Stages", _milliseconds(sum(result.ms for result in validation.stages)))
    yield from map(_stage, validation.stages)
    yield from _tests("Broken", validation.broken, "▼", "bad", score.regressions if score else 0)
    yield from _tests("Fixed", validation.fixed, "✓", "good", score.fixed if score else 0)


def _critique(critique: Critique | None) -> Iterator[Line]:
    if critique:
        yield from heading("Critique", f"from the {critique.source}")
        yield from quotation(critique.text)


def _stage(result: StageResult) -> Line:
    mark = (" ✓ ", "good") if result.passed else (" ✕ ", "bad")
    name = (f"{result.stage:<9}", "" if result.passed else "bad")
    gutter = styled(mark, name, (f"{_milliseconds(result.ms):>8}  ", "muted"))
    return Line(styled((" ".join(result.detail.split()), "muted")), gutter)


def _milliseconds(ms: float) -> str:
    if ms >= 1000:
        return f"{ms / 1000:,.1f} s"
    return f"{ms:.1f} ms" if ms < 10 else f"{ms:.0f} ms"


def _tests(title: str, ids: Sequence[str], mark: str, style: str, total: int = 0) -> Iterator[Line]:
    if ids:
        yield from heading(title, count(max(total, len(ids)), "test"))
        yield from (bullet(mark, style, test) for test in ids)
        if total > len(ids):
            yield bullet(" ", "", (f"and {total - len(ids):,} more", "muted"))


def _reviews(node: Node) -> Iterator[Line]:
    for review in node.reviews:
        score = "" if review.score is None else f", score {review.score:.2f}"
        yield from heading("Veto" if review.veto else "Review", f"from {review.critic}{score}")
        yield from quotation(review.text)


VALIDATION = View(
    "Validation",
    _validation_lines,
    lambda s: (s.node.status, s.node.pruned_by, s.node.validation, s.node.reviews),
)


def _why_lines(context: ViewContext) -> Iterator[Line]:
    node, state = context.node, context.state
    yield line(node_name(node))
    yield from _status(node, state)
    if node.parent:
        yield from _origin(node, node.parent, state)
    if node.expansions:
        yield from heading("Expanded", count(len(node.expansions), "time"))
        for expansion in node.expansions:
            yield from _expansion(expansion)


def _status(node: Node, state: RunState) -> Iterator[Line]:
    if node.selected_because:
        yield field("Selected", node.selected_because)
    if node.pruned_by:
        yield field("Pruned", describe_prune_rule(node.pruned_by))
    if (original := node.proposed.duplicate_of) is not None:
        yield field("Duplicate", f"gives the same code as #{original}, so it was not tested again")
    if node.id in state.live and not node.passing:
        yield field("Not pruned", "whether it is expanded depends on the proposer and strategy")
    if node.hint:
        yield field("Your hint", node.hint, ("  waits for the next expansion", "muted"))


def _origin(node: Node, parent: Node, state: RunState) -> Iterator[Line]:
    proposed = node.proposed
    yield from heading("Proposed", f"by {proposed.proposer} at {duration(proposed.at)}")
    yield field("Parent", node_name(parent))
    if proposed.expansion is not None:
        started = state.expansions[proposed.expansion].started
        yield field("Because", started.reason)
        if started.hint:
            yield field("Hint", started.hint)
    details = {
        "Signal": proposed.signal and f"the parent's critique from the {proposed.signal}",
        "Rule": proposed.rule,
        "Location": proposed.location,
        "Prior": f"{proposed.prior:.2g}" if proposed.prior else "",
    }
    yield from (field(name, value) for name, value in details.items() if value)


def _expansion(expansion: Expansion) -> Iterator[Line]:
    started, ended = expansion.started, expansion.ended
    outcome = [count(len(expansion.children), "candidate")]
    if ended is None:
        outcome.append("not finished")
    else:
        if ended.duplicates:
            outcome.append(count(ended.duplicates, "duplicate"))
        if ended.exhausted:
            outcome.append("no more to try")
    when = f"{duration(started.at):>6}"
    yield bullet(when, "muted", (started.proposer, "bold"), f": {', '.join(outcome)}")
    notes = (
        (started.reason, "muted"),
        (started.hint and f"Hint: {started.hint}", "accent"),
        (ended.failure if ended else "", "warn"),
    )
    yield from (bullet(" " * len(when), "", note) for note in notes if note[0])


def _why_version(context: ViewContext) -> object:
    node = context.node
    expansions = [(len(e.children), e.ended is None) for e in node.expansions]
    return node.status, node.pruned_by, node.selected_because, node.hint, expansions


WHY = View("Why", _why_lines, _why_version)
