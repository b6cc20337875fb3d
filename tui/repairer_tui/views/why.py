"""Why the selected node exists, and why it was expanded, pruned or chosen."""

from collections.abc import Iterator

from repairer.record.events import describe_prune_rule
from repairer.record.state import Expansion, Node, RunState
from repairer.text import count
from repairer_tui.text import Line, bullet, duration, field, heading, line, node_name
from repairer_tui.views import View, ViewContext


def _lines(context: ViewContext) -> Iterator[Line]:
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


def _version(context: ViewContext) -> object:
    node = context.node
    expansions = [(len(e.children), e.ended is None) for e in node.expansions]
    return node.status, node.pruned_by, node.selected_because, node.hint, expansions


WHY = View("Why", _lines, _version)
