"""The keys that act outside the UI: apply, save, hint and prune."""

import asyncio
import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from textual.app import App
from textual.notifications import SeverityLevel

from repairer.patch.render import render
from repairer.record.events import CommandReceived
from repairer.record.state import Node, RunState
from repairer.stops import Stop
from repairer.text import count, printable, some_of
from repairer_tui.dialogs import Ask, Confirm
from repairer_tui.event_source import EventSource
from repairer_tui.text import node_name, styled

_VERIFIED_NAME = "fix.patch"

Send = Callable[[CommandReceived], None]


# What goes into a saved patch, and under which name.


class PatchFile(NamedTuple):
    name: str
    data: bytes
    verified: bool
    description: str


def patch_file(record: Path, state: RunState, node: Node) -> PatchFile:
    run = re.sub(r"\W", "", state.started.run_id)[-6:] if state.started else ""
    if node.accepted:
        try:
            data = (record.parent / _VERIFIED_NAME).read_bytes()
            return PatchFile(f"fix-{run}.patch", data, True, "This is the verified patch.")
        except OSError:
            # A record's text may have lost bytes: secrets, and any that are not UTF-8.
            why = f"it was rebuilt from the record, because {_VERIFIED_NAME} is not beside it"
    else:
        why = f"node {node.id} was not accepted (its state is {node.status})"
    description = f"UNVERIFIED: {why}."
    # `git apply` and `patch` skip whatever comes before the first header.
    data = f"# {description}\n".encode() + render(node.patch, state.sources)
    return PatchFile(f"unverified-{run}-node{node.id}.patch", data, False, description)


# The keys that change something outside the UI. Each asks first.


def tell(app: App[None], message: str, severity: SeverityLevel = "information") -> None:
    seconds = 12 if severity == "error" else 5  # An error names a remedy, which takes reading.
    app.notify(printable(message), severity=severity, timeout=seconds, markup=False)


async def apply(
    app: App[None], event_source: EventSource, apply_patch: Callable[[Path], str]
) -> None:
    state = event_source.state
    assert state.accepted and state.started
    node, sure = state.nodes[state.accepted.node], state.accepted.confidence == "high"
    warnings = state.result.warnings if state.result else state.accepted.warnings
    question = Confirm(
        "Apply the verified patch?",
        "Apply",
        node_name(node),
        styled(),
        styled(f"It changes {count(node.patch.size, 'line')} of {some_of(node.patch.paths)}"),
        styled("in ", (state.started.path, "bold")),
        styled((f"Confidence is {state.accepted.confidence}.", "good" if sure else "warn")),
        *[styled((f"! {warning}", "warn")) for warning in warnings],
    )
    if await app.push_screen_wait(question):
        try:
            tell(app, await asyncio.to_thread(apply_patch, event_source.record))
        except Stop as stop:
            tell(app, stop.message, "error")


async def save(app: App[None], event_source: EventSource, node: Node) -> None:
    if not node.patch:
        tell(app, f"#{node.id} changes nothing, so there is no patch to save.", "warning")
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
        taken = path.exists()
        question = Confirm("Overwrite it?", "Overwrite", styled(f"{path} exists."))
        if taken and not await app.push_screen_wait(question):
            return
        with path.open("wb" if taken else "xb") as output:
            output.write(file.data)
    except (OSError, RuntimeError) as error:  # The second is for an unknown `~user`.
        cause = getattr(error, "strerror", None) or "no such home folder"
        tell(app, f"Cannot save {name}: {cause}; choose another path.", "error")
        return
    tell(app, f"Saved the {'verified' if file.verified else 'unverified'} patch as {path}")


async def stop(app: App[None], send: Send, question: str = "Stop the search?") -> bool:
    kept = styled("What it has found is kept, and `repairer resume` can take it up again.")
    if confirmed := await app.push_screen_wait(Confirm(question, "Stop", kept)):
        send(CommandReceived("stop"))
    return confirmed


async def prune(app: App[None], send: Send, node: Node) -> None:
    if node.parent is None:
        tell(app, "Pruning the root would end the search; x stops it.", "warning")
        return
    effect = styled("The search will not expand it, nor any node below it.")
    if await app.push_screen_wait(Confirm("Prune this branch?", "Prune", node_name(node), effect)):
        send(CommandReceived("prune", node.id))
        tell(app, f"Pruning #{node.id}.")


async def hint(app: App[None], event_source: EventSource, send: Send, node: Node) -> None:
    if node.id not in event_source.state.live or node.passing:
        message = f"#{node.id} will not be expanded; choose a node on the frontier."
        tell(app, message, "warning")
        return
    lines = [node_name(node), styled(("The model's next expansion of it gets the hint.", "muted"))]
    if not event_source.state.calls:
        lines.append(styled(("Templates read no hints, and no model has been asked yet.", "warn")))
    if text := await app.push_screen_wait(Ask("Send a hint", *lines)):
        if not event_source.running:
            tell(app, "The search ended before the hint could be sent.", "warning")
            return
        send(CommandReceived("hint", node.id, text))
        tell(app, f"Sent the hint to #{node.id}.")
