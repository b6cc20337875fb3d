"""Follows a replacement's result into other files, and finds the uses that were not adapted."""

import ast
import re
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from repairer.patch.patch import Files
from repairer.python.source import unparse
from repairer.upgrades.constructs import Place
from repairer.upgrades.imports import ImportEditor
from repairer.upgrades.names import FileNames, last_part
from repairer.upgrades.porting import PORTED_MEMBERS, result_recipes_for
from repairer.upgrades.results import VERSION_CLASS, adapted_uses, calls_of, holders
from repairer.upgrades.rewriting import Rewritten

_AGAINST_TEXT = re.compile(r"(?<!__)version(\(\))? [<>=!]=? '\d")
_MEMBER = re.compile(r"self\.(\w+)(\(\))?")
# A value that is directly in one of these goes no further, unless through a variable.
_LOCAL_USE = (
    ast.Attribute | ast.Compare | ast.Expr | ast.For | ast.If | ast.comprehension | ast.withitem
)


class SharedResult(NamedTuple):
    """A module-level variable that holds a function's result."""

    path: str
    variable: str
    function: str


def shared_results(
    files: Files, paths: Iterable[str], functions: Collection[str]
) -> Iterator[SharedResult]:
    """Yield the variables in these files whose uses elsewhere may have to change."""
    for names, call, function in _calls(files, paths, functions):
        match names.code.parent[call]:
            case ast.Assign([ast.Name(variable)]) if names.scope_of(call) is names.code.tree:
                yield SharedResult(names.path, variable, function)


def with_adapted_variable(files: Files, path: str, shared: SharedResult) -> Rewritten:
    """Return the file after adapting its uses of a variable that it imports."""
    names = FileNames(files, path)
    imports = ImportEditor(names)
    spans = [
        span
        for node, name in names.references.items()
        if isinstance(node, ast.expr) and _is_variable(name, shared, names)
        for span in adapted_uses(shared.function, node, names, imports)
    ]
    lines = [names.code.line_at(span.start) for span in spans]
    return Rewritten(names.code.edited(dict.fromkeys([*spans, *imports.spans()])), lines, [])


def unadapted_places(files: Files, paths: Iterable[str], functions: Collection[str]) -> set[Place]:
    """Return the lines that may still expect the old results of the calls in `paths`."""
    places: set[Place] = set()
    passed_on: set[str] = set()
    for names, call, function in _calls(files, paths, functions):
        for value in holders(call, names):
            use, ported = names.code.parent[value], PORTED_MEMBERS.get(function)
            if isinstance(use, ast.Attribute) and ported and use.attr not in ported.split():
                places.add((names.path, use.lineno))
            elif _is_passed_on(value, names):
                passed_on.add(function)
    return places | _like_old_uses(files, passed_on)


def _like_old_uses(files: Files, passed_on: Collection[str]) -> set[Place]:
    """Return the lines in any file that use a member of these functions' old results."""
    forms = {recipe.old for function in passed_on for recipe in result_recipes_for(function)}
    members = {found[1] for form in forms if (found := _MEMBER.fullmatch(form))}
    mentioning = (
        path
        for path in files
        if path.endswith(".py") and any(member.encode() in files[path] for member in members)
    )
    return {
        (path, line)
        for path in mentioning
        for line in _old_uses(FileNames(files, path), members, VERSION_CLASS in passed_on)
    }


def _old_uses(names: FileNames, members: Collection[str], has_versions: bool) -> Iterator[int]:
    for node in names.nodes:
        match node:
            case ast.Attribute(owner, member, ast.Load()) if member in members:
                # A member of the code's own object, or of a module, is something else.
                if unparse(owner) != "self" and not _is_module(owner, names):
                    yield node.lineno
            case ast.Compare() if has_versions and _AGAINST_TEXT.search(unparse(node)):
                yield node.lineno


def _is_module(value: ast.expr, names: FileNames) -> bool:
    binding = names.binding(value.id, value) if isinstance(value, ast.Name) else None
    return binding is not None and isinstance(binding.statement, ast.Import)


def _calls(
    files: Files, paths: Iterable[str], functions: Collection[str]
) -> Iterator[tuple[FileNames, ast.Call, str]]:
    """Yield the calls of those functions whose results differ from the old ones'."""
    differing = list(filter(result_recipes_for, functions))
    for path in paths if differing else ():
        names = FileNames(files, path)
        yield from ((names, call, function) for call, function in calls_of(differing, names))


def _is_variable(name: str, shared: SharedResult, names: FileNames) -> bool:
    module = name.removesuffix(shared.variable)
    return last_part(name) == shared.variable and names.path_of_module(module) == shared.path


def _is_passed_on(value: ast.expr, names: FileNames) -> bool:
    match names.code.parent[value]:
        case ast.Assign([ast.Name()]):  # Others can reach a module's or a class's variable.
            return isinstance(names.scope_of(value), ast.Module | ast.ClassDef)
        case use:
            return not isinstance(use, _LOCAL_USE)
