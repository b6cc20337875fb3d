"""Progress text for a running repair: a status line, and a line for each notable event."""

from repairer.record import events
from repairer.record.events import Event, Phase
from repairer.record.state import Node, RunState
from repairer.record.summaries import edit_of
from repairer.text import count, one_line, some_of

_ACTIVITY_BY_PHASE = {
    Phase.SNAPSHOT: "Taking a snapshot",
    Phase.SANDBOX: "Starting the sandbox",
    Phase.ENVIRONMENT: "Building an environment",
    Phase.BASELINE: "Running the tests",
    Phase.BISECT: "Looking for the change that broke them",
    Phase.EARLIER_VERSIONS: "Trying earlier versions",
    Phase.UPDATE_TESTS: "Updating the tests' expected values",
    Phase.SEARCH: "Searching",
    Phase.MINIMISE: "Minimising the patch",
    Phase.CONFIRM: "Verifying in a fresh sandbox",
}
_MAX_LISTED_IN_WARNING = 20
_WARNING_HEAD_CHARS = 300
_WARNING_TAIL_CHARS = 300


def status_line(state: RunState, seconds: float) -> str:
    """Return one line that says what the run is doing and how far it has got."""
    parts = [_ACTIVITY_BY_PHASE[state.phase] if state.phase else "Starting", f"{seconds:.0f} s"]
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
    """Return the line to print for an event, if any. `state` must already include the event."""
    match event:
        case events.PhaseStarted(
            phase=Phase.BASELINE | Phase.BISECT | Phase.UPDATE_TESTS | Phase.CONFIRM
        ):
            return f"{_ACTIVITY_BY_PHASE[event.phase]}…"
        case events.Noted():
            return f"Warning: {short_warning(event.text)}" if event.warning else event.text
        case events.BaselineMeasured():
            return _baseline_line(event, state)
        case events.BreakageFound():
            return f"The tests began to fail with {breaking_change(event)}."
        case events.ModelAsked():
            return f"Asking {event.model} ({event.purpose})…"
        case events.ProposerRetired():
            return f"The {event.proposer} proposer has stopped. {event.message}"
        case events.NodeJudged():
            return _validation_line(state.nodes[event.node], state)
    return None


def _baseline_line(baseline: events.BaselineMeasured, state: RunState) -> str:
    text = f"{baseline.passed:,} passed and {len(baseline.targets):,} failed"
    if set_aside := {*state.set_aside, *baseline.flaky} - set(baseline.targets):
        text += f" (plus {len(set_aside):,} set aside)"
    if not baseline.targets:
        return f"{text}."
    return f"{text}: {some_of([one_line(test) for test in baseline.targets])}"


def short_warning(text: str) -> str:
    """Cut the middle out of a warning that holds a long list, such as of set-aside tests.

    The start, which gives the cause, and the end, which gives the remedy, are kept.
    """
    is_long = len(text) > _WARNING_HEAD_CHARS + _WARNING_TAIL_CHARS
    if not is_long or text.count(", ") < _MAX_LISTED_IN_WARNING:
        return text
    head = text[:_WARNING_HEAD_CHARS].rsplit(", ", 1)[0]
    tail = text[-_WARNING_TAIL_CHARS:].split(", ", 1)[-1]
    return f"{head}, …, {tail} (--json has the whole list.)"


def breaking_change(found: events.BreakageFound) -> str:
    """Name the commit, or the range of commits, with which the tests began to fail."""
    newest, oldest = found.suspects[0], found.suspects[-1]
    if newest is None or oldest is None:
        return "the uncommitted change"
    if found.is_exact:
        return f"commit {newest[:7]} ({one_line(found.subject, 72)})"
    return f"one of the {len(found.suspects)} commits from {oldest[:7]} to {newest[:7]}"


def cost(state: RunState) -> str:
    """Describe what the run has spent on a model."""
    if state.cost_usd is None:
        money = "cost unknown"
    elif 0 < state.cost_usd < 0.01:
        money = f"${state.cost_usd:.4f}"
    else:
        money = f"${state.cost_usd:.2f}"
    return f"{money}, {count(state.tokens, 'token')}" if state.tokens else money


def _validation_line(node: Node, state: RunState) -> str | None:
    """Return the line for a tested node. A template edit gets one only if it is the best so far."""
    if state.phase is Phase.CONFIRM:
        return None if node.passing else f"#{node.id} failed the final verification."
    if state.phase is not Phase.SEARCH or (node.is_rule_based and node is not state.best):
        return None
    return f"#{node.id} {outcome(node, state)}: {edit_of(node)}"


def outcome(node: Node, state: RunState) -> str:
    """Say how many failing tests the node fixes, and how many passing tests it breaks."""
    if node.score is None:
        return "refused"
    breaks = f", breaks {node.score.regressions}" if node.score.regressions else ""
    return f"fixes {node.score.fixed} of {len(state.targets)}{breaks}"
