"""The tools that the model can call."""

import ast
import inspect
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatch
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from repairer.llm.protocol import Tool
from repairer.locate.evidence import Evidence
from repairer.patch.patch import PatchedFiles
from repairer.propose.model.apply_edits import apply_edits, resolve_path, why_unreadable
from repairer.propose.model.edits import Replace
from repairer.propose.model.listing import lines_already_shown, show_lines, size_of
from repairer.propose.model.prompts import write_critique
from repairer.propose.model.untrusted_text import Redactor, as_data, public_source
from repairer.propose.protocol import CodeRunner, Findings, Proposal, UnappliedEdit
from repairer.python.source import (
    Definition,
    FunctionNode,
    Source,
    class_headings,
    definitions,
    heading,
    span,
)
from repairer.text import count, escape_surrogates, one_line, shorten
from repairer.workspace.scan import looks_secret
from repairer_sandboxes.cancel import Cancel

_MAX_HITS = 30
_MAX_HITS_IN_A_FILE = 12
_MAX_HITS_WITH_CONTEXT = 12  # Later ones are a list to choose from, and not code to edit.
_CONTEXT_LINES = 3
_SHORT_FUNCTION_LINES = 15  # Such a function is a hit's context.
_EXPLANATION_CHARS = 2000
_CAVEAT_CHARS = 360  # A report shows no more of one piece of evidence.
_MAX_DEFINITIONS = 8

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

_TRIED = "Applied. Later calls see these edits and add to them, unless you set start_over."
_NO_RUNS = "No code is run in this search; reason from the source."
_Text = Annotated[str, Meta(pattern=r"\S")]


# The tools' inputs. The model reads each class's docstring as the tool's description. Every run
# pays for these words, so a detail that is seldom needed belongs in the tool's output.


class _Input(Struct, forbid_unknown_fields=True):
    pass


class ReadFile(_Input):
    """Shows a file, or lists a folder."""

    path: str
    first_line: int = 1
    last_line: int = 0


class Search(_Input):
    """Finds plain text, with context."""

    text: _Text
    path: str = ""


class FindSymbol(_Input):
    """Shows a definition, such as `Reader.parse`, even a dependency's."""

    name: Annotated[str, Meta(pattern=r"^\w+(\.\w+)*\Z")]


class Run(_Input):
    """Runs Python code or a test in a sandbox."""

    code: str = ""
    test_id: str = ""

    def __post_init__(self) -> None:
        if bool(self.code.strip()) == bool(self.test_id.strip()):
            raise ValueError("give either `code` or `test_id`")


class _Replacement(_Input):
    old: str
    new: str
    path: str = ""


class SubmitEdits(_Input):
    """Applies edits in order and runs the tests. `old`: the shortest text that is unique in the
    file; empty creates it. `path`: omit to repeat the last. `diagnosis`: the cause, as a short
    title. `explanation`: a sentence or two for the pull request. `caveat`: only if the user must
    check something. `only_try` submits nothing yet."""

    diagnosis: str
    edits: list[_Replacement]
    explanation: str = ""
    caveat: str = ""
    only_try: bool = False
    start_over: bool = False


_INPUT_BY_NAME: dict[str, type[_Input]] = {
    "read_file": ReadFile,
    "search": Search,
    "find_symbol": FindSymbol,
    "run": Run,
    "submit_edits": SubmitEdits,
}


def is_submission(name: str, arguments: object) -> bool:
    """Return whether a tool call, if it is valid, ends the conversation."""
    try:
        call = _parse_call(name, arguments)
    except _InvalidCall:
        return name == "submit_edits"
    return isinstance(call, SubmitEdits) and not call.only_try


class _InvalidCall(Exception):
    """A tool call is malformed. The message tells the model why."""


def _parse_call(name: str, arguments: object) -> _Input:
    if name not in _INPUT_BY_NAME:
        known = ", ".join(_INPUT_BY_NAME)
        raise _InvalidCall(f"There is no tool {one_line(name)!a}; there are {known}.")
    try:
        return msgspec.convert(arguments, _INPUT_BY_NAME[name], strict=False)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise _InvalidCall(escape_surrogates(f"Invalid input for {name}: {error}.")) from error


def _strict_schema(schema: dict[str, Any], definitions: dict[str, Any]) -> dict[str, Any]:
    """Return the schema with references inlined, and only the keywords that strict tools accept."""
    schema = definitions.get(schema.get("$ref", "").rpartition("/")[2], schema)
    plain = {k: v for k, v in schema.items() if k in ("type", "additionalProperties", "required")}
    if "properties" in schema:
        plain["properties"] = {
            k: _strict_schema(v, definitions) for k, v in schema["properties"].items()
        }
    if "items" in schema:
        plain["items"] = _strict_schema(schema["items"], definitions)
    return plain


def tool_definitions() -> list[Tool]:
    schemas, definitions = msgspec.json.schema_components(_INPUT_BY_NAME.values())
    return [
        {
            "name": name,
            "description": " ".join(inspect.cleandoc(kind.__doc__ or "").split()),
            "input_schema": _strict_schema(schema, definitions),
        }
        for (name, kind), schema in zip(_INPUT_BY_NAME.items(), schemas, strict=True)
    ]


@dataclass(frozen=True)
class ToolOutput:
    """The answer to one tool call, with the conclusion if the call ends the conversation."""

    text: str
    valid: bool = True  # False if the call itself was malformed or not allowed.
    conclusion: Proposal | UnappliedEdit | None = None

    @property
    def is_error(self) -> bool:
        return not self.valid or isinstance(self.conclusion, UnappliedEdit)


@dataclass
class Toolbox:
    """Runs one conversation's tool calls, on a node's code with the edits that it has tried."""

    findings: Findings
    code_runner: CodeRunner | None  # None if the model may not see test results.
    redact: Redactor
    cancel: Cancel
    budget: int  # The most characters in one tool's output.
    shown: str = ""  # All the text that the model has been sent.
    _last_tried: Sequence[_Replacement] = ()

    @property
    def has_tried_edits(self) -> bool:
        return bool(self._last_tried)

    def use(self, name: str, arguments: object) -> ToolOutput:
        """Validate and run one tool call."""
        try:
            call = _parse_call(name, arguments)
        except _InvalidCall as error:
            return ToolOutput(str(error), valid=False)
        if isinstance(call, SubmitEdits):
            return self._try(call) if call.only_try else self._submit(call)
        try:
            text = self._look_up(call)
        except _NotFound as error:
            text = f"Cannot be read: {error}."
        return ToolOutput(as_data(name, shorten(text, self.budget + 1000) or "(no output)"))

    def replay(self, name: str, arguments: object) -> None:
        """Restore the edits of a valid call that was answered before the run was resumed."""
        if _INPUT_BY_NAME.get(name) is SubmitEdits:
            self._keep(msgspec.convert(arguments, SubmitEdits, strict=False))

    def _submit(self, call: SubmitEdits) -> ToolOutput:
        if call.edits == self._last_tried:  # They are in place, and must not be applied twice.
            call = SubmitEdits(call.diagnosis, [], call.explanation, call.caveat)
        result = self._apply(call)
        if isinstance(result, UnappliedEdit):
            return ToolOutput(_correction(result), conclusion=result)
        if not call.edits and not result.patch:
            return ToolOutput("There are no edits to submit.", valid=False)
        proposal = replace(
            result,
            explanation=one_line(call.explanation, _EXPLANATION_CHARS),
            caveat=one_line(call.caveat, _CAVEAT_CHARS),
        )
        return ToolOutput("Submitted.", conclusion=proposal)

    def _try(self, call: SubmitEdits) -> ToolOutput:
        result = self._keep(call)
        if isinstance(result, UnappliedEdit):
            return ToolOutput(_correction(result), valid=False)
        if self.code_runner is None:
            return ToolOutput(f"{_TRIED} {_NO_RUNS}")
        if critique := self.code_runner.try_patch(result.patch, self.cancel):
            return ToolOutput(f"{_TRIED} {write_critique(critique, self.redact, self.budget)}")
        return ToolOutput(f"{_TRIED} The existing tests pass. To submit this, give no edits.")

    def _keep(self, call: SubmitEdits) -> Proposal | UnappliedEdit:
        """Apply the edits, and make the result the code that the tools see."""
        result = self._apply(call)
        if isinstance(result, Proposal):
            self.findings = self.findings.with_patch(result.patch)
            self._last_tried = call.edits or self._last_tried
        return result

    def _apply(self, call: SubmitEdits) -> Proposal | UnappliedEdit:
        edits = []
        path = ""
        for edit in call.edits:
            path = edit.path or path
            edits.append(Replace(path, edit.old, edit.new, literal=True, shown=self.shown))
        return apply_edits(edits, call.diagnosis, self.findings, start_over=call.start_over)

    def _look_up(self, call: _Input) -> str:
        files = self.findings.evidence.files
        match call:
            case ReadFile():
                last = call.last_line if call.last_line > 0 else None
                return _read_file(files, call.path, call.first_line, last, self.budget, self.shown)
            case Search():
                glob = call.path.removeprefix("./").strip(".")
                return _search(self.findings.evidence, call.text, glob, self.shown)
            case FindSymbol():
                found, dotted = _find_in_repo(files, call.name, self.budget)
                return found or self._run_snippet(_installed_symbol_snippet(dotted))
            case Run() if call.code.strip():
                return self._run_snippet(call.code)
            case Run() if self.code_runner:
                return self.redact(
                    self.code_runner.run_test(files.patch, call.test_id, self.cancel)
                )
        return _NO_RUNS

    def _run_snippet(self, code: str) -> str:
        """Run code without the secret files, since masking cannot catch every way to print them."""
        if self.code_runner is None:
            return _NO_RUNS
        files = self.findings.evidence.files
        patch = files.edited(dict.fromkeys(filter(looks_secret, files)))
        return self.redact(self.code_runner.run_snippet(patch, code, self.cancel))


def _correction(unapplied: UnappliedEdit) -> str:
    return f"Correct this, and send all of these edits again.\n{as_data('why', unapplied.critique)}"


class _NotFound(Exception):
    """A path cannot be read. The message tells the model why."""


def _read_file(
    files: PatchedFiles, path: str, first: int, last: int | None, budget: int, sent: str
) -> str:
    """Return a range of a file's lines, without those in `sent`, or a directory's entries."""
    path = resolve_path(path, files)
    source = public_source(files, path)
    if source is None:
        return _list_directory(files, path)
    total = len(source.lines)
    wanted = range(max(first, 1), min(last or total, total) + 1)
    if not wanted:
        return f"The file has {count(total, 'line')}."
    known = lines_already_shown(source, sent).intersection(wanted)
    lines = _lines_that_fit(source, [line for line in wanted if line not in known], budget)
    if not lines:
        return "These lines are shown above, and have not changed."
    text = show_lines(source, lines)
    if known:
        text = f"@@ lines that are shown above are left out @@\n{text}"
    end = next((line - 1 for line in wanted if line > lines[-1] and line not in known), wanted[-1])
    if end < total:
        text += f"\n@@ shown up to line {end} of {total} @@"
    return text


def _search(evidence: Evidence, text: str, glob: str, sent: str) -> str:
    """Return the lines that contain the text, verbatim and with the code around them.

    Files that cannot be edited, such as tests, come last and without context unless `glob` asks
    for them. Regular expressions are not supported, because one could run forever.
    """
    files, editable = evidence.files, evidence.editable
    fold = str.lower if text.islower() else str
    parts = []
    total = shown = 0
    wanted = (path for path in files if fnmatch(path, glob) or path.startswith(glob))
    sources = ((path, public_source(files, path)) for path in wanted)
    found = {path: source for path, source in sources if source and text in fold(source.text)}
    for path in sorted(found, key=lambda p: (not editable(p), not p.endswith(".py"), p)):
        source = found[path]
        lines = [number for number, line in enumerate(source.lines, 1) if text in fold(line)]
        total += len(lines)
        if lines := lines[: min(_MAX_HITS_IN_A_FILE, _MAX_HITS - shown)]:
            shown += len(lines)
            has_context = shown <= _MAX_HITS_WITH_CONTEXT and (glob or editable(path))
            context = _CONTEXT_LINES if has_context else 0
            parts.append(f"{path}\n{_show_hits(source, lines, context, sent)}")
    if total > shown:
        parts.append(f"({total - shown:,} more; narrow the text or the path)")
    return "\n\n".join(parts) or "No line holds that text."


def _show_hits(source: Source, hits: list[int], context: int, sent: str) -> str:
    """Show each line with those around it, under the `class` and `def` lines that enclose it.

    A line that is in `sent` needs no context.
    """
    known = lines_already_shown(source, sent)
    lines: set[int] = set()
    for hit in hits:
        margin = 0 if hit in known else context
        lines.update(range(max(hit - margin, 1), min(hit + margin, len(source.lines)) + 1))
        lines.update(class_headings(source, hit))
        if function := source.function_at(hit):
            whole = span(function.node)
            is_short = margin and len(whole) <= _SHORT_FUNCTION_LINES
            lines.update(whole if is_short else [function.node.lineno])
    return show_lines(source, lines)


def _find_in_repo(files: PatchedFiles, dotted: str, budget: int) -> tuple[str, str]:
    """Return the code that defines a symbol, and its full name in case it is a dependency's."""
    parts = dotted.split(".")
    *owners, name = parts
    head, *attributes = parts
    word = re.compile(rb"\b%s\b" % re.escape(name.encode()))
    found = []
    for path in sorted(path for path in files if path.endswith(".py")):
        source = public_source(files, path) if word.search(files[path]) else None
        by_name = definitions(source) if source else {}
        for definition in by_name.get(name, ()):
            scope = {*path.removesuffix(".py").split("/"), *(c.name for c in definition.classes)}
            imported = isinstance(definition.node, ast.Import | ast.ImportFrom)
            if source and not imported and scope.issuperset(owners):
                found.append((path, source, definition))
        for definition in by_name.get(head, ()):
            if origin := _origin(definition.node, head):
                dotted = ".".join([origin, *attributes])
    found = found[:_MAX_DEFINITIONS]
    texts = (
        f"{path}\n{_show_definition(source, definition, budget // len(found))}"
        for path, source, definition in found
    )
    return "\n\n".join(texts), dotted


def _installed_symbol_snippet(dotted: str) -> str:
    return f"{_INSTALLED_SYMBOL}show({dotted!r})\n"


def _origin(node: ast.stmt, name: str) -> str:
    """Return the full name of what an absolute import binds to `name`, or an empty string."""
    if not isinstance(node, ast.Import | ast.ImportFrom) or getattr(node, "level", None):
        return ""
    prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
    return next((prefix + a.name for a in node.names if (a.asname or a.name) == name), "")


def _show_definition(source: Source, definition: Definition, budget: int) -> str:
    """Return a definition's code. A class that is too long is reduced to its signatures."""
    node, lines = definition.node, list(definition.lines)
    if isinstance(node, ast.ClassDef) and size_of(source, lines) > budget:
        methods = (each for each in node.body if isinstance(each, FunctionNode))
        lines = [line for each in (node, *methods) for line in heading(each)]
    lines = [*(each.lineno for each in definition.classes), *lines]
    return show_lines(source, _lines_that_fit(source, lines, budget))


def _lines_that_fit(source: Source, lines: list[int], budget: int) -> list[int]:
    kept: list[int] = []
    for line in lines:
        budget -= size_of(source, [line])
        if kept and budget < 0:
            break
        kept.append(line)
    return kept


def _list_directory(files: PatchedFiles, path: str) -> str:
    prefix = "" if path in ("", ".", "/") else path.rstrip("/") + "/"
    below = (p.removeprefix(prefix) for p in files if p.startswith(prefix) and not looks_secret(p))
    names = sorted({"".join(rest.partition("/")[:2]) for rest in below})
    if not names:
        raise _NotFound(why_unreadable(path, files))
    return "\n".join(names)
