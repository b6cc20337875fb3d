"""The `Rule` type, and the `@rule` decorator that defines a template rule.

A rule is called with one AST node of a suspect statement, and yields weighted edits:

    @rule(ast.Constant, frequency=0.1, precision=0.75)
    def flag(site: Site, node: ast.Constant) -> Edits:
        if isinstance(node.value, bool):
            yield site.replace(node, str(not node.value))

Every rule in the modules that `proposer.py` lists is used. A new rule must guarantee that:

- It is general. It describes a common form of fix, never one project, function or value.
- It is deterministic: it never iterates over a set. It never modifies the tree, which is shared.
- Its edits compile on Python 3.8 and leave all other text unchanged. The methods of `Site` handle
  parentheses, indentation, f-strings and line endings, so build edits with those.
- An edit weighs about 1 when the code or the failure points to it, and less when it is a guess. A
  node's weights are scaled down to sum to at most 1, so yielding more edits does not give a rule
  more search time.
- It sets `warning` if its edits pass tests more often by disabling code than by fixing it.
- Its function keeps its name, because run records store the rule's name.
- It has a before/after example in its docstring, a case in `tests/propose/templates/cases.py` and a
  row in the manual's table.
"""

import ast
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from repairer.propose.templates.rewriting import Edit

if TYPE_CHECKING:
    from repairer.propose.templates.site import Site


Edits = Iterable[Edit | None]
"""A rule's output. None marks an edit that cannot be written at that place, and is skipped."""

Generate = Callable[["Site", Any], Edits]
NodeKinds = type[ast.AST] | tuple[type[ast.AST], ...]


@dataclass(frozen=True)
class Rule:
    """A named generator of edits, with the estimates that order and score its candidates."""

    name: str
    on: NodeKinds  # The node classes that the rule is called with.
    frequency: float  # The share of the fixes to statements with such a node that this rule makes.
    precision: float  # The share of its passing candidates that are correct fixes.
    warning: str  # Attached to each of its candidates, unless empty.
    generate: Generate


def rule(
    on: NodeKinds, frequency: float, precision: float, warning: str = ""
) -> Callable[[Generate], Rule]:
    """Return a decorator that turns a function such as `off_by_one` into the rule `off-by-one`."""

    def make(generate: Generate) -> Rule:
        return Rule(
            generate.__name__.replace("_", "-"), on, frequency, precision, warning, generate
        )

    return make
