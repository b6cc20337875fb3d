"""Making the result object from the state of a run that has ended."""

from msgspec.structs import replace

from repairer.record.recorder import Recorder
from repairer.record.result import Result
from repairer.record.runs import PARTIAL_PATCH_NAME, PATCH_NAME
from repairer.record.state import RunState
from repairer.stops import Stop, StopReason
from repairer.text import shorten

_CRITIQUE_CHARS = 12_000
_PATHS = ("patch_file", "partial_patch_file", "record")


def make_result(recorder: Recorder, stop: Stop) -> Result:
    state, directory = recorder.state, recorder.path.parent
    accepted = state.accepted if stop.reason is StopReason.ACCEPTED else None
    partial = directory / PARTIAL_PATCH_NAME
    first = state.first_candidate_at
    result = Result(
        run_id=directory.name,
        stop_reason=stop.reason,
        message=_valid(stop.message),
        patch_file=str(directory / PATCH_NAME) if accepted else None,
        partial_patch_file=str(partial) if not accepted and partial.exists() else None,
        confidence=accepted.confidence if accepted else None,
        warnings=tuple(
            map(_valid, (*(accepted.warnings if accepted else ()), *_warnings(state, stop)))
        ),
        broken_by=state.broken_by,
        set_aside=tuple(state.set_aside.values()),
        critique=None if accepted else _critique(state),
        record=str(recorder.path),
        candidates=state.candidates,
        seconds=round(recorder.seconds, 3),
        search_seconds=0.0 if first is None else round(recorder.seconds - first, 3),
        tokens=state.tokens,
        cost_usd=None if state.cost_usd is None else round(state.cost_usd, 6),
    )
    paths = {name: getattr(result, name) for name in _PATHS}  # These have to stay as they are.
    return replace(recorder.redact(result), **paths)


def _warnings(state: RunState, stop: Stop) -> list[str]:
    lost = [event.message for event in state.disabled.values() if event.message != stop.message]
    return [note.text for note in state.notes if note.warning] + lost


def _critique(state: RunState) -> str | None:
    """The best candidate's failures, or the last one's if none gained anything."""
    if state.best is None or state.best.passing:
        return None
    described = [
        node
        for node in state.nodes.values()
        if node.critique and (node.parent is None or not node.proposed.rule)
    ]
    node = (
        state.best if state.best.parent and state.best.critique else (described or [state.best])[-1]
    )
    return _valid(shorten(node.critique.text, _CRITIQUE_CHARS)) if node.critique else None


def _valid(text: str) -> str:
    """JSON cannot hold the surrogates that stand for a file name's odd bytes."""
    return text.encode(errors="backslashreplace").decode()
