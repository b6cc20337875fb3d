"""Conversations with the model: their history, the tool loop, and what a run's calls share."""

import os
import threading
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from repairer.llm import model_names, secret_values
from repairer.llm.client import CallContext, CallFailed, ContextFull, ModelClient, current_model
from repairer.llm.protocol import (
    COMPLETE,
    Block,
    FinishReason,
    Message,
    ModelRequest,
    Tool,
    text_block,
    token_ceiling,
    tool_result,
)
from repairer.propose.model import prompts
from repairer.propose.model.prompts import TaskPrompt, report_limit, write_task
from repairer.propose.model.replies import OutdatedTest, read_reply
from repairer.propose.model.tools import FINAL_TOOLS, Toolbox, ToolOutput, tool_definitions
from repairer.propose.model.untrusted_text import Redactor
from repairer.propose.protocol import (
    CodeRunner,
    Findings,
    Proposal,
    ProposalRequest,
    UnappliedEdit,
)
from repairer.record.events import ModelAsked, Noted, ToolUsed
from repairer.record.state import ModelCall
from repairer.text import count
from repairer.workspace.history import RecentChange

MAX_TURNS = 12  # After this many, a new draft is a better use of the money.
MAX_INVALID_TURNS = 3  # Turns with an invalid tool call, or with edits that do not apply.
_MAX_TOOL_CALLS_PER_TURN = 10
_LAST_TURN_SECONDS = 30  # With less time than this, another look-up would leave none to submit.

# Character budgets for the task, tried in order when the context overflows. With the instructions
# and tools, the first comes to 12,000 tokens at three characters each. The others suit contexts
# of about 8,000, 4,000 and 2,000 tokens.
PROMPT_BUDGETS = (31_500, 14_000, 6_000, 2_400)
_MIN_BUDGET_FOR_TOOLS = 14_000  # In a smaller context, the tools' output would not fit.

# Limits on a reply, including its thinking. They are reserved, and only what is used is spent.
_DEFAULT_MAX_TOKENS = 16_000
_MAX_TOKENS_BY_EFFORT = {"high": 32_000, "xhigh": 48_000, "max": 64_000}
_LARGEST_MAX_TOKENS = 64_000  # Older models reject more.
_PROMPT_OVERHEAD_TOKENS = 800  # The API's own text about tools, and the markers between turns.

T = TypeVar("T")


@dataclass(frozen=True)
class CachedPrefix:
    """The start of all of a run's conversations with one model, which the provider caches."""

    model: str
    system: str
    tools: Sequence[Tool]
    task: str
    max_tokens: int


@dataclass(frozen=True)
class Reply:
    """A complete reply from the model."""

    call: int
    content: list[Block]
    tools_used: Sequence[ToolUsed]  # Tool calls that were answered before the run was resumed.

    @property
    def text(self) -> str:
        return "\n".join(block["text"] for block in self.content if block["type"] == "text")

    @property
    def tool_calls(self) -> list[Block]:
        return [block for block in self.content if block["type"] == "tool_use"]


class Conversation:
    """An append-only conversation. In a resumed run, it first replays its recorded turns."""

    def __init__(
        self,
        client: ModelClient,
        context: CallContext,
        prefix: CachedPrefix,
        purpose: str,
        branch: int = 0,
    ) -> None:
        self.context = context
        self._client = client
        self._purpose = purpose
        self._branch = branch
        self._history: list[Message] = []
        self._history_tokens = _PROMPT_OVERHEAD_TOKENS + token_ceiling(
            [prefix.system, prefix.tools]
        )
        self._recorded = _recorded_turns(context.earlier_calls, purpose, branch)
        if self._recorded:
            first_asked, _ = self._recorded[0]
            prefix = replace(prefix, model=first_asked.model, system=first_asked.system)
        self._prefix = prefix

    def send(self, blocks: list[Block]) -> Reply:
        """Send one user message and return the reply.

        An incomplete reply is requested once more, with a higher limit if it reached the limit.
        Raise CallFailed if the model declines, or the reply is still incomplete.
        """
        if not self._history:
            blocks = [text_block(self._prefix.task), *blocks]
        messages = [{"role": "user", "content": blocks}]
        max_tokens = self._prefix.max_tokens
        for is_retry in (False, True):
            if self._recorded:
                asked, call = self._recorded.popleft()
                messages = asked.messages  # A thinking block is valid only after the same messages.
            else:
                call = self._call(messages, max_tokens, is_retry)
            assert call.replied is not None
            reason = call.replied.stop_reason
            if reason in COMPLETE:
                return self._append(messages, call)
            if reason == FinishReason.CONTEXT_FULL:
                raise ContextFull("the reply filled the context")
            if reason == FinishReason.REFUSAL:
                raise CallFailed("the model declined to answer", unusable=True)
            if call.asked.max_tokens < max_tokens:
                break  # The cost limit allowed no more.
            if reason == FinishReason.MAX_TOKENS:
                max_tokens = min(2 * max_tokens, _LARGEST_MAX_TOKENS)
        raise CallFailed(f"the reply was cut off ({reason}), and not used", unusable=True)

    def record_tool_use(self, reply: Reply, tool_call: Block, output: ToolOutput) -> None:
        """Record the answer to one of a reply's tool calls."""
        given = tool_call.get("input")
        arguments = given if isinstance(given, dict) else {"input": given}
        name = str(tool_call.get("name"))
        self._client.recorder.emit(ToolUsed(reply.call, name, arguments, output.text, output.valid))

    def _call(self, messages: list[Message], max_tokens: int, is_retry: bool) -> ModelCall:
        request = ModelRequest(
            model=self._prefix.model,
            system=self._prefix.system,
            messages=[*self._history, *messages],
            max_tokens=max_tokens,
            prompt_tokens=self._history_tokens + token_ceiling(messages),
            tools=self._prefix.tools,
            effort=self._client.settings.effort,
        )
        # The event holds only the parts of the prompt that are not in the log yet.
        event = ModelAsked(
            call=0,
            purpose=self._purpose,
            model=request.model,
            max_tokens=max_tokens,
            messages=[] if is_retry else messages,
            system="" if is_retry or self._history else request.system,
            expansion=self.context.expansion,
            node=self.context.node,
            branch=self._branch,
            prompt_tokens=request.prompt_tokens,
        )
        return self._client.call(self.context, request, event)

    def _append(self, messages: list[Message], call: ModelCall) -> Reply:
        assert call.replied is not None
        # Models sometimes write blank text blocks, which the API rejects when they are sent back.
        content = [
            block
            for block in call.replied.content
            if block["type"] != "text" or block["text"].strip()
        ]
        self._history += [*messages, {"role": "assistant", "content": content}]
        self._history_tokens = call.replied.usage.total
        return Reply(call.asked.call, content, tuple(call.tools))


def _recorded_turns(
    calls: Sequence[ModelCall], purpose: str, branch: int
) -> deque[tuple[ModelAsked, ModelCall]]:
    """Return a conversation's successful calls, each with the attempt that holds its messages."""
    turns: deque[tuple[ModelAsked, ModelCall]] = deque()
    first_attempt = None
    for call in calls:
        if (call.asked.purpose, call.asked.branch) != (purpose, branch):
            continue
        if call.asked.system:
            turns.clear()  # The conversation restarted with a smaller prompt.
        if call.asked.messages:
            first_attempt = call.asked
        if first_attempt and call.replied and not call.replied.error:
            turns.append((first_attempt, call))
    return turns


@dataclass(frozen=True)
class Prose:
    """A complete reply that contains no patch."""

    text: str


Conclusion = Proposal | UnappliedEdit | OutdatedTest | Prose


def run_tool_loop(
    conversation: Conversation,
    message: str,
    toolbox: Toolbox,
    is_answer: Callable[[str], bool] | None = None,
) -> Conclusion:
    """Send the message, and answer the model's tool calls until it reaches a conclusion.

    If the message asks for text, `is_answer` recognises that text, so that code quoted in it is
    not taken for a patch. Raise CallFailed if the turns run out.
    """
    blocks = [text_block(message)]
    unapplied: UnappliedEdit | None = None
    invalid_turns = 0
    for turn in range(1, MAX_TURNS + 1):
        reply = conversation.send(blocks)
        if not reply.tool_calls:
            if is_answer and is_answer(reply.text):
                return Prose(reply.text)
            return read_reply(reply.text, toolbox.findings) or unapplied or Prose(reply.text)

        outputs = _run_tools(conversation, reply, toolbox)
        conclusion = next((output.conclusion for output in outputs if output.conclusion), None)
        if isinstance(conclusion, Proposal | OutdatedTest):
            return conclusion
        if conclusion is not None:
            if conclusion == unapplied:  # The model is repeating itself.
                return conclusion
            unapplied = conclusion
        if any(output.is_error for output in outputs):
            invalid_turns += 1
            if invalid_turns == MAX_INVALID_TURNS:
                break

        blocks = [
            tool_result(tool_call, output.text, output.is_error)
            for tool_call, output in zip(reply.tool_calls, outputs, strict=True)
        ]
        if turn == MAX_TURNS - 1 or conversation.context.seconds_left() < _LAST_TURN_SECONDS:
            blocks.append(text_block(prompts.LAST_TURN))
    if unapplied:
        return unapplied
    what = "invalid tool calls" if invalid_turns == MAX_INVALID_TURNS else "look-ups"
    raise CallFailed(f"no patch after {count(turn, 'turn')} of {what}", unusable=True)


def _run_tools(conversation: Conversation, reply: Reply, toolbox: Toolbox) -> list[ToolOutput]:
    """Run and record a reply's tool calls. Look-ups that are already recorded are not repeated."""
    final_calls = sum(tool_call.get("name") in FINAL_TOOLS for tool_call in reply.tool_calls)
    outputs = []
    for index, tool_call in enumerate(reply.tool_calls):
        conversation.context.cancel.check()
        name = str(tool_call.get("name"))
        is_final = name in FINAL_TOOLS
        recorded = reply.tools_used[index] if index < len(reply.tools_used) else None
        if recorded and not is_final:
            output = ToolOutput(recorded.output, recorded.valid)
        elif is_final and final_calls > 1:
            # They may be halves of one repair, or alternatives; choosing would be a guess.
            output = ToolOutput("Conclude once: put all the edits in one call.", valid=False)
        elif index >= _MAX_TOOL_CALLS_PER_TURN and not is_final:
            text = f"Not run: at most {_MAX_TOOL_CALLS_PER_TURN} calls a turn."
            output = ToolOutput(text, valid=False)
        else:
            output = toolbox.use(name, tool_call.get("input"))
        if recorded is None:
            conversation.record_tool_use(reply, tool_call, output)
        outputs.append(output)
    return outputs


@dataclass(frozen=True)
class PromptContext:
    """The cached prefix for one model, and what is needed to write the rest of a prompt."""

    cached_prefix: CachedPrefix
    task: TaskPrompt
    budget: int  # In characters. Each other part of a prompt gets a fraction of it.
    redact: Redactor

    def toolbox(
        self, findings: Findings, code_runner: CodeRunner | None, context: CallContext
    ) -> Toolbox:
        """Return the tools for the code in `findings`, with output that suits this budget."""
        return Toolbox(findings, code_runner, self.redact, context.cancel, self.budget // 3)


class ModelSession:
    """What all of a run's conversations share: the client, the current model and the task."""

    def __init__(self, client: ModelClient, changes: Sequence[RecentChange]) -> None:
        self._client = client
        self._settings = client.settings
        self._recorder = client.recorder
        self._changes = changes
        self._lock = threading.Lock()
        self._model = model_names(self._settings)[0]
        self._budget_by_model: dict[str, int] = {}
        self._prompt_by_model_and_budget: dict[tuple[str, int], PromptContext] = {}

    def converse(
        self,
        context: CallContext,
        root: Findings,
        purpose: str,
        exchange: Callable[[Conversation, PromptContext], T],
        branch: int = 0,
    ) -> T:
        """Run `exchange` in a new conversation. On overflow, restart it with a smaller prompt."""
        model = self._choose_model()
        while True:
            prompt = self.prompt_context(root, model)
            conversation = Conversation(
                self._client, context, prompt.cached_prefix, purpose, branch
            )
            try:
                return exchange(conversation, prompt)
            except ContextFull as overflow:
                self._shrink_budget(model, prompt.budget, overflow)
                context = replace(context, earlier_calls=())

    def ask(
        self,
        context: CallContext,
        root: Findings,
        purpose: str,
        question: Callable[[PromptContext], str],
    ) -> str:
        """Ask one question about the task, and return the text of the answer.

        The tools are still declared, because omitting or forbidding them would miss the cache.
        Raise CallFailed, Stop or Cancelled if there is no answer.
        """

        def exchange(conversation: Conversation, prompt: PromptContext) -> str:
            reply = conversation.send([text_block(f"{question(prompt)}\n\n{prompts.TEXT_ONLY}")])
            if tool_calls := reply.tool_calls:
                refusal = ToolOutput(prompts.TEXT_ONLY, valid=False)
                for tool_call in tool_calls[len(reply.tools_used) :]:
                    conversation.record_tool_use(reply, tool_call, refusal)
                reply = conversation.send(
                    [
                        tool_result(tool_call, refusal.text, is_error=True)
                        for tool_call in tool_calls
                    ]
                )
            if not reply.text.strip():
                raise CallFailed("the reply contained no text", unusable=True)
            return reply.text

        return self.converse(context, root, purpose, exchange)

    def prompt_context(self, root: Findings, model: str) -> PromptContext:
        """Return the task for this model. It is written once, so that it stays in the cache."""
        with self._lock:
            budget = self._budget_by_model.get(model, PROMPT_BUDGETS[0])
            key = (model, budget)
            if key not in self._prompt_by_model_and_budget:
                self._prompt_by_model_and_budget[key] = self._write_prompt(root, model, budget)
            return self._prompt_by_model_and_budget[key]

    def _write_prompt(self, root: Findings, model: str, budget: int) -> PromptContext:
        redact = Redactor(root.evidence.files, secret_values(os.environ))
        issue = (self._settings.issue or "").strip()
        self._warn_of_lost_text(issue, report_limit(budget))
        task = write_task(root, self._changes, issue, redact, budget)
        if budget < PROMPT_BUDGETS[0]:
            max_tokens = max(budget // 6, 512)  # Some servers count it against the context.
        else:
            max_tokens = _MAX_TOKENS_BY_EFFORT.get(self._settings.effort or "", _DEFAULT_MAX_TOKENS)
        tools = tool_definitions() if budget >= _MIN_BUDGET_FOR_TOOLS else []
        system = prompts.system(self._settings.instructions, with_tools=bool(tools))
        prefix = CachedPrefix(model, system, tools, task.text, max_tokens)
        return PromptContext(prefix, task, budget, redact)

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
            model = current_model(model_names(self._settings), expansions)
            if model != self._model:
                self._recorder.emit(Noted(f"{self._model} has stalled; moving up to {model}."))
                self._model = model
            return model

    def _shrink_budget(self, model: str, budget: int, overflow: ContextFull) -> None:
        """Move the model to the budget after `budget`. Raise CallFailed if there is none."""
        if budget == PROMPT_BUDGETS[-1]:
            raise CallFailed(
                f"even the shortest prompt overflows {model} ({overflow}); enlarge its context",
                unusable=True,
            ) from overflow
        with self._lock:
            # A parallel conversation may have done so already.
            if self._budget_by_model.get(model, PROMPT_BUDGETS[0]) == budget:
                self._budget_by_model[model] = PROMPT_BUDGETS[PROMPT_BUDGETS.index(budget) + 1]
                self._recorder.emit(Noted(f"The context of {model} is full; showing it less."))


def call_context(request: ProposalRequest) -> CallContext:
    """Return the context for the model calls that serve a request."""
    return CallContext(
        cancel=request.cancel,
        seconds_left=request.seconds_left,
        node=request.node.id,
        expansion=request.expansion,
        earlier_calls=request.earlier_calls,
    )
