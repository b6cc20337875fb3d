"""The model as a critic. Its opinions order and veto patches, and never accept one."""

import json
import re
from contextlib import suppress
from functools import partial
from typing import Annotated, TypeVar

import msgspec
from msgspec import Meta, Struct

from repairer.propose.model import instructions
from repairer.propose.model.calls import CallFailed, Job
from repairer.propose.model.conversation import Conversation
from repairer.propose.model.data import sendable
from repairer.propose.model.dialogue import Conclusion, Prose, converse
from repairer.propose.model.prompt import untested, write_patch
from repairer.propose.model.proposer import ModelProposer
from repairer.propose.model.replies import Outdated, spoken
from repairer.propose.model.session import Briefing, Session
from repairer.propose.model.tools import Toolbox
from repairer.propose.protocol import Critic, Findings, Opinion, Proposal, Request, Workbench
from repairer.record.events import NodeReviewed
from repairer.record.recorder import Recorder
from repairer.text import one_line, shorten

_TEXT_CHARS = 2000
_RULING = re.compile(r"^[ *`#]*(APPROVE|VETO)(?:E?D)?\b[*`:.\s-]*(.*)", re.M | re.DOTALL)
_DEMAND_BY_CRITIC = {
    Critic.REVIEW: instructions.REVIEW,
    Critic.ROOT_CAUSE: instructions.ROOT_CAUSE,
    Critic.OVERFITTING: instructions.OVERFITTING,
    Critic.FEEDBACK: instructions.FEEDBACK,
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

    def __init__(self, session: Session, recorder: Recorder, workbench: Workbench) -> None:
        self._session, self._recorder, self._workbench = session, recorder, workbench

    def review(self, request: Request, critic: Critic) -> Opinion:
        node = request.node
        root = request.examine(node.lineage()[0])
        findings = untested(root, node)

        def question(briefing: Briefing) -> str:
            patch = write_patch(node, findings, briefing.task, briefing.room)
            return f"{patch}\n\n{_DEMAND_BY_CRITIC[critic]}"

        def exchange(conversation: Conversation, briefing: Briefing) -> Conclusion:
            toolbox = self._toolbox(request, findings, briefing)
            message, emit = question(briefing), self._recorder.emit
            return converse(conversation, message, toolbox, job, emit, is_answer=_ruling)

        job = Job.serving(request)
        try:
            if critic is Critic.REVIEW:
                return _reviewed(node.id, self._session.hold(job, root, critic, exchange))
            return Opinion(_scored(node.id, critic, self._session.ask(job, root, critic, question)))
        except CallFailed as failure:
            return Opinion(_ignored(node.id, critic, str(failure)))

    def _toolbox(self, request: Request, findings: Findings, briefing: Briefing) -> Toolbox:
        room = briefing.room // 3
        return Toolbox(findings, self._workbench, briefing.redact, request.cancel, room)


def _ruling(text: str) -> re.Match[str] | None:
    return _RULING.search(spoken(text))


def _reviewed(node: int, conclusion: Conclusion) -> Opinion:
    review = partial(NodeReviewed, node, Critic.REVIEW.value)
    if isinstance(conclusion, Outdated):
        raise conclusion.stop()
    if isinstance(conclusion, Proposal):
        return Opinion(review(f"It offers another patch: {conclusion.summary}"), conclusion)
    if not isinstance(conclusion, Prose):
        return Opinion(_ignored(node, Critic.REVIEW, "its edits do not apply"))
    if ruling := _ruling(conclusion.text):
        veto = ruling[1] == "VETO"
        reason = _text(ruling[2]) or ("It gave no reason." if veto else "It approves.")
        return Opinion(review(reason, veto=veto))
    return Opinion(_ignored(node, Critic.REVIEW, "it neither approves nor vetoes"))


def _scored(node: int, critic: Critic, reply: str) -> NodeReviewed:
    review = partial(NodeReviewed, node, critic.value)
    if critic is not Critic.FEEDBACK:
        if verdict := _object_in(reply, _Verdict):
            return review(_text(verdict.reason), verdict.score / 100, verdict.veto)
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
    return sendable(shorten(text.strip(), _TEXT_CHARS))
