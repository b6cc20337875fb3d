"""Where a name could be imported from, and where the import goes."""

import ast
import importlib
import re
import sys
from collections.abc import Iterator

from repairer.propose.templates.project import ProjectIndex
from repairer.propose.templates.rewriting import Code, first_line, is_docstring, last_line
from repairer.propose.templates.stdlib import COMMON_MODULES

_MOST_FILES = 10  # Parsed in search of one name.


def exports(module: str) -> list[str]:
    """The names in a module of the standard library. Only ever given names from `library`."""
    return dir(importlib.import_module(module))


def import_lines(
    project: ProjectIndex, path: str, name: str, has_attributes: bool
) -> Iterator[tuple[str, float]]:
    """Statements that would bind the name, with their weights."""
    mention = re.compile(rb"\b%s\b" % name.encode())
    files = project.evidence.files
    others = [other for other in project.modules if other != path]
    for other in [other for other in others if mention.search(files[other])][:_MOST_FILES]:
        for node in project.code(other).tree.body:
            if isinstance(node, ast.Import | ast.ImportFrom):
                nearby = not getattr(node, "level", 0) or _directory(other) == _directory(path)
                for alias in node.names if nearby else ():
                    if (alias.asname or alias.name.partition(".")[0]) == name:
                        yield f"{_opening(node)} {ast.unparse(alias)}", 1
            elif name in (
                getattr(node, "name", ""),
                *(getattr(t, "id", "") for t in getattr(node, "targets", ())),
            ):
                yield f"from {_module(project, other, path)} import {name}", 1
    for other in others:
        if other == f"{_directory(path)}{name}.py":
            package = _module(project, other, path).removesuffix(name).removesuffix(".") or "."
            in_package = f"{_directory(path)}__init__.py" in files
            yield f"from {package} import {name}" if in_package else f"import {name}", 0.8
    if name in sys.stdlib_module_names:
        yield f"import {name}", 1 if has_attributes else 0.2
    for rank, module in enumerate(m for m in COMMON_MODULES if name in exports(m)):
        yield f"from {module} import {name}", 0.8 / (rank + 1)


def _opening(node: ast.Import | ast.ImportFrom) -> str:
    if isinstance(node, ast.Import):
        return "import"
    return f"from {'.' * node.level}{node.module or ''} import"


def _directory(path: str) -> str:
    return path[: path.rfind("/") + 1]


def _module(project: ProjectIndex, path: str, importer: str) -> str:
    """The name by which the importer would refer to a file."""
    *directories, stem = path.removesuffix(".py").split("/")
    relative = any(node.level for node in project.code(importer).every(ast.ImportFrom))
    parts = [] if stem == "__init__" else [stem]
    if relative and _directory(path) == _directory(importer):
        return "." + "".join(parts)
    while directories and f"{'/'.join(directories)}/__init__.py" in project.evidence.files:
        parts.insert(0, directories.pop())
    return ".".join(parts)


def import_position(code: Code, statement: str) -> tuple[int, int]:
    """The line before which the import goes, and how many blank lines must follow it."""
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
    later = (node for node in leading if _order(ast.unparse(node)) > _order(statement))
    return next((node.lineno for node in later), last_line(leading[-1]) + 1), 0


def _order(statement: str) -> tuple[bool, bool, bool, bool, str]:
    """The customary order: future, standard, other and relative imports; plain ones first."""
    keyword, module = statement.split()[:2]
    standard = module.partition(".")[0] in sys.stdlib_module_names
    return module != "__future__", not standard, module[0] == ".", keyword == "from", module
