"""A model's edits, however they were written, turned into a patch against the snapshot."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from repairer.patch.errors import PatchError
from repairer.patch.model import Patch, PatchedFiles
from repairer.patch.paths import check_path
from repairer.propose.model.data import readable
from repairer.propose.model.functions import rewrite_functions
from repairer.propose.model.matching import EditError, excerpt, replace_once
from repairer.propose.protocol import Findings, Proposal, UnappliedEdit
from repairer.python.source import Source
from repairer.text import one_line, shorten, some_of
from repairer.workspace.secrets import looks_secret

_SUMMARY_CHARS = 200
_QUOTED_EDIT_CHARS = 800
_Changed = dict[str, bytes | None]


@dataclass(frozen=True)
class Replace:
    path: str
    old: str  # Empty for a new file.
    new: str
    line: int | None = None
    literal: bool = False

    def __str__(self) -> str:
        old, new = self.old.rstrip("\n"), self.new.rstrip("\n")
        return f"{self.path}\n<<<<<<< SEARCH\n{old}\n=======\n{new}\n>>>>>>> REPLACE"


@dataclass(frozen=True)
class Rewrite:
    """Whole functions. The path is empty if the reply named none."""

    path: str
    block: Source

    def __str__(self) -> str:
        return f"{self.path}\n{self.block.text}".strip()


@dataclass(frozen=True)
class Move:
    path: str
    destination: str | None  # None deletes the file.

    def __str__(self) -> str:
        return f"move {self.path} to {self.destination or '/dev/null'}"


Edit = Replace | Rewrite | Move


def fit(
    edits: Sequence[Edit], diagnosis: str, findings: Findings, *, start_over: bool = False
) -> Proposal | UnappliedEdit:
    """All the edits on the node's code, or else all on the snapshot, or else none."""
    summary = one_line(diagnosis, _SUMMARY_CHARS) or "a patch without a diagnosis"
    node = findings.evidence.files
    snapshot = PatchedFiles(node.original, Patch())
    afresh = None
    if node.patch and not start_over:
        with suppress(EditError):
            afresh = _apply(edits, snapshot, findings)
    try:
        # The node's own edits again are a repetition, even if they could be made a second time.
        base = snapshot if start_over or afresh == node.patch else node
        patch = _apply(edits, base, findings)
    except EditError as unapplied_edit:
        if afresh is None or unapplied_edit.ambiguous:
            return UnappliedEdit("\n".join(map(str, edits)), summary, _critique(unapplied_edit))
        patch = afresh
    return Proposal(patch, summary, location=_location(patch, node.patch))


def resolve_path(path: str, files: PatchedFiles) -> str:
    """The file that a path means, if it has only gained or lost its leading folders."""
    path = path.strip().replace("\\", "/").removeprefix("./")
    if path in files:
        return path
    if re.match(r"[ab]/", path) and path[2:] in files:
        return path[2:]
    longer = [other for other in files if other.endswith(f"/{path}")]
    shorter = [other for other in files if path.startswith("/") and path.endswith(f"/{other}")]
    return longer[0] if len(longer) == 1 else max(shorter, key=len, default=path)


def no_such_file(path: str, files: PatchedFiles) -> str:
    if looks_secret(path):
        return "this file may hold secrets, so it is neither shown nor changed"
    if path in files:
        return "this is not a text file of a workable size"
    name = path.rpartition("/")[2]
    alike = [p for p in files if p.rpartition("/")[2] == name and not looks_secret(p)]
    return "there is no such file" + (f"; there is {some_of(alike)}" if alike else "")


def _apply(edits: Sequence[Edit], base: PatchedFiles, findings: Findings) -> Patch:
    files = base
    for edit in edits:
        try:
            changed = _changes(edit, files, findings)
        except UnicodeEncodeError as error:
            problem = f"the file's encoding, {error.encoding}, cannot hold a new character"
            raise EditError(
                f"{one_line(edit.path)}: {problem}; use an escape".lstrip(": ")
            ) from error
        except PatchError as error:
            raise EditError(str(error).rstrip(".")) from error
        except EditError as unapplied_edit:
            unapplied_edit.problem = f"{one_line(edit.path)}: {unapplied_edit.problem}".lstrip(": ")
            unapplied_edit.edit = str(edit)
            raise
        files = PatchedFiles(files.original, files.edited(changed))
    return files.patch


def _changes(edit: Edit, files: PatchedFiles, findings: Findings) -> _Changed:
    path = resolve_path(edit.path, files)
    if isinstance(edit, Rewrite):
        texts = rewrite_functions(edit.block, path, files, findings)
        return {path: _source(path, files).encode(text) for path, text in texts.items()}
    if isinstance(edit, Move):
        data = _source(path, files).data
        return {
            path: None,
            **(_new_file(edit.destination, data, files) if edit.destination else {}),
        }
    if not edit.old.strip():
        text = edit.new if edit.new.endswith("\n") else f"{edit.new}\n"
        return _new_file(edit.path.strip().removeprefix("./"), text.encode(), files)
    path = path or _only_file_with(edit, files, findings)
    source = _source(path, files)
    return {path: source.encode(replace_once(source, edit.old, edit.new, edit.line, edit.literal))}


def _only_file_with(edit: Replace, files: PatchedFiles, findings: Findings) -> str:
    line = max((line.strip() for line in edit.old.splitlines()), key=len).encode()
    paths = [p for p in files if line in files[p] and not looks_secret(p)]
    paths = list(filter(findings.evidence.editable, paths))
    if len(paths) != 1:
        raise EditError("an edit names no file; put the path on the line above it")
    return paths[0]


def _source(path: str, files: PatchedFiles) -> Source:
    source = readable(files, path)
    if source is None:
        raise EditError(no_such_file(path, files))
    return source


def _new_file(path: str, data: bytes, files: PatchedFiles) -> _Changed:
    check_path(path)
    if (path in files or looks_secret(path)) and (source := _source(path, files)).text.strip():
        raise EditError(
            "the file exists, so quote the lines to replace", excerpt(source.lines, 0, 10)
        )
    if any(other.startswith(f"{path}/") or path.startswith(f"{other}/") for other in files):
        raise EditError("a path cannot be both a file and a folder")
    return {path: data}


def _critique(unapplied_edit: EditError) -> str:
    parts = [f"Nothing was applied. {unapplied_edit.problem}."]
    parts += (
        ["The edit:", shorten(unapplied_edit.edit, _QUOTED_EDIT_CHARS)]
        if unapplied_edit.edit
        else []
    )
    parts += ["The nearest real lines:", unapplied_edit.lines] if unapplied_edit.lines else []
    return "\n".join(parts)


def _location(patch: Patch, parent: Patch) -> str:
    known = {(change.path, hunk) for change in parent.changes for hunk in change.hunks}
    places = (
        f"{change.path}:{hunk.start + 1}"
        for change in patch.changes
        for hunk in change.hunks
        if (change.path, hunk) not in known
    )
    return next(places, "")
