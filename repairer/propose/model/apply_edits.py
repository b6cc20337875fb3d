"""Turns a model's search/replace and whole-function edits into a patch."""

import ast
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from difflib import SequenceMatcher

from repairer.patch.matching import LineIndex, nearest_start
from repairer.patch.patch import Files, Patch, PatchedFiles, PatchError
from repairer.patch.paths import check_path
from repairer.propose.model.untrusted_text import readable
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
_MOST_PLACES = 4
_MOST_NEAR_LINES = 30

_SUMMARY_CHARS = 200
_QUOTED_EDIT_CHARS = 800
_Changed = dict[str, bytes | None]


# Finding the one place that an edit means, and rewriting it in the file's own indentation.


class EditError(Exception):
    """Why an edit cannot be applied, with the real lines that help to correct it."""

    def __init__(self, problem: str, lines: str = "", *, ambiguous: bool = False) -> None:
        super().__init__(problem)
        self.problem = problem
        self.lines = lines
        self.ambiguous = ambiguous
        self.edit = ""  # Filled in by whoever knows how it was written.


def replace_once(source: Source, old: str, new: str, line: int | None, literal: bool) -> str:
    """The file's new text. `line` is where a diff says that `old` starts.

    A `literal` edit comes from the tool, which promises to replace text exactly as given.
    """
    lines = [bare(text) for text in source.lines]
    old, new = old.replace("\r\n", "\n"), new.replace("\r\n", "\n")
    old_lines, new_lines = _without_common_blanks(_split(old), _split(new))
    text = "\n".join(lines) + "\n"
    starts = _starts(lines, old_lines)
    if literal and len(starts) > 1 and text.count(old) == 1:
        starts = []  # Its surrounding newlines tell the places apart.
    if line is not None and line - 1 in starts:
        starts = [line - 1]
    places = starts or [text.count("\n", 0, m.start()) for m in re.finditer(re.escape(old), text)]
    if len(places) > 1:
        shown = (excerpt(lines, start, start + len(old_lines)) for start in places[:_MOST_PLACES])
        problem = f"the text to replace occurs {len(places)} times; add lines that tell them apart"
        raise EditError(problem, "\n".join(shown), ambiguous=True)
    if not places:
        raise EditError(
            "the text to replace is not in the file", _nearest_excerpt(lines, old_lines)
        )

    readings = []
    if starts:
        found = lines[starts[0] : starts[0] + len(old_lines)]
        if (indented := _reindented(old_lines, new_lines, found)) is not None:
            readings.append(splice(source, starts[0], starts[0] + len(found), indented))
    if text.count(old) == 1 and (not starts or (new_lines and old_lines != found)):
        verbatim = _replace_text(source, text, old, new)
        readings.insert(0 if literal else len(readings), verbatim)
    if not readings:
        here = excerpt(lines, places[0], places[0] + len(old_lines))
        raise EditError("the new lines' indentation cannot be worked out; give it in full", here)
    return next((text for text in readings if parse(text)), readings[0])


def splice(source: Source, start: int, stop: int, new_lines: Sequence[str]) -> str:
    """Lines that stay keep their bytes; new ones end as their neighbours do."""
    old = source.lines[start:stop]
    newline = next((_ending(line) for line in old if _ending(line)), source.newline)
    written = [line + newline for line in new_lines]
    for i, j, size in _same([bare(line) for line in old], new_lines):
        written[j : j + size] = old[i : i + size]
    lines = [*source.lines[:start], *written, *source.lines[stop:]]
    text = "".join(line if _ending(line) else line + newline for line in lines)
    unterminated = source.lines and not _ending(source.lines[-1])
    return text.removesuffix(_ending(text)) if unterminated else text


def bare(line: str) -> str:
    return line.rstrip("\r\n")


def indent_of(line: str) -> str:
    return line[: len(line) - len(line.lstrip(" \t"))]


def excerpt(lines: Sequence[str], start: int, stop: int) -> str:
    stop = min(stop, start + _MOST_NEAR_LINES)
    first = max(0, start - _CONTEXT_LINES)
    shown = (bare(line)[:400] for line in lines[first : stop + _CONTEXT_LINES])
    return "\n".join([f"@@ line {first + 1} @@", *shown])


def _ending(line: str) -> str:
    return "\r\n" if line.endswith("\r\n") else line[-1:] if line.endswith(("\r", "\n")) else ""


def _split(text: str) -> list[str]:
    return text.removesuffix("\n").split("\n") if text else []


def _same(old: Sequence[str], new: Sequence[str]) -> list[tuple[int, int, int]]:
    matcher = SequenceMatcher(None, old, new, autojunk=False)
    return [(i, j, size) for i, j, size in matcher.get_matching_blocks() if size]


def _without_common_blanks(old: list[str], new: list[str]) -> tuple[list[str], list[str]]:
    for end in (0, -1):
        while old and new and not old[end].strip() and not new[end].strip():
            del old[end], new[end]
    return old, new


def _starts(lines: Sequence[str], old: Sequence[str]) -> list[int]:
    """Where whole lines match: with their indentation if any do, else without."""
    if not any(line.strip() for line in old):
        return []
    for trim in (str.rstrip, str.strip):
        if starts := LineIndex(lines, trim).starts(old):
            return starts
    return []


def _replace_text(source: Source, text: str, old: str, new: str) -> str:
    position = text.index(old)
    end = position + len(old)
    head = text[text.rfind("\n", 0, position) + 1 : position]
    tail = text[end : text.find("\n", end) + 1]
    start = text.count("\n", 0, position)
    return splice(source, start, start + (old + tail).count("\n"), _split(head + new + tail))


def _reindented(old: Sequence[str], new: Sequence[str], found: Sequence[str]) -> list[str] | None:
    """`new`, moved as `old` must be moved to become `found`. None if that would be a guess."""
    pairs = {(indent_of(a), indent_of(b)) for a, b in zip(old, found, strict=True) if a.strip()}
    real_by_given = dict(pairs)
    old_first, found_first, new_first = (
        indent_of(next((line for line in lines if line.strip()), "")) for lines in (old, found, new)
    )
    if new_first == found_first != old_first:
        moved = list(new)  # Only the text to find had lost its indentation.
    elif len(real_by_given) < len(pairs):
        return _unflattened(old, new, found)
    else:
        moved = [_moved(line, real_by_given) for line in new]
    for i, j, size in _same(old, new):
        moved[j : j + size] = found[i : i + size]  # Their trailing spaces may have been dropped.
    return moved


def _moved(line: str, real_by_given: dict[str, str]) -> str:
    if not line.strip():
        return line
    given = indent_of(line)
    base = max(filter(given.startswith, real_by_given), key=len, default=None)
    if base is None:  # Further out than any line that was matched.
        base = min(real_by_given, key=len)
        real = real_by_given[base]
        if real == base:
            return line
        return real[: max(0, len(real) - len(base) + len(given))] + line[len(given) :]
    deeper = given[len(base) :]
    if "\t" in real_by_given[base] and "\t" not in base:
        deeper = deeper.replace("    ", "\t")
    return real_by_given[base] + deeper + line[len(given) :]


def _unflattened(old: Sequence[str], new: Sequence[str], found: Sequence[str]) -> list[str] | None:
    """With the nesting lost too, a line can only take the place of the one that it replaces."""
    lines: list[str] = []
    matcher = SequenceMatcher(None, [x.strip() for x in old], [x.strip() for x in new], False)
    for tag, i, i_end, j, j_end in matcher.get_opcodes():
        if tag == "equal":
            lines += found[i:i_end]
        elif i_end - i == j_end - j:
            pairs = zip(found[i:i_end], new[j:j_end], strict=True)
            lines += [indent_of(real) + line.strip() for real, line in pairs]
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
    return excerpt(lines, start, start + len(old))


# Putting a whole rewritten function, as small models like to give it, in its place.


@dataclass(frozen=True)
class _Destination:
    path: str
    source: Source
    function: Function


def parse_block(code: str) -> Source | None:
    """A fenced block as a module, if it defines a function."""
    indented = indent_of(code.lstrip("\n"))
    block = load_source((f"if 1:\n{code}" if indented else code).encode(errors="replace"))
    return block if block.functions else None


def rewrite_functions(
    block: Source, named_path: str, files: Files, findings: Findings
) -> dict[str, str]:
    """The new text of each file that holds one of the block's functions."""
    texts: dict[str, str] = {}
    helpers = []
    first_place = None
    called = {n for f in block.functions for n in used_names(f.node) if n != f.node.name}
    for function in block.functions:
        places = _places(function, named_path, files, findings)
        if function.node.name in called:  # A new helper may have a namesake that is not meant.
            given = _parameters(function)
            places = [
                p for p in places if _parameters(p.function) == given or _is_suspect(p, findings)
            ]
        if not places:
            helpers.append(function)
            continue
        place = _only(places, function)
        first_place = first_place or place
        source = _current(place, texts)
        target = next((f for f in source.functions if _alike(f, place.function)), None)
        if target is None:
            raise EditError(f"{function.qualname} cannot be replaced together with the others")
        texts[place.path] = _replace(source, target, block, function)
    if first_place is None:
        names = ", ".join(function.qualname for function in block.functions)
        raise EditError(f"no file that may be changed defines {names}")
    source = _current(first_place, texts)
    texts[first_place.path] = _with_support(source, first_place.function, block, helpers)
    return texts


def _current(place: _Destination, texts: dict[str, str]) -> Source:
    if place.path not in texts:
        return place.source
    return load_source(place.source.encode(texts[place.path]))


def _alike(one: Function, other: Function) -> bool:
    return (one.qualname, _decorators(one)) == (other.qualname, _decorators(other))


def _decorators(function: Function) -> list[str]:
    return [unparse(decorator) for decorator in function.node.decorator_list]


def _places(
    function: Function, named_path: str, files: Files, findings: Findings
) -> list[_Destination]:
    name = function.node.name
    paths = [named_path] if named_path in files else [p for p in files if p.endswith(".py")]
    places = [
        _Destination(path, source, other)
        for path in paths
        if name.encode() in files[path] and findings.evidence.editable(path)
        if (source := readable(files, path))
        for other in source.functions
        if other.node.name == name and function.classes[-1:] in ((), other.classes[-1:])
        if not any(text.endswith("overload") for text in _decorators(other))
    ]
    for fits in (
        lambda place: _parameters(place.function) == _parameters(function),
        lambda place: _is_suspect(place, findings),
        lambda place: _decorators(place.function) == _decorators(function),
    ):
        places = list(filter(fits, places)) or places
    return places


def _is_suspect(place: _Destination, findings: Findings) -> bool:
    name = (place.path, place.function.qualname)
    return any((suspect.path, suspect.qualname) == name for suspect in findings.suspects.functions)


def _parameters(function: Function) -> list[str]:
    return [node.arg for node in ast.walk(function.node.args) if isinstance(node, ast.arg)]


def _only(places: Sequence[_Destination], function: Function) -> _Destination:
    if len(places) == 1:
        return places[0]
    shown = (
        f"{p.path}, {p.function.qualname}\n"
        + excerpt(p.source.lines, p.function.first_line - 1, p.function.node.lineno)
        for p in places[:4]
    )
    problem = f"{len(places)} functions are named {function.node.name}; name the file and class"
    raise EditError(problem, "\n".join(shown), ambiguous=True)


def _replace(source: Source, target: Function, block: Source, function: Function) -> str:
    # A reply that leaves the decorators out has not asked to remove them.
    first = target.first_line if function.node.decorator_list else target.node.lineno
    margin = indent_of(source.lines[target.first_line - 1])
    return splice(source, first - 1, target.last_line, _lines(block, function, margin))


def _lines(block: Source, function: Function, margin: str) -> list[str]:
    lines = [bare(line) for line in block.lines[function.first_line - 1 : function.last_line]]
    given = indent_of(lines[0])
    if given == margin:
        return lines
    return [margin + x[len(given) :] if x.strip() and x.startswith(given) else x for x in lines]


def _with_support(
    source: Source, rewritten: Function, block: Source, helpers: Sequence[Function]
) -> str:
    """Adds the helpers, imports and constants that the new code uses and the file lacks."""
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
            margin = indent_of(source.lines[target.first_line - 1])
            insertions.append((target.last_line, ["", *_lines(block, helper, margin)]))
        else:
            insertions.append((top_start, [*_lines(block, helper, ""), "", ""]))
    imports = [n for n in source.tree.body if isinstance(n, ast.Import | ast.ImportFrom)]
    after_imports = max((n.end_lineno or 0 for n in imports if n.lineno <= top_start), default=0)
    if missing := list(_missing_bindings(block, source, used)):
        insertions.insert(0, (after_imports or top_start, missing))
    insertions.sort(key=lambda insertion: insertion[0])
    for position, lines in reversed(insertions):
        source = load_source(source.encode(splice(source, position, position, lines)))
    return source.text


def _missing_bindings(block: Source, source: Source, used: set[str]) -> Iterator[str]:
    missing = used - definitions(source).keys()
    for node in block.tree.body if block.tree else ():
        if not isinstance(node, FunctionNode) and missing.intersection(bound_names(node)):
            yield from (bare(line) for line in block.lines[node.lineno - 1 : node.end_lineno])


# A model's edits, however they were written, turned into a patch against the snapshot.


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
