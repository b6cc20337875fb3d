"""Turns a model's edits into a patch, or into a critique that says why they do not apply."""

import re
from collections.abc import Sequence
from contextlib import suppress

from repairer.patch.patch import Patch, PatchedFiles, PatchError
from repairer.patch.paths import check_path
from repairer.propose.model.edits import Edit, EditError, Move, Replace, Rewrite
from repairer.propose.model.search_replace import quoted_lines, replace_once
from repairer.propose.model.untrusted_text import public_source
from repairer.propose.model.whole_functions import rewrite_functions
from repairer.propose.protocol import Findings, Proposal, UnappliedEdit
from repairer.python.source import (
    Source,
    load_source,
)
from repairer.text import one_line, shorten, some_of
from repairer.workspace.scan import looks_secret

_SUMMARY_CHARS = 200
_QUOTED_EDIT_CHARS = 800
_Changed = dict[str, bytes | None]


def apply_edits(
    edits: Sequence[Edit], diagnosis: str, findings: Findings, *, start_over: bool = False
) -> Proposal | UnappliedEdit:
    """Apply all the edits to the node's code or, failing that, all to the snapshot."""
    summary = one_line(diagnosis, _SUMMARY_CHARS) or "a patch without a diagnosis"
    node = findings.evidence.files
    snapshot = PatchedFiles(node.original, Patch())
    from_snapshot = None
    if node.patch and not start_over:
        with suppress(EditError):
            from_snapshot = _apply(edits, snapshot, findings)
    try:
        # Edits that reproduce the node's own patch are a repeat, even if they could apply twice.
        base = snapshot if start_over or from_snapshot == node.patch else node
        new_edits = [edit for edit in edits if not _is_inserted_already(edit, base)]
        patch = _apply(new_edits, base, findings)
    except EditError as error:
        if from_snapshot is None or error.ambiguous:
            return UnappliedEdit("\n".join(map(str, edits)), summary, _critique(error))
        patch = from_snapshot
    return Proposal(patch, summary, location=_location(patch, node.patch))


def _is_inserted_already(edit: Edit, files: PatchedFiles) -> bool:
    """Return whether the patch holds this insertion. Unlike other edits, it would apply again."""
    if not isinstance(edit, Replace) or not edit.old.strip() or edit.old not in edit.new:
        return False
    path = resolve_path(edit.path, files)
    before, now = (
        load_source(each.get(path, b"")).text.replace("\r\n", "\n")
        for each in (files.original, files)
    )
    return edit.new in now and edit.new not in before


def resolve_path(path: str, files: PatchedFiles) -> str:
    """Return the file that a path means, allowing for missing or extra leading directories."""
    path = path.strip().replace("\\", "/").removeprefix("./")
    if path in files:
        return path
    if re.match(r"[ab]/", path) and path[2:] in files:
        return path[2:]
    longer = [other for other in files if other.endswith(f"/{path}")]
    shorter = [other for other in files if path.startswith("/") and path.endswith(f"/{other}")]
    return longer[0] if len(longer) == 1 else max(shorter, key=len, default=path)


def why_unreadable(path: str, files: PatchedFiles) -> str:
    """Return, for the model, why `public_source` has nothing for this path."""
    if looks_secret(path):
        return "this file may hold secrets, so it is neither shown nor changed"
    if path in files:
        return "this file is binary or too large"
    name = path.rpartition("/")[2]
    alike = [p for p in files if p.rpartition("/")[2] == name and not looks_secret(p)]
    if alike:
        return f"there is no such file; there is {some_of(alike)}"
    return "there is no such file"


def _apply(edits: Sequence[Edit], base: PatchedFiles, findings: Findings) -> Patch:
    files = base
    for edit in edits:
        try:
            changed = _changed_files(edit, files, findings)
        except UnicodeEncodeError as error:
            problem = f"the file's encoding, {error.encoding}, cannot hold a new character"
            raise EditError(_with_path(edit, f"{problem}; use an escape")) from error
        except PatchError as error:
            raise EditError(str(error).rstrip(".")) from error
        except EditError as error:
            error.problem = _with_path(edit, error.problem)
            error.edit = str(edit)
            raise
        files = PatchedFiles(files.original, files.edited(changed))
    return files.patch


def _with_path(edit: Edit, problem: str) -> str:
    return f"{one_line(edit.path)}: {problem}".lstrip(": ")


def _changed_files(edit: Edit, files: PatchedFiles, findings: Findings) -> _Changed:
    """Return the new content of each file that the edit changes, or None for a deletion."""
    path = resolve_path(edit.path, files)
    if isinstance(edit, Rewrite):
        texts = rewrite_functions(edit.block, path, files, findings)
        return {path: _require_source(path, files).encode(text) for path, text in texts.items()}
    if isinstance(edit, Move):
        data = _require_source(path, files).data
        if not edit.destination:
            return {path: None}
        return {path: None, **_new_file(edit.destination, data, files)}
    if not edit.old.strip():
        text = edit.new if edit.new.endswith("\n") else f"{edit.new}\n"
        return _new_file(edit.path.strip().removeprefix("./"), text.encode(), files)
    path = path or _only_file_with(edit, files, findings)
    source = _require_source(path, files)
    return {path: source.encode(replace_once(source, edit))}


def _only_file_with(edit: Replace, files: PatchedFiles, findings: Findings) -> str:
    line = max((line.strip() for line in edit.old.splitlines()), key=len).encode()
    paths = [p for p in files if line in files[p] and not looks_secret(p)]
    paths = list(filter(findings.evidence.editable, paths))
    if len(paths) != 1:
        raise EditError("an edit names no file; put the path on the line above it")
    return paths[0]


def _require_source(path: str, files: PatchedFiles) -> Source:
    source = public_source(files, path)
    if source is None:
        raise EditError(why_unreadable(path, files))
    return source


def _new_file(path: str, data: bytes, files: PatchedFiles) -> _Changed:
    check_path(path)
    if path in files or looks_secret(path):
        source = _require_source(path, files)
        if source.text.strip():
            problem = "the file exists, so quote the lines to replace"
            raise EditError(problem, quoted_lines(source.lines, 0, 10))
    if any(other.startswith(f"{path}/") or path.startswith(f"{other}/") for other in files):
        raise EditError("a path cannot be both a file and a directory")
    return {path: data}


def _critique(error: EditError) -> str:
    parts = [f"Nothing was applied. {error.problem}."]
    if error.edit:
        parts += ["The edit:", shorten(error.edit, _QUOTED_EDIT_CHARS)]
    if error.lines:
        parts += ["The nearest real lines:", error.lines]
    return "\n".join(parts)


def _location(patch: Patch, parent: Patch) -> str:
    """Return `path:line` for the largest hunk, preferably one that the parent's patch lacks."""
    if not patch.hunks:
        return ""
    known = set(parent.hunks)
    largest = max(patch.hunks, key=lambda h: (h not in known, h.hunk.added + h.hunk.removed))
    return largest.location
