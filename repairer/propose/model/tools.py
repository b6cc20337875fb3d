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
from repairer.patch.patch import PatchedFiles
from repairer.propose.model.apply_edits import Replace, apply_edits, resolve_path, why_unreadable
from repairer.propose.model.listing import show_lines, size_of
from repairer.propose.model.prompts import write_critique
from repairer.propose.model.replies import OutdatedTest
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

_MAX_HITS = 40
_MAX_HITS_IN_A_FILE = 12
_MAX_HITS_WITH_CONTEXT = 15  # Later ones are a list to choose from, and not code to edit.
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

_NO_RUNS = "No code is run in this search; reason from the source."
_Text = Annotated[str, Meta(pattern=r"\S")]


# The tools' inputs. The model reads each class's docstring as the tool's description.


class _Input(Struct, forbid_unknown_fields=True):
    pass


class ReadFile(_Input):
    """Shows lines of a file (`last_line` 0 is its end), or lists a folder."""

    path: str
    first_line: int = 1
    last_line: int = 0


class Search(_Input):
    """Finds plain text (no regex; lower case matches any case), and shows the lines around it.
    `path` is a folder, a glob or empty."""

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


class TryEdits(_Input):
    """Applies edits as submit_edits does and runs the tests, but submits nothing. The edits stay
    in place: later tools see them, and later edits add to them."""

    edits: Annotated[list[_Replacement], Meta(min_length=1)]
    start_over: bool = False


class SubmitEdits(_Input):
    """Submits the repair. Edits apply in order, in any files, on top of any earlier ones, which
    `start_over` drops. Each `old` is as few whole lines as occur once in the file, copied exactly;
    an empty `old` creates the file. `diagnosis`: the root cause, in one line. `explanation`: for
    the pull request, what the whole patch changes and why, in two or three sentences. `caveat`:
    usually empty; what the user should check, such as a guess or changed behaviour."""

    diagnosis: str
    edits: list[_Replacement]
    explanation: str = ""
    caveat: str = ""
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
    "try_edits": TryEdits,
    "submit_edits": SubmitEdits,
    "conclude_test_outdated": ConcludeTestOutdated,
}
FINAL_TOOLS = ("submit_edits", "conclude_test_outdated")


def _strict_schema(schema: dict[str, Any], definitions: dict[str, Any]) -> dict[str, Any]:
    """Return the schema with references inlined, and only the keywords that strict tools accept."""
    schema = definitions.get(schema.get("$ref", "").rpartition("/")[2], schema)
    plain = {k: v for k, v in schema.items() if k in ("type", "additionalProperties")}
    if "properties" in schema:
        plain["required"] = list(schema["properties"])  # A call that omits a default still works.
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
    conclusion: Proposal | UnappliedEdit | OutdatedTest | None = None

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
    _last_tried: Sequence[_Replacement] = ()

    @property
    def has_tried_edits(self) -> bool:
        return bool(self._last_tried)

    def use(self, name: str, arguments: object) -> ToolOutput:
        """Validate and run one tool call."""
        if name not in _INPUT_BY_NAME:
            known = ", ".join(_INPUT_BY_NAME)
            return ToolOutput(
                f"There is no tool {one_line(name)!a}; there are {known}.", valid=False
            )
        try:
            call = msgspec.convert(arguments, _INPUT_BY_NAME[name], strict=False)
        except (msgspec.ValidationError, UnicodeError) as error:
            return ToolOutput(escape_surrogates(f"Invalid input for {name}: {error}."), valid=False)
        if isinstance(call, ConcludeTestOutdated):
            return ToolOutput("Noted.", conclusion=OutdatedTest(call.reason))
        if isinstance(call, SubmitEdits):
            return self._submit(call)
        if isinstance(call, TryEdits):
            return self._try(call)
        try:
            text = self._look_up(call)
        except _NotFound as error:
            text = f"Cannot be read: {error}."
        return ToolOutput(as_data(name, shorten(text, self.budget + 1000) or "(no output)"))

    def replay(self, name: str, arguments: object) -> None:
        """Restore the edits of a valid call that was answered before the run was resumed."""
        if _INPUT_BY_NAME.get(name) is TryEdits:
            self._keep(msgspec.convert(arguments, TryEdits, strict=False))

    def _submit(self, call: SubmitEdits) -> ToolOutput:
        if call.edits == self._last_tried:  # They are in place, and must not be applied twice.
            call = SubmitEdits(call.diagnosis, [], call.explanation, call.caveat)
        result = self._apply(call, call.diagnosis)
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

    def _try(self, call: TryEdits) -> ToolOutput:
        result = self._keep(call)
        if isinstance(result, UnappliedEdit):
            return ToolOutput(_correction(result), valid=False)
        if self.code_runner is None:
            return ToolOutput(f"Applied. {_NO_RUNS}")
        if critique := self.code_runner.try_patch(result.patch, self.cancel):
            return ToolOutput(f"Applied. {write_critique(critique, self.redact, self.budget)}")
        return ToolOutput("Applied, and the existing tests pass. To submit this, give no edits.")

    def _keep(self, call: TryEdits) -> Proposal | UnappliedEdit:
        """Apply the edits, and make the result the code that the tools see."""
        result = self._apply(call, diagnosis="")
        if isinstance(result, Proposal):
            self.findings = self.findings.with_patch(result.patch)
            self._last_tried = call.edits
        return result

    def _apply(self, call: TryEdits | SubmitEdits, diagnosis: str) -> Proposal | UnappliedEdit:
        edits = [Replace(edit.path, edit.old, edit.new, literal=True) for edit in call.edits]
        return apply_edits(edits, diagnosis, self.findings, start_over=call.start_over)

    def _look_up(self, call: _Input) -> str:
        files = self.findings.evidence.files
        match call:
            case ReadFile():
                last = call.last_line if call.last_line > 0 else None
                return _read_file(files, call.path, call.first_line, last, self.budget)
            case Search():
                return _search(files, call.text, call.path.removeprefix("./").strip("."))
            case FindSymbol():
                found, dotted = _find_in_repo(files, call.name, self.budget)
                return found or self._run_snippet(_installed_symbol_snippet(dotted))
            case RunTest() if self.code_runner:
                return self.redact(
                    self.code_runner.run_test(files.patch, call.test_id, self.cancel)
                )
            case RunSnippet():
                return self._run_snippet(call.code)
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


def _read_file(files: PatchedFiles, path: str, first: int, last: int | None, budget: int) -> str:
    """Return a range of a file's lines, or a directory's entries."""
    path = resolve_path(path, files)
    source = public_source(files, path)
    if source is None:
        return _list_directory(files, path)
    total = len(source.lines)
    wanted = range(max(first, 1), min(last or total, total) + 1)
    if not wanted:
        return f"The file has {count(total, 'line')}."
    lines = _lines_that_fit(source, wanted, budget)
    text = show_lines(source, lines)
    if lines[-1] < total:
        text += f"\n@@ shown up to line {lines[-1]} of {total} @@"
    return text


def _search(files: PatchedFiles, text: str, glob: str) -> str:
    """Return the lines that contain the text, verbatim and with the code around them.

    Regular expressions are not supported, because one could run forever and cannot be cancelled.
    """
    fold = str.lower if text.islower() else str
    parts = []
    total = shown = 0
    for path in sorted(files, key=lambda path: (not path.endswith(".py"), path)):
        wanted = not glob or fnmatch(path, glob) or path.startswith(glob)
        source = public_source(files, path) if wanted else None
        if source is None or text not in fold(source.text):
            continue
        lines = [number for number, line in enumerate(source.lines, 1) if text in fold(line)]
        total += len(lines)
        if lines := lines[: min(_MAX_HITS_IN_A_FILE, _MAX_HITS - shown)]:
            shown += len(lines)
            context = _CONTEXT_LINES if shown <= _MAX_HITS_WITH_CONTEXT else 0
            parts.append(f"{path}\n{_show_hits(source, lines, context)}")
    if total > shown:
        parts.append(f"({total - shown:,} more; narrow the text or the path)")
    return "\n\n".join(parts) or "No line holds that text."


def _show_hits(source: Source, hits: list[int], context: int) -> str:
    """Show each line with those around it, under the `class` and `def` lines that enclose it."""
    lines: set[int] = set()
    for hit in hits:
        lines.update(range(max(hit - context, 1), min(hit + context, len(source.lines)) + 1))
        lines.update(class_headings(source, hit))
        if function := source.function_at(hit):
            whole = span(function.node)
            is_short = context and len(whole) <= _SHORT_FUNCTION_LINES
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


def _lines_that_fit(source: Source, lines: range | list[int], budget: int) -> list[int]:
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
