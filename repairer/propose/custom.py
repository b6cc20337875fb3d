"""A library caller's own proposer: a function from a `Problem` to `Candidate`s."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass
from itertools import islice

from repairer.locate.evidence import describe_failures
from repairer.patch.patch import PatchedFiles
from repairer.propose.protocol import Batch, Proposal, ProposalRequest, ProposerTraits
from repairer.python.source import load_source
from repairer.stops import bad_input
from repairer.text import one_line

_MAX_CANDIDATES = 1000  # For one problem. The function may be an endless generator.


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


class CustomProposer:
    """Adapts the caller's function to the `Proposer` protocol."""

    name = "custom"
    # Not screened, so that each candidate has a full critique to be revised from.
    traits = ProposerTraits(costly=True, screened=False, reads_feedback=True)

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
            for candidate in islice(self._function(problem), _MAX_CANDIDATES):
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
    """Encode the text as the old file is encoded. `bytes.decode` may have left a BOM in it."""
    source = load_source(old or b"")
    return source.encode(text.removeprefix("\ufeff") if source.encoding == "utf-8-sig" else text)
