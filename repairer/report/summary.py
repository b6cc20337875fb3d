"""A run's report for a terminal: the diff, what was run, the cost and the stop reason."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from repairer.patch.render import render_text
from repairer.record.events import Result
from repairer.record.state import Node, RunState
from repairer.report.model import diagnosis, facts, likeliest_lines
from repairer.report.progress import short_warning, status_line
from repairer.stops import StopReason
from repairer.text import count

Tone = Literal["plain", "heading", "good", "bad", "warning", "faint"]

_CRITIQUE_LINES = 40


class SummaryLine(NamedTuple):
    """A line of text, with the tone that decides its colour."""

    text: str = ""
    tone: Tone = "plain"


def summary(state: RunState, result: Result | None) -> Iterator[SummaryLine]:
    """Yield the report's lines. `result` is None for a run that has not ended.

    The text comes from repositories and models, so make it printable before showing it.
    """
    shown = _node_to_show(state, result)
    if shown and shown.patch:
        yield from _patch(shown, state)
    if result and result.critique and result.stop_reason.exit_status in (1, 130):
        yield from _critique(result.critique)
        yield from _likeliest_lines(state)
    if state.sandbox and state.baseline:
        yield from _facts(state, result, shown)
    if result is None:
        yield SummaryLine(status_line(state, state.seconds), "warning")
        return
    for warning in result.warnings:
        yield SummaryLine(f"Warning: {short_warning(warning)}", "warning")
    yield stop_line(result)


def stop_line(result: Result) -> SummaryLine:
    """Return the last line of a report: the stop reason, the confidence and the message."""
    confidence = f" ({result.confidence} confidence)" if result.confidence else ""
    tone: Tone = "bad" if result.stop_reason.exit_status else "good"
    return SummaryLine(f"{result.stop_reason}{confidence}: {result.message}", tone)


def _node_to_show(state: RunState, result: Result | None) -> Node | None:
    if state.started and state.started.command == "verify":
        return state.nodes.get(1)  # The patch that the user gave.
    worth_showing = result is None or state.accepted or result.partial_patch_file
    return state.best if worth_showing and state.best and state.best.patch else None


def _patch(node: Node, state: RunState) -> Iterator[SummaryLine]:
    yield SummaryLine("Verified patch" if node.accepted else "Patch, NOT verified", "heading")
    yield from (SummaryLine(f"  {step}", "faint") for step in diagnosis(node))
    yield SummaryLine()
    for text in render_text(node.patch, state.sources).replace("\r\n", "\n").split("\n")[:-1]:
        yield SummaryLine(text, diff_tone(text))
    yield SummaryLine()


def diff_tone(text: str) -> Tone:
    """Return the tone for a line of a unified diff."""
    if text.startswith(("--- ", "+++ ", "@@")):
        return "faint"
    if text.startswith("+"):
        return "good"
    if text.startswith("-"):
        return "bad"
    return "plain"


def _critique(text: str) -> Iterator[SummaryLine]:
    lines = text.split("\n")
    yield SummaryLine("Critique", "heading")
    yield from (SummaryLine(f"  {line}".rstrip()) for line in lines[:_CRITIQUE_LINES])
    if len(lines) > _CRITIQUE_LINES:
        yield SummaryLine(
            f"  … and {count(len(lines) - _CRITIQUE_LINES, 'more line')} with --json", "faint"
        )
    yield SummaryLine()


def _likeliest_lines(state: RunState) -> Iterator[SummaryLine]:
    if lines := likeliest_lines(state):
        yield SummaryLine("Likeliest lines", "heading")
        yield from (SummaryLine(f"  {line.path}:{line.line}  {line.code}") for line in lines)
        yield SummaryLine()


def _facts(state: RunState, result: Result | None, node: Node | None) -> Iterator[SummaryLine]:
    rows = list(facts(state, node).items())
    if result and result.stop_reason is not StopReason.ALREADY_PASSING:
        files = {
            "Patch": result.patch_file,
            "Partial": result.partial_patch_file,
            "Record": result.record,
            "URL": result.url,
        }
        rows += [(name, path) for name, path in files.items() if path]
    yield from (SummaryLine(f"{name:<8} {value}") for name, value in rows)
    yield SummaryLine()
