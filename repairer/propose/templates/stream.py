"""One node's candidate edits, the likeliest first, made only as they are needed.

An edit's weight is its statement's suspicion, times its rule's prior, times its share of that
rule's edits. No share exceeds 1, so a rule need not run on a statement until the first two
factors alone outweigh every edit that is waiting.
"""

import ast
import heapq
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import count, pairwise
from math import sqrt
from random import Random
from typing import NamedTuple

from repairer.locate.suspects import Suspects
from repairer.propose.templates.code import Code, Statement, is_docstring
from repairer.propose.templates.project import Project
from repairer.propose.templates.rule import Edit, Rule
from repairer.propose.templates.scope import Scope, enclosing
from repairer.propose.templates.site import Site, header_lines
from repairer.python.source import FunctionNode
from repairer.text import one_line

_LEAST_WEIGHT = 2e-6  # Below this, an edit that passes is nearly always an accident.
_MOST_WAITING = 60_000  # Edits held at once; more than a long search can test.
_IN_ONE_FUNCTION = 0.15  # The weight of one edit made at several sites, against one site's.
_IN_TWIN_STATEMENTS = 0.9


class Candidate(NamedTuple):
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


class Stream:
    def __init__(
        self, project: Project, suspects: Suspects, rules: Sequence[Rule], seed: int
    ) -> None:
        self._rules = sorted(rules, key=lambda rule: -rule.prior)
        self._sites = _sites(project, suspects)
        self._random = Random(seed)
        self._order = count()
        self._unrun: list[tuple[float, int, float, Site, int]] = []
        self._waiting: list[_Waiting] = []
        self._seen: set[int] = set()
        self._alike: dict[object, Edit] = {}
        self._admit_site()

    def __iter__(self) -> Iterator[Candidate]:
        while self._unrun or self._waiting:
            if self._unrun and (not self._waiting or self._unrun[0][0] < self._waiting[0].cost):
                self._run_next_rule()
                continue
            cost, _, site, rule, edit, alone = heapq.heappop(self._waiting)
            path = site.scope.path
            if (key := hash((path, edit.spans))) in self._seen:
                continue
            self._seen.add(key)
            edit = edit._replace(summary=edit.summary or _summary(site.code, edit))
            yield Candidate(path, site.code.line_at(edit.spans[0].start), rule, edit, -cost)
            if alone:
                self._join_siblings(site, rule, edit, -cost)

    def _admit_site(self) -> None:
        if found := next(self._sites, None):
            self._schedule(*found, 0)

    def _schedule(self, suspicion: float, site: Site, index: int) -> None:
        bound = suspicion * self._rules[index].prior if index < len(self._rules) else 0
        if bound >= _LEAST_WEIGHT:
            heapq.heappush(self._unrun, (-bound, next(self._order), suspicion, site, index))

    def _run_next_rule(self) -> None:
        cost, _, suspicion, site, index = heapq.heappop(self._unrun)
        if index == 0:
            self._admit_site()
        self._schedule(suspicion, site, index + 1)
        rule = self._rules[index]
        nodes = [node for node in site.nodes if isinstance(node, rule.on)]
        try:
            found = [edits for n in nodes if (edits := list(filter(None, rule.generate(site, n))))]
        except RecursionError:
            return  # Generated code can nest deeper than a rule can follow.
        for edits in found:
            # A long statement is likelier to be wrong than a short one, but not in proportion.
            scale = -cost / max(1, sum(edit.weight for edit in edits)) / sqrt(len(found))
            for edit in edits:
                self._hold(edit.weight * scale, site, rule, edit)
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


def _sites(project: Project, suspects: Suspects) -> Iterator[tuple[float, Site]]:
    """Each suspect statement once, at the score of its likeliest line."""
    statements: dict[str, dict[int, list[Statement]]] = {}
    scopes: dict[tuple[str, FunctionNode | None], Scope] = {}
    done: set[Statement] = set()
    codes: dict[str, Code] = {}
    for suspect in suspects.lines:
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
                    scopes[key] = Scope(project, codes[path], *key)
                yield suspect.score, Site(scopes[key], statement)


def _statements_by_line(code: Code) -> dict[int, list[Statement]]:
    by_line: dict[int, list[Statement]] = {}
    for node in code.parent:
        if isinstance(node, Statement) and not is_docstring(node):
            for line in header_lines(node):
                by_line.setdefault(line, []).append(node)
    return by_line
