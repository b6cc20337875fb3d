"""Fixes that the error message itself asks for."""

import ast
import re
from collections.abc import Iterable, Iterator
from difflib import get_close_matches

from repairer.propose.templates import inference, stdlib
from repairer.propose.templates.imports import exports, import_lines, import_position
from repairer.propose.templates.ingredients import defaults, values
from repairer.propose.templates.project import parameters
from repairer.propose.templates.rewriting import Edit, Span, first_line, is_docstring, last_line
from repairer.propose.templates.rule import Edits, rule
from repairer.propose.templates.rules.names import members
from repairer.propose.templates.scope import BUILTINS, bindings, module_names
from repairer.propose.templates.site import Site

_UNDEFINED = r"name '(\w+)' is not defined"
_UNBOUND = r"(?:local|free) variable '(\w+)'"
_NO_ATTRIBUTE = r"has no attribute '(\w+)'"
_NO_KEYWORD = r"unexpected keyword argument '(\w+)'|'(\w+)' is an invalid keyword"
_NO_IMPORT = r"cannot import name '(\w+)'|No module named '([\w.]+)'"


def _named(site: Site, pattern: str) -> list[str]:
    """The names that the errors at this statement complain of."""
    found = (re.search(pattern, error.message) for error in site.errors)
    return list(dict.fromkeys(each[each.lastindex or 0] for each in found if each))


def _close(name: str, candidates: Iterable[str]) -> Iterator[tuple[str, float]]:
    by_folded = {each.lower(): each for each in candidates if each != name}
    for rank, folded in enumerate(get_close_matches(name.lower(), by_folded, 4, 0.6), 1):
        yield by_folded[folded], 1 / rank**2


def _everywhere(site: Site, node: ast.Name, text: str, weight: float) -> Edit | None:
    """The same mistake is usually made at each use in the function."""
    nodes = [
        n for n in site.scope.nodes or site.nodes if isinstance(n, ast.Name) and n.id == node.id
    ]
    pairs = [
        (each, text) for each in nodes if site.code.placed(each) and isinstance(each.ctx, ast.Load)
    ]
    return site.replace_all(pairs, weight, f"`{node.id}` → `{text}`") if pairs else None


@rule(ast.Name, prior=1, precision=0.95)
def missing_import(site: Site, node: ast.Name) -> Edits:
    if node.id not in _named(site, _UNDEFINED):
        return
    has_attributes = isinstance(site.parent(node), ast.Attribute)
    for statement, weight in import_lines(site.project, site.scope.path, node.id, has_attributes):
        opening = statement.rpartition(" import ")[0]
        for other in site.code.tree.body:
            if (
                isinstance(other, ast.ImportFrom)
                and ast.unparse(other).startswith(f"{opening} import")
                and other.names[0].name != "*"
            ):
                stop = site.code.span(other.names[-1])[1]
                added = Span(stop, stop, f", {statement.rpartition(' import ')[2]}")
                yield Edit((added,), weight, f"import `{node.id}`")
                break
        else:
            line, blanks = import_position(site.code, statement)
            yield site.insert_at(line, site.render([statement, *[""] * blanks], ""), weight)


@rule((ast.Name, ast.Attribute, ast.keyword, ast.Constant), prior=0.9, precision=0.9)
def misspelt_name(site: Site, node: ast.expr | ast.keyword) -> Edits:
    start, stop = site.code.span(node)
    match node:
        case ast.Name() if node.id in _named(site, _UNDEFINED):
            known = [*site.variables(node), *site.scope.globals, *sorted(BUILTINS)]
            options = list(_close(node.id, known))
            if (
                node.id in {m.rstrip("()") for m in members(site, ast.Name("self"))}
                and "self" in known
            ):
                options.append((f"self.{node.id}", 2))
            options += [
                (f"{m}.{node.id}", 1)
                for m in stdlib.COMMON_MODULES
                if m in known and node.id in exports(m)
            ]
            options += [(v.text, v.weight * 0.02) for v in values(site, node)[:20]]
            yield from (_everywhere(site, node, text, weight) for text, weight in options)
        case ast.Attribute() if node.attr in _named(site, _NO_ATTRIBUTE):
            known = [member.removesuffix("()") for member in members(site, node.value)]
            for error in site.errors:
                owners = frozenset(re.findall(r"^\W*(\w+)' object", error.message))
                known += [member.removesuffix("()") for member in site.project.members(owners)]
            if (module := inference.dotted(node.value)) in stdlib.COMMON_MODULES:
                known += exports(module)
            for name, weight in _close(node.attr, known):
                yield site.splice(node, stop - len(node.attr), stop, name, weight)
        case ast.keyword(arg=str(old)) if old in _named(site, _NO_KEYWORD):
            call = site.parent(node)
            assert isinstance(call, ast.Call)
            signatures = site.project.signatures(inference.callee_name(call), site.scope.path)
            known = [name for each in signatures for name in parameters(each)]
            known += [
                o.partition("=")[0]
                for o in stdlib.OPTIONAL_ARGUMENTS.get(inference.callee_name(call), ())
            ]
            for name, weight in _close(
                old, set(known) - {each.arg or "" for each in call.keywords}
            ):
                yield site.splice(node, start, start + len(old), name, weight)
        case ast.Constant(value=str(key)) if any(
            e.kind == "KeyError" and repr(key) in e.message for e in site.errors
        ):
            written = [c.value for c in site.code.every(ast.Constant)] + site.clues.literals
            for name, weight in _close(key, (each for each in written if isinstance(each, str))):
                yield site.replace(node, site.code.literal(name), weight / 2)


@rule((ast.Name, ast.Attribute), prior=1, precision=0.95)
def renamed_api(site: Site, node: ast.Name | ast.Attribute) -> Edits:
    """A name that the standard library has dropped or moved."""
    if isinstance(node, ast.Name):
        if node.id in stdlib.RENAMED_BUILTINS and node.id in _named(site, _UNDEFINED):
            yield _everywhere(site, node, stdlib.RENAMED_BUILTINS[node.id], 2)
    elif node.attr in _named(site, _NO_ATTRIBUTE):
        owner, call = site.operand(node.value), site.parent(node)
        if node.attr == "has_key" and isinstance(call, ast.Call) and call.args:
            yield site.replace(call, f"{site.operand(call.args[0])} in {owner}")
        elif node.attr == "next" and isinstance(call, ast.Call):
            yield site.replace(call, f"next({owner})")
        elif node.attr in stdlib.RENAMED_ATTRIBUTES:
            yield site.replace(node, f"{owner}.{stdlib.RENAMED_ATTRIBUTES[node.attr]}")
        for module in stdlib.MOVED_TO.get(owner, ()):
            if node.attr in exports(module) and (span := site.replacement(node.value, module)):
                line, blanks = import_position(site.code, f"import {module}")
                at = site.code.line_start(line)
                added = Span(at, at, site.render([f"import {module}", *[""] * blanks], ""))
                known = any(alias.name == module for alias in site.code.every(ast.alias))
                yield Edit((span,) if known else (added, span), 1, f"`{owner}` → `{module}`")


@rule((ast.Import, ast.ImportFrom), prior=1, precision=0.9)
def broken_import(site: Site, node: ast.Import | ast.ImportFrom) -> Edits:
    start, stop = site.code.span(node)
    text = site.text(node)
    stems = {
        path.removesuffix(".py").removesuffix("/__init__").rpartition("/")[2]: path
        for path in site.project.modules
    }
    module = getattr(node, "module", None) or ""
    for missing in _named(site, _NO_IMPORT):
        old = missing.rpartition(".")[2]
        options = list(_close(old, [*stems, *stdlib.COMMON_MODULES]))
        if path := stems.get(module.rpartition(".")[2]):
            options += _close(old, module_names(site.project.code(path)))
        if module in stdlib.COMMON_MODULES:
            options += _close(old, exports(module))
        if new := stdlib.RENAMED_MODULES.get(old) or stdlib.RENAMED_ATTRIBUTES.get(old):
            options.append((new, 2))
        for new, weight in options:
            bound = old in site.scope.globals and any(
                n.id == old for n in site.code.every(ast.Name)
            )
            yield Edit(
                (
                    Span(
                        start,
                        stop,
                        re.sub(rf"\b{old}\b", f"{new} as {old}" if bound else new, text, count=1),
                    ),
                ),
                weight,
            )
        if isinstance(node, ast.ImportFrom):
            yield from _moved_names(site, node)


def _moved_names(site: Site, node: ast.ImportFrom) -> Edits:
    for module in stdlib.MOVED_TO.get(node.module or "", ()):
        moved = [alias for alias in node.names if alias.name in exports(module)]
        kept = [alias for alias in node.names if alias not in moved]
        lines = [
            f"from {source} import {', '.join(map(ast.unparse, aliases))}"
            for source, aliases in ((node.module, kept), (module, moved))
            if aliases
        ]
        if moved and site.code.stands_alone(node):
            yield site.rewrite(node, node, site.render(lines), 3, f"import from `{module}`")


@rule((ast.Name, ast.Attribute), prior=0.5, precision=0.75)
def initialise(site: Site, node: ast.Name | ast.Attribute) -> Edits:
    """A variable or an attribute is read before anything has set it."""
    name = inference.dotted(node)
    function = site.scope.function
    options = [
        (f"{name} = {text}", weight / 2) for text, weight in defaults(site, site.types(node))
    ]
    options += [(f"{name} = {text}", 0.04) for text in ("1", "True", "set()")]
    if isinstance(node, ast.Name) and function and name in _named(site, f"{_UNBOUND}|{_UNDEFINED}"):
        if name in _named(site, _UNBOUND):
            outer = any(name == each for f in site.scope.functions[1:] for each, _ in bindings(f))
            options += (
                [(f"nonlocal {name}", 2)]
                if outer
                else [(f"global {name}", 2)] * (name in site.scope.globals)
            )
        first = next((each for each in function.body if not is_docstring(each)), function.body[0])
        anchor, line = first, first_line(first)
    elif (
        isinstance(node, ast.Attribute)
        and name == f"self.{node.attr}"
        and node.attr in _named(site, _NO_ATTRIBUTE)
    ):
        made = next((method for method in site.scope.methods if method.name == "__init__"), None)
        if made is None:
            return
        options += [
            (f"{name} = {each}", 2)
            for each in parameters(made.args)
            if each == node.attr.lstrip("_")
        ]
        anchor, line = made.body[-1], last_line(made) + 1
    else:
        return
    for text, weight in options if site.code.stands_alone(anchor) else ():
        yield site.insert_at(line, site.render([text], site.code.indent(anchor)), weight / 2)
