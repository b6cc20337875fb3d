"""The values that the targets pass to the code and expect from it."""

import ast
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from repairer.python.source import Source, definitions, parse, used_names
from repairer_sandboxes.messages import Call, Failure


@dataclass
class TargetValues:
    """What the targets' code holds, and what their recorded calls and failures show."""

    arguments: list[Any] = field(default_factory=list)  # Of their calls, and the items in those.
    inputs: list[Any] = field(default_factory=list)  # Those, and all else that may reach the code.
    expected: list[Any] = field(default_factory=list)
    whole_arguments: list[Any] = field(default_factory=list)  # Of their own calls only.
    shortfalls: list[float] = field(default_factory=list)  # From a wrong number to the right one.

    def add_test(self, source: Source, name: str) -> None:
        """Add the literals and names in a test function, and in the constants that it uses."""
        nodes = [each.node for each in definitions(source).get(name, ())]
        used = (definitions(source).get(word, ()) for node in nodes for word in used_names(node))
        nodes += [d.node for each in used for d in each if isinstance(d.node, ast.Assign)]
        self.inputs += (word for node in nodes for word in used_names(node))
        for node in (part for top in nodes for part in ast.walk(top)):
            if (value := literal_value(node)) is not None:
                self.inputs.append(value)
            match node:
                case ast.Compare(left, [ast.Eq()], [right]):
                    self.expected += [literal_value(left), literal_value(right)]
                case ast.Call(ast.Attribute(_, method), sides) if method.startswith("assert"):
                    self.expected += map(literal_value, sides)

    def add_failure(self, failure: Failure) -> None:
        if failure.compared:
            left, _, right = failure.compared  # Either may be the expected one.
            self._add_results(left, right)
            self._add_results(right, left)

    def add_call(self, call: Call, without_patch: Call | None) -> None:
        """Add the arguments of a call in a target, and its result if the patch changed that."""
        is_lookup = call.function in ("__getattr__", "__setattr__")  # Its argument is a name.
        arguments = (
            [] if is_lookup else [p for text in call.literals for p in _parts(_parsed(text))]
        )
        self.arguments += arguments
        self.whole_arguments += map(_parsed, call.literals if call.is_direct and arguments else ())
        self.inputs += arguments
        before = without_patch.outcome if without_patch else None
        if call.outcome and call.outcome != before:
            self._add_results(before.value if before else "", call.outcome.value)

    def _add_results(self, wrong_repr: str, right_repr: str) -> None:
        wrong, right = _parsed(wrong_repr), _parsed(right_repr)
        self.inputs.append(wrong)  # Code that looks for it corrects this one result.
        self.expected.append(right)
        if is_number(wrong) and is_number(right):
            self.shortfalls.append(abs(right - wrong))


def names_in_conditions(source: Source, name: str) -> set[str]:
    """Return the names that may decide whether a test runs: those in its marks and its `if`s.

    If there is no such test, as when a whole file is skipped, that is any name in the file.
    """
    defined = definitions(source)
    if name not in defined:
        return set(used_names(source.tree or ast.Pass()))
    nodes: list[ast.AST] = [each.node for each in defined.get("pytestmark", ())]
    for test in defined[name]:
        owners = (test.node, *test.classes)
        nodes += (mark for each in owners for mark in getattr(each, "decorator_list", ()))
        nodes += (each.test for each in ast.walk(test.node) if isinstance(each, ast.If))
    names = {word for node in nodes for word in used_names(node)}
    return names.union(*(used_names(each.node) for word in names for each in defined.get(word, ())))


def literal_value(node: ast.AST) -> Any:
    """Return a literal's value in hashable form, with tuples for containers; otherwise None.

    An f-string gives its text, with `{}` for each field.
    """
    if isinstance(node, ast.JoinedStr):
        return "".join(
            str(each.value) if isinstance(each, ast.Constant) else "{}" for each in node.values
        )
    if isinstance(node, ast.Constant | ast.UnaryOp | ast.Dict | ast.Tuple | ast.List | ast.Set):
        with suppress(ValueError, TypeError, RecursionError):
            return _hashable(ast.literal_eval(node))
    return None


def is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < 1e300


def _parts(value: Any) -> Iterator[Any]:
    yield value
    if isinstance(value, tuple):
        yield from (part for item in value for part in _parts(item))


def _parsed(text: str) -> Any:
    """Return the value of a repr, as `literal_value` does."""
    match parse(text):
        case ast.Module([ast.Expr(node)]):
            return literal_value(node)
    return None


def _hashable(value: Any) -> Any:
    if isinstance(value, list | tuple | set | dict):
        return tuple(map(_hashable, value.items() if isinstance(value, dict) else value))
    # Python refuses to print an integer of thousands of digits.
    return None if isinstance(value, int) and value.bit_length() > 1000 else value
