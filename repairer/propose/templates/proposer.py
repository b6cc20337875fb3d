"""The proposer that needs no model."""

import time
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain
from sys import intern

from repairer.locate.spectrum import is_open
from repairer.propose.protocol import Batch, Findings, Proposal, ProposalRequest
from repairer.propose.templates.catalogue import RULES
from repairer.propose.templates.project import ProjectIndex
from repairer.propose.templates.stream import Stream, WeightedEdit
from repairer.propose.templates.syntax import SYNTAX, syntax_edits
from repairer.python.source import load_source
from repairer.text import one_line

_BATCH = 48  # A fraction of a second's testing, so that a better node can take over soon.
_PAUSE_AFTER_CPU_SECONDS = 0.5  # So long may a stopped search have to wait for this proposer.
_MOST_CANDIDATES = 30_000  # For one node.
_NOT_COMPILED = ("SyntaxError", "IndentationError", "TabError")
_BELIEF_POWER = 0.1  # Weights span six powers of ten; this maps them onto 0.25 to 1.


class _BatchMaker:
    """Makes one node's batches with frequent pauses, at which a search can stop."""

    def __init__(self, steps: Iterator[Proposal | None]) -> None:
        self._steps = steps
        self._made: list[Proposal] = []

    def work(self) -> Batch | None:
        """Returns the next batch. If the work is slow, that is short, or None for now."""
        pause_at = time.thread_time() + _PAUSE_AFTER_CPU_SECONDS
        for proposal in self._steps:
            if proposal:
                self._made.append(proposal)
            if len(self._made) == _BATCH:
                break
            if time.thread_time() > pause_at:
                return self._take(exhausted=False) if self._made else None
        return self._take(exhausted=len(self._made) < _BATCH)

    def _take(self, exhausted: bool) -> Batch:
        made, self._made = tuple(self._made), []
        return Batch(made, exhausted=exhausted)


class TemplateProposer:
    name = "templates"
    free = True

    def __init__(self, seed: int = 0) -> None:
        self._seed = seed
        self._makers: dict[int, _BatchMaker] = {}
        self._next_batches: dict[int, Future[Batch | None]] = {}
        self._thread = ThreadPoolExecutor(1)  # One, as the streams share their parsed files.

    def propose(self, request: ProposalRequest) -> Batch:
        node = request.node.id
        if node not in self._makers:
            self._makers[node] = _BatchMaker(_steps(request.examine(request.node), self._seed))
            self._read_ahead(node)
        while True:
            batch = self._next_batches[node].result()
            self._read_ahead(node)
            if batch is not None:
                return batch
            request.cancel.check()

    def _read_ahead(self, node: int) -> None:
        """Starts on the next batch while the last one is tested."""
        self._next_batches[node] = self._thread.submit(self._makers[node].work)


def proposals(findings: Findings, seed: int = 0) -> Iterator[Proposal]:
    """Every child of one node, the likeliest first."""
    return filter(None, _steps(findings, seed))


def _steps(findings: Findings, seed: int) -> Iterator[Proposal | None]:
    """Yields the proposals, and None wherever the work may pause."""
    files = findings.evidence.files
    stream = Stream(ProjectIndex(findings.evidence), findings.suspects, RULES, seed)
    candidates = chain(_syntax_repairs(findings), stream)
    made = 0
    for candidate in candidates:
        if made == _MOST_CANDIDATES:
            return
        if candidate is None or (data := _edited(files[candidate.path], candidate)) is None:
            yield None
        else:
            made += 1
            rule = candidate.rule
            yield Proposal(
                files.edited({candidate.path: data}),
                one_line(candidate.edit.summary, 120),
                rule.name,
                intern(f"{candidate.path}:{candidate.line}"),
                round(rule.precision * candidate.weight**_BELIEF_POWER, 4),
                (rule.warning,) if rule.warning else (),
            )


def _syntax_repairs(findings: Findings) -> Iterator[WeightedEdit]:
    evidence = findings.evidence
    broken = [test.failure for test in evidence.failing if test.failure.kind in _NOT_COMPILED]
    for path in dict.fromkeys(frame.path for failure in broken for frame in failure.frames[-1:]):
        if path.endswith(".py") and is_open(evidence, path):
            for line, edit in syntax_edits(load_source(evidence.files[path])):
                yield WeightedEdit(path, line, SYNTAX, edit, edit.weight)


def _edited(data: bytes, candidate: WeightedEdit) -> bytes | None:
    """None if the file's encoding cannot hold the new text."""
    source = load_source(data)
    try:
        return source.encode(candidate.edit.applied(source.text))
    except UnicodeEncodeError:
        return None
