"""Puts rewritten functions in their places. Small models often give those instead of edits."""

import ast
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from repairer.patch.patch import Files
from repairer.propose.model.edits import EditError
from repairer.propose.model.search_replace import (
    MAX_PLACES,
    indent_of,
    quoted_lines,
    splice,
    without_ending,
)
from repairer.propose.model.untrusted_text import public_source
from repairer.propose.protocol import Findings
from repairer.python.source import (
    Function,
    FunctionNode,
    Source,
    bound_names,
    definitions,
    load_source,
    span,
    unparse,
    used_names,
)


@dataclass(frozen=True)
class _Destination:
    """An existing function that a rewritten one may replace."""

    path: str
    source: Source
    function: Function


def parse_block(code: str) -> Source | None:
    """Parse a fenced block as a module. Return None unless it defines a function."""
    indented = indent_of(code.lstrip("\n"))
    block = load_source((f"if 1:\n{code}" if indented else code).encode(errors="replace"))
    return block if block.functions else None


def rewrite_functions(
    block: Source, named_path: str, files: Files, findings: Findings
) -> dict[str, str]:
    """Return the new text of each file that defines one of the block's functions."""
    texts: dict[str, str] = {}
    helpers = []
    first_place = None
    called = {n for f in block.functions for n in used_names(f.node) if n != f.node.name}
    for function in block.functions:
        places = _destinations(function, named_path, files, findings)
        if function.node.name in called:
            # It may be a new helper that has the same name as an unrelated function.
            given = _parameters(function)
            places = [
                p for p in places if _parameters(p.function) == given or _is_suspect(p, findings)
            ]
        if not places:
            helpers.append(function)
            continue
        place = _only_destination(places, function)
        first_place = first_place or place
        source = _current_source(place, texts)
        target = next((f for f in source.functions if _is_same_function(f, place.function)), None)
        if target is None:
            raise EditError(f"{function.qualname} cannot be replaced together with the others")
        texts[place.path] = _replace_function(source, target, block, function)
    if first_place is None:
        names = ", ".join(function.qualname for function in block.functions)
        raise EditError(f"no file that may be changed defines {names}")
    source = _current_source(first_place, texts)
    texts[first_place.path] = _add_dependencies(source, first_place.function, block, helpers)
    return texts


def _current_source(place: _Destination, texts: dict[str, str]) -> Source:
    if place.path not in texts:
        return place.source
    return load_source(place.source.encode(texts[place.path]))


def _is_same_function(one: Function, other: Function) -> bool:
    return (one.qualname, _decorators(one)) == (other.qualname, _decorators(other))


def _decorators(function: Function) -> list[str]:
    return [unparse(decorator) for decorator in function.node.decorator_list]


def _destinations(
    function: Function, named_path: str, files: Files, findings: Findings
) -> list[_Destination]:
    """Return the editable functions that best match a rewritten one."""
    name = function.node.name
    paths = [named_path] if named_path in files else [p for p in files if p.endswith(".py")]
    places = [
        _Destination(path, source, other)
        for path in paths
        if name.encode() in files[path] and findings.evidence.editable(path)
        if (source := public_source(files, path))
        for other in source.functions
        if other.node.name == name and function.classes[-1:] in ((), other.classes[-1:])
        if not any(text.endswith("overload") for text in _decorators(other))
    ]
    # Narrow the list by each of these in turn, unless that would leave nothing.
    places = [p for p in places if _parameters(p.function) == _parameters(function)] or places
    places = [p for p in places if _is_suspect(p, findings)] or places
    return [p for p in places if _decorators(p.function) == _decorators(function)] or places


def _is_suspect(place: _Destination, findings: Findings) -> bool:
    name = (place.path, place.function.qualname)
    return any((suspect.path, suspect.qualname) == name for suspect in findings.suspects.functions)


def _parameters(function: Function) -> list[str]:
    return [node.arg for node in ast.walk(function.node.args) if isinstance(node, ast.arg)]


def _only_destination(places: Sequence[_Destination], function: Function) -> _Destination:
    if len(places) == 1:
        return places[0]
    shown = (
        f"{p.path}, {p.function.qualname}\n"
        + quoted_lines(p.source.lines, p.function.first_line - 1, p.function.node.lineno)
        for p in places[:MAX_PLACES]
    )
    problem = f"{len(places)} functions are named {function.node.name}; name the file and class"
    raise EditError(problem, "\n".join(shown), ambiguous=True)


def _replace_function(source: Source, target: Function, block: Source, function: Function) -> str:
    # A reply that leaves the decorators out has not asked to remove them.
    first = target.first_line if function.node.decorator_list else target.node.lineno
    margin = indent_of(source.lines[target.first_line - 1])
    return splice(source, first - 1, target.last_line, _function_lines(block, function, margin))


def _function_lines(block: Source, function: Function, margin: str) -> list[str]:
    """Return a function's lines, indented to `margin`."""
    lines = [
        without_ending(line) for line in block.lines[function.first_line - 1 : function.last_line]
    ]
    given = indent_of(lines[0])
    if given == margin:
        return lines
    return [margin + x[len(given) :] if x.strip() and x.startswith(given) else x for x in lines]


def _add_dependencies(
    source: Source, rewritten: Function, block: Source, helpers: Sequence[Function]
) -> str:
    """Add the helpers, imports and constants that the new code uses and the file lacks."""
    target = next((f for f in source.functions if f.qualname == rewritten.qualname), None)
    if target is None or source.tree is None:
        return source.text
    used = set(used_names(source.tree))
    for helper in helpers:
        if helper.node.name in used:
            used.update(used_names(helper.node))
    top = next(node for node in source.tree.body if (node.end_lineno or 0) >= target.last_line)
    top_start = span(top).start - 1
    insertions = []
    for helper in (helper for helper in helpers if helper.node.name in used):
        if target.classes and (helper.classes or _parameters(helper)[:1] in (["self"], ["cls"])):
            margin = indent_of(source.lines[target.first_line - 1])
            insertions.append((target.last_line, ["", *_function_lines(block, helper, margin)]))
        else:
            insertions.append((top_start, [*_function_lines(block, helper, ""), "", ""]))
    imports = [n for n in source.tree.body if isinstance(n, ast.Import | ast.ImportFrom)]
    after_imports = max((n.end_lineno or 0 for n in imports if n.lineno <= top_start), default=0)
    if missing := list(_missing_bindings(block, source, used)):
        insertions.insert(0, (after_imports or top_start, missing))
    insertions.sort(key=lambda insertion: insertion[0])
    for position, lines in reversed(insertions):
        source = load_source(source.encode(splice(source, position, position, lines)))
    return source.text


def _missing_bindings(block: Source, source: Source, used: set[str]) -> Iterator[str]:
    """Yield the lines of the block's imports and assignments that the file needs."""
    if block.tree is None:
        return
    missing = used - definitions(source).keys()
    for node in block.tree.body:
        if not isinstance(node, FunctionNode) and missing.intersection(bound_names(node)):
            yield from map(without_ending, block.lines[node.lineno - 1 : node.end_lineno])
