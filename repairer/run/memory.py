"""Lessons that last from one run to the next in a folder. They are kept beside the runs."""

import hashlib
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from repairer.propose.model.lessons import LESSON_CHARS
from repairer.record.events import ROOT, Event, LessonLearned
from repairer.run.run import Run
from repairer.stops import Stop, bad_input
from repairer.text import one_line
from repairer.workspace.store import write_whole

_FORMAT = 1
_MOST_LESSONS = 8  # As many as a prompt shows. The oldest go first.


class _Stored(Struct):
    format: int
    path: str = ""  # For whoever looks at the file.
    lessons: list[str] = []


class Memory:
    def __init__(self, runs_dir: Path, directory: Path) -> None:
        self._directory = os.fsencode(os.path.realpath(directory))
        self.file = (
            runs_dir / "lessons" / f"{hashlib.sha256(self._directory).hexdigest()[:24]}.json"
        )

    def read(self) -> list[str]:
        remedy = "delete them with `repairer lessons --clear`"
        try:
            stored = msgspec.json.decode(self.file.read_bytes(), type=_Stored)
        except FileNotFoundError:
            return []
        except (OSError, msgspec.DecodeError, UnicodeError) as error:
            raise bad_input(f"The lessons in {self.file} cannot be read; {remedy}.") from error
        if stored.format != _FORMAT:
            raise bad_input(
                f"The lessons in {self.file} need another repairer; upgrade, or {remedy}."
            )
        return _bounded(stored.lessons)

    def add(self, lesson: str) -> None:
        path = self._directory.decode(errors="replace")
        stored = _Stored(_FORMAT, path, _bounded([*self.read(), lesson]))
        self.file.parent.mkdir(mode=0o700, exist_ok=True)
        write_whole(self.file, msgspec.json.format(msgspec.json.encode(stored)))

    def clear(self) -> bool:
        """Whether there was anything to forget."""
        try:
            self.file.unlink()
        except FileNotFoundError:
            return False
        except OSError as error:
            message = f"Cannot delete {self.file} ({error.strerror}); check its permissions."
            raise bad_input(message) from error
        return True


def use_memory(run: Run) -> None:
    """Puts the old lessons in the record, and keeps each new one as soon as it is written."""
    assert run.state.started
    memory = Memory(run.directory.parent, Path(run.state.started.path))
    try:
        remembered = memory.read()
    except Stop as stop:
        run.note(stop.message, warning=True)
        return
    for lesson in remembered:
        if lesson not in run.state.lessons:
            run.emit(LessonLearned(ROOT, lesson))

    def keep(event: Event) -> None:
        if isinstance(event, LessonLearned):
            with suppress(OSError, Stop):  # A lesson is not worth the run, whose record has it.
                memory.add(event.text)

    run.recorder.listeners.append(keep)


def _bounded(lessons: Sequence[str]) -> list[str]:
    """A lesson that is learnt again counts as new."""
    newest_first = dict.fromkeys(one_line(text, LESSON_CHARS) for text in reversed(lessons))
    return list(newest_first)[:_MOST_LESSONS][::-1]
