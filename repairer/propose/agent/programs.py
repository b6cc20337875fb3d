"""The agents that repairer knows: their command lines, and how to read what they print."""

import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass

import msgspec
from msgspec import Struct

from repairer.masking import SHORTEST_SECRET
from repairer.record.events import Usage
from repairer.settings.model import AgentName, Settings
from repairer.stops import Stop, StopReason, bad_input

_KEY_VARIABLES = ("CLAUDE_CODE_OAUTH_TOKEN", "CODEX_API_KEY", "GEMINI_API_KEY", "GOOGLE_API_KEY")

# The least that lets each agent edit its working directory. Only Codex can run commands, which
# it does in a sandbox of its own. The agent keeps the user's login.
_OPTIONS_BY_AGENT: dict[AgentName, tuple[str, ...]] = {
    "claude": (
        "--print",
        "--output-format=json",
        "--permission-mode=acceptEdits",
        "--tools=Read,Edit,Write,Glob,Grep",
        "--safe-mode",
        "--no-session-persistence",
    ),
    "codex": (
        "exec",
        "--json",
        "--sandbox=workspace-write",
        "--config=sandbox_workspace_write.network_access=false",
        "--ephemeral",
        "--skip-git-repo-check",
        "-",
    ),
    "gemini": (
        "--prompt=Do the task above.",
        "--output-format=json",
        "--approval-mode=auto_edit",
        "--extensions=none",
        "--skip-trust",  # The copy has no settings to trust, and an untrusted one cannot be edited.
    ),
}


@dataclass(frozen=True)
class AgentProgram:
    """How to start an agent that reads its task from standard input."""

    name: str  # As messages and the record show it.
    arguments: tuple[str, ...]
    cost_option: str = ""  # The option that limits a run's cost in dollars, if it has one.

    def command(self, max_cost: float) -> list[str]:
        limit = [f"{self.cost_option}={max_cost:.4f}"] if self.cost_option else []
        return [*self.arguments, *limit]


def agent_program(settings: Settings) -> AgentProgram:
    """Return the agent that the settings name. Raises Stop if there is not exactly one."""
    if settings.agent and settings.agent_cmd:
        raise bad_input("--agent and --agent-cmd each name an agent; pass only one of them.")
    if settings.agent_cmd:
        return AgentProgram("your agent", ("/bin/sh", "-c", settings.agent_cmd))
    if not settings.agent:
        raise bad_input("--proposer agent needs an agent; name one with --agent or --agent-cmd.")
    executable = shutil.which(settings.agent, path=absolute_search_path(os.environ))
    if executable is None:
        message = f"There is no {settings.agent} on PATH; install it, or use --agent-cmd."
        raise Stop(StopReason.MODEL_UNAVAILABLE, message)
    cost_option = "--max-budget-usd" if settings.agent == "claude" else ""
    return AgentProgram(
        settings.agent, (executable, *_OPTIONS_BY_AGENT[settings.agent]), cost_option
    )


def agent_secrets(environ: Mapping[str, str]) -> list[str]:
    """Return the keys that only the agents use, which are masked like a provider's."""
    values = (environ.get(name, "").strip() for name in _KEY_VARIABLES)
    return [value for value in values if len(value) >= SHORTEST_SECRET]


def absolute_search_path(environ: Mapping[str, str]) -> str:
    """Return PATH without its relative entries, which would find the repository's programs."""
    return os.pathsep.join(filter(os.path.isabs, os.get_exec_path(environ)))


@dataclass
class AgentReport:
    """What an agent said about its run."""

    message: str = ""  # Its last message to the user.
    error: str = ""
    usage: Usage = Usage()  # noqa: RUF009 (it is frozen)
    cost_usd: float | None = None


def read_report(output: bytes) -> AgentReport:
    """Read an agent's standard output, which is a known agent's JSON or else plain text."""
    return _read_claude(output) or _read_gemini(output) or _read_codex(output) or _read_log(output)


def _read_log(output: bytes) -> AgentReport:
    """Read plain text, whose last line may be a result in Claude Code's form."""
    log, _, last_line = output.strip().rpartition(b"\n")
    report = _read_claude(last_line)
    if report is None:
        report, log = AgentReport(), output
    report.message = report.message or log.decode(errors="replace").strip()
    return report


class _Error(Struct):
    message: str = ""


class _ClaudeUsage(Struct):
    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_input_tokens: int = 0
    cache_creation_input_tokens: int = 0


class _ClaudeResult(Struct):
    total_cost_usd: float
    result: str = ""
    is_error: bool = False
    subtype: str = ""
    usage: _ClaudeUsage = msgspec.field(default_factory=_ClaudeUsage)


def _read_claude(output: bytes) -> AgentReport | None:
    try:
        printed = msgspec.json.decode(output, type=_ClaudeResult)
    except (msgspec.DecodeError, UnicodeDecodeError):
        return None
    usage = Usage(
        input=printed.usage.input_tokens,
        output=printed.usage.output_tokens,
        cache_read=printed.usage.cache_read_input_tokens,
        cache_write=printed.usage.cache_creation_input_tokens,
    )
    cost = max(printed.total_cost_usd, 0)
    if printed.is_error or printed.subtype.startswith("error"):
        return AgentReport("", printed.result or printed.subtype, usage, cost)
    return AgentReport(printed.result, "", usage, cost)


class _GeminiTokens(Struct):
    prompt: int = 0  # With the cached ones.
    cached: int = 0
    candidates: int = 0
    thoughts: int = 0


class _GeminiModel(Struct):
    tokens: _GeminiTokens


class _GeminiStats(Struct):
    models: dict[str, _GeminiModel] = {}


class _GeminiResult(Struct):
    response: str | None = None
    stats: _GeminiStats = msgspec.field(default_factory=_GeminiStats)
    error: _Error | None = None


def _read_gemini(output: bytes) -> AgentReport | None:
    try:
        printed = msgspec.json.decode(output, type=_GeminiResult)
    except (msgspec.DecodeError, UnicodeDecodeError):
        return None
    if printed.response is None and printed.error is None:
        return None
    counts = [model.tokens for model in printed.stats.models.values()]
    usage = Usage(
        input=sum(each.prompt - each.cached for each in counts),
        output=sum(each.candidates + each.thoughts for each in counts),
        cache_read=sum(each.cached for each in counts),
    )
    return AgentReport(
        printed.response or "", printed.error.message if printed.error else "", usage
    )


class _CodexUsage(Struct):
    input_tokens: int = 0  # With the cached ones.
    cached_input_tokens: int = 0
    output_tokens: int = 0


class _CodexItem(Struct):
    type: str
    text: str = ""


class _CodexEvent(Struct):
    type: str
    item: _CodexItem | None = None
    usage: _CodexUsage | None = None
    error: _Error | None = None


def _read_codex(output: bytes) -> AgentReport | None:
    events = list(_codex_events(output))
    if not any(event.type.startswith("turn.") for event in events):
        return None
    report = AgentReport()
    for event in events:
        if event.item and event.item.type == "agent_message":
            report.message = event.item.text
        if event.error:
            report.error = event.error.message
        if event.usage:
            cached = event.usage.cached_input_tokens
            report.usage = Usage(
                event.usage.input_tokens - cached, event.usage.output_tokens, cached
            )
    return report


def _codex_events(output: bytes) -> Iterator[_CodexEvent]:
    for line in output.splitlines():
        with suppress(msgspec.DecodeError, UnicodeDecodeError):
            yield msgspec.json.decode(line, type=_CodexEvent)
