"""A conversation with the model and its tool loop."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from repairer.llm.anthropic import secret_values
from repairer.llm.budget import most_tokens
from repairer.llm.client import CallContext, Caller, CallFailed, ContextFull, current_model
from repairer.propose.model import prompts
from repairer.propose.model.prompts import TaskPrompt, report_limit, write_task
from repairer.propose.model.replies import Outdated, read_reply
from repairer.propose.model.tools import CONCLUDING, Answer, Toolbox, tool_definitions
from repairer.propose.model.untrusted_text import Redactor
from repairer.propose.protocol import Findings, Proposal, ProposalRequest, UnappliedEdit
from repairer.record.events import ModelAsked, Noted, ToolUsed
from repairer.record.log import Emit, Recorder
from repairer.record.state import ModelCall
from repairer.settings.model import Settings
from repairer.text import count
from repairer.workspace.history import RecentChange

Block = dict[str, Any]
Message = dict[str, Any]

_CACHED = {"type": "ephemeral"}
_HIDDEN_PROMPT_TOKENS = 800  # The API's own words about tools, and the marks between turns.
_MOST_OUTPUT_TOKENS = 64_000  # Older models refuse more.
_FINISHED = ("end_turn", "tool_use", "stop_sequence")

MOST_TURNS = 12  # Past this, a fresh draft is a better use of the money.
MOST_SLIPS = 3  # Turns with an invalid call or a misfit.
_MOST_CALLS_IN_A_TURN = 10
_LAST_TURN_SECONDS = 30  # With less time than this, another look-up would leave none to submit.

T = TypeVar("T")

# Characters for the task. With the instructions and tools, the first comes to 12,000 tokens at
# three characters each. The others suit contexts of about 8,000, 4,000 and 2,000 tokens.
ROOMS = (31_500, 14_000, 6_000, 2_400)
_LEAST_ROOM_WITH_TOOLS = 14_000  # In a smaller context, their answers would not fit either.

# Thinking counts against these. They are reserved, not spent.
_MAX_TOKENS_BY_EFFORT = {"high": 32_000, "xhigh": 48_000, "max": 64_000}
_MAX_TOKENS = 16_000


# An append-only conversation, which after a resumption first plays back its recorded turns.


@dataclass(frozen=True)
class CachedPrefix:
    """What every conversation of a run with one model starts with, and so shares in the cache."""

    model: str
    system: str
    tools: Sequence[Block]
    task: str
    max_tokens: int


@dataclass(frozen=True)
class Reply:
    """A reply that the model finished."""

    call: int
    content: list[Block]
    tools_used: Sequence[ToolUsed]  # Answers recorded before a resumption.

    @property
    def text(self) -> str:
        return "\n".join(block["text"] for block in self.content if block["type"] == "text")

    @property
    def tool_calls(self) -> list[Block]:
        return [block for block in self.content if block["type"] == "tool_use"]

    def used(self, call: Block, output: str, valid: bool) -> ToolUsed:
        """The record of the answer to one of its tool calls."""
        given = call.get("input")
        arguments = given if isinstance(given, dict) else {"input": given}
        return ToolUsed(self.call, str(call.get("name")), arguments, output, valid)


def text_block(text: str) -> Block:
    return {"type": "text", "text": text}


def tool_result(call: Block, text: str, is_error: bool) -> Block:
    block = {"type": "tool_result", "tool_use_id": call.get("id", ""), "content": text}
    return {**block, "is_error": True} if is_error else block


class Conversation:
    def __init__(
        self,
        caller: Caller,
        job: CallContext,
        cached_prefix: CachedPrefix,
        purpose: str,
        branch: int = 0,
    ) -> None:
        self._caller = caller
        self._job = job
        self._cached_prefix = cached_prefix
        self._purpose = purpose
        self._branch = branch
        self._model, self._system = cached_prefix.model, cached_prefix.system
        self._history: list[Message] = []
        self._history_tokens = _HIDDEN_PROMPT_TOKENS + most_tokens(
            [cached_prefix.system, cached_prefix.tools]
        )
        self._recorded = _recorded_turns(job.earlier_calls, purpose, branch)
        if self._recorded:
            first = self._recorded[0][0]
            self._model, self._system = first.model, first.system

    def send(self, blocks: list[Block]) -> Reply:
        """Raises CallFailed rather than return a reply that was cut off or refused."""
        if not self._history:
            blocks = [{**text_block(self._cached_prefix.task), "cache_control": _CACHED}, *blocks]
        new = [{"role": "user", "content": blocks}]
        max_tokens = self._cached_prefix.max_tokens
        for again in (False, True):
            if self._recorded:
                asked, call = self._recorded.popleft()
                new = asked.messages  # A thinking block is bound to exactly what was sent.
            else:
                call = self._ask(new, max_tokens, again)
            assert call.replied is not None
            stop_reason = call.replied.stop_reason
            if stop_reason in _FINISHED:
                return self._append(new, call)
            if stop_reason == "model_context_window_exceeded":
                raise ContextFull("the reply filled the context")
            if stop_reason == "refusal":
                raise CallFailed("the model declined to answer", unusable=True)
            if call.asked.max_tokens < max_tokens:
                break  # The budget allowed no more.
            if stop_reason == "max_tokens":
                max_tokens = min(2 * max_tokens, _MOST_OUTPUT_TOKENS)
        raise CallFailed(f"the reply was cut off ({stop_reason}), and not used", unusable=True)

    def _ask(self, new: list[Message], max_tokens: int, again: bool) -> ModelCall:
        wanted = ModelAsked(
            call=0,
            purpose=self._purpose,
            model=self._model,
            max_tokens=max_tokens,
            messages=[] if again else new,
            system="" if again or self._history else self._system,
            expansion=self._job.expansion,
            node=self._job.node,
            branch=self._branch,
            prompt_tokens=self._history_tokens + most_tokens(new),
        )
        parameters: dict[str, Any] = {"system": self._system, "messages": [*self._history, *new]}
        if self._cached_prefix.tools:
            parameters["tools"] = self._cached_prefix.tools
        if self._history:
            # A write costs extra, so a conversation's own turns are cached only once it goes on.
            parameters["cache_control"] = _CACHED
        if effort := self._caller.settings.effort:
            parameters["output_config"] = {"effort": effort}
        return self._caller.call(self._job, wanted, parameters)

    def _append(self, new: list[Message], call: ModelCall) -> Reply:
        assert call.replied is not None
        # Models do write blank text blocks, and the API refuses to take them back.
        content = [b for b in call.replied.content if b["type"] != "text" or b["text"].strip()]
        self._history += [*new, {"role": "assistant", "content": content}]
        self._history_tokens = call.replied.usage.total
        return Reply(call.asked.call, content, tuple(call.tools))


def _recorded_turns(
    calls: Sequence[ModelCall], purpose: str, branch: int
) -> deque[tuple[ModelAsked, ModelCall]]:
    """Each completed call, with the attempt that recorded its messages."""
    turns: deque[tuple[ModelAsked, ModelCall]] = deque()
    first_attempt = None
    for call in calls:
        if (call.asked.purpose, call.asked.branch) != (purpose, branch):
            continue
        if call.asked.system:
            turns.clear()  # It started afresh, with a smaller prompt.
        if call.asked.messages:
            first_attempt = call.asked
        if first_attempt and call.replied and not call.replied.error:
            turns.append((first_attempt, call))
    return turns


# The bounded exchange of tool calls and answers that ends in a patch.


@dataclass(frozen=True)
class Prose:
    """A finished reply with no patch in it."""

    text: str


Conclusion = Proposal | UnappliedEdit | Outdated | Prose


def converse(
    conversation: Conversation,
    message: str,
    toolbox: Toolbox,
    job: CallContext,
    emit: Emit,
    *,
    is_answer: Callable[[str], object] = lambda text: False,
) -> Conclusion:
    """`is_answer` knows the text that the message asks for. Code that it quotes is no patch."""
    blocks = [text_block(message)]
    unapplied_edit: UnappliedEdit | None = None
    slips = 0
    for turn in range(1, MOST_TURNS + 1):
        reply = conversation.send(blocks)
        if not reply.tool_calls:
            if is_answer(reply.text):
                return Prose(reply.text)
            return read_reply(reply.text, toolbox.findings) or unapplied_edit or Prose(reply.text)
        answers = list(_answers(reply, toolbox, job, emit))
        conclusion = next((answer.conclusion for answer in answers if answer.conclusion), None)
        if isinstance(conclusion, Proposal | Outdated) or (
            conclusion and conclusion == unapplied_edit
        ):
            return conclusion
        unapplied_edit = conclusion or unapplied_edit
        slips += conclusion is not None or not all(answer.valid for answer in answers)
        if slips == MOST_SLIPS:
            break
        blocks = [
            tool_result(call, answer.text, not answer.valid or answer.conclusion is not None)
            for call, answer in zip(reply.tool_calls, answers, strict=True)
        ]
        if turn == MOST_TURNS - 1 or job.seconds_left() < _LAST_TURN_SECONDS:
            blocks.append(text_block(prompts.LAST_TURN))
    if unapplied_edit:
        return unapplied_edit
    what = "invalid tool calls" if slips == MOST_SLIPS else "look-ups"
    raise CallFailed(f"no patch after {count(turn, 'turn')} of {what}", unusable=True)


def _answers(reply: Reply, toolbox: Toolbox, job: CallContext, emit: Emit) -> Iterator[Answer]:
    several = sum(call.get("name") in CONCLUDING for call in reply.tool_calls) > 1
    for index, call in enumerate(reply.tool_calls):
        name, arguments = str(call.get("name")), call.get("input")
        recorded = reply.tools_used[index] if index < len(reply.tools_used) else None
        job.cancel.check()
        if recorded and name not in CONCLUDING:
            answer = Answer(recorded.output, recorded.valid)
        elif several and name in CONCLUDING:
            # They may be halves of one repair, or alternatives; choosing would be a guess.
            answer = Answer("Conclude once: put all the edits in one call.", valid=False)
        elif index >= _MOST_CALLS_IN_A_TURN and name not in CONCLUDING:
            answer = Answer(f"Not run: at most {_MOST_CALLS_IN_A_TURN} calls a turn.", valid=False)
        else:
            answer = toolbox.use(name, arguments)
        if recorded is None:
            emit(reply.used(call, answer.text, answer.valid))
        yield answer


# What all of a run's model calls share: the budget, the model at work and the cached task.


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
            text = f"{question(prompt_context)}\n\n{prompts.TEXT_ONLY}"
            reply = conversation.send([text_block(text)])
            if calls := reply.tool_calls:
                for call in calls[len(reply.tools_used) :]:
                    self._recorder.emit(reply.used(call, prompts.TEXT_ONLY, valid=False))
                refusals = [tool_result(call, prompts.TEXT_ONLY, True) for call in calls]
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
        system = prompts.system(self._settings.instructions, bool(tools))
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
