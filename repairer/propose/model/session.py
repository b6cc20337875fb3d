"""What all of a run's conversations with the model share: the client, the model and the task."""

import os
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from repairer.llm import model_names, secret_values
from repairer.llm.client import CallContext, CallFailed, ContextFull, ModelClient, current_model
from repairer.llm.protocol import (
    text_block,
    tool_result,
)
from repairer.propose.model import prompts
from repairer.propose.model.conversation import CachedPrefix, Conversation
from repairer.propose.model.prompts import TaskPrompt, report_limit, write_task
from repairer.propose.model.tools import Toolbox, ToolOutput, tool_definitions
from repairer.propose.model.untrusted_text import Redactor
from repairer.propose.protocol import (
    CodeRunner,
    Findings,
    ProposalRequest,
)
from repairer.record.events import Noted
from repairer.workspace.history import RecentChange

# Character budgets for the task, tried in order when the context overflows. With the instructions
# and tools, the first comes to 12,000 tokens at three characters each. The others suit contexts
# of about 8,000, 4,000 and 2,000 tokens.
PROMPT_BUDGETS = (31_500, 14_000, 6_000, 2_400)
_MIN_BUDGET_FOR_TOOLS = 14_000  # In a smaller context, the tools' output would not fit.

# Limits on a reply, including its thinking. They are reserved, and only what is used is spent.
_DEFAULT_MAX_TOKENS = 16_000
_MAX_TOKENS_BY_EFFORT = {"high": 32_000, "xhigh": 48_000, "max": 64_000}

T = TypeVar("T")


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
        after: int | None = None,
    ) -> T:
        """Run `exchange` in a new conversation, or in one that continues from the call `after`.

        On overflow, start again: first without the earlier turns, and then with a smaller prompt.
        """
        model = self._choose_model()
        while True:
            prompt = self.prompt_context(root, model)
            conversation = Conversation(
                self._client, context, prompt.cached_prefix, purpose, branch, after
            )
            try:
                return exchange(conversation, prompt)
            except ContextFull as overflow:
                if not conversation.is_continued:
                    self._shrink_budget(model, prompt.budget, overflow)
                after = None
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
