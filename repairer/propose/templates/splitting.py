"""Divides a statement's nodes into parts that are each quick to make edits for.

An edit to a node copies and parses all that is under it, so the work for a whole statement can
grow with the square of its size. An ordinary statement is one part.
"""

import ast
from collections.abc import Iterator, Mapping

from repairer.propose.templates.code import Code, Statement, own_nodes

_MOST_NODES = 120  # In one part.
_MOST_TOTAL_SIZE = 1000  # Of one part's nodes together.
_LARGEST_EDITED = 5000  # A larger expression is edited only through the nodes inside it.

Part = dict[ast.AST, int]
"""Nodes, each with its size: the number of nodes in it, itself included."""


def split_statement(
    code: Code, statement: Statement, score_by_line: Mapping[int, float]
) -> Iterator[Part]:
    """Yields the parts, those with the most suspect lines and the outermost nodes first."""
    nodes = own_nodes(statement)
    sizes = dict.fromkeys(nodes, 1)
    for node in reversed(nodes[1:]):
        sizes[code.parent[node]] += sizes[node]
    if len(nodes) > _MOST_NODES:
        nodes.sort(key=lambda node: -score_by_line.get(getattr(node, "lineno", 0), 0))
    part: Part = {}
    total = 0
    for node in nodes:
        if sizes[node] > _LARGEST_EDITED and node is not statement:
            continue
        if part and (len(part) == _MOST_NODES or total + sizes[node] > _MOST_TOTAL_SIZE):
            yield part
            part, total = {}, 0
        if code.placed(node):
            part[node] = sizes[node]
            total += sizes[node]
    yield part
