"""The model as a critic. Its opinions order and veto patches, and never accept one."""

import json
import re
from contextlib import suppress
from functools import partial
from typing import Annotated, TypeVar

import msgspec
from msgspec import Meta, Struct

from repairer.llm.client import CallFailed
from repairer.propose.model import prompts
from repairer.propose.model.agent import (
    Conclusion,
    Conversation,
    ModelSession,
    PromptContext,
    Prose,
    call_context,
    converse,
)
from repairer.propose.model.prompts import untested, write_patch
from repairer.propose.model.proposer import ModelProposer
from repairer.propose.model.replies import Outdated, spoken
from repairer.propose.model.tools import Toolbox
from repairer.propose.protocol import (
    CodeRunner,
    Critic,
    Findings,
    Proposal,
    ProposalRequest,
    Review,
)
from repairer.record.events import NodeReviewed
from repairer.record.log import Recorder
from repairer.text import escape_surrogates, one_line, shorten

_TEXT_CHARS = 2000
_RULING = re.compile(r"^[ *`#]*(APPROVE|VETO)(?:E?D)?\b[*`:.\s-]*(.*)", re.M | re.DOTALL)
_DEMAND_BY_CRITIC = {
    Critic.REVIEW: prompts.REVIEW,
    Critic.ROOT_CAUSE: prompts.ROOT_CAUSE,
    Critic.OVERFITTING: prompts.OVERFITTING,
    Critic.FEEDBACK: prompts.FEEDBACK,
}

T = TypeVar("T")
_Points = Annotated[float, Meta(ge=0, le=100)]


class _Verdict(Struct):
    score: _Points
    reason: str = ""
    veto: bool = False


class _Feedback(Struct):
    score: _Points
    issues: list[str] | str = ""
    plan: list[str] | str = ""
    stop: bool = False


class ModelReviewer:
    name = ModelProposer.name

    def __init__(self, session: ModelSession, recorder: Recorder, code_runner: CodeRunner) -> None:
        self._session, self._recorder, self._code_runner = session, recorder, code_runner

    def review(self, request: ProposalRequest, critic: Critic) -> Review:
        node = request.node
        root = request.examine(node.lineage()[0])
        findings = untested(root, node)

        def question(prompt_context: PromptContext) -> str:
            patch = write_patch(node, findings, prompt_context.task, prompt_context.room)
            return f"{patch}\n\n{_DEMAND_BY_CRITIC[critic]}"

        def exchange(conversation: Conversation, prompt_context: PromptContext) -> Conclusion:
            toolbox = self._toolbox(request, findings, prompt_context)
            message, emit = question(prompt_context), self._recorder.emit
            return converse(conversation, message, toolbox, job, emit, is_answer=_ruling)

        job = call_context(request)
        try:
            if critic is Critic.REVIEW:
                return _reviewed(node.id, self._session.hold(job, root, critic, exchange))
            return Review(_scored(node.id, critic, self._session.ask(job, root, critic, question)))
        except CallFailed as failure:
            return Review(_ignored(node.id, critic, str(failure)))

    def _toolbox(
        self, request: ProposalRequest, findings: Findings, prompt_context: PromptContext
    ) -> Toolbox:
        room = prompt_context.room // 3
        return Toolbox(findings, self._code_runner, prompt_context.redact, request.cancel, room)


def _ruling(text: str) -> re.Match[str] | None:
    return _RULING.search(spoken(text))


def _reviewed(node: int, conclusion: Conclusion) -> Review:
    review = partial(NodeReviewed, node, Critic.REVIEW.value)
    if isinstance(conclusion, Outdated):
        raise conclusion.stop()
    if isinstance(conclusion, Proposal):
        return Review(review(f"It offers another patch: {conclusion.summary}"), conclusion)
    if not isinstance(conclusion, Prose):
        return Review(_ignored(node, Critic.REVIEW, "its edits do not apply"))
    if ruling := _ruling(conclusion.text):
        veto = ruling[1] == "VETO"
        reason = _text(ruling[2]) or ("It gave no reason." if veto else "It approves.")
        return Review(review(reason, veto=veto))
    return Review(_ignored(node, Critic.REVIEW, "it neither approves nor vetoes"))


def _scored(node: int, critic: Critic, reply: str) -> NodeReviewed:
    review = partial(NodeReviewed, node, critic.value)
    if critic is not Critic.FEEDBACK:
        if validation := _object_in(reply, _Verdict):
            return review(_text(validation.reason), validation.score / 100, validation.veto)
    elif feedback := _object_in(reply, _Feedback):
        text = _text(f"Issues:\n{_listed(feedback.issues)}\nPlan:\n{_listed(feedback.plan)}")
        return review(text, feedback.score / 100, stop=feedback.stop)
    return _ignored(node, critic, f"it is not the object asked for: {one_line(reply, 200)}")


def _object_in(reply: str, kind: type[T]) -> T | None:
    """The last JSON object of this kind, whatever prose or fences surround it."""
    text = spoken(reply)
    for brace in reversed(list(re.finditer(r'\{\s*"', text))):
        with suppress(ValueError, RecursionError, msgspec.ValidationError):
            found, _ = json.JSONDecoder(strict=False).raw_decode(text, brace.start())
            return msgspec.convert(found, kind, strict=False)
    return None


def _ignored(node: int, critic: Critic, why: str) -> NodeReviewed:
    return NodeReviewed(node, critic.value, _text(f"Ignored, because {why}"), malformed=True)


def _listed(items: list[str] | str) -> str:
    return "\n".join(f"- {item}" for item in ([items] if isinstance(items, str) else items))


def _text(text: str) -> str:
    return escape_surrogates(shorten(text.strip(), _TEXT_CHARS))
