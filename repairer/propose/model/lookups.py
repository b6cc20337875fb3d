"""Reading and searching a node's files for the model."""

import ast
import re
from fnmatch import fnmatch

from repairer.patch.model import PatchedFiles
from repairer.propose.model import outline
from repairer.propose.model.data import is_text, readable
from repairer.propose.model.edits import no_such_file, resolve_path
from repairer.propose.model.listing import show_lines, size_of
from repairer.python.source import FunctionNode, Source
from repairer.text import count, one_line
from repairer.workspace.secrets import looks_secret

_MOST_HITS = 60
_MOST_HITS_IN_A_FILE = 12
_MOST_DEFINITIONS = 8

# It runs in the sandbox, on the project's own Python, which may be as old as 3.8.
_INSTALLED_SYMBOL = """\
import importlib, inspect

def show(name):
    parts = name.split(".")
    for cut in range(len(parts), -1, -1):
        try:
            found = importlib.import_module(".".join(parts[:cut]) or "builtins")
            break
        except ImportError:
            pass
    for part in parts[cut:]:
        if not hasattr(found, part):
            if not cut:
                return print("Not found. Name a dependency's symbol as module.name.")
            public = [each for each in dir(found) if not each.startswith("__")]
            return print("There is no %r. There is: %s" % (part, ", ".join(public)))
        found = getattr(found, part)
    try:
        print(inspect.getsource(getattr(found, "fget", found)))
    except (OSError, TypeError):
        print(repr(found), inspect.getdoc(found) or "", sep="\\n")

"""


class NotThere(Exception):
    """The message tells the model why."""


def read_file(files: PatchedFiles, path: str, first: int, last: int | None, room: int) -> str:
    path = resolve_path(path, files)
    source = readable(files, path)
    if source is None:
        return _directory(files, path)
    total = len(source.lines)
    wanted = range(max(first, 1), min(last or total, total) + 1)
    if not wanted:
        return f"The file has {count(total, 'line')}."
    lines = _within(source, wanted, room)
    note = f"\n@@ shown up to line {lines[-1]} of {total} @@" if lines[-1] < total else ""
    return show_lines(source, lines) + note


def search(files: PatchedFiles, text: str, glob: str) -> str:
    """Plain text only: a regular expression could run for ever, where no cancel reaches it."""
    fold = bytes.lower if text.islower() else bytes
    needle = fold(text.encode(errors="replace"))
    rows: list[str] = []
    total = 0
    for path in sorted(files, key=lambda path: (not path.endswith(".py"), path)):
        wanted = not glob or fnmatch(path, glob) or path.startswith(glob)
        if not wanted or looks_secret(path) or not is_text(files[path]):
            continue
        if needle in fold(files[path]):
            lines = enumerate(files[path].split(b"\n"), 1)
            hits = [(number, line) for number, line in lines if needle in fold(line)]
            total += len(hits)
            for number, line in hits[: min(_MOST_HITS_IN_A_FILE, _MOST_HITS - len(rows))]:
                rows.append(f"{path}:{number}: {one_line(line.decode(errors='replace'), 200)}")
    if total > len(rows):
        rows.append(f"({total - len(rows):,} more; narrow the text or the path)")
    return "\n".join(rows) or "No line holds that text."


def find_in_repo(files: PatchedFiles, dotted: str, room: int) -> tuple[str, str]:
    """The definitions' code; and the name to look up among the dependencies if there is none."""
    *owners, name = dotted.split(".")
    head = owners[0] if owners else name
    word = re.compile(rb"\b%s\b" % re.escape(name.encode()))
    found = []
    for path in sorted(path for path in files if path.endswith(".py")):
        source = readable(files, path) if word.search(files[path]) else None
        by_name = outline.definitions(source) if source else {}
        for definition in by_name.get(name, ()):
            scope = {*path.removesuffix(".py").split("/"), *(c.name for c in definition.classes)}
            imported = isinstance(definition.node, ast.Import | ast.ImportFrom)
            if source and not imported and scope.issuperset(owners):
                found.append((path, source, definition))
        for definition in by_name.get(head, ()):
            if origin := _origin(definition.node, head):
                dotted = ".".join([origin, *[*owners, name][1:]])
    found = found[:_MOST_DEFINITIONS]
    texts = (f"{p}\n{_definition(s, d, room // len(found))}" for p, s, d in found)
    return "\n\n".join(texts), dotted


def installed_symbol_snippet(dotted: str) -> str:
    return f"{_INSTALLED_SYMBOL}show({dotted!r})\n"


def _origin(node: ast.stmt, name: str) -> str:
    """The full name of what an absolute import calls `name`."""
    if not isinstance(node, ast.Import | ast.ImportFrom) or getattr(node, "level", None):
        return ""
    prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
    return next((prefix + a.name for a in node.names if (a.asname or a.name) == name), "")


def _definition(source: Source, definition: outline.Definition, room: int) -> str:
    node, lines = definition.node, list(definition.lines)
    if isinstance(node, ast.ClassDef) and size_of(source, lines) > room:
        methods = (each for each in node.body if isinstance(each, FunctionNode))
        lines = [line for each in (node, *methods) for line in outline.heading(each)]
    lines = [*(each.lineno for each in definition.classes), *lines]
    return show_lines(source, _within(source, lines, room))


def _within(source: Source, lines: range | list[int], room: int) -> list[int]:
    kept: list[int] = []
    for line in lines:
        room -= size_of(source, [line])
        if kept and room < 0:
            break
        kept.append(line)
    return kept


def _directory(files: PatchedFiles, path: str) -> str:
    prefix = "" if path in ("", ".", "/") else path.rstrip("/") + "/"
    below = (p.removeprefix(prefix) for p in files if p.startswith(prefix) and not looks_secret(p))
    names = sorted({"".join(rest.partition("/")[:2]) for rest in below})
    if not names:
        raise NotThere(no_such_file(path, files))
    return "\n".join(names)
