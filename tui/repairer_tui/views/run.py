"""The run as a whole: how it ended, what it ran on, and its notes."""

from collections.abc import Iterator

from repairer.record.state import RunState
from repairer.report.model import OFFERED_TEST, offered_test, supporting_evidence
from repairer.text import count
from repairer_tui.event_source import EventSource
from repairer_tui.text import (
    HEADLINE_BY_REASON,
    Line,
    bullet,
    dollars,
    duration,
    evidence_line,
    field,
    heading,
    line,
    quotation,
    stop_appearance,
)
from repairer_tui.views import View


def run_lines(event_source: EventSource) -> Iterator[Line]:
    """Yield the Run tab's lines, which need no selected node."""
    state = event_source.state
    if result := state.result:
        headline = HEADLINE_BY_REASON[result.stop_reason]
        reason = (f"  {result.stop_reason}", "muted")
        yield bullet(*stop_appearance(result.stop_reason), (headline, "bold"), reason)
        yield bullet(" ", "", result.message)
        yield from (bullet("!", "warn", warning) for warning in result.warnings)
        yield from map(evidence_line, supporting_evidence(result))
        if test := offered_test(result):
            yield from heading(OFFERED_TEST)
            yield from map(line, test.splitlines())
            yield line()
    elif event_source.problem:
        yield bullet("✕", "bad", event_source.problem)
    elif event_source.died and not event_source.replay:
        yield line("Resume it with: ", event_source.resume_command)
    yield from (field(name, value) for name, value in _facts(event_source).items() if value)
    yield from _notes(state)
    if state.settings:
        yield from heading("Settings")
        for name, value in state.settings.items():
            words = ", ".join(map(str, value)) if isinstance(value, list) else str(value)
            if value is not None and words:
                yield line((f"{name:<15} ", "muted"), words)


def _facts(event_source: EventSource) -> dict[str, str | None]:
    state = event_source.state
    started, snapshot, sandbox, result = state.started, state.snapshot, state.sandbox, state.result
    facts: dict[str, str | None] = {}
    if started:
        facts["Run"] = f"{started.command} {started.run_id}"
        facts["Directory"] = started.path
    if snapshot:
        commit = f", at commit {snapshot.commit[:10]}" if snapshot.commit else ""
        facts["Snapshot"] = f"{count(snapshot.files, 'file')}{commit}"
    if sandbox:
        facts["Sandbox"] = f"{sandbox.sandbox}, {count(sandbox.jobs, 'job')}"
        facts["Environment"] = (
            f"{sandbox.environment}; Python {sandbox.python}, pytest {sandbox.pytest}"
        )
    if state.calls:
        usage = f"{count(state.tokens, 'token')}, {dollars(state.cost_usd)}"
        facts["Model"] = f"{count(len(state.calls), 'call')}, {usage}"
    if result:
        facts["Time"] = f"{duration(result.seconds)}, {duration(result.search_seconds)} searching"
        facts["Patch"] = result.patch_file
        facts["Partial"] = result.partial_patch_file
        facts["Published"] = result.url
    facts["Record"] = str(event_source.record)
    return facts


def _notes(state: RunState) -> Iterator[Line]:
    if state.notes or state.disabled:
        yield from heading("Notes")
    for note in state.notes:
        yield bullet("!", "warn", note.text) if note.warning else bullet("·", "muted", note.text)
    for disabled in state.disabled.values():
        yield bullet("!", "warn", f"{disabled.proposer} stopped: {disabled.message}")
    for lesson in state.lessons:
        yield from heading("Lesson", "from the model")
        yield from quotation(lesson)


def run_version(event_source: EventSource) -> object:
    """Return a value that changes whenever `run_lines` would."""
    state = event_source.state
    parts = (state.started, state.snapshot, state.sandbox, state.result, state.tokens)
    return (
        parts,
        len(state.notes),
        len(state.disabled),
        len(state.lessons),
        event_source.died,
        event_source.problem,
    )


RUN = View("Run", lambda s: run_lines(s.event_source), lambda s: run_version(s.event_source))
