"""The clock of a replay."""

from collections.abc import Sequence
from math import log

from repairer.record.events import Event, SourceShown, TestsProgressed

SPEEDS = (1 / 16, 1 / 8, 1 / 4, 1 / 2, 1, 2, 4, 8, 16, 32, 64)
_PLEASANT_SECONDS = 20  # The first speed makes a replay last about this long.
_LONGEST_WAIT_SECONDS = 1.0  # Nobody wants to sit through a model's thinking twice.


class Replay:
    def __init__(self, history: Sequence[Event]) -> None:
        self.history = history
        self.position = 1  # How many events have happened; without the first there is no run.
        self.seconds = 0.0
        self.paused = False
        ideal = max(history[-1].at, 0.001) / _PLEASANT_SECONDS
        self.speed: float = min(SPEEDS, key=lambda speed: abs(log(speed / ideal)))

    @property
    def over(self) -> bool:
        return self.position >= len(self.history)

    def play(self, elapsed: float) -> None:
        if self.paused or self.over:
            return
        soon = self.history[self.position].at - _LONGEST_WAIT_SECONDS * self.speed
        self.seconds = max(self.seconds + elapsed * self.speed, soon)
        while not self.over and self.history[self.position].at <= self.seconds:
            self.position += 1

    def step(self) -> None:
        """Pauses after the next event that changes what is on screen."""
        self.paused = True
        while not self.over:
            event = self.history[self.position]
            self.position, self.seconds = self.position + 1, event.at
            if not isinstance(event, SourceShown | TestsProgressed):
                break

    def change_speed(self, steps: int) -> None:
        self.speed = SPEEDS[max(0, min(len(SPEEDS) - 1, SPEEDS.index(self.speed) + steps))]
