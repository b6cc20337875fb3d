"""Keeping the examples in docstrings and prose as they are."""

import ast
import re
from collections.abc import Iterable, Iterator

from repairer.python.source import FunctionNode, Source
from repairer.text import one_line

Example = tuple[str, ...]
"""The lines from a prompt to the end of its expected output, without their common indent."""

_END_OF_TEXT = re.compile(r"\"\"\"|'''|^\s*```")
_OPENING = re.compile(r"""^\s*[rRuU]?("{3}|'{3})(?=>>>)""")


def examples_in(text: str) -> list[Example]:
    examples: list[list[str]] = []
    indent = None
    for raw in text.expandtabs().split("\n") if ">>>" in text else ():
        line, *closed = _END_OF_TEXT.split(_OPENING.sub("", raw).rstrip(), maxsplit=1)
        if line.lstrip().startswith(">>>"):
            indent = len(line) - len(line.lstrip())
            examples.append([])
            line = _OPENING.sub("", raw).rstrip().removesuffix('"""').removesuffix("'''")
            closed = []
        if not line.strip():
            indent = None
        elif indent is not None:
            examples[-1].append(line[:indent].strip() + line[indent:])
        if closed:
            indent = None
    return [tuple(example) for example in examples]


def docstring_examples(nodes: Iterable[ast.AST], prefix: str = "") -> dict[str, list[Example]]:
    """The examples of each docstring that doctest collects, by its owner's name."""
    found: dict[str, list[Example]] = {}
    for name, node in _owners(nodes, prefix):
        found.setdefault(name, []).extend(examples_in(ast.get_docstring(node) or ""))
    return found


def lost_example(before: dict[str, list[Example]], after: dict[str, list[Example]]) -> str | None:
    """The first example that is changed or gone.

    New ones may only follow the old, since an earlier example can rebind what a later one calls.
    """
    for name, old in before.items():
        homes = [after[name]] if name in after else [v for k, v in after.items() if k not in before]
        if old and not any(new[: len(old)] == old for new in homes):
            return _first_difference(old, after.get(name, []))
    return None


def lost_from_text(before: Source, after: Source) -> str | None:
    """For prose, and for Python that we cannot parse: new examples may stand anywhere."""
    remaining = iter(examples_in(after.text))
    lost = next((old for old in examples_in(before.text) if old not in remaining), None)
    return one_line(lost[0]) if lost else None


def _first_difference(old: list[Example], new: list[Example]) -> str:
    return one_line(next(e for i, e in enumerate(old) if new[i : i + 1] != [e])[0])


def _owners(
    nodes: Iterable[ast.AST], prefix: str
) -> Iterator[tuple[str, ast.Module | ast.ClassDef | FunctionNode]]:
    for node in nodes:
        if isinstance(node, FunctionNode):
            yield prefix + node.name, node
        elif isinstance(node, ast.ClassDef):
            yield prefix + node.name, node
            yield from _owners(node.body, f"{prefix}{node.name}.")
        elif not isinstance(node, ast.expr):
            if isinstance(node, ast.Module):
                yield "", node
            yield from _owners(ast.iter_child_nodes(node), prefix)
