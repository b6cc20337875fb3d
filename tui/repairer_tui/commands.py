"""The commands that act outside the UI: apply, save, stop, prune, hint and answer."""

import asyncio
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from textual.app import App
from textual.notifications import SeverityLevel

from repairer.patch.render import render
from repairer.record.events import CommandReceived
from repairer.record.state import Node, RunState
from repairer.report.progress import short_warning
from repairer.stops import Stop
from repairer.text import count, printable, some_of
from repairer_tui.dialogs import Answer, Ask, Confirm
from repairer_tui.event_source import EventSource
from repairer_tui.text import node_name, styled

_VERIFIED_NAME = "fix.patch"

Send = Callable[[CommandReceived], None]


@dataclass(frozen=True)
class Actions:
    """What the UI can do besides reading the record. The command line supplies these."""

    apply: Callable[[Path], str] | None = None
    """Apply a record's verified patch and return a message, or raise `Stop`."""

    send: Send | None = None
    """Send a command to a search in this process. The command then appears in the record."""


class PatchFile(NamedTuple):
    """A patch to save, with the file name to suggest."""

    name: str
    data: bytes
    verified: bool
    description: str


def patch_file(record: Path, state: RunState, node: Node) -> PatchFile:
    """Return the node's patch as a file. Only the run's own `fix.patch` counts as verified."""
    run = re.sub(r"\W", "", state.started.run_id)[-6:] if state.started else ""
    if node.accepted:
        try:
            data = (record.parent / _VERIFIED_NAME).read_bytes()
            return PatchFile(f"fix-{run}.patch", data, True, "This is the verified patch.")
        except OSError:
            # A record's text may have lost bytes: secrets, and any that are not UTF-8.
            reason = f"it was rebuilt from the record, because {_VERIFIED_NAME} is not beside it"
    else:
        reason = f"node {node.id} was not accepted (its state is {node.status})"
    description = f"UNVERIFIED: {reason}."
    # `git apply` and `patch` skip whatever comes before the first header.
    data = f"# {description}\n".encode() + render(node.patch, state.sources)
    return PatchFile(f"unverified-{run}-node{node.id}.patch", data, False, description)


def notify(app: App[None], message: str, severity: SeverityLevel = "information") -> None:
    """Show a message in the corner of the screen."""
    seconds = 12 if severity == "error" else 5  # An error names a remedy, which takes reading.
    app.notify(printable(message), severity=severity, timeout=seconds, markup=False)


async def apply(
    app: App[None], event_source: EventSource, apply_patch: Callable[[Path], str]
) -> None:
    """Apply the verified patch, if the user confirms."""
    state = event_source.state
    assert state.accepted and state.started
    node = state.nodes[state.accepted.node]
    is_high = state.accepted.confidence == "high"
    warnings = state.result.warnings if state.result else state.accepted.warnings
    question = Confirm(
        "Apply the verified patch?",
        "Apply",
        node_name(node),
        styled(),
        styled(f"It changes {count(node.patch.size, 'line')} of {some_of(node.patch.paths)}"),
        styled("in ", (state.started.path, "bold")),
        styled((f"Confidence is {state.accepted.confidence}.", "good" if is_high else "warn")),
        *[styled((f"! {short_warning(warning)}", "warn")) for warning in warnings],
    )
    if await app.push_screen_wait(question):
        try:
            notify(app, await asyncio.to_thread(apply_patch, event_source.record))
        except Stop as stop:
            notify(app, stop.message, "error")


async def save(app: App[None], event_source: EventSource, node: Node) -> None:
    """Ask for a file name, and save the node's patch under it."""
    if not node.patch:
        notify(app, f"#{node.id} changes nothing, so there is no patch to save.", "warning")
        return
    file = patch_file(event_source.record, event_source.state, node)
    note = styled((file.description, "good" if file.verified else "warn"))
    name = await app.push_screen_wait(
        Ask("Save the patch as", node_name(node), note, suggestion=file.name)
    )
    if not name:
        return
    try:
        path = Path(name).expanduser().absolute()
        if path.is_dir():
            path /= file.name
        exists = path.exists()
        question = Confirm("Overwrite it?", "Overwrite", styled(f"{path} exists."))
        if exists and not await app.push_screen_wait(question):
            return
        with path.open("wb" if exists else "xb") as output:
            output.write(file.data)
    except (OSError, RuntimeError) as error:  # The second is for an unknown `~user`.
        cause = getattr(error, "strerror", None) or "no such home directory"
        notify(app, f"Cannot save {name}: {cause}; choose another path.", "error")
        return
    notify(app, f"Saved the {'verified' if file.verified else 'unverified'} patch as {path}")


async def stop(app: App[None], send: Send, question: str = "Stop the search?") -> bool:
    """Stop the search if the user confirms, and return whether they did."""
    kept = styled("Its results so far are kept, and `repairer resume` can continue it.")
    if confirmed := await app.push_screen_wait(Confirm(question, "Stop", kept)):
        send(CommandReceived("stop"))
    return confirmed


async def prune(app: App[None], send: Send, node: Node) -> None:
    """Prune the node and its descendants, if the user confirms."""
    if node.parent is None:
        notify(app, "Pruning the root would end the search; x stops it.", "warning")
        return
    effect = styled("The search will not expand it, nor any node below it.")
    if await app.push_screen_wait(Confirm("Prune this branch?", "Prune", node_name(node), effect)):
        send(CommandReceived("prune", node.id))
        notify(app, f"Pruning #{node.id}.")


async def answer(app: App[None], event_source: EventSource, send: Send) -> None:
    """Ask the question that the search is waiting on, and send it the answer."""
    state = event_source.state
    assert state.question
    node = await app.push_screen_wait(Answer(state.question, lambda: state.awaits_answer))
    send(CommandReceived("skip") if node is None else CommandReceived("answer", node))


async def hint(app: App[None], event_source: EventSource, send: Send, node: Node) -> None:
    """Ask for a hint, and send it to the node's next expansion."""
    if node.id not in event_source.state.live or node.passing:
        message = f"#{node.id} will not be expanded; choose a node on the frontier."
        notify(app, message, "warning")
        return
    lines = [
        node_name(node),
        styled(("The model gets the hint when it next expands this node.", "muted")),
    ]
    if not event_source.state.calls:
        lines.append(styled(("Templates ignore hints, and no model has been called yet.", "warn")))
    if text := await app.push_screen_wait(Ask("Send a hint", *lines)):
        if not event_source.running:
            notify(app, "The search ended before the hint could be sent.", "warning")
            return
        send(CommandReceived("hint", node.id, text))
        notify(app, f"Sent the hint to #{node.id}.")
