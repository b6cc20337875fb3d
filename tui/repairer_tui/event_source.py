"""The events that the UI shows: a record followed as it grows, or replayed."""

import gc
import shlex
import time
from collections.abc import Sequence
from contextlib import suppress
from math import log
from pathlib import Path

from repairer.record import events
from repairer.record.events import Event, SourceShown, TestsProgressed
from repairer.record.log import RECORD_NAME, RecordReader, damaged, is_live
from repairer.record.runs import default_runs_dir
from repairer.record.state import Node, RunState
from repairer.stops import Stop
from repairer_tui.tree import Outline

SPEEDS = (1 / 16, 1 / 8, 1 / 4, 1 / 2, 1, 2, 4, 8, 16, 32, 64)
_TARGET_REPLAY_SECONDS = 20  # The initial speed makes a replay last about this long.
_LONGEST_WAIT_SECONDS = 1.0  # Longer pauses, such as model calls, are skipped.

_SLICE = 1000  # Events or nodes to handle before checking the keyboard: under 10 ms of work.


class Replay:
    """The position, clock and speed of a replay."""

    def __init__(self, history: Sequence[Event]) -> None:
        self.history = history
        self.position = 1  # How many events have been played. The first starts the run.
        self.seconds = 0.0
        self.paused = False
        ideal = max(history[-1].at, 0.001) / _TARGET_REPLAY_SECONDS
        self.speed: float = min(SPEEDS, key=lambda speed: abs(log(speed / ideal)))

    @property
    def over(self) -> bool:
        return self.position >= len(self.history)

    def play(self, elapsed: float) -> None:
        """Move on by `elapsed` seconds of real time."""
        if self.paused or self.over:
            return
        soon = self.history[self.position].at - _LONGEST_WAIT_SECONDS * self.speed
        self.seconds = max(self.seconds + elapsed * self.speed, soon)
        while not self.over and self.history[self.position].at <= self.seconds:
            self.position += 1

    def step(self) -> None:
        """Pause after the next event that changes what is on screen."""
        self.paused = True
        while not self.over:
            event = self.history[self.position]
            self.position, self.seconds = self.position + 1, event.at
            if not isinstance(event, SourceShown | TestsProgressed):
                break

    def change_speed(self, steps: int) -> None:
        self.speed = SPEEDS[max(0, min(len(SPEEDS) - 1, SPEEDS.index(self.speed) + steps))]


class EventSource:
    """Reads a record, and keeps the run's state and outline up to date with it.

    `own_search` means that the search runs in this process, so its record may not exist yet.
    """

    def __init__(self, record: Path, *, own_search: bool = False) -> None:
        self.record = record
        self.history: list[events.Event] = []
        self.replay: Replay | None = None
        self.problem = ""  # Why the record cannot be read any further.
        self.running = False
        self._own_search = own_search
        self._reader = RecordReader(record)
        self._rewind()
        self._load()

    def _rewind(self) -> None:
        self.state = RunState()
        self.outline = self._unfiltered = Outline(self.state)
        self.position = 0
        self.latest: Node | None = None  # The node to follow.
        self.best_scores: list[tuple[float, float]] = []  # Seconds and fraction, at each change.

    def _load(self) -> None:
        # Nothing made here is garbage. Collecting would double the time to open a large record,
        # and each later collection would delay a key press while it visited every node.
        gc.unfreeze()
        gc.disable()
        try:
            self._read()
            self._apply_events(len(self.history))
            self.outline.update()
        finally:
            gc.freeze()
            gc.enable()

    @property
    def finished(self) -> bool:
        return bool(self.history) and isinstance(self.history[-1], events.RunStopped)

    @property
    def died(self) -> bool:
        """Whether the run's process ended without recording a result."""
        return not (self.running or self.finished or self.problem)

    @property
    def torn(self) -> bool:
        """Whether the record's last line is incomplete."""
        return self._reader.torn

    @property
    def moving(self) -> bool:
        """Whether more events are expected, from a live run or a replay."""
        return self.running or self.replay is not None

    @property
    def behind(self) -> bool:
        """Whether there are events or nodes that are read but not yet shown."""
        return self.position < self._target_position or self.outline.behind

    @property
    def seconds(self) -> float:
        """The run's clock, which keeps running between events."""
        if self.replay:
            return self.replay.seconds
        if self.running:
            with suppress(OSError):
                return self.state.seconds + max(0, time.time() - self.record.stat().st_mtime)
        return self.state.seconds

    @property
    def resume_command(self) -> str:
        run = self.record.parent if self.record.name == RECORD_NAME else self.record
        name = run.name if run.parent == default_runs_dir() else str(run)
        return f"repairer resume {shlex.quote(name)}"

    def start_replay(self) -> None:
        if self.history and not self.problem:
            self._rewind()
            self.replay = Replay(self.history)

    def filter(self, query: str) -> None:
        """Limit the outline to the nodes that match the query. An empty query shows all."""
        self.outline = Outline(self.state, query) if query.strip() else self._unfiltered

    def advance(self, elapsed: float = 0.0) -> bool:
        """Process a slice of the new events, and return whether anything changed."""
        before = (self.position, self.running, self.problem, self.replay, self.outline.behind)
        self._read()
        if self.replay:
            self.replay.play(elapsed)
        self._apply_events(min(self._target_position, self.position + _SLICE))
        for outline in {self.outline, self._unfiltered}:
            outline.update(_SLICE)
        if self.position == len(self.history):
            self.replay = None
        return before != (self.position, self.running, self.problem, self.replay, False)

    @property
    def _target_position(self) -> int:
        return self.replay.position if self.replay else len(self.history)

    def _read(self) -> None:
        if self.problem:
            return
        # Check before reading, or a run that ends in between would seem to have died.
        live = is_live(self.record)
        try:
            if not self._own_search or self.record.exists():
                self.history += self._reader.read()
        except Stop as stop:
            self._fail(stop)
            return
        self.running = not self.finished and (live or (self._own_search and not self.history))
        if not self.history and not self.running:
            self._fail(damaged(self.record, "it has no complete line"))

    def _apply_events(self, stop: int) -> None:
        """Apply the events up to index `stop` to the state and the outlines."""
        state = self.state
        touched = []
        best = state.best
        best_validation = best and best.validation
        for event in self.history[self.position : stop]:
            try:
                state.apply(event)
            except KeyError:
                del self.history[self.position :]
                self._fail(damaged(self.record, "lines are missing from it"))
                break
            self.position += 1
            if (node_id := getattr(event, "node", None)) is not None:
                touched.append(node_id)
            elif isinstance(event, events.RunStopped | events.RunResumed):
                touched += state.waiting  # Nodes that were under test are waiting again.
            if state.best and (state.best is not best or best.validation is not best_validation):
                best, best_validation = state.best, state.best.validation
                fraction = best.score.fraction(len(state.targets)) if best.score else 0
                self.best_scores.append((event.at, fraction))
        for outline in {self.outline, self._unfiltered}:
            outline.touch(touched)
        recent = [node for i in touched[-_SLICE:] if (node := state.nodes.get(i))]
        # Prefer a tested node, which has more to show than one that was only just proposed.
        tested = [node for node in recent if node.validation]
        if recent:
            self.latest = (tested or recent)[-1]

    def _fail(self, stop: Stop) -> None:
        self.problem = stop.message
        self.running = False
        self.replay = None
