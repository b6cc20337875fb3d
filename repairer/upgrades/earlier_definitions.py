"""Derives a replacement from what a removed name was in the last version that had it."""

import ast
import difflib
import textwrap
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from itertools import combinations
from typing import Self

from repairer.propose.templates.scope import BUILTINS
from repairer.python.source import parse, unparse
from repairer.upgrades.faults import Fault, Kind
from repairer.upgrades.installed import Installed
from repairer.upgrades.names import last_part
from repairer.upgrades.recipes import Recipe
from repairer_sandboxes.parsing import parse_expression

_MAX_OPTIONAL = 4  # Each subset of the optional parameters gets a recipe.
_DISTINCTIVE_SHAPE = 3  # Fewer members or parameters are often the same by chance.
_RELATED_NAME = 0.6
# These bind names or suspend the function, so they could mean something else in a caller.
_NOT_INLINED = ast.Lambda | ast.comprehension | ast.NamedExpr | ast.Yield | ast.YieldFrom


class EarlierDefinition:
    """What a fault's name was in the `earlier` environment."""

    def __init__(self, fault: Fault, earlier: Installed, installed: Installed) -> None:
        self._earlier = earlier
        self._installed = installed
        self._owner, _, self._word = fault.name.rpartition(".")
        owners = [self._owner]
        if fault.classes and not earlier.look_up(self._owner).exists:  # The class may have moved.
            owners += installed.aliases(self._owner)
        self._old_owner = next((n for n in owners if earlier.look_up(n).exists), self._owner)
        self._fault = replace(fault, name=f"{self._old_owner}.{self._word}".lstrip("."))

    @classmethod
    def of(cls, fault: Fault, installed: Installed) -> Self | None:
        return cls(fault, installed.earlier, installed) if installed.earlier else None

    @property
    def parameters(self) -> Sequence[str]:
        return self._earlier.look_up(self._fault.name).parameters

    def notices(self) -> Iterator[str]:
        """Yield what the docstrings said of its retirement."""
        if not self._fault.keyword:
            yield self._earlier.definition(self._fault.name).notice
        yield from (note.text for note in self._earlier.notes(self._fault))

    def other_names(self) -> list[str]:
        """Return the other names of the object, and of the function that it only called."""
        names = self._earlier.aliases(self._fault.name)
        if (wrapper := _Wrapper.of(self._fault, self._earlier)) and wrapper.only_forwards:
            names = [*names, *wrapper.callees()]
        if self._fault.kind is Kind.NAME:
            return names
        beside = (name for name in names if name.rpartition(".")[0] == self._old_owner)
        return [f"{self._owner}.{last_part(name)}" for name in beside]

    def inlined(self) -> tuple[Recipe, ...]:
        """Return recipes that write out a function's body, if that was one expression."""
        wrapper = _Wrapper.of(self._fault, self._earlier)
        return tuple(wrapper.recipes(self._installed)) if wrapper else ()

    def successors(self) -> Iterator[str]:
        """Yield each new name beside the old one that has its members, or its parameters."""
        shape = self._earlier.look_up(self._fault.name).shape
        for name in self._installed.shaped_like(self._owner, shape) if shape else ():
            word = last_part(name)
            similarity = difflib.SequenceMatcher(None, self._word, word).ratio()
            is_alike = len(shape) >= _DISTINCTIVE_SHAPE or similarity >= _RELATED_NAME
            if is_alike and not self._earlier.look_up(f"{self._old_owner}.{word}").exists:
                yield name

    def new_parameter(self, today: Sequence[str]) -> str | None:
        """Return the parameter that took the keyword's position, or was the only one exchanged."""
        keyword, before = self._fault.keyword, self.parameters
        if keyword not in before:
            return None
        added = [each for each in today if each not in before]
        if len(added) == 1 and set(before) - set(today) == {keyword}:
            return added[0]
        return next((each for each in added if today.index(each) == before.index(keyword)), None)


class _Wrapper:
    """A function or a property that at most warned, and then returned one expression."""

    def __init__(
        self,
        fault: Fault,
        function: ast.FunctionDef,
        result: ast.expr,
        names_by_global: Mapping[str, Sequence[str]],
    ) -> None:
        self._fault = fault
        self._arguments = arguments = function.args
        self._result = result
        self._names_by_global = names_by_global
        self._parameters = [each.arg for each in (*arguments.posonlyargs, *arguments.args)]
        self._is_method = self._parameters[:1] == ["self"]
        self._is_property = "property" in map(unparse, function.decorator_list)

    @classmethod
    def of(cls, fault: Fault, earlier: Installed) -> Self | None:
        definition = earlier.definition(fault.name)
        tree = parse(textwrap.dedent(definition.source))
        match tree.body if tree else None:
            case [ast.FunctionDef(body=[*before, ast.Return(ast.expr() as result)]) as function]:
                wrapper = cls(fault, function, result, definition.names_by_global)
                fits = wrapper._is_method == (fault.kind is Kind.MEMBER)
                return wrapper if fits and all(map(_only_informs, before)) else None
        return None

    @property
    def only_forwards(self) -> bool:
        """Whether it passed all its arguments on, in their order and under their names."""
        call, arguments = self._result, self._arguments
        if self._is_property or arguments.defaults or arguments.kwonlyargs:
            return False
        wanted = self._parameters[self._is_method :]
        wanted += [f"*{arguments.vararg.arg}"] if arguments.vararg else []
        wanted += [f"**{arguments.kwarg.arg}"] if arguments.kwarg else []
        return isinstance(call, ast.Call) and [*map(unparse, call.args + call.keywords)] == wanted

    def callees(self) -> list[str]:
        assert isinstance(self._result, ast.Call)
        root, dot, rest = unparse(self._result.func).partition(".")
        if "._" in dot + rest:
            return []
        if root == "self":
            return [f"{self._fault.name.rpartition('.')[0]}.{rest}"]
        return [name + dot + rest for name in self._names_by_global.get(root, ())]

    def recipes(self, installed: Installed) -> Iterator[Recipe]:
        arguments, defaults = self._arguments, self._arguments.defaults
        optional = self._parameters[len(self._parameters) - len(defaults) :]
        default_by_name = dict(zip(optional, defaults, strict=True))
        is_simple = not (arguments.vararg or arguments.kwarg or arguments.kwonlyargs)
        is_simple &= all(isinstance(each, ast.Constant) for each in defaults)
        spelling = self._spelling(installed) if is_simple else None
        if spelling is None or len(optional) > _MAX_OPTIONAL:
            return
        old = f"self.{self._fault.word}" if self._is_method else self._fault.name
        # In this order, a positional argument is first taken for the earliest parameter.
        for size in range(len(optional) + 1):
            for omitted in reversed(list(combinations(optional, size))):
                values = spelling | {name: default_by_name[name] for name in omitted}
                body = unparse(_Substitution(values).visit(deepcopy(self._result)))
                passed = ", ".join(n for n in self._parameters if n not in ("self", *omitted))
                yield Recipe(old if self._is_property else f"{old}({passed})", body)

    def _spelling(self, installed: Installed) -> dict[str, ast.expr] | None:
        """Return today's name for each global, or None if a caller could not write the result."""
        nodes = list(ast.walk(self._result))
        if any(isinstance(n, _NOT_INLINED) or getattr(n, "attr", "")[:1] == "_" for n in nodes):
            return None
        uses = Counter(node.id for node in nodes if isinstance(node, ast.Name))
        if any(uses[name] != 1 for name in self._parameters):  # An argument may have side effects.
            return None
        spelling: dict[str, ast.expr] = {}
        for word in uses.keys() - set(self._parameters):
            names = self._names_by_global.get(word)
            if name := next((n for n in names or () if installed.look_up(n).is_usable), None):
                spelling[word] = parse_expression(name)
            elif names is not None or word not in BUILTINS:
                return None
        return spelling


class _Substitution(ast.NodeTransformer):
    def __init__(self, value_by_name: Mapping[str, ast.expr]) -> None:
        self._value_by_name = value_by_name

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return self._value_by_name.get(node.id, node)


def _only_informs(statement: ast.stmt) -> bool:
    """Return whether this is a docstring, a warning, or the import for a warning."""
    match statement:
        case ast.Expr(ast.Constant()):
            return True
        case ast.Expr(ast.Call(callee)):
            return any(word in unparse(callee).lower() for word in ("warn", "deprecat"))
    return unparse(statement) == "import warnings"
