"""The proposer that needs no model."""

from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, islice
from sys import intern

from repairer.locate.spectrum import is_open
from repairer.propose.protocol import Batch, Findings, Proposal, Request
from repairer.propose.templates.catalogue import RULES
from repairer.propose.templates.project import Project
from repairer.propose.templates.stream import Candidate, Stream
from repairer.propose.templates.syntax import SYNTAX, syntax_edits
from repairer.python.source import load_source
from repairer.text import one_line

_BATCH = 48  # A fraction of a second's testing, so that a better node can take over soon.
_MOST_CANDIDATES = 30_000  # For one node.
_NOT_COMPILED = ("SyntaxError", "IndentationError", "TabError")
_BELIEF_POWER = 0.1  # Weights span six powers of ten; this maps them onto 0.25 to 1.


class TemplateProposer:
    name = "templates"
    free = True

    def __init__(self, seed: int = 0) -> None:
        self._seed = seed
        self._streams: dict[int, Iterator[Proposal]] = {}
        self._next_batches: dict[int, Future[tuple[Proposal, ...]]] = {}
        self._maker = ThreadPoolExecutor(1)  # One, as the streams share their parsed files.

    def propose(self, request: Request) -> Batch:
        node = request.node.id
        if node not in self._streams:
            self._streams[node] = proposals(request.examine(request.node), self._seed)
            self._read_ahead(node)
        batch = self._next_batches[node].result()
        self._read_ahead(node)
        return Batch(batch, exhausted=len(batch) < _BATCH)

    def _read_ahead(self, node: int) -> None:
        """While the last batch is tested. Its contents do not depend on when it is made."""
        self._next_batches[node] = self._maker.submit(tuple, islice(self._streams[node], _BATCH))


def proposals(findings: Findings, seed: int = 0) -> Iterator[Proposal]:
    """Every child of one node, the likeliest first."""
    files = findings.evidence.files
    stream = Stream(Project(findings.evidence), findings.suspects, RULES, seed)
    candidates = chain(_syntax_repairs(findings), stream)
    for candidate in islice(candidates, _MOST_CANDIDATES):
        if (data := _edited(files[candidate.path], candidate)) is not None:
            rule = candidate.rule
            yield Proposal(
                files.edited({candidate.path: data}),
                one_line(candidate.edit.summary, 120),
                rule.name,
                intern(f"{candidate.path}:{candidate.line}"),
                round(rule.trust * candidate.weight**_BELIEF_POWER, 4),
                (rule.doubt,) if rule.doubt else (),
            )


def _syntax_repairs(findings: Findings) -> Iterator[Candidate]:
    evidence = findings.evidence
    broken = [test.failure for test in evidence.failing if test.failure.kind in _NOT_COMPILED]
    for path in dict.fromkeys(frame.path for failure in broken for frame in failure.frames[-1:]):
        if path.endswith(".py") and is_open(evidence, path):
            for line, edit in syntax_edits(load_source(evidence.files[path])):
                yield Candidate(path, line, SYNTAX, edit, edit.weight)


def _edited(data: bytes, candidate: Candidate) -> bytes | None:
    """None if the file's encoding cannot hold the new text."""
    source = load_source(data)
    try:
        return source.encode(candidate.edit.applied(source.text))
    except UnicodeEncodeError:
        return None
