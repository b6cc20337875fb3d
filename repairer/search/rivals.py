"""How long to keep looking once a patch passes. The first to pass is often not the right one."""

from collections.abc import Collection, Sequence

from repairer.record.nodes import Node
from repairer.record.recorder import Recorder
from repairer.search.selection import LIKELY_AMONG_RIVALS, weakest_prior

# Candidates and seconds, whichever runs out first.
_AFTER_A_LIKELY_PATCH = (400, 4.0)
_AFTER_AN_UNLIKELY_PATCH = (1500, 12.0)
_AFTER_A_DOUBTFUL_PATCH = (5000, 30.0)


class RivalWindow:
    def __init__(self, recorder: Recorder, free: Collection[str]) -> None:
        self._recorder, self._free = recorder, free
        self._opened: tuple[int, float] | None = None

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
        candidates, seconds = min(map(_window, passing))
        return (
            state.candidates - self._opened[0] >= candidates
            or self._recorder.seconds - self._opened[1] >= seconds
        )


def _window(node: Node) -> tuple[int, float]:
    if node.doubts:
        return _AFTER_A_DOUBTFUL_PATCH
    likely = weakest_prior(node) >= LIKELY_AMONG_RIVALS
    return _AFTER_A_LIKELY_PATCH if likely else _AFTER_AN_UNLIKELY_PATCH
