"""The supervisor's part in letting a fork stay for further jobs: see `staying`."""

from __future__ import annotations

from contextlib import suppress

from . import wire
from .wire import Message

_LONGEST_PAUSE = 256


class Invitations:
    """Decides when a fork may try to stay. A try that fails costs more than no try."""

    def __init__(self) -> None:
        self._control_by_test: dict[str, Message | None] = {}
        self.latest: str | None = None  # The last job's test. A fork stays for that one alone.
        self._pause = self._next_pause = 0

    def knows(self, test: str) -> bool:
        return test in self._control_by_test

    def learn(self, test: str, lines: list[bytes]) -> None:
        """From what a new fork sent, when it ran the test without a patch."""
        self._control_by_test[test] = None
        for line in lines:
            with suppress(ValueError, KeyError, TypeError):
                report = wire.unpack(line[1:])
                if line[:1] == wire.REPORT and report["outcome"] == "failed":
                    self._control_by_test[test] = report["failure"]

    def control(self, test: str) -> Message | None:
        """The failure that a fork must reproduce to stay; None if it is not to try."""
        self._pause -= 1
        return self._control_by_test.get(test) if self._pause < 0 else None

    def note(self, stayed: bool) -> None:
        self._pause = 0 if stayed else self._next_pause // 2
        self._next_pause = 0 if stayed else min(2 * self._next_pause + 1, 2 * _LONGEST_PAUSE)
