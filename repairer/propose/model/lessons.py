"""Reflexion: on leaving a branch that failed, the model writes a lesson for the next ones."""

from contextlib import suppress
from dataclasses import replace

from repairer.llm.client import CallFailed
from repairer.propose.model import prompts
from repairer.propose.model.agent import ModelSession, PromptContext, call_context
from repairer.propose.model.prompts import write_branch
from repairer.propose.model.replies import spoken
from repairer.propose.protocol import Findings, ProposalRequest
from repairer.record.events import LessonLearned
from repairer.record.log import Recorder
from repairer.record.state import Node, RunState
from repairer.text import escape_surrogates, one_line

LESSON_CHARS = 400
_LESSON = "lesson"
_MOST_LESSONS = 3  # In a run. Each is a call, and later ones mostly say the same again.


def reflect(
    request: ProposalRequest, root: Findings, session: ModelSession, recorder: Recorder
) -> ProposalRequest:
    """The request, with a new lesson if this expansion leaves a failed branch."""
    failed = _abandoned(request, recorder.state)
    if failed is None:
        return request

    def question(prompt_context: PromptContext) -> str:
        branch = write_branch(failed, root, prompt_context.redact, prompt_context.room)
        return f"{branch}\n\n{prompts.LESSON}"

    with suppress(CallFailed):  # It is on the record, and the expansion can do without.
        answer = session.ask(call_context(request), root, _LESSON, question)
        if lesson := one_line(escape_surrogates(spoken(answer)), LESSON_CHARS):
            recorder.emit(LessonLearned(failed.id, lesson))
            return replace(request, lessons=(*request.lessons, lesson))
    return request


def _abandoned(request: ProposalRequest, state: RunState) -> Node | None:
    """The tip of the last expansion, if that gained nothing and this one goes elsewhere."""
    earlier = [
        expansion
        for expansion in list(state.expansions.values())
        if expansion.calls and expansion.started.expansion != request.expansion
    ]
    reflections = sum(any(c.asked.purpose == _LESSON for c in each.calls) for each in earlier)
    if not earlier or reflections >= _MOST_LESSONS or not earlier[-1].unimproved:
        return None
    children = earlier[-1].children
    if request.node in children or any(child.id in state.learnt_from for child in children):
        return None
    return next((child for child in children if child.score and not child.passing), None)
