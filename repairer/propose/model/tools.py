"""The tools that the model is offered, and what each call to one does."""

import inspect
from dataclasses import dataclass
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from repairer.propose.model import lookups
from repairer.propose.model.data import Redactor, as_data, sendable
from repairer.propose.model.edits import Replace, fit
from repairer.propose.model.replies import Outdated
from repairer.propose.protocol import CodeRunner, Findings, Proposal, UnappliedEdit
from repairer.text import one_line, shorten
from repairer.workspace.secrets import looks_secret
from repairer_sandboxes.cancel import Cancel

_NO_RUNS = "No code is run in this search; reason from the source."
_Text = Annotated[str, Meta(pattern=r"\S")]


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
            return Answer(sendable(f"Invalid input for {name}: {error}."), valid=False)
        if isinstance(call, ConcludeTestOutdated):
            return Answer("Noted.", conclusion=Outdated(call.reason))
        if isinstance(call, SubmitEdits):
            return self._submit(call)
        try:
            text = self._look(call)
        except lookups.NotThere as error:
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
                return lookups.read_file(files, call.path, call.first_line, last, self.room)
            case Search():
                return lookups.search(files, call.text, call.path.removeprefix("./").strip("."))
            case FindSymbol():
                found, dotted = lookups.find_in_repo(files, call.name, self.room)
                return found or self._run(lookups.installed_symbol_snippet(dotted))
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
