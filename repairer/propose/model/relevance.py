"""Estimates which functions and constants a repair will edit, so that only those are shown.

Coverage alone misses code that a failing test never reaches, such as the function that lacks a new
parameter. So each definition is also scored by what the tests and their failures say about it.
"""

import ast
import math
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice

from repairer.locate.evidence import IDENTIFIER, mentions, words
from repairer.propose.model.excerpts import without_long_docstring
from repairer.propose.model.listing import size_of
from repairer.propose.model.untrusted_text import public_source
from repairer.propose.protocol import Findings
from repairer.python.source import (
    Definition,
    FunctionNode,
    Source,
    bound_names,
    definitions,
    docstring,
    used_names,
)

# The coefficients of a conditional logistic regression on the definitions that real fix commits
# edited. The features are computed in `_Clues.features` and `_neighbour_features`.
_WEIGHT_BY_FEATURE = {
    "suspicion": 0.5,
    "size": 0.4,
    "named in the error": 1.6,
    "named but not run": 1.0,
    "in the traceback": 0.7,
    "rare words of the title": 0.9,
    "names of the failing line": 0.4,
    "file in the title": 0.65,
    "share of passing tests": -0.3,
    "only delegates": -0.6,
    "in a leader's class": 0.7,
    "used by a leader": 1.2,
    "constant of a leader": 1.2,
}
_WEAK_FEATURES = ("size", "file in the title", "only delegates", "in a leader's class")
_LEADERS = 5  # The likeliest definitions by their own features. They raise their neighbours.
_LEAST_SUSPICION = 0.02
_MAX_FILES = 40  # Parsing every module of a large project would take longer than its tests.
_MAX_TESTS = 20
_MESSAGE_CHARS = 500

_Features = dict[str, float]


@dataclass(frozen=True, eq=False)
class Site:
    """A function or an assignment that a repair might edit."""

    path: str
    source: Source
    definition: Definition

    @cached_property
    def name(self) -> str:
        return next(iter(bound_names(self.definition.node)), "")

    @property
    def owner(self) -> str:
        """The name of its class, if it has one."""
        return self.definition.classes[-1].name if self.definition.classes else ""

    @property
    def is_function(self) -> bool:
        return isinstance(self.definition.node, FunctionNode)

    @cached_property
    def size(self) -> int:
        """Its characters in a listing."""
        return size_of(self.source, without_long_docstring(self.definition.node))

    @cached_property
    def names(self) -> frozenset[str]:
        """The variables and attributes that it uses."""
        return frozenset(used_names(self.definition.node))

    @cached_property
    def text(self) -> str:
        lines = self.definition.lines
        return "".join(self.source.lines[lines.start - 1 : lines.stop - 1])


def rank_sites(findings: Findings) -> dict[Site, float]:
    """Return each site's share of the edits that a repair is expected to make, largest first.

    A site to which no clue points gets no share, however small the project is.
    """
    features_by_site = _features_by_site(findings)
    shares = _shares(features_by_site)
    for site, features in features_by_site.items():
        if not any(value for name, value in features.items() if name not in _WEAK_FEATURES):
            del shares[site]
            shares[site] = 0.0
    return shares


def _features_by_site(findings: Findings) -> dict[Site, _Features]:
    sites = list(_sites(findings))
    clues = _Clues(findings, sites)
    own = {site: clues.features(site) for site in sites}
    leaders = dict(islice(_shares(own).items(), _LEADERS))
    namesakes = Counter(site.name for site in sites)
    return {
        site: features | _neighbour_features(site, leaders, namesakes[site.name])
        for site, features in own.items()
    }


def _shares(features_by_site: dict[Site, _Features]) -> dict[Site, float]:
    odds = {
        site: math.exp(sum(_WEIGHT_BY_FEATURE[name] * value for name, value in features.items()))
        for site, features in features_by_site.items()
    }
    total = sum(odds.values())
    return {site: odds[site] / total for site in sorted(odds, key=lambda site: -odds[site])}


def _sites(findings: Findings) -> Iterator[Site]:
    """Yield the sites in the suspect files, and in those that define a name from the tests."""
    evidence = findings.evidence
    names = mentions(evidence).names
    imported = filter(evidence.is_editable_file, evidence.imported)
    named = (path for path in imported if not names.isdisjoint(_defined(evidence.files[path])))
    suspect = (each.path for each in findings.suspects.lines)
    for path in islice(dict.fromkeys(chain(suspect, named)), _MAX_FILES):
        if path.endswith(".py") and (source := public_source(evidence.files, path)):
            for each in dict.fromkeys(chain.from_iterable(definitions(source).values())):
                is_site = isinstance(each.node, FunctionNode | ast.Assign | ast.AnnAssign)
                is_editable = is_site and evidence.is_editable_line(path, each.node.lineno)
                if is_editable and not is_decorator(each.node):
                    yield Site(path, source, each)


def _defined(data: bytes) -> list[str]:
    return re.findall(r"\b(?:def|class) (\w+)", data.decode(errors="replace"))


class _Clues:
    """What the failing tests say, prepared for comparison with many sites."""

    def __init__(self, findings: Findings, sites: list[Site]) -> None:
        self._evidence = evidence = findings.evidence
        self._tests = tests = evidence.failing[:_MAX_TESTS]
        self._mentioned = mentions(evidence)
        self._score_by_line = {(s.path, s.line): s.score for s in findings.suspects.lines}
        frames = [frame for test in tests for frame in test.failure.frames]
        self._framed = {(frame.path, frame.line) for frame in frames}
        self._messages = " ".join(test.failure.message[:_MESSAGE_CHARS] for test in tests)
        lines = (f.source for f in frames if not evidence.is_editable_line(f.path, f.line))
        self._failing_names = set(IDENTIFIER.findall(" ".join([*lines, self._messages])))

        # A word of the tests' own names counts for more, the fewer sites have it.
        titles = (test.id.partition("[")[0].rpartition("::")[2] for test in tests)
        title_words = words(" ".join(titles)) - {"test"}
        shared = {site: words(site.text) & title_words for site in sites}
        sites_with = Counter(chain.from_iterable(shared.values()))
        self._rarity_by_site = {
            site: sum(math.log(len(sites) / sites_with[word]) for word in sorted(found))
            for site, found in shared.items()
        }
        self._highest_rarity = max(self._rarity_by_site.values(), default=0) or 1

    def features(self, site: Site) -> _Features:
        evidence, mentioned = self._evidence, self._mentioned
        path, node, lines = site.path, site.definition.node, site.definition.lines
        body = lines[node.body[0].lineno - lines.start :] if isinstance(node, FunctionNode) else ()
        was_run = any(not t.lines.get(path, frozenset()).isdisjoint(body) for t in self._tests)
        passing = max(evidence.passing_count(path, line) for line in body) if was_run else None
        suspicion = max(self._score_by_line.get((path, line), 0) for line in lines)
        file_words = words(path.rpartition("/")[2].removesuffix(".py"))
        return {
            "suspicion": math.log1p(suspicion / _LEAST_SUSPICION),
            "size": math.log(site.size),
            "named in the error": self._is_named_in_error(site),
            "named but not run": site.is_function and site.name in mentioned.names and not was_run,
            "in the traceback": any((path, line) in self._framed for line in lines),
            "rare words of the title": self._rarity_by_site[site] / self._highest_rarity,
            "names of the failing line": math.sqrt(len(site.names & self._failing_names)),
            "file in the title": bool(file_words & (mentioned.file_words | mentioned.title_words)),
            "share of passing tests": (
                0 if passing is None else math.log((1 + passing) / (1 + evidence.passed))
            ),
            "only delegates": _only_delegates(node),
        }

    def _is_named_in_error(self, site: Site) -> bool:
        """Return whether an error blames its signature, or names the class that it constructs."""
        if site.name not in self._failing_names and site.owner not in self._failing_names:
            return False
        if site.name == "__init__" and f"'{site.owner}'" in self._messages:
            return True
        qualname = re.escape(f"{site.owner}.{site.name}".lstrip("."))
        return re.search(rf"\b{qualname}(\(\)|')", self._messages) is not None


def _neighbour_features(site: Site, leaders: dict[Site, float], namesakes: int) -> _Features:
    """Return how close the site is to the leaders. A use of its name may mean any namesake."""
    total = sum(leaders.values())
    beside = (
        p for each, p in leaders.items() if (each.path, each.owner) == (site.path, site.owner)
    )
    users = (p for each, p in leaders.items() if each is not site and site.name in each.names)
    used = sum(users) / total / namesakes
    return {
        "in a leader's class": sum(beside) / total,
        "used by a leader": used,
        "constant of a leader": 0 if site.is_function else used,
    }


def _only_delegates(node: ast.stmt) -> bool:
    if isinstance(node, FunctionNode):
        match node.body[1:] if docstring(node) else node.body:
            case [ast.Return(ast.Call()) | ast.Expr(ast.Call())]:
                return True
    return False


def is_decorator(node: ast.stmt) -> bool:
    """Return whether it defines a wrapper that hands its `*args` on to another function."""
    inner = (each for each in ast.walk(node) if each is not node)
    wrappers = (each for each in inner if isinstance(each, FunctionNode) and each.args.vararg)
    return any(isinstance(part, ast.Starred) for each in wrappers for part in ast.walk(each))
