"""Lessons from failed attempts (Reflexion), and the file that keeps them between runs."""

import hashlib
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import msgspec
from msgspec import Struct

from repairer.llm.client import CallFailed
from repairer.propose.model import prompts
from repairer.propose.model.prompts import LESSON_CHARS, MAX_LESSONS, write_failed_attempts
from repairer.propose.model.replies import without_thinking
from repairer.propose.model.session import ModelSession, PromptContext, call_context
from repairer.propose.protocol import Findings, ProposalRequest
from repairer.record.events import ROOT, Event, LessonLearned, Noted
from repairer.record.log import Recorder
from repairer.record.state import Node, RunState
from repairer.stops import Stop, bad_input
from repairer.text import escape_surrogates, one_line
from repairer.workspace.store import write_atomically

_PURPOSE = "lesson"
_MAX_LESSONS_PER_RUN = 3  # Each costs a call, and later ones mostly repeat the earlier ones.
_FILE_FORMAT = 1


def add_lesson(
    request: ProposalRequest, root: Findings, session: ModelSession, recorder: Recorder
) -> ProposalRequest:
    """Return the request, with a new lesson from the model if it abandons a failed branch."""
    failed = _abandoned_node(request, recorder.state)
    if failed is None:
        return request

    def question(prompt: PromptContext) -> str:
        attempts = write_failed_attempts(failed, root, prompt.redact, prompt.budget)
        return f"{attempts}\n\n{prompts.LESSON}"

    try:
        answer = session.ask(call_context(request), root, _PURPOSE, question)
    except CallFailed:  # The failure is in the log, and the expansion can do without a lesson.
        return request
    lesson = one_line(escape_surrogates(without_thinking(answer)), LESSON_CHARS)
    if not lesson:
        return request
    recorder.emit(LessonLearned(failed.id, lesson))
    return replace(request, lessons=(*request.lessons, lesson))


def _abandoned_node(request: ProposalRequest, state: RunState) -> Node | None:
    """Return a failed child of the last expansion, if none improved and none is being revised."""
    earlier = [
        expansion
        for expansion in list(state.expansions.values())
        if expansion.calls and expansion.started.expansion != request.expansion
    ]
    lessons = sum(any(call.asked.purpose == _PURPOSE for call in each.calls) for each in earlier)
    if not earlier or lessons >= _MAX_LESSONS_PER_RUN or not earlier[-1].unimproved:
        return None
    children = earlier[-1].children
    if request.node in children or any(child.id in state.learnt_from for child in children):
        return None
    return next((child for child in children if child.score and not child.passing), None)


class _LessonFile(Struct):
    format: int
    path: str = ""  # The project's directory, for a person who opens the file.
    lessons: list[str] = []


class Memory:
    """The lessons saved for one project directory. They are stored beside the runs."""

    def __init__(self, runs_dir: Path, directory: Path) -> None:
        self._directory = os.fsencode(os.path.realpath(directory))
        name = hashlib.sha256(self._directory).hexdigest()[:24]
        self.file = runs_dir / "lessons" / f"{name}.json"

    def read(self) -> list[str]:
        """Return the lessons, oldest first. Raise Stop if the file is unreadable."""
        remedy = "delete them with `repairer lessons --clear`"
        try:
            stored = msgspec.json.decode(self.file.read_bytes(), type=_LessonFile)
        except FileNotFoundError:
            return []
        except (OSError, msgspec.DecodeError, UnicodeError) as error:
            raise bad_input(f"The lessons in {self.file} cannot be read; {remedy}.") from error
        if stored.format != _FILE_FORMAT:
            raise bad_input(
                f"The lessons in {self.file} need another version of repairer; "
                f"upgrade, or {remedy}."
            )
        return _most_recent(stored.lessons)

    def add(self, lesson: str) -> None:
        path = self._directory.decode(errors="replace")
        stored = _LessonFile(_FILE_FORMAT, path, _most_recent([*self.read(), lesson]))
        self.file.parent.mkdir(mode=0o700, exist_ok=True)
        write_atomically(self.file, msgspec.json.format(msgspec.json.encode(stored)))

    def clear(self) -> bool:
        """Delete the lessons, and return whether there were any."""
        try:
            self.file.unlink()
        except FileNotFoundError:
            return False
        except OSError as error:
            message = f"Cannot delete {self.file} ({error.strerror}); check its permissions."
            raise bad_input(message) from error
        return True


def use_memory(recorder: Recorder, runs_dir: Path) -> None:
    """Add the project's saved lessons to the run, and save each new lesson as it is recorded."""
    state = recorder.state
    assert state.started
    memory = Memory(runs_dir, Path(state.started.path))
    try:
        saved = memory.read()
    except Stop as stop:
        if all(note.text != stop.message for note in state.notes):
            recorder.emit(Noted(stop.message, warning=True))
        return
    for lesson in saved:
        if lesson not in state.lessons:
            recorder.emit(LessonLearned(ROOT, lesson))

    def save(event: Event) -> None:
        if isinstance(event, LessonLearned):
            with suppress(OSError, Stop):  # Do not fail the run; the lesson is still in its log.
                memory.add(event.text)

    recorder.listeners.append(save)


def _most_recent(lessons: Sequence[str]) -> list[str]:
    """Return as many distinct lessons as a prompt shows. A repeated lesson counts as new."""
    newest_first = dict.fromkeys(one_line(text, LESSON_CHARS) for text in reversed(lessons))
    return list(newest_first)[:MAX_LESSONS][::-1]
