"""What all of a run's model calls share: the budget, the model at work and the cached task."""

import os
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from repairer.propose.model import instructions
from repairer.propose.model.calls import CallContext, Caller, CallFailed, ContextFull
from repairer.propose.model.conversation import CachedPrefix, Conversation, text_block, tool_result
from repairer.propose.model.credentials import secret_values
from repairer.propose.model.data import Redactor
from repairer.propose.model.ladder import current_model
from repairer.propose.model.prompt import TaskPrompt, report_limit, write_task
from repairer.propose.model.tools import tool_definitions
from repairer.propose.protocol import Findings, ProposalRequest
from repairer.record.events import Noted
from repairer.record.recorder import Recorder
from repairer.settings.model import Settings
from repairer.workspace.changes import RecentChange

T = TypeVar("T")

# Characters for the task. With the instructions and tools, the first comes to 12,000 tokens at
# three characters each. The others suit contexts of about 8,000, 4,000 and 2,000 tokens.
ROOMS = (31_500, 14_000, 6_000, 2_400)
_LEAST_ROOM_WITH_TOOLS = 14_000  # In a smaller context, their answers would not fit either.

# Thinking counts against these. They are reserved, not spent.
_MAX_TOKENS_BY_EFFORT = {"high": 32_000, "xhigh": 48_000, "max": 64_000}
_MAX_TOKENS = 16_000


@dataclass(frozen=True)
class PromptContext:
    """The opening for one model, and the room that the rest of a prompt is measured against."""

    cached_prefix: CachedPrefix
    task: TaskPrompt
    room: int
    redact: Redactor


class ModelSession:
    def __init__(
        self, settings: Settings, recorder: Recorder, changes: Sequence[RecentChange]
    ) -> None:
        self._settings = settings
        self._recorder = recorder
        self._changes = changes
        self.caller = Caller(settings, recorder)  # The benchmark swaps in one that caches replies.
        self._lock = threading.Lock()
        self._model = settings.model[0]
        self._room_by_model: dict[str, int] = {}
        self._briefing_by_size: dict[tuple[str, int], PromptContext] = {}

    def ask(
        self,
        job: CallContext,
        root: Findings,
        purpose: str,
        question: Callable[[PromptContext], str],
    ) -> str:
        """One question about the task, answered in text. Raises CallFailed, Stop or Cancelled.

        The tools are still declared: leaving them out, or forbidding them, would miss the cache.
        """

        def exchange(conversation: Conversation, prompt_context: PromptContext) -> str:
            text = f"{question(prompt_context)}\n\n{instructions.TEXT_ONLY}"
            reply = conversation.send([text_block(text)])
            if calls := reply.tool_calls:
                for call in calls[len(reply.tools_used) :]:
                    self._recorder.emit(reply.used(call, instructions.TEXT_ONLY, valid=False))
                refusals = [tool_result(call, instructions.TEXT_ONLY, True) for call in calls]
                reply = conversation.send(refusals)
            if not reply.text.strip():
                raise CallFailed("the reply held no text", unusable=True)
            return reply.text

        return self.hold(job, root, purpose, exchange)

    def hold(
        self,
        job: CallContext,
        root: Findings,
        purpose: str,
        exchange: Callable[[Conversation, PromptContext], T],
        branch: int = 0,
    ) -> T:
        """Runs `exchange` in a new conversation, and again with less if the context overflows."""
        model = self._choose_model()
        while True:
            prompt_context = self.prompt_context(root, model)
            conversation = Conversation(
                self.caller, job, prompt_context.cached_prefix, purpose, branch
            )
            try:
                return exchange(conversation, prompt_context)
            except ContextFull as full:
                self._shrink(model, prompt_context.room, full)
                job = job.afresh()

    def prompt_context(self, root: Findings, model: str) -> PromptContext:
        with self._lock:
            key = model, self._room_by_model.get(model, ROOMS[0])
            if key not in self._briefing_by_size:
                self._briefing_by_size[key] = self._write_briefing(root, *key)
            return self._briefing_by_size[key]

    def _write_briefing(self, root: Findings, model: str, room: int) -> PromptContext:
        redact = Redactor(root.evidence.files, secret_values(os.environ))
        issue = (self._settings.issue or "").strip()
        self._warn_of_lost_text(issue, report_limit(room))
        task = write_task(root, self._changes, issue, redact, room)
        max_tokens = _MAX_TOKENS_BY_EFFORT.get(self._settings.effort or "", _MAX_TOKENS)
        if room < ROOMS[0]:
            max_tokens = max(room // 6, 512)  # Some servers count it against the context.
        tools = tool_definitions() if room >= _LEAST_ROOM_WITH_TOOLS else []
        system = instructions.system(self._settings.instructions, bool(tools))
        return PromptContext(
            CachedPrefix(model, system, tools, task.text, max_tokens), task, room, redact
        )

    def _warn_of_lost_text(self, issue: str, limit: int) -> None:
        warnings = []
        if len(issue) > limit:
            warnings.append(
                f"--issue has {len(issue):,} characters, and the model is shown only {limit:,} "
                "from its start and end; shorten it to the part that matters."
            )
        for option, text in (("--issue", issue), ("--instructions", self._settings.instructions)):
            if text and "\N{REPLACEMENT CHARACTER}" in text:
                warnings.append(f"Some characters of {option} are unreadable; save it as UTF-8.")
        for warning in warnings:
            if all(note.text != warning for note in self._recorder.state.notes):
                self._recorder.emit(Noted(warning, warning=True))

    def _choose_model(self) -> str:
        with self._lock:
            expansions = list(self._recorder.state.expansions.values())
            model = current_model(self._settings.model, expansions)
            if model != self._model:
                self._recorder.emit(Noted(f"{self._model} has stalled; moving up to {model}."))
                self._model = model
            return model

    def _shrink(self, model: str, room: int, full: ContextFull) -> None:
        if room == ROOMS[-1]:
            message = f"even the shortest prompt overflows {model} ({full}); enlarge its context"
            raise CallFailed(message, unusable=True) from full
        with self._lock:
            if self._room_by_model.get(model, ROOMS[0]) == room:
                self._room_by_model[model] = ROOMS[ROOMS.index(room) + 1]
                self._recorder.emit(Noted(f"The context of {model} is full; showing it less."))


def call_context(request: ProposalRequest) -> CallContext:
    """Returns the context for the model calls that serve a request."""
    node, earlier = request.node.id, request.earlier_calls
    return CallContext(request.cancel, request.seconds_left, node, request.expansion, earlier)
