"""Code that ran before the failing tests did, and made something that they use.

Coverage cannot blame a constant, a class attribute, a decorator or a factory: each runs once, at
import or for the first test that fills a cache. So suspicion follows the names that code reads.
"""

import ast
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import lru_cache

from repairer.locate.evidence import Evidence
from repairer.locate.mentions import IDENTIFIER
from repairer.locate.spectrum import Place, Weights, is_open
from repairer.python.source import FunctionNode, Source, load_source

_SHARE = 0.6  # A definition is somewhat less suspect than the line that reads it.
_HOPS = 3  # Enough for a pattern, built by a function, from a constant.
_MOST_READERS = 400  # Lines followed at each hop; the rest have too little to pass on.
_MOST_FILES = 40  # Parsing a large project's every module would take longer than its tests.
_LONG_DEFINITION = 8  # Lines. A longer table shares this much suspicion among its rows.
_DEFINED = re.compile(rb"^[ \t]*(?:def |class )?(\w+) *[=:(]", re.MULTILINE)


def inherited(evidence: Evidence, ran: Weights, named: dict[str, float]) -> Weights:
    """Suspicion for the definitions of what the lines in `ran` read, and of the `named`."""
    found: Weights = {}
    readers = ran
    paths = [
        path
        for path in dict.fromkeys([*(path for path, _ in _best(ran)), *sorted(evidence.imported)])
        if path.endswith(".py") and is_open(evidence, path)
    ]
    for _ in range(_HOPS):
        weight_by_name = _names_read(evidence, readers, named)
        readers, named = {}, {}
        for path in _defining(evidence, paths, weight_by_name):
            for place, weight in _definitions_in(evidence, path, weight_by_name, ran):
                if weight > found.get(place, 0):
                    found[place] = readers[place] = weight
    return found


def _best(weights: Weights) -> list[Place]:
    return sorted(weights, key=lambda place: (-weights[place], place))[:_MOST_READERS]


def _names_read(evidence: Evidence, readers: Weights, named: dict[str, float]) -> dict[str, float]:
    weight_by_name = dict(named)
    for path, line in _best(readers):
        source = load_source(evidence.files[path])
        text = "".join(source.lines[line - 1 : line])
        if function := source.function_at(line):  # Its decorators and defaults shape every call.
            text += " ".join(source.lines[function.first_line - 1 : function.node.lineno - 1])
            text += source.lines[function.node.lineno - 1].partition("(")[2]
        for name in IDENTIFIER.findall(text):
            weight_by_name[name] = max(weight_by_name.get(name, 0), readers[path, line])
    return weight_by_name


def _defining(evidence: Evidence, paths: list[str], names: Iterable[str]) -> list[str]:
    wanted = {name.encode() for name in names}
    matching = (p for p in paths if not wanted.isdisjoint(_DEFINED.findall(evidence.files[p])))
    return list(matching)[:_MOST_FILES]


def _definitions_in(
    evidence: Evidence, path: str, weight_by_name: dict[str, float], ran: Weights
) -> Iterator[tuple[Place, float]]:
    imported = evidence.imported.get(path, frozenset())
    for name, nodes in _definitions(load_source(evidence.files[path])).items():
        if name not in weight_by_name:
            continue
        weight = weight_by_name[name] * _SHARE
        for node in nodes:
            last = node.end_lineno or node.lineno
            if isinstance(node, FunctionNode):
                body = range(node.body[0].lineno, last + 1)
                lines = [line for line in body if line in imported and (path, line) not in ran]
                share = 1.0
                if not lines and not any((path, line) in ran for line in body):
                    # Only an earlier test ran it: its result may be cached, or it is a namesake.
                    lines = [line for line in body if evidence.passing_count(path, line)]
                    share = 0.25
            else:
                lines = list(range(node.lineno, last + 1))
                share = min(1, _LONG_DEFINITION / len(lines))
            yield from (((path, line), weight * share / len(nodes) ** 0.5) for line in lines)


@lru_cache(maxsize=64)
def _definitions(source: Source) -> dict[str, list[ast.stmt]]:
    """The statements outside functions that give each name its value."""
    by_name: dict[str, list[ast.stmt]] = defaultdict(list)
    pending: list[ast.AST] = [source.tree] if source.tree else []
    for parent in pending:
        for node in ast.iter_child_nodes(parent):
            if isinstance(node, FunctionNode):
                by_name[node.name].append(node)
                if isinstance(parent, ast.ClassDef) and node.name in ("__init__", "__new__"):
                    by_name[parent.name].append(node)
            elif isinstance(node, ast.Assign | ast.AnnAssign | ast.AugAssign | ast.Expr):
                for name in _assigned(node):
                    by_name[name].append(node)
            elif not isinstance(node, ast.expr):
                pending.append(node)
    return by_name


def _assigned(node: ast.Assign | ast.AnnAssign | ast.AugAssign | ast.Expr) -> Iterator[str]:
    match node:
        case ast.Assign(targets=targets):
            pass
        case ast.AnnAssign(value=ast.expr()) | ast.AugAssign():
            targets = [node.target]
        case ast.Expr(value=ast.Call(func=ast.Attribute(value=receiver))):
            targets = [receiver]  # `TABLE.update(...)`
        case _:
            targets = []
    for target in targets:
        yield from (part.id for part in ast.walk(target) if isinstance(part, ast.Name))
