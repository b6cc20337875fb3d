"""Every rule."""

from repairer.propose.templates.rule import Rule
from repairer.propose.templates.rules import operators

_MODULES = (operators,)

RULES = tuple(
    value for module in _MODULES for value in vars(module).values() if isinstance(value, Rule)
)
