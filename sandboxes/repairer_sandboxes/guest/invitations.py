"""The supervisor's part in letting a fork stay for further jobs: see `staying`."""

from __future__ import annotations

from contextlib import suppress

from . import wire
from .wire import Message

_LONGEST_PAUSE = 256


class ReusePolicy:
    """Decides when a fork may try to stay. A try that fails costs more than no try."""

    def __init__(self) -> None:
        self._control_by_test: dict[str, Message | None] = {}
        self._test: str | None = None  # The latest job's, if a fork may stay for it.
        self._pause = self._next_pause = 0

    def invite(self, job: Message, services: bool) -> bool:
        """Gives the job its `control`, the failure that its fork must reproduce to stay.

        Returns whether the fork that stayed after the last job may take this one.
        """
        select, previous = job["select"] or [], self._test
        screens = job["screen"] and job["mode"] == "warm" and len(select) == 1
        needs_more = services or job["build"] or job["detail"]
        self._test = select[0][0] if screens and not needs_more else None
        if self._test is None:
            return False
        self._pause -= 1
        job["control"] = self._control_by_test.get(self._test) if self._pause < 0 else None
        return bool(self._test == previous)

    @property
    def lacks_control(self) -> bool:
        return self._test is not None and self._test not in self._control_by_test

    def learn(self, lines: list[bytes]) -> None:
        """From what a new fork sent, when it ran the latest job's test without a patch."""
        assert self._test is not None
        self._control_by_test[self._test] = None
        for line in lines:
            with suppress(ValueError, KeyError, TypeError):
                report = wire.unpack(line[1:])
                if line[:1] == wire.REPORT and report["outcome"] == "failed":
                    self._control_by_test[self._test] = report["failure"]

    def note(self, stayed: bool) -> None:
        self._pause = 0 if stayed else self._next_pause // 2
        self._next_pause = 0 if stayed else min(2 * self._next_pause + 1, 2 * _LONGEST_PAUSE)
