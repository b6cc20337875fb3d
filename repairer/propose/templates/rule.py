"""What a rule is.

A rule looks at one node of one suspect statement and yields edits. A new rule must guarantee:

- It is general: it names a shape that fixes take, never a project, a function or a value.
- It is deterministic, so it never iterates over a set, and it changes no tree that it reads.
- Its edits compile on Python 3.8, and touch only the text that they mean to. Building them with
  the methods of `Site` takes care of parentheses, indentation, f-strings and line endings.
- An edit's weight is about 1 when the code or the failure points to it, and less as it gets more
  speculative. The stream scales a node's weights down until they sum to at most 1, so yielding
  more edits never buys a rule more of the search's time.
- It has a `doubt` if its edits pass tests more often by disabling code than by repairing it.
- It has a case in the tests, and a row in the manual's table.
"""

import ast
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from repairer.propose.templates.rewriting import Edit

if TYPE_CHECKING:
    from repairer.propose.templates.site import Site


Edits = Iterable[Edit | None]
"""None stands for an edit that cannot be written there, and is skipped."""

Generate = Callable[["Site", Any], Edits]
NodeKinds = type[ast.AST] | tuple[type[ast.AST], ...]


@dataclass(frozen=True)
class Rule:
    name: str
    on: NodeKinds
    prior: float  # The share of fixes to a statement with such a node that are this rule's.
    precision: float  # How often one of its edits that passes the tests is a true repair.
    warning: str
    generate: Generate


def rule(
    on: NodeKinds, prior: float, precision: float, warning: str = ""
) -> Callable[[Generate], Rule]:
    """Makes a rule of a function, named after it."""

    def make(generate: Generate) -> Rule:
        return Rule(generate.__name__.replace("_", "-"), on, prior, precision, warning, generate)

    return make
