"""A run in progress, in lines: one for where it stands, and one for each notable event."""

from repairer.record import events
from repairer.record.events import Event, Phase
from repairer.record.state import Node, RunState
from repairer.text import count, one_line, some_of

_DOING_BY_PHASE = {
    Phase.SNAPSHOT: "Taking a snapshot",
    Phase.SANDBOX: "Starting the sandbox",
    Phase.ENVIRONMENT: "Building an environment",
    Phase.BASELINE: "Running the tests",
    Phase.BISECT: "Looking for the change that broke them",
    Phase.SEARCH: "Searching",
    Phase.MINIMISE: "Minimising the patch",
    Phase.CONFIRM: "Confirming in a fresh sandbox",
}


def status_line(state: RunState, seconds: float) -> str:
    parts = [_DOING_BY_PHASE[state.phase] if state.phase else "Starting", f"{seconds:.0f} s"]
    if state.progress and state.progress.total:
        parts.append(f"{state.progress.done:,} of {count(state.progress.total, 'test')}")
    if state.progress and state.progress.slow_test:
        parts.append(f"waiting for {one_line(state.progress.slow_test)}")
    if state.phase is Phase.SEARCH:
        parts.append(count(state.candidates, "candidate"))
        if state.best and state.best.score:
            parts.append(f"best fixes {state.best.score.fixed} of {len(state.targets)}")
        if state.calls:
            parts.append(cost(state))
    return " · ".join(parts)


def event_line(event: Event, state: RunState) -> str | None:
    """`state` has the event applied already."""
    match event:
        case events.PhaseStarted(phase=Phase.BASELINE | Phase.BISECT | Phase.CONFIRM):
            return f"{_DOING_BY_PHASE[event.phase]}…"
        case events.Noted():
            return f"Warning: {event.text}" if event.warning else event.text
        case events.BaselineMeasured():
            failing = f": {some_of([one_line(t) for t in event.targets])}" if event.targets else "."
            return f"{event.passed:,} passed and {len(event.targets):,} failed{failing}"
        case events.BreakageFound():
            return f"The tests began to fail with {breaking_change(event)}."
        case events.ModelAsked():
            return f"Asking {event.model} ({event.purpose})…"
        case events.ProposerRetired():
            return f"The {event.proposer} proposer has stopped. {event.message}"
        case events.NodeJudged():
            return _judged(state.nodes[event.node], state)
    return None


def breaking_change(found: events.BreakageFound) -> str:
    newest, oldest = found.suspects[0], found.suspects[-1]
    if newest is None or oldest is None:
        return "the uncommitted change"
    if found.is_exact:
        return f"commit {newest[:7]} ({one_line(found.subject, 72)})"
    return f"one of the {len(found.suspects)} commits from {oldest[:7]} to {newest[:7]}"


def cost(state: RunState) -> str:
    money = (
        "cost unknown"
        if state.cost_usd is None
        else f"${state.cost_usd:.{4 if 0 < state.cost_usd < 0.01 else 2}f}"
    )
    return f"{money}, {count(state.tokens, 'token')}" if state.calls else money


def _judged(node: Node, state: RunState) -> str | None:
    proposed = node.proposed
    if state.phase is Phase.CONFIRM:
        return None if node.passing else f"#{node.id} failed its confirmation."
    if state.phase is not Phase.SEARCH or (proposed.rule and node is not state.best):
        return None
    return f"#{node.id} {outcome(node, state)}: {edit_of(node)}"


def outcome(node: Node, state: RunState) -> str:
    if node.score is None:
        return "refused"
    breaks = f", breaks {node.score.regressions}" if node.score.regressions else ""
    return f"fixes {node.score.fixed} of {len(state.targets)}{breaks}"


def edit_of(node: Node, limit: int = 100) -> str:
    place = f" at {node.proposed.location}" if node.proposed.location else ""
    return one_line(node.proposed.summary, limit) + place
