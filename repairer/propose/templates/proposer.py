"""The template proposer: enumerates the edits of all rules, the likeliest first."""

import ast
import heapq
import time
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import lru_cache
from itertools import chain, count, islice, pairwise, tee
from math import sqrt
from random import Random
from sys import intern
from typing import NamedTuple

from repairer.locate.evidence import Suspects
from repairer.locate.rank import is_open
from repairer.propose.protocol import Batch, Findings, Proposal, ProposalRequest
from repairer.propose.templates.project import ProjectIndex
from repairer.propose.templates.rewriting import Code, Edit, Statement, is_docstring
from repairer.propose.templates.rule import Rule
from repairer.propose.templates.rules import (
    arithmetic,
    assignments,
    calls,
    conditions,
    errors,
    exceptions,
    fallbacks,
    insertions,
    literals,
    names,
    null_checks,
    operators,
    statements,
    strings,
    wrapping,
)
from repairer.propose.templates.scope import VariableScope, enclosing
from repairer.propose.templates.site import Site, header_lines, split_statement
from repairer.propose.templates.syntax import SYNTAX, syntax_edits
from repairer.python.source import FunctionNode, load_source
from repairer.record.events import SuspectLine
from repairer.text import one_line

# Every rule that reads a tree.
_MODULES = (
    *(names, calls, wrapping, operators, arithmetic, conditions, null_checks, fallbacks),
    *(literals, strings, exceptions, insertions, assignments, statements, errors),
)

RULES = tuple(
    value for module in _MODULES for value in vars(module).values() if isinstance(value, Rule)
)

_LEAST_WEIGHT = 2e-6  # Below this, an edit that passes is nearly always an accident.
_MOST_WAITING = 60_000  # Edits held at once; more than a long search can test.
_IN_ONE_FUNCTION = 0.15  # The weight of one edit made at several sites, against one site's.
_IN_TWIN_STATEMENTS = 0.9
_REMEMBERED_SHARES = 3
_LONG_FUNCTION = 60  # Suspect statements.
# A rule's edits to one node are limited to this divided by the node's size, as each is parsed.
_WORK_FOR_A_NODE = 5000
_IMPORTED_ANEW = 8  # An edit to code that runs at import takes at least this much longer to test.

_BATCH = 48  # A fraction of a second's testing, so that a better node can take over soon.
_PAUSE_AFTER_CPU_SECONDS = 0.5  # So long may a stopped search have to wait for this proposer.
_MOST_CANDIDATES = 30_000  # For one node.
_NOT_COMPILED = ("SyntaxError", "IndentationError", "TabError")
_BELIEF_POWER = 0.1  # Weights span six powers of ten; this maps them onto 0.25 to 1.


# One node's candidate edits, the likeliest first, made only as they are needed.
#
# An edit's weight is its statement's suspicion, times its rule's prior, times its share of that
# rule's edits. Each rule works its way down the suspects, and moves on only when its next best
# edit,
# judged by the shares that it has given lately, would outweigh every edit that is waiting.
#
# The order is by weight for the time that a test takes, which finds a repair soonest.


class WeightedEdit(NamedTuple):
    path: str
    line: int
    rule: Rule
    edit: Edit
    weight: float


class _Waiting(NamedTuple):
    cost: float  # The weight, negated for the heap.
    tie: float
    site: Site
    rule: Rule
    edit: Edit
    alone: bool = True


class _Walk:
    """One rule's way down the suspect statements."""

    def __init__(self, rule: Rule, sites: Iterator[tuple[float, Site]]) -> None:
        self.rule, self._sites = rule, sites
        self._ahead = next(sites, None)
        self._best_shares = deque([1.0], maxlen=_REMEMBERED_SHARES)

    @property
    def promise(self) -> float:
        """The weight to expect of its best edit at the next statement."""
        suspicion = self._ahead[0] if self._ahead else 0
        return suspicion * self.rule.prior * sum(self._best_shares) / len(self._best_shares)

    def step(self) -> list[tuple[float, Site, Edit]]:
        assert self._ahead
        (suspicion, site), self._ahead = self._ahead, next(self._sites, None)
        shares = _shares(self.rule, site)
        if shares:
            self._best_shares.append(max(share for share, _ in shares))
        return [(suspicion * self.rule.prior * share, site, edit) for share, edit in shares]


def _shares(rule: Rule, site: Site) -> list[tuple[float, Edit]]:
    nodes = [node for node in site.nodes if isinstance(node, rule.on)]
    try:
        found = [edits for node in nodes if (edits := _edits(rule, site, node))]
    except RecursionError:
        return []  # Generated code can nest deeper than a rule can follow.
    shares = []
    for edits in found:
        # A long statement is likelier to be wrong than a short one, but not in proportion.
        scale = max(1, sum(edit.weight for edit in edits)) * sqrt(len(found))
        shares += [(edit.weight / scale, edit) for edit in edits]
    return shares


def _edits(rule: Rule, site: Site, node: ast.AST) -> list[Edit]:
    most = 1 + _WORK_FOR_A_NODE // site.nodes[node]
    return list(islice(filter(None, rule.generate(site, node)), most))


class Stream:
    def __init__(
        self, project: ProjectIndex, suspects: Suspects, rules: Sequence[Rule], seed: int
    ) -> None:
        self._random = Random(seed)
        self._walks: list[tuple[float, str, _Walk]] = []
        self._waiting: list[_Waiting] = []
        self._seen: set[int] = set()
        self._alike: dict[object, Edit] = {}
        for rule, sites in zip(rules, tee(_sites(project, suspects), len(rules)), strict=True):
            self._schedule(_Walk(rule, sites))

    def __iter__(self) -> Iterator[WeightedEdit | None]:
        """Yields None after work that gave no candidate, so that the reader can pause."""
        while self._walks or self._waiting:
            if self._walks and (not self._waiting or self._walks[0][0] < self._waiting[0].cost):
                self._advance(heapq.heappop(self._walks)[-1])
                yield None
                continue
            cost, _, site, rule, edit, alone = heapq.heappop(self._waiting)
            path = site.scope.path
            if (key := hash((path, edit.spans))) in self._seen:
                continue
            self._seen.add(key)
            edit = edit._replace(summary=edit.summary or _summary(site.code, edit))
            weight = -cost * _slowness(site.project, path, site.statement.lineno)
            yield WeightedEdit(
                path, site.code.line_at(edit.spans[0].start), rule, edit, min(weight, 1)
            )
            if alone:
                self._join_siblings(site, rule, edit, -cost)

    def _schedule(self, walk: _Walk) -> None:
        if walk.promise >= _LEAST_WEIGHT:
            heapq.heappush(self._walks, (-walk.promise, walk.rule.name, walk))

    def _advance(self, walk: _Walk) -> None:
        for weight, site, edit in walk.step():
            self._hold(weight, site, walk.rule, edit)
        self._schedule(walk)
        if len(self._waiting) > _MOST_WAITING:
            self._waiting = sorted(self._waiting)[: _MOST_WAITING // 2]

    def _hold(self, weight: float, site: Site, rule: Rule, edit: Edit, alone: bool = True) -> None:
        if weight >= _LEAST_WEIGHT:
            tie = self._random.random()
            heapq.heappush(self._waiting, _Waiting(-weight, tie, site, rule, edit, alone))

    def _join_siblings(self, site: Site, rule: Rule, edit: Edit, weight: float) -> None:
        """Offers this edit together with the same edit at each sibling site so far."""
        groups: list[tuple[object, float]] = []
        if _has_twin(site):
            groups.append((_opening(site), _IN_TWIN_STATEMENTS))
        if not issubclass(ast.Pass, rule.on):  # A statement is seldom missing twice over.
            groups.append((site.scope.function, _IN_ONE_FUNCTION))
        for group, share in groups:
            key = (site.scope.path, rule.name, edit.summary, group)
            earlier = self._alike.setdefault(key, edit)
            spans = sorted((*earlier.spans, *edit.spans))
            if all(a.stop < b.start for a, b in pairwise(spans)):
                summary = f"{edit.summary}, in {len(spans) // len(edit.spans)} places"
                self._alike[key] = joined = Edit(tuple(spans), edit.weight, summary)
                self._hold(weight * share, site, rule, joined, alone=False)


def _opening(site: Site) -> str:
    return site.code.source.lines[site.statement.lineno - 1].strip()


@lru_cache(maxsize=1024)
def _has_twin(site: Site) -> bool:
    return site.code.source.text.count(f" {_opening(site)}") > 1


def _summary(code: Code, edit: Edit) -> str:
    start, stop, text = edit.spans[0]
    old = one_line(code.source.text[start:stop], 50)
    return f"`{old}` → `{one_line(text, 60)}`" if old else f"add `{one_line(text.strip(', '), 60)}`"


def _sites(project: ProjectIndex, suspects: Suspects) -> Iterator[tuple[float, Site]]:
    """Yields the suspect statements' sites, each with its worth, the worthiest first.

    A statement has the worth of its best line. The later parts of a large one have less, and so
    have the less suspect statements of a very long function, which would otherwise all come first.
    """
    score_by_line: dict[str, dict[int, float]] = {}
    for suspect in suspects.lines:
        score_by_line.setdefault(suspect.path, {})[suspect.line] = suspect.score
    later: list[tuple[float, int, Site, Iterator[tuple[float, Site]]]] = []
    arrival = count()
    taken: Counter[VariableScope] = Counter()

    def hold_next(sites: Iterator[tuple[float, Site]]) -> None:
        for worth, site in islice(sites, 1):
            heapq.heappush(later, (-worth, next(arrival), site, sites))

    def release(least_worth: float) -> Iterator[tuple[float, Site]]:
        while later and -later[0][0] >= least_worth:
            cost, _, site, rest = heapq.heappop(later)
            yield -cost, site
            hold_next(rest)

    for worth, scope, statement in _statements(project, suspects):
        taken[scope] += 1
        share = min(1, _LONG_FUNCTION / taken[scope])
        hold_next(_parts(worth * share, scope, statement, score_by_line[scope.path]))
        yield from release(worth)
    yield from release(0)


def _parts(
    worth: float, scope: VariableScope, statement: Statement, score_by_line: dict[int, float]
) -> Iterator[tuple[float, Site]]:
    for number, part in enumerate(split_statement(scope.code, statement, score_by_line), 1):
        yield worth / number, Site(scope, statement, part)


def _statements(
    project: ProjectIndex, suspects: Suspects
) -> Iterator[tuple[float, VariableScope, Statement]]:
    """Each suspect statement once, at the worth of its best line."""

    def worth(suspect: SuspectLine) -> float:
        return suspect.score / _slowness(project, suspect.path, suspect.line)

    statements: dict[str, dict[int, list[Statement]]] = {}
    scopes: dict[tuple[str, FunctionNode | None], VariableScope] = {}
    done: set[Statement] = set()
    codes: dict[str, Code] = {}
    for suspect in sorted(suspects.lines, key=worth, reverse=True):
        path = suspect.path
        if not path.endswith(".py"):
            continue
        if path not in codes:
            codes[path] = project.code(path)
            statements[path] = _statements_by_line(codes[path])
        for statement in statements[path].get(suspect.line, ()):
            if statement not in done:
                done.add(statement)
                key = path, enclosing(codes[path], statement)
                if key not in scopes:
                    scopes[key] = VariableScope(project, codes[path], *key)
                yield worth(suspect), scopes[key], statement


def _slowness(project: ProjectIndex, path: str, line: int) -> int:
    return _IMPORTED_ANEW if line in project.evidence.imported.get(path, ()) else 1


def _statements_by_line(code: Code) -> dict[int, list[Statement]]:
    by_line: dict[int, list[Statement]] = {}
    for node in code.parent:
        if isinstance(node, Statement) and not is_docstring(node):
            for line in header_lines(node):
                by_line.setdefault(line, []).append(node)
    return by_line


# The proposer that needs no model.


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
