"""`repairer hook run`: checks a coding agent's work when it ends a turn.

The agent calls this after every reply, so whatever is slow to import is in `hook_check`, which is
loaded only once a file has changed.
"""

import fcntl
import hashlib
import json
import os
import stat
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

import msgspec

from repairer.cli.hook_agents import AGENTS, MAX_BLOCKS, not_checked
from repairer.cli.output import say_json
from repairer.record.runs import runs_dir_of
from repairer.stops import Stop, bad_input
from repairer.system import INSIDE_AGENT_VARIABLE
from repairer.text import one_line, printable
from repairer.workspace.scan import is_clutter_dir, is_clutter_file

SESSION_PREFIX = "hook-"  # Of a session's directory, which is kept among the runs.

_STATE_NAME = "session.json"
_START_EVENTS = {agent.start_event for agent in AGENTS.values()}
_STOP_EVENTS = {agent.stop_event for agent in AGENTS.values()}
_PROJECT_VARIABLES = ("CLAUDE_PROJECT_DIR", "GEMINI_PROJECT_DIR")
_MAX_LISTED = 8
_LINE_CHARS = 400

Reply = dict[str, str]


class HookEvent(msgspec.Struct):
    """The fields that the hook reads, of any agent's event."""

    hook_event_name: str = "Stop"
    session_id: str | None = None
    cwd: str | None = None
    source: str | None = None  # Why a session starts.
    permission_mode: str | None = None
    background_tasks: list[Any] | None = None
    # These are Cursor's.
    conversation_id: str | None = None
    workspace_roots: list[str] | None = None
    status: str | None = None

    @property
    def ends_work(self) -> bool:
        """Whether the agent means to be done, and is not planning, paused or aborted."""
        return (
            self.hook_event_name in _STOP_EVENTS
            and self.permission_mode != "plan"
            and not self.background_tasks
            and self.status in (None, "completed")
        )


class Session(msgspec.Struct):
    """What the hook remembers of one agent's work on one project."""

    # The files at the last check. The signature is quick to compute, and the digest is exact.
    directories: list[str] = []
    signature: str = ""
    digest: str = ""
    problems: list[str] = []  # What the last check found, until it is corrected or given up on.
    blocks: int = 0  # How often in a row the agent has been sent back.

    @classmethod
    def load(cls, directory: Path) -> Self:
        try:
            return msgspec.convert(json.loads((directory / _STATE_NAME).read_bytes()), cls)
        except (FileNotFoundError, ValueError, msgspec.ValidationError):
            return cls()

    def save(self, directory: Path) -> None:
        # The standard library's JSON, unlike msgspec's, carries names that are not UTF-8.
        (directory / _STATE_NAME).write_text(json.dumps(msgspec.structs.asdict(self)))


def hook_run_command(options: Mapping[str, Any]) -> None:
    """Answer the event on standard input with one JSON object. Raises Stop."""
    say_json({} if os.environ.get(INSIDE_AGENT_VARIABLE) else _answer(_read_event(), options))


def signature_of(project: Path, directories: Iterable[str]) -> str:
    """Return a hash that changes when anything in these directories does. It reads no file."""
    digest = hashlib.sha256()
    known = {os.path.join(project, directory).rstrip("/") for directory in directories}
    for directory in sorted(known):
        with suppress(OSError):  # Its parent's listing shows that it is gone.
            for name in sorted(os.listdir(directory)):
                path = os.path.join(directory, name)
                if not _is_clutter(name):
                    digest.update(os.fsencode(f"{path}\0{_version(path, path in known)}\0"))
    return digest.hexdigest()


def _is_clutter(name: str) -> bool:
    """Return whether this is what git, a test run or an editor writes, and no snapshot holds."""
    return name == ".git" or is_clutter_dir(name) or is_clutter_file(name, ignored=False)


def _version(path: str, is_listed_too: bool) -> tuple[int, ...]:
    try:
        status = os.lstat(path)
    except OSError:
        return ()
    if is_listed_too and stat.S_ISDIR(status.st_mode):
        return ()  # Its times change with the caches in it.
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _read_event() -> HookEvent:
    if sys.stdin is None or sys.stdin.isatty():
        raise bad_input("An agent runs this, with an event as input; see `repairer hook --help`.")
    try:
        return msgspec.convert(json.loads(sys.stdin.buffer.read()), HookEvent)
    except (ValueError, msgspec.ValidationError) as error:
        raise bad_input(f"The input is not an agent's event ({error}).") from error


def _answer(event: HookEvent, options: Mapping[str, Any]) -> Reply:
    # After a compaction the agent is in the middle of its work.
    starts = event.hook_event_name in _START_EVENTS and event.source != "compact"
    if not (starts or event.ends_work):
        return {}
    project = _project_of(event)
    key = os.fsencode(f"{event.conversation_id or event.session_id}\0{project}")
    runs_dir = runs_dir_of(options.get("runs_dir") or os.environ.get("REPAIRER_RUNS_DIR"))
    directory = runs_dir / f"{SESSION_PREFIX}{hashlib.sha256(key).hexdigest()[:16]}"
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    with open(directory / "lock", "w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return {}  # The hook is installed twice, and the other one answers.
        session = Session.load(directory)
        reply = {}
        if not starts:
            reply = _end_turn(session, directory, project, options)
        elif not session.digest:  # A resumed session keeps the state in which it first began.
            from repairer.cli.hook_check import remember_start

            remember_start(session, directory, project)
        session.save(directory)
    if event.conversation_id and "reason" in reply:
        reply["followup_message"] = reply["reason"]  # Cursor's spelling, which Codex refuses.
    return reply


def _project_of(event: HookEvent) -> Path:
    """Return the project's directory. The agent may have moved below it, or into a worktree."""
    start = Path(event.cwd or (event.workspace_roots or ["."])[0]).resolve()
    named = {Path(os.environ[name]).resolve() for name in _PROJECT_VARIABLES if name in os.environ}
    markers = (".git", *(agent.file for agent in AGENTS.values()))
    candidates = [d for d in (start, *start.parents) if d != Path.home() and d != d.parent]
    marked = [d for d in candidates if any((d / marker).exists() for marker in markers)]
    if not (marked and start.is_dir()):
        raise bad_input(f"{start} is in no git repository, and has no hook of its own.")
    return next(d for d in candidates if d in named or d in marked)


def _end_turn(
    session: Session, directory: Path, project: Path, options: Mapping[str, Any]
) -> Reply:
    notices: list[str] = []
    if not session.digest or session.signature != signature_of(project, session.directories):
        from repairer.cli.hook_check import check_changes

        try:
            notices = check_changes(session, directory, project, options)
        except Stop as stop:
            session.problems, session.blocks = [], 0
            return not_checked(stop.message)
    if session.problems and session.blocks < MAX_BLOCKS:
        session.blocks += 1
        return {"decision": "block", "reason": _critique(session), **_for_user(notices)}
    left = [f"Not corrected: {problem}" for problem in session.problems]
    session.problems, session.blocks = [], 0
    return _for_user([*left, *notices])


def _critique(session: Session) -> str:
    """Return the text for the agent. It states facts, as an agent may distrust a command."""
    return (
        "repairer ran the tests in a sandbox, before and after the changes of this session, and "
        f"found:\n{_bullets(session.problems)}\n"
        "The work is accepted once the tests that passed before pass again, and none is weaker. "
        f"This is check {session.blocks} of {MAX_BLOCKS}; what is left after the last is shown to "
        "the user, so a change that the user asked for can stay."
    )


def _for_user(notices: list[str]) -> Reply:
    return {"systemMessage": f"repairer:\n{_bullets(notices)}"} if notices else {}


def _bullets(items: list[str]) -> str:
    lines = [f"- {one_line(printable(item), _LINE_CHARS)}" for item in items[:_MAX_LISTED]]
    if len(items) > _MAX_LISTED:
        lines.append(f"- and {len(items) - _MAX_LISTED:,} more, which `repairer show` lists")
    return "\n".join(lines)
