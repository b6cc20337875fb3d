"""The template proposer: enumerates the edits of all rules lazily, the likeliest first.

An edit's weight is the product of its statement's suspicion, its rule's frequency, its share of
that rule's edits at the statement, and a learned factor for such an edit in such a context.
Edits are ordered by weight divided by the time that they take to test, which minimises the expected
time to a fix.
"""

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
from repairer.locate.obstacles import SYNTAX_ERRORS
from repairer.propose.protocol import RULE_BASED, Batch, Findings, Proposal, ProposalRequest
from repairer.propose.templates.learned import context_features, edit_factor, rule_feature
from repairer.propose.templates.project import ProjectIndex
from repairer.propose.templates.rewriting import Code, Edit, Statement, is_docstring
from repairer.propose.templates.rule import Rule
from repairer.propose.templates.rules import (
    arithmetic,
    calls,
    conditions,
    edge_cases,
    error_messages,
    exceptions,
    insertions,
    literals,
    names,
    operators,
    statements,
    strings,
    wrapping,
)
from repairer.propose.templates.scope import VariableScope, enclosing_function
from repairer.propose.templates.site import Site, header_lines, split_statement
from repairer.propose.templates.syntax import SYNTAX, syntax_edits
from repairer.python.source import FunctionNode, ast_hash, load_source
from repairer.record.events import SuspectLine
from repairer.text import one_line

# Every `Rule` in these modules is used.
_MODULES = (
    arithmetic,
    calls,
    conditions,
    edge_cases,
    error_messages,
    exceptions,
    insertions,
    literals,
    names,
    operators,
    statements,
    strings,
    wrapping,
)

RULES = tuple(
    value for module in _MODULES for value in vars(module).values() if isinstance(value, Rule)
)

_MIN_WEIGHT = 2e-6  # Below this, an edit that passes the tests is nearly always a coincidence.
_MAX_QUEUED = 60_000  # More edits than a long search can test.
# The weight of an edit that is repeated at several sites, relative to the edit at one site.
_REPEATED_IN_FUNCTION = 0.15
_REPEATED_IN_DUPLICATES = 0.9
_REMEMBERED_SHARES = 3  # A rule's next best share is estimated from this many recent ones.
_LONG_FUNCTION_STATEMENTS = 60
# Each edit is parsed, so a rule's edits to one node are limited to this divided by its size.
_WORK_PER_NODE = 5000
_REIMPORT_COST = 8  # An edit to import-time code takes at least this many times longer to test.

_BATCH_SIZE = 48  # A fraction of a second of testing, so that a better node can take over soon.
_PAUSE_AFTER_CPU_SECONDS = 0.5  # The longest that a stopped search waits for this proposer.
_MAX_CANDIDATES = 30_000  # For one node.
_PLAUSIBILITY_EXPONENT = 0.1  # Weights span six powers of ten; this maps them onto 0.25 to 1.


class WeightedEdit(NamedTuple):
    """An edit with its location, its rule and its final weight."""

    path: str
    line: int
    rule: Rule
    edit: Edit
    weight: float


class _QueuedEdit(NamedTuple):
    negated_weight: float  # The heap pops the lowest value first.
    tiebreak: float
    site: Site
    rule: Rule
    edit: Edit
    single_site: bool = True


class _RuleCursor:
    """One rule's position in the list of suspect statements."""

    def __init__(self, rule: Rule, sites: Iterator[tuple[float, Site]]) -> None:
        self.rule = rule
        self._frequency = rule.frequency * edit_factor([rule_feature(rule.name)])
        self._sites = sites
        self._next_site = next(sites, None)
        self._best_shares = deque([1.0], maxlen=_REMEMBERED_SHARES)

    @property
    def expected_weight(self) -> float:
        """The estimated weight of the rule's best edit at the next statement."""
        suspicion = self._next_site[0] if self._next_site else 0
        return suspicion * self._frequency * sum(self._best_shares) / len(self._best_shares)

    def step(self) -> list[tuple[float, Site, Edit]]:
        """Return the rule's weighted edits at the next statement, and move past it."""
        assert self._next_site
        suspicion, site = self._next_site
        self._next_site = next(self._sites, None)
        shares = [
            (share * edit_factor(context_features(site, edit)), edit)
            for share, edit in edit_shares(self.rule, site)
        ]
        if shares:
            self._best_shares.append(max(share for share, _ in shares))
        return [(suspicion * self._frequency * share, site, edit) for share, edit in shares]


def edit_shares(rule: Rule, site: Site) -> list[tuple[float, Edit]]:
    """Return the rule's edits at the site, each with its share of the rule's weight there."""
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
    limit = 1 + _WORK_PER_NODE // site.nodes[node]
    edits = islice(filter(None, rule.generate(site, node)), limit)
    return [edit for edit in edits if not _drops_utc(site, edit)]


def _drops_utc(site: Site, edit: Edit) -> bool:
    """Return whether the edit takes a `utcnow` away. No test that runs in UTC sees the harm."""
    text = site.code.source.text
    return any(
        name in text[start:stop] and name not in new
        for start, stop, new in edit.spans
        for name in ("utcnow", "utcfromtimestamp")
    )


class _EditStream:
    """The edits of all rules for one node of the search, generated only as they are needed.

    A rule moves to its next statement only when its best edit there is expected to outweigh every
    queued edit.
    """

    def __init__(
        self, project: ProjectIndex, suspects: Suspects, rules: Sequence[Rule], seed: int
    ) -> None:
        self._random = Random(seed)
        self._cursors: list[tuple[float, str, _RuleCursor]] = []
        self._queue: list[_QueuedEdit] = []
        self._seen: set[int] = set()
        self._combined: dict[object, Edit] = {}
        for rule, sites in zip(
            rules, tee(suspect_sites(project, suspects), len(rules)), strict=True
        ):
            self._schedule(_RuleCursor(rule, sites))

    def __iter__(self) -> Iterator[WeightedEdit | None]:
        """Yield the edits, and None after work that gave no edit, so that the caller can pause."""
        while self._cursors or self._queue:
            if self._cursors and (
                not self._queue or self._cursors[0][0] < self._queue[0].negated_weight
            ):
                self._advance(heapq.heappop(self._cursors)[-1])
                yield None
                continue
            negated_weight, _, site, rule, edit, single_site = heapq.heappop(self._queue)
            path = site.scope.path
            if (key := hash((path, edit.spans))) in self._seen:
                continue
            self._seen.add(key)
            edit = edit._replace(summary=edit.summary or _summary(site.code, edit))
            weight = -negated_weight * _test_cost(site.project, path, site.statement.lineno)
            yield WeightedEdit(
                path, site.code.line_at(edit.spans[0].start), rule, edit, min(weight, 1)
            )
            if single_site:
                self._enqueue_repeated(site, rule, edit, -negated_weight)

    def _schedule(self, cursor: _RuleCursor) -> None:
        if cursor.expected_weight >= _MIN_WEIGHT:
            heapq.heappush(self._cursors, (-cursor.expected_weight, cursor.rule.name, cursor))

    def _advance(self, cursor: _RuleCursor) -> None:
        for weight, site, edit in cursor.step():
            self._enqueue(weight, site, cursor.rule, edit)
        self._schedule(cursor)
        if len(self._queue) > _MAX_QUEUED:
            self._queue = sorted(self._queue)[: _MAX_QUEUED // 2]

    def _enqueue(
        self, weight: float, site: Site, rule: Rule, edit: Edit, single_site: bool = True
    ) -> None:
        if weight >= _MIN_WEIGHT:
            tiebreak = self._random.random()
            heapq.heappush(
                self._queue, _QueuedEdit(-weight, tiebreak, site, rule, edit, single_site)
            )

    def _enqueue_repeated(self, site: Site, rule: Rule, edit: Edit, weight: float) -> None:
        """Queue this edit combined with the same edit at the similar sites seen so far."""
        groups: list[tuple[object, float]] = []
        if _has_duplicate(site):
            groups.append((_opening_line(site), _REPEATED_IN_DUPLICATES))
        if not issubclass(ast.Pass, rule.on):  # The same statement is seldom missing twice.
            groups.append((site.scope.function, _REPEATED_IN_FUNCTION))
        for group, share in groups:
            key = (site.scope.path, rule.name, edit.summary, group)
            earlier = self._combined.setdefault(key, edit)
            spans = sorted((*earlier.spans, *edit.spans))
            if all(a.stop < b.start for a, b in pairwise(spans)):
                summary = f"{edit.summary}, in {len(spans) // len(edit.spans)} places"
                self._combined[key] = joined = Edit(tuple(spans), edit.weight, summary)
                self._enqueue(weight * share, site, rule, joined, single_site=False)


def _opening_line(site: Site) -> str:
    return site.code.source.lines[site.statement.lineno - 1].strip()


@lru_cache(maxsize=1024)
def _has_duplicate(site: Site) -> bool:
    """Return whether the statement's first line appears more than once in its file."""
    return site.code.source.text.count(f" {_opening_line(site)}") > 1


def _summary(code: Code, edit: Edit) -> str:
    start, stop, text = edit.spans[0]
    old = one_line(code.source.text[start:stop], 50)
    return f"`{old}` → `{one_line(text, 60)}`" if old else f"add `{one_line(text.strip(', '), 60)}`"


def suspect_sites(project: ProjectIndex, suspects: Suspects) -> Iterator[tuple[float, Site]]:
    """Yield (priority, site) for the suspect statements, the highest priority first.

    A statement has the priority of its best line. The later parts of a large statement get less. So
    do the less suspect statements of a very long function, which would otherwise all come first.
    """
    score_by_line: dict[str, dict[int, float]] = {}
    for suspect in suspects.lines:
        score_by_line.setdefault(suspect.path, {})[suspect.line] = suspect.score
    deferred: list[tuple[float, int, Site, Iterator[tuple[float, Site]]]] = []
    tiebreak = count()
    statement_count: Counter[VariableScope] = Counter()

    def defer_next(sites: Iterator[tuple[float, Site]]) -> None:
        """Queue the next part of one statement, if it has any more."""
        if first := next(sites, None):
            priority, site = first
            heapq.heappush(deferred, (-priority, next(tiebreak), site, sites))

    def release(min_priority: float) -> Iterator[tuple[float, Site]]:
        """Yield the queued sites that have at least this priority."""
        while deferred and -deferred[0][0] >= min_priority:
            negated_priority, _, site, rest = heapq.heappop(deferred)
            yield -negated_priority, site
            defer_next(rest)

    for priority, scope, statement in _statements(project, suspects):
        statement_count[scope] += 1
        share = min(1, _LONG_FUNCTION_STATEMENTS / statement_count[scope])
        defer_next(_parts(priority * share, scope, statement, score_by_line[scope.path]))
        yield from release(priority)
    yield from release(0)


def _parts(
    priority: float, scope: VariableScope, statement: Statement, score_by_line: dict[int, float]
) -> Iterator[tuple[float, Site]]:
    for number, part in enumerate(split_statement(scope.code, statement, score_by_line), 1):
        yield priority / number, Site(scope, statement, part)


def _statements(
    project: ProjectIndex, suspects: Suspects
) -> Iterator[tuple[float, VariableScope, Statement]]:
    """Yield each suspect statement once, with the priority of its best line."""

    def priority(suspect: SuspectLine) -> float:
        return suspect.score / _test_cost(project, suspect.path, suspect.line)

    statements: dict[str, dict[int, list[Statement]]] = {}
    scopes: dict[tuple[str, FunctionNode | None], VariableScope] = {}
    done: set[Statement] = set()
    codes: dict[str, Code] = {}
    for suspect in sorted(suspects.lines, key=priority, reverse=True):
        path = suspect.path
        if not path.endswith(".py"):
            continue
        if path not in codes:
            codes[path] = project.code(path)
            statements[path] = _statements_by_line(codes[path])
        for statement in statements[path].get(suspect.line, ()):
            if statement not in done:
                done.add(statement)
                key = path, enclosing_function(codes[path], statement)
                if key not in scopes:
                    scopes[key] = VariableScope(project, codes[path], *key)
                yield priority(suspect), scopes[key], statement


def _test_cost(project: ProjectIndex, path: str, line: int) -> int:
    """Return the relative time that it takes to test an edit to this line."""
    return _REIMPORT_COST if line in project.evidence.imported.get(path, ()) else 1


def _statements_by_line(code: Code) -> dict[int, list[Statement]]:
    by_line: dict[int, list[Statement]] = {}
    for node in code.parent:
        if isinstance(node, Statement) and not is_docstring(node):
            for line in header_lines(node):
                by_line.setdefault(line, []).append(node)
    return by_line


class _BatchMaker:
    """Builds one node's batches, pausing often so that the search can be cancelled."""

    def __init__(self, steps: Iterator[Proposal | None]) -> None:
        self._steps = steps
        self._made: list[Proposal] = []

    def work(self) -> Batch | None:
        """Return the next batch. If generation is slow, return a short one, or None for now."""
        pause_at = time.thread_time() + _PAUSE_AFTER_CPU_SECONDS
        for proposal in self._steps:
            if proposal:
                self._made.append(proposal)
            if len(self._made) == _BATCH_SIZE:
                break
            if time.thread_time() > pause_at:
                return self._take(exhausted=False) if self._made else None
        return self._take(exhausted=len(self._made) < _BATCH_SIZE)

    def _take(self, exhausted: bool) -> Batch:
        made = tuple(self._made)
        self._made = []
        return Batch(made, exhausted=exhausted)


class TemplateProposer:
    """Proposes candidates from the template rules, in batches."""

    name = "templates"
    traits = RULE_BASED

    def __init__(self, seed: int = 0) -> None:
        self._seed = seed
        self._makers: dict[int, _BatchMaker] = {}
        self._next_batches: dict[int, Future[Batch | None]] = {}
        self._thread = ThreadPoolExecutor(1)  # One thread: the streams share their parsed files.

    def propose(self, request: ProposalRequest) -> Batch:
        """Return the node's next batch, continuing from where its previous one ended."""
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
        """Start building the next batch while the previous one is tested."""
        self._next_batches[node] = self._thread.submit(self._makers[node].work)


def proposals(findings: Findings, seed: int = 0) -> Iterator[Proposal]:
    """Return an iterator over all template candidates for one node, the likeliest first."""
    return filter(None, _steps(findings, seed))


def _steps(findings: Findings, seed: int) -> Iterator[Proposal | None]:
    """Yield the proposals, and None wherever the work may pause."""
    files = findings.evidence.files
    stream = _EditStream(ProjectIndex(findings.evidence), findings.suspects, RULES, seed)
    candidates = chain(_syntax_repairs(findings), stream)
    made = 0
    for candidate in candidates:
        if made == _MAX_CANDIDATES:
            return
        data = _edited(files[candidate.path], candidate) if candidate else None
        if candidate is None or data is None:
            yield None
        else:
            made += 1
            rule = candidate.rule
            patch = files.edited({candidate.path: data})
            # Cache the hash now, or the sandbox would wait while the search hashed a whole batch.
            ast_hash(patch, files.original)
            yield Proposal(
                patch,
                one_line(candidate.edit.summary, 120),
                rule.name,
                intern(f"{candidate.path}:{candidate.line}"),
                round(rule.precision * candidate.weight**_PLAUSIBILITY_EXPONENT, 4),
                (rule.warning,) if rule.warning else (),
            )


def weight_of(rule: Rule, prior: float) -> float:
    """Return the weight of the rule's edit that was proposed with this prior."""
    return max(float((prior / rule.precision) ** (1 / _PLAUSIBILITY_EXPONENT)), _MIN_WEIGHT)


def _syntax_repairs(findings: Findings) -> Iterator[WeightedEdit]:
    """Yield edits for each file in which a test hit a syntax error."""
    evidence = findings.evidence
    broken = [test.failure for test in evidence.failing if test.failure.kind in SYNTAX_ERRORS]
    for path in dict.fromkeys(frame.path for failure in broken for frame in failure.frames[-1:]):
        if path.endswith(".py") and evidence.is_editable_file(path):
            for line, edit in syntax_edits(load_source(evidence.files[path])):
                if evidence.is_editable_line(path, line):
                    yield WeightedEdit(path, line, SYNTAX, edit, edit.weight)


def _edited(data: bytes, candidate: WeightedEdit) -> bytes | None:
    """Return the edited file, or None if its encoding cannot hold the new text."""
    source = load_source(data)
    try:
        return source.encode(candidate.edit.apply(source.text))
    except UnicodeEncodeError:
        return None
