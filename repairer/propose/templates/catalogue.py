"""Every rule that reads a tree."""

from repairer.propose.templates.rule import Rule
from repairer.propose.templates.rules import (
    arithmetic,
    calls,
    conditions,
    errors,
    exceptions,
    guards,
    insertions,
    literals,
    missing,
    names,
    operators,
    statements,
    strings,
    updates,
    wrapping,
)

_MODULES = (
    *(names, calls, wrapping, operators, arithmetic, conditions, guards, missing),
    *(literals, strings, exceptions, insertions, updates, statements, errors),
)

RULES = tuple(
    value for module in _MODULES for value in vars(module).values() if isinstance(value, Rule)
)
