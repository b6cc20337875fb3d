"""The model as a reviewer. A review can rank or veto a patch, but never accept one."""

import json
import re
from contextlib import suppress
from typing import Annotated, TypeVar

import msgspec
from msgspec import Meta, Struct

from repairer.llm.client import CallFailed
from repairer.propose.model import prompts
from repairer.propose.model.conversation import Conversation
from repairer.propose.model.prompts import write_objections, write_patch
from repairer.propose.model.proposer import ModelProposer
from repairer.propose.model.replies import OutdatedTest, without_thinking
from repairer.propose.model.session import ModelSession, PromptContext, call_context
from repairer.propose.model.tool_loop import Conclusion, Prose, run_tool_loop
from repairer.propose.protocol import CodeRunner, Proposal, ProposalRequest, Review, ReviewKind
from repairer.record.events import NodeReviewed
from repairer.text import escape_surrogates, one_line, shorten

_MAX_REVIEW_CHARS = 2000
# Marks that close the keyword's emphasis are skipped, but not those that begin the reason.
_DECISION = re.compile(
    r"^[ *`#]*(APPROVE|KEEP|VETO)(?:E?D)?\b(?:[\s:.]|[*`-]+(?=[\s:.]|$))*(.*)", re.M | re.DOTALL
)
_INSTRUCTION_BY_CRITIC = {
    ReviewKind.REVIEW: prompts.REVIEW,
    ReviewKind.ROOT_CAUSE: prompts.ROOT_CAUSE,
    ReviewKind.OVERFITTING: prompts.OVERFITTING,
    ReviewKind.FEEDBACK: prompts.FEEDBACK,
    ReviewKind.OBJECTIONS: prompts.OBJECTIONS,
}

T = TypeVar("T")
_Percent = Annotated[float, Meta(ge=0, le=100)]


class _Rating(Struct):
    """The reply of the root-cause and overfitting critics."""

    score: _Percent
    reason: str = ""
    veto: bool = False


class _Feedback(Struct):
    """The reply of self-refine's critic."""

    score: _Percent
    issues: list[str] | str = ""
    plan: list[str] | str = ""
    stop: bool = False


class ModelReviewer:
    """Asks the model to review a node's patch."""

    name = ModelProposer.name

    def __init__(self, session: ModelSession, code_runner: CodeRunner) -> None:
        self._session = session
        self._code_runner = code_runner

    def review(self, request: ProposalRequest, critic: ReviewKind) -> Review:
        node = request.node
        root = request.examine(node.lineage()[0])
        findings = root.with_patch(node.patch)
        context = call_context(request)

        def question(prompt: PromptContext, knows_patch: bool = False) -> str:
            parts = [
                "" if knows_patch else write_patch(node, findings, prompt.task, prompt.budget),
                write_objections(node, prompt.redact, prompt.budget),
                _INSTRUCTION_BY_CRITIC[critic],
            ]
            return "\n\n".join(filter(None, parts))

        def exchange(conversation: Conversation, prompt: PromptContext) -> Conclusion:
            toolbox = prompt.toolbox(findings, self._code_runner, context)
            message = question(prompt, knows_patch=conversation.is_continued)
            return run_tool_loop(conversation, message, toolbox, _has_decision)

        try:
            if critic in (ReviewKind.REVIEW, ReviewKind.OBJECTIONS):
                after = node.proposed.call
                conclusion = self._session.converse(context, root, critic, exchange, after=after)
                return _read_conclusion(node.id, critic, conclusion)
            answer = self._session.ask(context, root, critic, question)
        except CallFailed as failure:
            return Review(_ignored(node.id, critic, str(failure)))
        return Review(_read_score(node.id, critic, answer))


def _has_decision(text: str) -> bool:
    return _DECISION.search(without_thinking(text)) is not None


def _read_conclusion(node: int, critic: ReviewKind, conclusion: Conclusion) -> Review:
    """Convert the end of a review with tools to an approval, a veto or another patch."""
    if isinstance(conclusion, OutdatedTest):
        raise conclusion.as_stop()
    if isinstance(conclusion, Proposal):
        text = f"It offers another patch: {conclusion.summary}"
        return Review(NodeReviewed(node, critic.value, text), conclusion)
    if not isinstance(conclusion, Prose):
        return Review(_ignored(node, critic, "its edits do not apply"))
    decision = _DECISION.search(without_thinking(conclusion.text))
    if decision is None:
        return Review(_ignored(node, critic, "it neither approves nor vetoes"))
    veto = decision[1] == "VETO"
    default_reason = "It gave no reason." if veto else "It approves."
    return Review(
        NodeReviewed(node, critic.value, _clean(decision[2]) or default_reason, veto=veto)
    )


def _read_score(node: int, critic: ReviewKind, reply: str) -> NodeReviewed:
    """Convert a critic's JSON reply to a review."""
    if critic is ReviewKind.FEEDBACK:
        if feedback := _last_json_object(reply, _Feedback):
            text = _clean(f"Issues:\n{_bullets(feedback.issues)}\nPlan:\n{_bullets(feedback.plan)}")
            return NodeReviewed(node, critic.value, text, feedback.score / 100, stop=feedback.stop)
    elif rating := _last_json_object(reply, _Rating):
        text = _clean(rating.reason)
        return NodeReviewed(node, critic.value, text, rating.score / 100, rating.veto)
    return _ignored(node, critic, f"it is not the object asked for: {one_line(reply, 200)}")


def _last_json_object(reply: str, kind: type[T]) -> T | None:
    """Return the last JSON object of this type, whatever prose or fences surround it."""
    text = without_thinking(reply)
    for brace in reversed(list(re.finditer(r'\{\s*"', text))):
        with suppress(ValueError, RecursionError, msgspec.ValidationError):
            found, _ = json.JSONDecoder(strict=False).raw_decode(text, brace.start())
            return msgspec.convert(found, kind, strict=False)
    return None


def _ignored(node: int, critic: ReviewKind, reason: str) -> NodeReviewed:
    return NodeReviewed(node, critic.value, _clean(f"Ignored, because {reason}"), malformed=True)


def _bullets(items: list[str] | str) -> str:
    if isinstance(items, str):
        items = [items]
    return "\n".join(f"- {item}" for item in items)


def _clean(text: str) -> str:
    return escape_surrogates(shorten(text.strip(), _MAX_REVIEW_CHARS))
