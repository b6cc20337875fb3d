"""How long to keep looking once a patch passes. The first to pass is often not the right one."""

from collections.abc import Collection, Sequence

from repairer.record.log import Recorder
from repairer.record.state import Node

# Candidates and seconds, whichever runs out first.
_USUAL = (250, 8.0)
_WIDE = (2500, 30.0)


class RivalWindow:
    def __init__(self, recorder: Recorder, free: Collection[str]) -> None:
        self._recorder, self._free = recorder, free
        self._opened: tuple[int, float] | None = None
        self._size = _USUAL

    def widen(self) -> bool:
        """False if it is wide already."""
        was_usual, self._size = self._size == _USUAL, _WIDE
        return was_usual

    def closed(self, passing: Sequence[Node]) -> bool:
        state = self._recorder.state
        if not passing:
            self._opened = None
            return False
        if any(node.proposed.proposer not in self._free for node in passing):
            # A model's patch is reasoned, not stumbled on. Its siblings are paid for, though.
            numbers = {
                n.proposed.expansion for n in passing if n.proposed.proposer not in self._free
            }
            return all(number is None or state.expansions[number].settled for number in numbers)
        self._opened = self._opened or (state.candidates, self._recorder.seconds)
        candidates, seconds = self._size
        return (
            state.candidates - self._opened[0] >= candidates
            or self._recorder.seconds - self._opened[1] >= seconds
        )
