"""The tools that the model can call."""

import ast
import inspect
import re
from dataclasses import dataclass
from fnmatch import fnmatch
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from repairer.patch.patch import PatchedFiles
from repairer.propose.model.apply_edits import Replace, fit, no_such_file, resolve_path
from repairer.propose.model.context import show_lines, size_of
from repairer.propose.model.replies import Outdated
from repairer.propose.model.untrusted_text import Redactor, as_data, is_text, readable
from repairer.propose.protocol import CodeRunner, Findings, Proposal, UnappliedEdit
from repairer.python.source import Definition, FunctionNode, Source, definitions, heading
from repairer.text import count, escape_surrogates, one_line, shorten
from repairer.workspace.scan import looks_secret
from repairer_sandboxes.cancel import Cancel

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

_NO_RUNS = "No code is run in this search; reason from the source."
_Text = Annotated[str, Meta(pattern=r"\S")]


# Reading and searching a node's files for the model.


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
        by_name = definitions(source) if source else {}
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


def _definition(source: Source, definition: Definition, room: int) -> str:
    node, lines = definition.node, list(definition.lines)
    if isinstance(node, ast.ClassDef) and size_of(source, lines) > room:
        methods = (each for each in node.body if isinstance(each, FunctionNode))
        lines = [line for each in (node, *methods) for line in heading(each)]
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


# The tools that the model is offered, and what each call to one does.


class _Input(Struct, forbid_unknown_fields=True):
    pass


class ReadFile(_Input):
    """Shows a file, or some of its lines, or lists a folder."""

    path: str
    first_line: int = 1
    last_line: int = 0


class Search(_Input):
    """Finds the lines that hold some plain text (no regex; lower case matches any case).
    `path` is a folder or a glob."""

    text: _Text
    path: str = ""


class FindSymbol(_Input):
    """Shows the source of a function, class or constant, in the repository or in an installed
    package. Such as `parse`, `Reader.parse` or `json.decoder.JSONDecoder`."""

    name: Annotated[str, Meta(pattern=r"^\w+(\.\w+)*\Z")]


class RunSnippet(_Input):
    """Runs Python in a sandbox at the repository's root, and returns what it prints.
    Whatever it writes is thrown away."""

    code: _Text


class RunTest(_Input):
    """Runs one test, by its id, and returns its outcome."""

    test_id: _Text


class _Replacement(_Input):
    path: str
    old: str
    new: str


class SubmitEdits(_Input):
    """Submits the repair, and ends your work. `diagnosis` is the root cause, in one line. Edits
    apply in order, in any files. Each `old` is whole lines, copied exactly, that occur once in
    the file; an empty `old` creates the file. `start_over` drops the patch being revised."""

    diagnosis: str
    edits: Annotated[list[_Replacement], Meta(min_length=1)]
    start_over: bool = False


class ConcludeTestOutdated(_Input):
    """Ends the whole search with no change. Only for clear evidence, such as documentation or a
    deliberate recent change, that the code is right and the failing test is not. Cite it."""

    reason: _Text


_INPUT_BY_NAME: dict[str, type[_Input]] = {
    "read_file": ReadFile,
    "search": Search,
    "find_symbol": FindSymbol,
    "run_snippet": RunSnippet,
    "run_test": RunTest,
    "submit_edits": SubmitEdits,
    "conclude_test_outdated": ConcludeTestOutdated,
}
CONCLUDING = ("submit_edits", "conclude_test_outdated")


def _plain(schema: dict[str, Any], definitions: dict[str, Any]) -> dict[str, Any]:
    """The schema without references, and with only the keywords that strict tools accept."""
    schema = definitions.get(schema.get("$ref", "").rpartition("/")[2], schema)
    plain = {k: v for k, v in schema.items() if k in ("type", "required", "additionalProperties")}
    if "properties" in schema:
        plain["properties"] = {k: _plain(v, definitions) for k, v in schema["properties"].items()}
    if "items" in schema:
        plain["items"] = _plain(schema["items"], definitions)
    return plain


def tool_definitions() -> list[dict[str, Any]]:
    schemas, definitions = msgspec.json.schema_components(_INPUT_BY_NAME.values())
    return [
        {
            "name": name,
            "description": " ".join(inspect.cleandoc(kind.__doc__ or "").split()),
            "input_schema": _plain(schema, definitions),
            "strict": True,
        }
        for (name, kind), schema in zip(_INPUT_BY_NAME.items(), schemas, strict=True)
    ]


@dataclass(frozen=True)
class Answer:
    text: str
    valid: bool = True
    conclusion: Proposal | UnappliedEdit | Outdated | None = None


@dataclass(frozen=True)
class Toolbox:
    """The tools, on one node's tree."""

    findings: Findings
    code_runner: CodeRunner | None  # None where the model is to see no results.
    redact: Redactor
    cancel: Cancel
    room: int  # Characters in one answer.

    def use(self, name: str, arguments: object) -> Answer:
        if name not in _INPUT_BY_NAME:
            known = ", ".join(_INPUT_BY_NAME)
            return Answer(f"There is no tool {one_line(name)!a}; there are {known}.", valid=False)
        try:
            call = msgspec.convert(arguments, _INPUT_BY_NAME[name], strict=False)
        except (msgspec.ValidationError, UnicodeError) as error:
            return Answer(escape_surrogates(f"Invalid input for {name}: {error}."), valid=False)
        if isinstance(call, ConcludeTestOutdated):
            return Answer("Noted.", conclusion=Outdated(call.reason))
        if isinstance(call, SubmitEdits):
            return self._submit(call)
        try:
            text = self._look(call)
        except NotThere as error:
            text = f"Cannot be read: {error}."
        return Answer(as_data(name, shorten(text, self.room + 1000) or "(no output)"))

    def _submit(self, call: SubmitEdits) -> Answer:
        edits = [Replace(edit.path, edit.old, edit.new, literal=True) for edit in call.edits]
        result = fit(edits, call.diagnosis, self.findings, start_over=call.start_over)
        if isinstance(result, UnappliedEdit):
            text = f"Correct this, and submit all edits again.\n{as_data('why', result.critique)}"
            return Answer(text, conclusion=result)
        return Answer("Submitted.", conclusion=result)

    def _look(self, call: _Input) -> str:
        files = self.findings.evidence.files
        match call:
            case ReadFile():
                last = call.last_line if call.last_line > 0 else None
                return read_file(files, call.path, call.first_line, last, self.room)
            case Search():
                return search(files, call.text, call.path.removeprefix("./").strip("."))
            case FindSymbol():
                found, dotted = find_in_repo(files, call.name, self.room)
                return found or self._run(installed_symbol_snippet(dotted))
            case RunTest() if self.code_runner:
                return self.redact(
                    self.code_runner.run_test(files.patch, call.test_id, self.cancel)
                )
            case RunSnippet():
                return self._run(call.code)
        return _NO_RUNS

    def _run(self, code: str) -> str:
        """Without the secret files: no masking could follow all the ways code can print them."""
        if self.code_runner is None:
            return _NO_RUNS
        files = self.findings.evidence.files
        patch = files.edited(dict.fromkeys(filter(looks_secret, files)))
        return self.redact(self.code_runner.run_snippet(patch, code, self.cancel))
