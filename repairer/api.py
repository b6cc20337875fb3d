"""The Python interface: `fix`, and the types for a caller's own proposer."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from itertools import islice

from repairer.locate.failures import describe_failures
from repairer.patch.patch import PatchedFiles
from repairer.propose.protocol import Batch, Proposal, ProposalRequest
from repairer.python.source import load_source
from repairer.record.events import Result
from repairer.run import fix as fixing
from repairer.run.run import Run
from repairer.run.setup import absolute, with_files_read
from repairer.search.engine import SearchConfig
from repairer.settings.load import load_settings
from repairer.stops import Stop, StopReason, bad_input
from repairer.text import one_line

_MOST_CANDIDATES = 1000  # For one problem. The function may be a generator without an end.


# A caller's own proposer: a function from a `Problem` to `Candidate`s.


@dataclass(frozen=True, kw_only=True)
class Problem:
    """The code as it is, or as an earlier candidate left it, and what is wrong with it."""

    files: Mapping[str, bytes]  # By relative POSIX path.
    failing_tests: tuple[str, ...]
    critique: str
    suspects: tuple[tuple[str, int], ...]  # Paths and line numbers, the likeliest first.
    depth: int  # How many candidates are already in `files`.


@dataclass(frozen=True)
class Candidate:
    """New contents for some of a problem's files. None deletes a file."""

    files: Mapping[str, str | bytes | None]
    _: KW_ONLY
    summary: str = ""


ProposerFunction = Callable[[Problem], Iterable[Candidate]]


class OwnProposer:
    name = "custom"
    free = False  # So each candidate is judged in full, and has a critique to be revised from.

    def __init__(self, function: ProposerFunction) -> None:
        self._function = function
        self.error: Exception | None = None  # For the caller, once the run has cleaned up.

    def propose(self, request: ProposalRequest) -> Batch:
        node, findings = request.node, request.examine(request.node)
        files, failing = findings.evidence.files, findings.evidence.failing
        problem = Problem(
            files=files,
            failing_tests=tuple(test.id for test in failing),
            critique=node.critique.text if node.critique else describe_failures(failing),
            suspects=tuple((suspect.path, suspect.line) for suspect in findings.suspects.lines),
            depth=node.depth,
        )
        proposals: list[Proposal] = []
        try:
            for candidate in islice(self._function(problem), _MOST_CANDIDATES):
                proposals.append(_proposal(candidate, files, prior=1 / (len(proposals) + 1)))
                if request.cancel.is_set() or request.seconds_left() <= 0:
                    break
        except Exception as error:
            self.error = error
            cause = one_line(f"{type(error).__name__}: {error}")
            raise bad_input(f"Your proposer failed ({cause}); correct it.") from error
        return Batch(tuple(proposals), exhausted=True)


def _proposal(candidate: object, files: PatchedFiles, prior: float) -> Proposal:
    if not isinstance(candidate, Candidate):
        raise TypeError(f"a proposer must yield Candidate, not {type(candidate).__name__}")
    changed = {
        path: _encoded(content, files.get(path)) if isinstance(content, str) else content
        for path, content in candidate.files.items()
    }
    summary = candidate.summary or f"edit {', '.join(changed)}"
    return Proposal(files.edited(changed), summary, prior=prior)


def _encoded(text: str, old: bytes | None) -> bytes:
    """In the encoding that the file has. `bytes.decode` leaves a BOM in the text."""
    source = load_source(old or b"")
    return source.encode(text.removeprefix("\ufeff") if source.encoding == "utf-8-sig" else text)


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

    own = OwnProposer(functions[0]) if functions else None
    result = run.execute(partial(_fix_with, own, bool(names)) if own else fixing.fix)
    if run.interrupted:
        raise KeyboardInterrupt
    if own and own.error:
        raise own.error
    return result


def _fix_with(own: OwnProposer, beside_others: bool, run: Run) -> Stop:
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
