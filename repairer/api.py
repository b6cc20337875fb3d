"""The Python interface: `fix`, and the types for a caller's own proposer."""

import os
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from repairer.files import absolute
from repairer.propose.custom import CustomProposer, ProposerFunction
from repairer.record.events import Result
from repairer.run import fix as fixing
from repairer.run.run import Run
from repairer.search.engine import SearchConfig
from repairer.settings.load import load_settings, with_files_read
from repairer.stops import Stop, StopReason, bad_input

# A caller's own proposer: a function from a `Problem` to `Candidate`s.


# `repairer.fix()`.


_Wish = str | ProposerFunction

# The search words these for a model. The last is how it ends after several empty answers.
_REASON_BY_STALL = {
    StopReason.NO_IMPROVEMENT: StopReason.NO_IMPROVEMENT,
    StopReason.REPEATED_STATES: StopReason.REPEATED_STATES,
    StopReason.FRONTIER_EMPTY: StopReason.FRONTIER_EMPTY,
    StopReason.MODEL_UNAVAILABLE: StopReason.FRONTIER_EMPTY,
}


def fix(
    path: str | os.PathLike[str] = ".",
    *,
    proposer: _Wish | list[_Wish] | tuple[_Wish, ...] | None = None,
    **settings: object,
) -> Result:
    """Searches for a patch that makes the failing tests in `path` pass, and changes nothing there.

    `settings` are the options of `repairer fix`, with underscores. `proposer` holds names of
    built-in proposers, a function of your own, or both. Every outcome is a `Result`, bad input
    included. Only `KeyboardInterrupt` and an exception from your function are raised.
    """
    directory = absolute(os.fspath(path))
    output_options: Sequence[object] = (
        proposer if isinstance(proposer, list | tuple) else [proposer]
    )
    functions = [wish for wish in output_options if callable(wish)]
    names = [wish for wish in output_options if wish is not None and not callable(wish)]
    flags = {name: _plain(value) for name, value in settings.items()}
    # No name at all would mean every built-in proposer.
    flags["proposer"] = names or (["history"] if functions else None)
    try:
        loaded = with_files_read(load_settings(flags, directory, os.environ))
        if len(functions) + ("model" in loaded.proposer) > 1:
            raise bad_input("A proposer function takes the model's place; pass only one of them.")
        run = Run.create("fix", directory, loaded)
    except Stop as stop:
        return Result(stop_reason=stop.reason, message=stop.message)

    own = CustomProposer(functions[0]) if functions else None
    result = run.execute(partial(_fix_with, own, bool(names)) if own else fixing.fix)
    if run.interrupted:
        raise KeyboardInterrupt
    if own and own.error:
        raise own.error
    return result


def _fix_with(own: CustomProposer, beside_others: bool, run: Run) -> Stop:
    def join(config: SearchConfig) -> SearchConfig:
        return replace(config, proposers=[*(config.proposers if beside_others else ()), own])

    try:
        return fixing.fix(run, join)
    except Stop as stop:
        if not run.state.expansions or stop.reason not in _REASON_BY_STALL:
            raise
        message = "Your proposer has nothing more that gains; see the critique."
        return Stop(_REASON_BY_STALL[stop.reason], message)


def _plain(value: object) -> object:
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return os.fspath(value) if isinstance(value, os.PathLike) else value
