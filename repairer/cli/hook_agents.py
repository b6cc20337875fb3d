"""The coding agents that the hook supports, and adding it to their project settings."""

import json
import re
import shlex
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from repairer.files import read_limited
from repairer.stops import bad_input
from repairer.text import one_line, printable

TIMEOUT_SECONDS = 600
MAX_BLOCKS = 3  # How often in a row the hook may send an agent back.

_MAX_SETTINGS_BYTES = 8 << 20
_OUR_COMMAND = re.compile(r"""\brepairer["']? +hook +run\b""")
_CURSOR_VERSION = {"version": 1}


@dataclass(frozen=True)
class Agent:
    """Where a coding agent keeps a project's hooks, and how it spells them."""

    title: str
    file: str
    start_event: str = "SessionStart"
    stop_event: str = "Stop"
    timeout: int = TIMEOUT_SECONDS  # In the agent's own unit.
    is_flat: bool = False  # Whether an event lists its hooks directly, and not in groups.
    next_step: str = "It takes effect in the next session."


AGENTS = {
    "claude": Agent("Claude Code", ".claude/settings.json"),
    "codex": Agent(
        "Codex", ".codex/hooks.json", next_step="Codex skips it until you trust it, with /hooks."
    ),
    "gemini": Agent(
        "Gemini CLI",
        ".gemini/settings.json",
        stop_event="AfterAgent",
        timeout=TIMEOUT_SECONDS * 1000,
    ),
    "cursor": Agent("Cursor", ".cursor/hooks.json", "sessionStart", "stop", is_flat=True),
}


def not_checked(cause: str) -> dict[str, str]:
    """Return the reply that lets any of the agents stop, and tells the user why."""
    return {"systemMessage": f"repairer: not checked. {one_line(printable(cause), 600)}"}


def install(agent: Agent, project: Path) -> str:
    """Add the hook, and return a sentence that says so. One that is there keeps its options."""
    file = _settings_file(agent, project)
    settings = _read(file, agent)
    if agent.is_flat:
        settings = _CURSOR_VERSION | settings
    entries_by_event = settings.setdefault("hooks", {})
    missing = [
        event
        for event in (agent.start_event, agent.stop_event)
        if not any(map(_holds_our_hook, entries_by_event.get(event, [])))
    ]
    if not missing:
        return f"{file} has the hook already."
    for event in missing:
        entries_by_event.setdefault(event, []).append(_entry(agent, event))
    _write(file, settings)
    return f"Added the hook for {agent.title} to {file}. {agent.next_step}"


def uninstall(agent: Agent, project: Path) -> str:
    """Remove the hook, and return a sentence that says so."""
    file = _settings_file(agent, project)
    settings = _read(file, agent)
    entries_by_event = settings.get("hooks", {})
    events = [
        event
        for event in (agent.start_event, agent.stop_event)
        if any(map(_holds_our_hook, entries_by_event.get(event, [])))
    ]
    if not events:
        return f"{file} does not have the hook."
    for event in events:
        entries_by_event[event] = _without_our_hook(entries_by_event[event])
        if not entries_by_event[event]:
            del entries_by_event[event]
    if not entries_by_event:
        del settings["hooks"]
    _write(file, None if settings in ({}, _CURSOR_VERSION) else settings)
    return f"Removed the hook from {file}."


def _entry(agent: Agent, event: str) -> dict[str, Any]:
    hook = {"command": _hook_command(), "timeout": agent.timeout}
    if not agent.is_flat:
        return {"hooks": [{"type": "command", **hook}]}
    return {**hook, "loop_limit": MAX_BLOCKS} if event == agent.stop_event else hook


def _hook_command() -> str:
    """Return the command, with no path if possible, since a team may share the settings."""
    program = ["repairer"] if shutil.which("repairer") else [sys.executable, "-P", "-m", "repairer"]
    return shlex.join([*program, "hook", "run"])


def _is_our_hook(hook: object) -> bool:
    return isinstance(hook, dict) and bool(_OUR_COMMAND.search(str(hook.get("command"))))


def _grouped_hooks(entry: object) -> list[Any]:
    hooks = entry.get("hooks") if isinstance(entry, dict) else None
    return hooks if isinstance(hooks, list) else []


def _holds_our_hook(entry: object) -> bool:
    return _is_our_hook(entry) or any(map(_is_our_hook, _grouped_hooks(entry)))


def _without_our_hook(entries: list[Any]) -> list[Any]:
    kept = []
    for entry in entries:
        if not _holds_our_hook(entry):
            kept.append(entry)
        elif others := [hook for hook in _grouped_hooks(entry) if not _is_our_hook(hook)]:
            kept.append({**entry, "hooks": others})
    return kept


def _settings_file(agent: Agent, project: Path) -> Path:
    if not project.is_dir():
        raise bad_input(f"{project} is not a directory; name the project's directory.")
    file = (project / agent.file).resolve()
    if not file.is_relative_to(project):
        raise bad_input(f"{project / agent.file} links to {file}, outside the project; edit that.")
    return file


def _read(file: Path, agent: Agent) -> dict[str, Any]:
    """Return the settings. Raises Stop for a file that could not be written back whole."""
    data = read_limited(file, _MAX_SETTINGS_BYTES, "correct it") if file.exists() else b""
    try:
        settings = json.loads(data) if data.strip() else {}
    except (ValueError, RecursionError) as error:
        raise bad_input(
            f"{file} is not plain JSON ({error}), and is left as it is; correct it, remove any "
            "comments, or edit its hooks by hand."
        ) from error
    hooks = settings.get("hooks", {}) if isinstance(settings, dict) else None
    events = (agent.start_event, agent.stop_event)
    if not isinstance(hooks, dict) or not all(isinstance(hooks.get(e, []), list) for e in events):
        raise bad_input(
            f'{file} must be an object whose "hooks" has a list for each event; correct it.'
        )
    return dict(settings)


def _write(file: Path, settings: dict[str, Any] | None) -> None:
    """Replace the file's contents and keep its mode, or delete it if `settings` is None."""
    from repairer.workspace.store import write_atomically  # `hook run` must start quickly.

    try:
        if settings is None:
            file.unlink()
            return
        file.parent.mkdir(exist_ok=True)
        file.touch()
        mode = file.stat().st_mode
        text = json.dumps(settings, indent=2, ensure_ascii=False) + "\n"
        write_atomically(file, text.encode(errors="backslashreplace"))
        file.chmod(mode)
    except OSError as error:
        raise bad_input(f"Cannot write {file} ({error.strerror}); check its rights.") from error
