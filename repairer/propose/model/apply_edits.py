"""Turns a model's search/replace and whole-function edits into a patch."""

import ast
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from difflib import SequenceMatcher

from repairer.patch.apply import LineIndex, nearest_start
from repairer.patch.patch import Files, Patch, PatchedFiles, PatchError
from repairer.patch.paths import check_path
from repairer.propose.model.untrusted_text import public_source
from repairer.propose.protocol import Findings, Proposal, UnappliedEdit
from repairer.python.source import (
    Function,
    FunctionNode,
    Source,
    bound_names,
    definitions,
    load_source,
    parse,
    span,
    unparse,
    used_names,
)
from repairer.text import one_line, shorten, some_of
from repairer.workspace.scan import looks_secret

_CONTEXT_LINES = 2
_MAX_PLACES = 4
_MAX_EXCERPT_LINES = 30

_SUMMARY_CHARS = 200
_QUOTED_EDIT_CHARS = 800
_Changed = dict[str, bytes | None]


@dataclass(frozen=True)
class Replace:
    """A search-and-replace edit."""

    path: str
    old: str  # Empty for a new file.
    new: str
    line: int | None = None  # Where a diff says that `old` starts.
    literal: bool = False  # From `submit_edits`, which promises to replace text exactly as given.
    shown: str = field(default="", repr=False)  # All that the model has read.

    def __str__(self) -> str:
        old, new = self.old.rstrip("\n"), self.new.rstrip("\n")
        return f"{self.path}\n<<<<<<< SEARCH\n{old}\n=======\n{new}\n>>>>>>> REPLACE"


@dataclass(frozen=True)
class Rewrite:
    """An edit that replaces whole functions. The path is empty if the reply named none."""

    path: str
    block: Source

    def __str__(self) -> str:
        return f"{self.path}\n{self.block.text}".strip()


@dataclass(frozen=True)
class Move:
    """An edit that renames or deletes a file."""

    path: str
    destination: str | None  # None deletes the file.

    def __str__(self) -> str:
        return f"move {self.path} to {self.destination or '/dev/null'}"


Edit = Replace | Rewrite | Move


class _EditError(Exception):
    """Why an edit cannot be applied, with lines from the file that help to correct it."""

    def __init__(self, problem: str, lines: str = "", *, ambiguous: bool = False) -> None:
        super().__init__(problem)
        self.problem = problem
        self.lines = lines
        self.ambiguous = ambiguous
        self.edit = ""  # The edit as text. `_apply` fills it in.


def apply_edits(
    edits: Sequence[Edit], diagnosis: str, findings: Findings, *, start_over: bool = False
) -> Proposal | UnappliedEdit:
    """Apply all the edits to the node's code or, failing that, all to the snapshot."""
    summary = one_line(diagnosis, _SUMMARY_CHARS) or "a patch without a diagnosis"
    node = findings.evidence.files
    snapshot = PatchedFiles(node.original, Patch())
    from_snapshot = None
    if node.patch and not start_over:
        with suppress(_EditError):
            from_snapshot = _apply(edits, snapshot, findings)
    try:
        # Edits that reproduce the node's own patch are a repeat, even if they could apply twice.
        base = snapshot if start_over or from_snapshot == node.patch else node
        new_edits = [edit for edit in edits if not _is_inserted_already(edit, base)]
        patch = _apply(new_edits, base, findings)
    except _EditError as error:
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
            raise _EditError(_with_path(edit, f"{problem}; use an escape")) from error
        except PatchError as error:
            raise _EditError(str(error).rstrip(".")) from error
        except _EditError as error:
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
        texts = _rewrite_functions(edit.block, path, files, findings)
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
    return {path: source.encode(_replace_once(source, edit))}


def _only_file_with(edit: Replace, files: PatchedFiles, findings: Findings) -> str:
    line = max((line.strip() for line in edit.old.splitlines()), key=len).encode()
    paths = [p for p in files if line in files[p] and not looks_secret(p)]
    paths = list(filter(findings.evidence.editable, paths))
    if len(paths) != 1:
        raise _EditError("an edit names no file; put the path on the line above it")
    return paths[0]


def _require_source(path: str, files: PatchedFiles) -> Source:
    source = public_source(files, path)
    if source is None:
        raise _EditError(why_unreadable(path, files))
    return source


def _new_file(path: str, data: bytes, files: PatchedFiles) -> _Changed:
    check_path(path)
    if path in files or looks_secret(path):
        source = _require_source(path, files)
        if source.text.strip():
            problem = "the file exists, so quote the lines to replace"
            raise _EditError(problem, _excerpt(source.lines, 0, 10))
    if any(other.startswith(f"{path}/") or path.startswith(f"{other}/") for other in files):
        raise _EditError("a path cannot be both a file and a directory")
    return {path: data}


def _critique(error: _EditError) -> str:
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


# Search and replace: find the one place that an edit means, and keep the file's indentation.


def _replace_once(source: Source, edit: Replace) -> str:
    """Return the file's text after the edit.

    If the edit can be read both as whole lines and as plain text, prefer a result that parses.
    """
    lines = [without_ending(text) for text in source.lines]
    old, new = edit.old.replace("\r\n", "\n"), edit.new.replace("\r\n", "\n")
    old_lines, new_lines = _without_common_blanks(_split_lines(old), _split_lines(new))
    text = "\n".join(lines) + "\n"
    starts = _find_lines(lines, old_lines)
    if edit.literal and len(starts) > 1 and text.count(old) == 1:
        starts = []  # Its surrounding newlines tell the places apart.
    if edit.line is not None and edit.line - 1 in starts:
        starts = [edit.line - 1]
    places = starts or [text.count("\n", 0, m.start()) for m in re.finditer(re.escape(old), text)]
    if len(places) > 1:
        # The model sees only parts of the file, so it cannot know of the other places.
        if len(seen := _positions_shown(text, old, edit.shown)) == 1:
            return _replace_text(source, text, old, new, seen[0])
        shown = (_excerpt(lines, start, start + len(old_lines)) for start in places[:_MAX_PLACES])
        problem = f"the text to replace occurs {len(places)} times; add lines that tell them apart"
        raise _EditError(problem, "\n".join(shown), ambiguous=True)
    if not places:
        raise _EditError(
            "the text to replace is not in the file", _nearest_excerpt(lines, old_lines)
        )

    results = []
    if starts:
        found = lines[starts[0] : starts[0] + len(old_lines)]
        if (indented := _reindent(old_lines, new_lines, found)) is not None:
            results.append(_splice(source, starts[0], starts[0] + len(found), indented))
    if text.count(old) == 1 and (not starts or (new_lines and old_lines != found)):
        verbatim = _replace_text(source, text, old, new, text.index(old))
        if edit.literal:
            results.insert(0, verbatim)
        else:
            results.append(verbatim)
    if not results:
        here = _excerpt(lines, places[0], places[0] + len(old_lines))
        raise _EditError("the new lines' indentation cannot be worked out; give it in full", here)
    return next((result for result in results if parse(result)), results[0])


def _splice(source: Source, start: int, stop: int, new_lines: Sequence[str]) -> str:
    """Return the file's text with some lines replaced.

    Unchanged lines keep their bytes, and new lines get the line ending of their neighbours.
    """
    old = source.lines[start:stop]
    newline = next((_ending(line) for line in old if _ending(line)), source.newline)
    written = [line + newline for line in new_lines]
    for i, j, size in _matching_blocks([without_ending(line) for line in old], new_lines):
        written[j : j + size] = old[i : i + size]
    lines = [*source.lines[:start], *written, *source.lines[stop:]]
    text = "".join(line if _ending(line) else line + newline for line in lines)
    unterminated = source.lines and not _ending(source.lines[-1])
    return text.removesuffix(_ending(text)) if unterminated else text


def without_ending(line: str) -> str:
    return line.rstrip("\r\n")


def _indent_of(line: str) -> str:
    return line[: len(line) - len(line.lstrip(" \t"))]


def _excerpt(lines: Sequence[str], start: int, stop: int) -> str:
    """Return the lines from `start` to `stop` with some context, as a listing."""
    stop = min(stop, start + _MAX_EXCERPT_LINES)
    first = max(0, start - _CONTEXT_LINES)
    shown = (without_ending(line)[:400] for line in lines[first : stop + _CONTEXT_LINES])
    return "\n".join([f"@@ line {first + 1} @@", *shown])


def _ending(line: str) -> str:
    for ending in ("\r\n", "\r", "\n"):
        if line.endswith(ending):
            return ending
    return ""


def _split_lines(text: str) -> list[str]:
    return text.removesuffix("\n").split("\n") if text else []


def _matching_blocks(old: Sequence[str], new: Sequence[str]) -> list[tuple[int, int, int]]:
    matcher = SequenceMatcher(None, old, new, autojunk=False)
    return [(i, j, size) for i, j, size in matcher.get_matching_blocks() if size]


def _without_common_blanks(old: list[str], new: list[str]) -> tuple[list[str], list[str]]:
    """Remove the leading and trailing blank lines that both sides have."""
    for end in (0, -1):
        while old and new and not old[end].strip() and not new[end].strip():
            del old[end], new[end]
    return old, new


def _find_lines(lines: Sequence[str], old: Sequence[str]) -> list[int]:
    """Return where whole lines match: with their indentation if possible, or else without."""
    if not any(line.strip() for line in old):
        return []
    for trim in (str.rstrip, str.strip):
        if starts := LineIndex(lines, trim).starts(old):
            return starts
    return []


def _positions_shown(text: str, old: str, shown: str) -> list[int]:
    """Return the positions of `old` whose lines are in `shown`, with the line above or below."""
    lines = text.split("\n")
    positions = []
    for match in re.finditer(re.escape(old), text):
        first = text.count("\n", 0, match.start())
        last = text.count("\n", 0, match.end() - 1)
        windows = (lines[max(first - 1, 0) : last + 1], lines[first : last + 2])
        if any("\n".join(["", *window, ""]) in shown for window in windows):
            positions.append(match.start())
    return positions


def _replace_text(source: Source, text: str, old: str, new: str, position: int) -> str:
    """Return the file's text with `old` replaced exactly. It may start or end within a line."""
    end = position + len(old)
    head = text[text.rfind("\n", 0, position) + 1 : position]
    tail = text[end : text.find("\n", end) + 1]
    start = text.count("\n", 0, position)
    return _splice(source, start, start + (old + tail).count("\n"), _split_lines(head + new + tail))


def _reindent(old: Sequence[str], new: Sequence[str], found: Sequence[str]) -> list[str] | None:
    """Indent `new` in the way that turns `old` into `found`. Return None if that is a guess."""
    pairs = {(_indent_of(a), _indent_of(b)) for a, b in zip(old, found, strict=True) if a.strip()}
    real_by_given = dict(pairs)
    if _first_indent(new) == _first_indent(found) != _first_indent(old):
        moved = list(new)  # Only the text to find had lost its indentation.
    elif len(real_by_given) < len(pairs):
        return _restore_nesting(old, new, found)
    else:
        moved = [_reindent_line(line, real_by_given) for line in new]
    for i, j, size in _matching_blocks(old, new):
        moved[j : j + size] = found[i : i + size]  # Their trailing spaces may have been dropped.
    return moved


def _first_indent(lines: Sequence[str]) -> str:
    return _indent_of(next((line for line in lines if line.strip()), ""))


def _reindent_line(line: str, real_by_given: dict[str, str]) -> str:
    if not line.strip():
        return line
    given = _indent_of(line)
    base = max(filter(given.startswith, real_by_given), key=len, default=None)
    if base is None:  # It is indented less than any line that was matched.
        base = min(real_by_given, key=len)
        real = real_by_given[base]
        if real == base:
            return line
        return real[: max(0, len(real) - len(base) + len(given))] + line[len(given) :]
    deeper = given[len(base) :]
    if "\t" in real_by_given[base] and "\t" not in base:
        deeper = deeper.replace("    ", "\t")
    return real_by_given[base] + deeper + line[len(given) :]


def _restore_nesting(
    old: Sequence[str], new: Sequence[str], found: Sequence[str]
) -> list[str] | None:
    """Indent each line of a flattened edit like the line that it replaces.

    Return None if the edit adds lines, since their indentation is unknown.
    """
    lines: list[str] = []
    matcher = SequenceMatcher(None, [x.strip() for x in old], [x.strip() for x in new], False)
    for tag, i, i_end, j, j_end in matcher.get_opcodes():
        if tag == "equal":
            lines += found[i:i_end]
        elif i_end - i == j_end - j:
            pairs = zip(found[i:i_end], new[j:j_end], strict=True)
            lines += [_indent_of(real) + line.strip() for real, line in pairs]
        elif tag != "delete":
            return None
    return lines


def _nearest_excerpt(lines: Sequence[str], old: Sequence[str]) -> str:
    """Return the part of the file that most resembles `old`."""
    if not lines or not old:
        return ""
    start = nearest_start(
        [line.encode(errors="replace") for line in lines],
        [line.encode(errors="replace") for line in old],
    )
    return _excerpt(lines, start, start + len(old))


# Whole functions, which small models often give instead of edits.


@dataclass(frozen=True)
class _Destination:
    """An existing function that a rewritten one may replace."""

    path: str
    source: Source
    function: Function


def parse_block(code: str) -> Source | None:
    """Parse a fenced block as a module. Return None unless it defines a function."""
    indented = _indent_of(code.lstrip("\n"))
    block = load_source((f"if 1:\n{code}" if indented else code).encode(errors="replace"))
    return block if block.functions else None


def _rewrite_functions(
    block: Source, named_path: str, files: Files, findings: Findings
) -> dict[str, str]:
    """Return the new text of each file that defines one of the block's functions."""
    texts: dict[str, str] = {}
    helpers = []
    first_place = None
    called = {n for f in block.functions for n in used_names(f.node) if n != f.node.name}
    for function in block.functions:
        places = _destinations(function, named_path, files, findings)
        if function.node.name in called:
            # It may be a new helper that has the same name as an unrelated function.
            given = _parameters(function)
            places = [
                p for p in places if _parameters(p.function) == given or _is_suspect(p, findings)
            ]
        if not places:
            helpers.append(function)
            continue
        place = _only_destination(places, function)
        first_place = first_place or place
        source = _current_source(place, texts)
        target = next((f for f in source.functions if _is_same_function(f, place.function)), None)
        if target is None:
            raise _EditError(f"{function.qualname} cannot be replaced together with the others")
        texts[place.path] = _replace_function(source, target, block, function)
    if first_place is None:
        names = ", ".join(function.qualname for function in block.functions)
        raise _EditError(f"no file that may be changed defines {names}")
    source = _current_source(first_place, texts)
    texts[first_place.path] = _add_dependencies(source, first_place.function, block, helpers)
    return texts


def _current_source(place: _Destination, texts: dict[str, str]) -> Source:
    if place.path not in texts:
        return place.source
    return load_source(place.source.encode(texts[place.path]))


def _is_same_function(one: Function, other: Function) -> bool:
    return (one.qualname, _decorators(one)) == (other.qualname, _decorators(other))


def _decorators(function: Function) -> list[str]:
    return [unparse(decorator) for decorator in function.node.decorator_list]


def _destinations(
    function: Function, named_path: str, files: Files, findings: Findings
) -> list[_Destination]:
    """Return the editable functions that best match a rewritten one."""
    name = function.node.name
    paths = [named_path] if named_path in files else [p for p in files if p.endswith(".py")]
    places = [
        _Destination(path, source, other)
        for path in paths
        if name.encode() in files[path] and findings.evidence.editable(path)
        if (source := public_source(files, path))
        for other in source.functions
        if other.node.name == name and function.classes[-1:] in ((), other.classes[-1:])
        if not any(text.endswith("overload") for text in _decorators(other))
    ]
    # Narrow the list by each of these in turn, unless that would leave nothing.
    places = [p for p in places if _parameters(p.function) == _parameters(function)] or places
    places = [p for p in places if _is_suspect(p, findings)] or places
    return [p for p in places if _decorators(p.function) == _decorators(function)] or places


def _is_suspect(place: _Destination, findings: Findings) -> bool:
    name = (place.path, place.function.qualname)
    return any((suspect.path, suspect.qualname) == name for suspect in findings.suspects.functions)


def _parameters(function: Function) -> list[str]:
    return [node.arg for node in ast.walk(function.node.args) if isinstance(node, ast.arg)]


def _only_destination(places: Sequence[_Destination], function: Function) -> _Destination:
    if len(places) == 1:
        return places[0]
    shown = (
        f"{p.path}, {p.function.qualname}\n"
        + _excerpt(p.source.lines, p.function.first_line - 1, p.function.node.lineno)
        for p in places[:_MAX_PLACES]
    )
    problem = f"{len(places)} functions are named {function.node.name}; name the file and class"
    raise _EditError(problem, "\n".join(shown), ambiguous=True)


def _replace_function(source: Source, target: Function, block: Source, function: Function) -> str:
    # A reply that leaves the decorators out has not asked to remove them.
    first = target.first_line if function.node.decorator_list else target.node.lineno
    margin = _indent_of(source.lines[target.first_line - 1])
    return _splice(source, first - 1, target.last_line, _function_lines(block, function, margin))


def _function_lines(block: Source, function: Function, margin: str) -> list[str]:
    """Return a function's lines, indented to `margin`."""
    lines = [
        without_ending(line) for line in block.lines[function.first_line - 1 : function.last_line]
    ]
    given = _indent_of(lines[0])
    if given == margin:
        return lines
    return [margin + x[len(given) :] if x.strip() and x.startswith(given) else x for x in lines]


def _add_dependencies(
    source: Source, rewritten: Function, block: Source, helpers: Sequence[Function]
) -> str:
    """Add the helpers, imports and constants that the new code uses and the file lacks."""
    target = next((f for f in source.functions if f.qualname == rewritten.qualname), None)
    if target is None or source.tree is None:
        return source.text
    used = set(used_names(source.tree))
    for helper in helpers:
        if helper.node.name in used:
            used.update(used_names(helper.node))
    top = next(node for node in source.tree.body if (node.end_lineno or 0) >= target.last_line)
    top_start = span(top).start - 1
    insertions = []
    for helper in (helper for helper in helpers if helper.node.name in used):
        if target.classes and (helper.classes or _parameters(helper)[:1] in (["self"], ["cls"])):
            margin = _indent_of(source.lines[target.first_line - 1])
            insertions.append((target.last_line, ["", *_function_lines(block, helper, margin)]))
        else:
            insertions.append((top_start, [*_function_lines(block, helper, ""), "", ""]))
    imports = [n for n in source.tree.body if isinstance(n, ast.Import | ast.ImportFrom)]
    after_imports = max((n.end_lineno or 0 for n in imports if n.lineno <= top_start), default=0)
    if missing := list(_missing_bindings(block, source, used)):
        insertions.insert(0, (after_imports or top_start, missing))
    insertions.sort(key=lambda insertion: insertion[0])
    for position, lines in reversed(insertions):
        source = load_source(source.encode(_splice(source, position, position, lines)))
    return source.text


def _missing_bindings(block: Source, source: Source, used: set[str]) -> Iterator[str]:
    """Yield the lines of the block's imports and assignments that the file needs."""
    if block.tree is None:
        return
    missing = used - definitions(source).keys()
    for node in block.tree.body:
        if not isinstance(node, FunctionNode) and missing.intersection(bound_names(node)):
            yield from map(without_ending, block.lines[node.lineno - 1 : node.end_lineno])
