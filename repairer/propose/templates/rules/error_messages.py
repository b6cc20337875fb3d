"""Rules driven by an error message: missing imports, and misspelt, renamed or unset names."""

import ast
import importlib
import re
import sys
from collections.abc import Iterable, Iterator
from difflib import get_close_matches

from repairer.propose.templates import inference, stdlib
from repairer.propose.templates.ingredients import defaults, values
from repairer.propose.templates.project import ProjectIndex, parameters
from repairer.propose.templates.rewriting import (
    Code,
    Edit,
    Span,
    first_line,
    is_docstring,
    last_line,
)
from repairer.propose.templates.rule import Edits, rule
from repairer.propose.templates.rules.names import members
from repairer.propose.templates.scope import BUILTINS, bindings, module_names
from repairer.propose.templates.site import Site

_UNDEFINED = r"name '(\w+)' is not defined"
_UNBOUND = r"(?:local|free) variable '(\w+)'"
_NO_ATTRIBUTE = r"has no attribute '(\w+)'"
_NO_KEYWORD = r"unexpected keyword argument '(\w+)'|'(\w+)' is an invalid keyword"
_NO_IMPORT = r"cannot import name '(\w+)'|No module named '([\w.]+)'"

_MAX_FILES = 10  # Parsed in search of one name.


def _names_in_errors(site: Site, pattern: str) -> list[str]:
    """Return the names that `pattern` captures in the errors raised at this statement."""
    found = (re.search(pattern, error.message) for error in site.errors)
    return list(dict.fromkeys(each[each.lastindex or 0] for each in found if each))


def _similar_names(name: str, candidates: Iterable[str]) -> Iterator[tuple[str, float]]:
    """Yield (candidate, weight) for the closest spellings, ignoring case."""
    by_folded = {each.lower(): each for each in candidates if each != name}
    for rank, folded in enumerate(get_close_matches(name.lower(), by_folded, 4, 0.6), 1):
        yield by_folded[folded], 1 / rank**2


def _replace_every_use(site: Site, node: ast.Name, text: str, weight: float) -> Edit | None:
    """Return an edit that replaces each read of the name, since the mistake usually repeats."""
    nodes = [
        n for n in site.scope.nodes or site.nodes if isinstance(n, ast.Name) and n.id == node.id
    ]
    pairs = [
        (each, text)
        for each in nodes
        if site.code.has_position(each) and isinstance(each.ctx, ast.Load)
    ]
    return site.replace_all(pairs, weight, f"`{node.id}` → `{text}`") if pairs else None


@rule(ast.Name, frequency=1, precision=0.95)
def missing_import(site: Site, node: ast.Name) -> Edits:
    """Import an undefined name: add `import math`, or extend `from math import e`."""
    if node.id not in _names_in_errors(site, _UNDEFINED):
        return
    has_attributes = isinstance(site.parent(node), ast.Attribute)
    for statement, weight in _import_lines(site.project, site.scope.path, node.id, has_attributes):
        from_module, _, imported = statement.rpartition(" import ")
        if existing := _extendable_import(site.code, from_module):
            stop = site.code.span(existing.names[-1])[1]
            yield Edit((Span(stop, stop, f", {imported}"),), weight, f"import `{node.id}`")
        else:
            line, blanks = _import_position(site.code, statement)
            yield site.insert_at(line, site.render([statement] + [""] * blanks, ""), weight)


def _extendable_import(code: Code, from_module: str) -> ast.ImportFrom | None:
    """Return the file's import that starts with this `from module`, unless it imports `*`."""
    for node in code.tree.body:
        if not isinstance(node, ast.ImportFrom) or node.names[0].name == "*":
            continue
        if _import_prefix(node) == f"{from_module} import":
            return node
    return None


@rule((ast.Name, ast.Attribute, ast.keyword, ast.Constant), frequency=0.9, precision=0.9)
def misspelt_name(site: Site, node: ast.expr | ast.keyword) -> Edits:
    """Use the most similar variable, attribute, keyword or key: `xs.apend` → `xs.append`."""
    match node:
        case ast.Name() if node.id in _names_in_errors(site, _UNDEFINED):
            yield from _misspelt_variable(site, node)
        case ast.Attribute() if node.attr in _names_in_errors(site, _NO_ATTRIBUTE):
            yield from _misspelt_attribute(site, node)
        case ast.keyword(arg=str(name)) if name in _names_in_errors(site, _NO_KEYWORD):
            yield from _misspelt_keyword(site, node, name)
        case ast.Constant(value=str(key)):
            if any(e.kind == "KeyError" and repr(key) in e.message for e in site.errors):
                yield from _misspelt_key(site, node, key)


def _misspelt_variable(site: Site, node: ast.Name) -> Edits:
    name = node.id
    known = [*site.variables(node), *site.scope.globals, *sorted(BUILTINS)]
    options = list(_similar_names(name, known))
    own_members = {member.removesuffix("()") for member in members(site, ast.Name("self"))}
    if "self" in known and name in own_members:
        options.append((f"self.{name}", 2))
    for module in stdlib.COMMON_MODULES:
        if module in known and name in _exports(module):
            options.append((f"{module}.{name}", 1))
    options += [(value.text, value.weight * 0.02) for value in values(site, node)[:20]]
    for text, weight in options:
        yield _replace_every_use(site, node, text, weight)


def _misspelt_attribute(site: Site, node: ast.Attribute) -> Edits:
    known = [member.removesuffix("()") for member in members(site, node.value)]
    for error in site.errors:
        owners = frozenset(re.findall(r"^\W*(\w+)' object", error.message))
        known += [member.removesuffix("()") for member in site.project.members(owners)]
    if (module := inference.dotted(node.value)) in stdlib.COMMON_MODULES:
        known += _exports(module)
    stop = site.code.span(node)[1]
    for name, weight in _similar_names(node.attr, known):
        yield site.splice(node, stop - len(node.attr), stop, name, weight)


def _misspelt_keyword(site: Site, node: ast.keyword, old: str) -> Edits:
    call = site.parent(node)
    assert isinstance(call, ast.Call)
    callee = inference.callee_name(call)
    signatures = site.project.signatures(callee, site.scope.path)
    known = [name for signature in signatures for name in parameters(signature)]
    known += [option.partition("=")[0] for option in stdlib.OPTIONAL_ARGUMENTS.get(callee, ())]
    passed = {keyword.arg for keyword in call.keywords}
    start = site.code.span(node)[0]
    for name, weight in _similar_names(old, [name for name in known if name not in passed]):
        yield site.splice(node, start, start + len(old), name, weight)


def _misspelt_key(site: Site, node: ast.Constant, key: str) -> Edits:
    constants = [constant.value for constant in site.code.find_all(ast.Constant)]
    known = [value for value in (*constants, *site.clues.literals) if isinstance(value, str)]
    for name, weight in _similar_names(key, known):
        yield site.replace(node, site.code.literal(name), weight / 2)


@rule((ast.Name, ast.Attribute), frequency=1, precision=0.95)
def renamed_api(site: Site, node: ast.Name | ast.Attribute) -> Edits:
    """Replace a name that the standard library removed or moved: `d.iteritems()` → `d.items()`."""
    if isinstance(node, ast.Name):
        if node.id in stdlib.RENAMED_BUILTINS and node.id in _names_in_errors(site, _UNDEFINED):
            yield _replace_every_use(site, node, stdlib.RENAMED_BUILTINS[node.id], 2)
    elif node.attr in _names_in_errors(site, _NO_ATTRIBUTE):
        owner, call = site.operand(node.value), site.parent(node)
        if node.attr == "has_key" and isinstance(call, ast.Call) and call.args:
            yield site.replace(call, f"{site.operand(call.args[0])} in {owner}")
        elif node.attr == "next" and isinstance(call, ast.Call):
            yield site.replace(call, f"next({owner})")
        elif node.attr in stdlib.RENAMED_ATTRIBUTES:
            yield site.replace(node, f"{owner}.{stdlib.RENAMED_ATTRIBUTES[node.attr]}")
        for module in stdlib.MOVED_TO.get(owner, ()):
            if node.attr in _exports(module) and (span := site.replacement(node.value, module)):
                line, blanks = _import_position(site.code, f"import {module}")
                at = site.code.line_start(line)
                added = Span(at, at, site.render([f"import {module}"] + [""] * blanks, ""))
                known = any(alias.name == module for alias in site.code.find_all(ast.alias))
                yield Edit((span,) if known else (added, span), 1, f"`{owner}` → `{module}`")


@rule((ast.Import, ast.ImportFrom), frequency=1, precision=0.9)
def broken_import(site: Site, node: ast.Import | ast.ImportFrom) -> Edits:
    """Import a misspelt, renamed or moved module or name: `import Queue` → `import queue`."""
    start, stop = site.code.span(node)
    text = site.text(node)
    stems = {
        path.removesuffix(".py").removesuffix("/__init__").rpartition("/")[2]: path
        for path in site.project.modules
    }
    module = getattr(node, "module", None) or ""
    for missing in _names_in_errors(site, _NO_IMPORT):
        old = missing.rpartition(".")[2]
        options = list(_similar_names(old, [*stems, *stdlib.COMMON_MODULES]))
        if path := stems.get(module.rpartition(".")[2]):
            options += _similar_names(old, module_names(site.project.code(path)))
        if module in stdlib.COMMON_MODULES:
            options += _similar_names(old, _exports(module))
        if new := stdlib.RENAMED_MODULES.get(old) or stdlib.RENAMED_ATTRIBUTES.get(old):
            options.append((new, 2))
        for new, weight in options:
            is_used = any(name.id == old for name in site.code.find_all(ast.Name))
            imported = f"{new} as {old}" if is_used and old in site.scope.globals else new
            statement = re.sub(rf"\b{old}\b", imported, text, count=1)
            yield Edit((Span(start, stop, statement),), weight)
        if isinstance(node, ast.ImportFrom):
            yield from _moved_names(site, node)


def _moved_names(site: Site, node: ast.ImportFrom) -> Edits:
    """Yield edits that import names from the standard module to which they have moved."""
    for module in stdlib.MOVED_TO.get(node.module or "", ()):
        moved = [alias for alias in node.names if alias.name in _exports(module)]
        kept = [alias for alias in node.names if alias not in moved]
        lines = [
            f"from {source} import {', '.join(map(ast.unparse, aliases))}"
            for source, aliases in ((node.module, kept), (module, moved))
            if aliases
        ]
        if moved and site.code.stands_alone(node):
            yield site.rewrite(node, node, site.render(lines), 3, f"import from `{module}`")


@rule((ast.Name, ast.Attribute), frequency=0.5, precision=0.75)
def initialise(site: Site, node: ast.Name | ast.Attribute) -> Edits:
    """Set a variable or attribute that is read before it is set: insert `n = 0` or `global n`."""
    name = inference.dotted(node)
    function = site.scope.function
    options = [
        (f"{name} = {text}", weight / 2) for text, weight in defaults(site, site.types(node))
    ]
    options += [(f"{name} = {text}", 0.04) for text in ("1", "True", "set()")]
    if (
        isinstance(node, ast.Name)
        and function
        and name in _names_in_errors(site, f"{_UNBOUND}|{_UNDEFINED}")
    ):
        if name in _names_in_errors(site, _UNBOUND):
            outer = any(name == each for f in site.scope.functions[1:] for each, _ in bindings(f))
            if outer:
                options.append((f"nonlocal {name}", 2))
            elif name in site.scope.globals:
                options.append((f"global {name}", 2))
        first = next((each for each in function.body if not is_docstring(each)), function.body[0])
        anchor, line = first, first_line(first)
    elif (
        isinstance(node, ast.Attribute)
        and name == f"self.{node.attr}"
        and node.attr in _names_in_errors(site, _NO_ATTRIBUTE)
    ):
        init = next((method for method in site.scope.methods if method.name == "__init__"), None)
        if init is None:
            return
        options += [
            (f"{name} = {each}", 2)
            for each in parameters(init.args)
            if each == node.attr.lstrip("_")
        ]
        anchor, line = init.body[-1], last_line(init) + 1
    else:
        return
    if not site.code.stands_alone(anchor):
        return
    for text, weight in options:
        yield site.insert_at(line, site.render([text], site.code.indent(anchor)), weight / 2)


def _exports(module: str) -> list[str]:
    """Return the names in a module. This imports it, so pass only modules listed in `stdlib`."""
    return dir(importlib.import_module(module))


def _import_lines(
    project: ProjectIndex, path: str, name: str, has_attributes: bool
) -> Iterator[tuple[str, float]]:
    """Yield (statement, weight) for the imports that would bind the name in the file."""
    mention = re.compile(rb"\b%s\b" % name.encode())
    files = project.evidence.files
    others = [other for other in project.modules if other != path]
    for other in [other for other in others if mention.search(files[other])][:_MAX_FILES]:
        for statement in _imports_suggested_by(project, other, path, name):
            yield statement, 1
    sibling = f"{_directory(path)}{name}.py"
    if sibling in others:
        package = _module_name(project, sibling, path).removesuffix(name).removesuffix(".") or "."
        in_package = f"{_directory(path)}__init__.py" in files
        yield f"from {package} import {name}" if in_package else f"import {name}", 0.8
    if name in sys.stdlib_module_names:
        yield f"import {name}", 1 if has_attributes else 0.2
    for rank, module in enumerate(m for m in stdlib.COMMON_MODULES if name in _exports(m)):
        yield f"from {module} import {name}", 0.8 / (rank + 1)


def _imports_suggested_by(
    project: ProjectIndex, other: str, importer: str, name: str
) -> Iterator[str]:
    """Yield imports of the name, for each place where the file `other` imports or defines it."""
    for node in project.code(other).tree.body:
        if isinstance(node, ast.Import | ast.ImportFrom):
            is_relative = isinstance(node, ast.ImportFrom) and node.level > 0
            if is_relative and _directory(other) != _directory(importer):
                continue
            for alias in node.names:
                if (alias.asname or alias.name.partition(".")[0]) == name:
                    yield f"{_import_prefix(node)} {ast.unparse(alias)}"
        else:
            assigned = [getattr(target, "id", "") for target in getattr(node, "targets", ())]
            if name == getattr(node, "name", "") or name in assigned:
                yield f"from {_module_name(project, other, importer)} import {name}"


def _import_prefix(node: ast.Import | ast.ImportFrom) -> str:
    if isinstance(node, ast.Import):
        return "import"
    return f"from {'.' * node.level}{node.module or ''} import"


def _directory(path: str) -> str:
    return path[: path.rfind("/") + 1]


def _module_name(project: ProjectIndex, path: str, importer: str) -> str:
    """Return the module name by which the importer would refer to the file."""
    *directories, stem = path.removesuffix(".py").split("/")
    relative = any(node.level for node in project.code(importer).find_all(ast.ImportFrom))
    parts = [] if stem == "__init__" else [stem]
    if relative and _directory(path) == _directory(importer):
        return "." + "".join(parts)
    while directories and f"{'/'.join(directories)}/__init__.py" in project.evidence.files:
        parts.insert(0, directories.pop())
    return ".".join(parts)


def _import_position(code: Code, statement: str) -> tuple[int, int]:
    """Return the line before which the import goes, and how many blank lines follow it."""
    body = code.tree.body
    start = 1 if is_docstring(body[0]) and body[1:] else 0
    leading = []
    for node in body[start:]:
        if not isinstance(node, ast.Import | ast.ImportFrom):
            break
        leading.append(node)
    if not leading:
        defines = isinstance(body[start], ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef)
        return first_line(body[start]), 2 if defines else 1
    later = (
        node for node in leading if _import_order(ast.unparse(node)) > _import_order(statement)
    )
    return next((node.lineno for node in later), last_line(leading[-1]) + 1), 0


def _import_order(statement: str) -> tuple[bool, bool, bool, bool, str]:
    """Return a sort key: future, standard, other, then relative imports; `import` first."""
    keyword, module = statement.split()[:2]
    standard = module.partition(".")[0] in sys.stdlib_module_names
    return module != "__future__", not standard, module[0] == ".", keyword == "from", module
