"""Finds where a diff's hunks or a model's edits fit in a snapshot, and applies the diff."""

import codecs
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from difflib import get_close_matches
from functools import cached_property
from heapq import nlargest
from typing import AnyStr, Generic, Protocol, runtime_checkable

from repairer.patch.parse import MAX_PATCH_BYTES, DiffHunk, FileDiff, parse_diff
from repairer.patch.patch import (
    DamagedPatch,
    Files,
    Patch,
    PatchError,
    UnsafePatch,
    cut_short,
    split_lines,
)
from repairer.patch.paths import check_path
from repairer.text import one_line, some_of

# In a file's first two lines: Python's coding comment, or XML's declaration.
_DECLARED_ENCODING = re.compile(rb"\A(?:.*\n)?.*?coding[:=][ \t]*[\"']?(?!(?i:utf-?8))[-\w.]+")

# A stated line picks among equal matches only if the next is this many times further from it.
_CLEAR_MARGIN = 4

_Edit = tuple[int, int, list[bytes]]

__all__ = [
    "MAX_PATCH_BYTES",
    "DiffHunk",
    "FileDiff",
    "PatchError",
    "UnsafePatch",
    "parse_diff",
    "read_patch",
]

_CAUSE_BY_PATTERN = {
    rb"\A\s*\Z": "is empty",
    rb"\A(\x1f\x8b|PK\x03\x04|BZh|\xfd7zXZ)": "is compressed",
    rb"(?i)\A\s*<(!doctype|html)": "is a web page",
    rb"(?m)^\*{15}\r?$": "is a context diff",
    rb"(?m)^\d+(,\d+)?[acd]\d+(,\d+)?\r?$": "is in diff's default format",
    rb"(?m)^<{7} SEARCH": "holds search-and-replace blocks",
    rb"\\n\+\+\+ ": "has `\\n` for its line breaks, as in a JSON string",
}

# Enough to point at the right place, without a slow search of a huge or repetitive file.
_MAX_LINES = 50
_MAX_PLACES = 2_000
_MAX_MISSING_LINES = 5
_MAX_COMPARISONS = 200
_MAX_LINE_BYTES = 200


def _check_complete(diff: FileDiff, original: bytes) -> None:
    """Raise DamagedPatch if the text ends inside this file's last hunk.

    A hunk that is shorter than its header states may instead be miscounted, as hand-written
    ones often are. Those pass, and `repair_warnings` reports them.
    """
    end = diff.text_end
    if end is None or not diff.hunks:
        return
    hunk = diff.hunks[-1]
    if hunk.line is None or end.missing_old < 0 or end.missing_new < 0:
        return
    lines = split_lines(original)
    stop = hunk.line - 1 + len(hunk.old)
    if stop + end.missing_old > len(lines):
        return  # The header states more lines than the file has, so it is miscounted.
    last_mark, last_text = hunk.marked[-1]
    if not end.has_newline and last_mark != "+" and stop > 0:
        given, whole = last_text.rstrip(), lines[stop - 1].rstrip()
        if given != whole and whole.startswith(given):
            raise cut_short(diff.path)
    if end.missing_old != end.missing_new:
        if diff.from_tool or last_mark != " ":
            raise cut_short(diff.path)
    # Editors trim blank lines of context from the end of a file, which loses nothing.
    elif diff.from_tool and any(map(bytes.strip, lines[stop : stop + end.missing_old])):
        raise cut_short(diff.path)


def repair_warnings(diffs: Sequence[FileDiff]) -> Iterator[str]:
    """Yield a warning for each repair without which `git apply` would call the diff corrupt."""
    if paths := [diff.path for diff in diffs if diff.recounted]:
        yield (
            f"The patch's line counts for {some_of(paths)} were wrong or missing, and were "
            "recounted; check that no line of the patch was lost."
        )
    for diff in diffs:
        ends_in_addition = diff.hunks and diff.hunks[-1].marked[-1][0] == "+"
        if diff.text_end and not diff.text_end.has_newline and ends_in_addition:
            yield (
                "The patch has no final newline; "
                f"check that the last line that it adds to {diff.path} is not cut short."
            )


def check_encodings(patch: Patch, files: Files) -> None:
    """Raise DamagedPatch if the patch puts bytes that are not UTF-8 into a UTF-8 file."""
    for change in patch.changes:
        if change.kind == "add" and not change.path.endswith((".py", ".pyi")):
            continue  # A new data file may be in any encoding.
        original = files.get(change.path, b"")
        result = change.apply(original)
        line = _first_line_not_utf8(result)
        if line and not _first_line_not_utf8(original) and not _DECLARED_ENCODING.match(result):
            raise DamagedPatch(
                f"The patch puts bytes that are not UTF-8 into line {line} of {change.path}, "
                "which is a UTF-8 file; save the patch as UTF-8."
            )


def _first_line_not_utf8(data: bytes) -> int | None:
    try:
        data.decode()
    except UnicodeDecodeError as error:
        return data.count(b"\n", 0, error.start) + 1
    return None


def _apply_hunks(original: bytes, diff: FileDiff) -> bytes:
    """Return the file's contents with each hunk applied where its old lines are found."""
    file = _File(diff.old_path, split_lines(original))
    edits: list[_Edit] = []
    offset = 0
    for number, hunk in enumerate(diff.hunks, 1):
        if all(mark == " " for mark, _ in hunk.marked):
            continue
        stated = None if hunk.line is None else hunk.line - 1
        start = file.find(hunk, number, [] if stated is None else [stated + offset, stated])
        if stated is not None:
            offset = start - stated
        edits += _edits(hunk, start, file, diff.exact_endings)
    result: list[bytes] = []
    position = 0
    for start, stop, added in sorted(edits, key=lambda edit: edit[:2]):
        if start < position:
            raise PatchError(f"Two hunks change line {start + 1} of {file.path}; merge them.")
        result += [*file.lines[position:start], *added]
        position = stop
    result += file.lines[position:]
    ended = [line if line.endswith(b"\n") else line + file.newline for line in result[:-1]]
    return b"".join(ended + result[-1:])


def _loose_key(line: bytes) -> bytes:
    """Drop what saving and pasting can lose: trailing blanks, line endings and a BOM."""
    return line.removeprefix(codecs.BOM_UTF8).rstrip()


class _File:
    """A file in which hunks are located by their contents."""

    def __init__(self, path: str, lines: tuple[bytes, ...]) -> None:
        self.path = path
        self.lines = lines
        self.newline = _newline(lines)
        self._exact, self._loose = LineIndex(lines, bytes), LineIndex(lines, _loose_key)

    def find(self, hunk: DiffHunk, number: int, stated: list[int]) -> int:
        """Return the index of the hunk's first old line, preferring the `stated` positions."""
        old, name = hunk.old, f"Hunk {number} of {self.path}"
        if not old:
            if not self.lines or (stated and 0 <= stated[0] <= len(self.lines)):
                return stated[0] if self.lines else 0
            raise PatchError(f"{name} does not say where its lines go; add lines of context.")
        for index in (self._exact, self._loose):
            for start in stated:
                if index.matches(old, start):
                    return start
        starts = self._exact.starts(old) or self._loose.starts(old)
        if not starts:
            raise PatchError(f"{name} {self._explain_mismatch(hunk)}.")
        if len(starts) == 1:
            return starts[0]
        if stated:
            best, second, *_ = sorted(starts, key=lambda start: abs(start - stated[0]))
            if abs(best - stated[0]) * _CLEAR_MARGIN <= abs(second - stated[0]):
                return best
        places = some_of([str(start + 1) for start in starts])
        raise PatchError(f"{name} fits equally at lines {places}; add lines of context.")

    def _explain_mismatch(self, hunk: DiffHunk) -> str:
        if any(mark == "+" for mark, _ in hunk.marked) and (done := self._loose.starts(hunk.new)):
            return f"is already applied, at line {done[0] + 1}; undo it, or leave it out"
        remedy = "make the patch against the files as they are now"
        stated = max(0, min(hunk.line or 1, len(self.lines)) - 1)
        start = nearest_start(self.lines, hunk.old, stated)
        for place, line in enumerate(hunk.old, start):
            if place >= len(self.lines):
                return f"expects {_quoted(line)} after the file's last line; {remedy}"
            if _loose_key(line) != _loose_key(self.lines[place]):
                found = self.lines[place]
                return (
                    f"matches nowhere: it expects {_quoted(line)} where line {place + 1} has "
                    f"{_quoted(found)}{_likely_cause(line, found)}; {remedy}"
                )
        raise AssertionError("a hunk that matches was not found")


def _edits(hunk: DiffHunk, start: int, file: _File, exact_endings: bool) -> Iterator[_Edit]:
    """Yield an edit for each run of changed lines. Context stays as the file has it."""
    old = hunk.old
    real = file.lines[start : start + len(old)]
    # Where the patch's line endings are not the file's, those of its new lines mean nothing.
    convert = not exact_endings or any(
        in_patch[-1:] == in_file[-1:] == b"\n" and _newline([in_patch]) != _newline([in_file])
        for in_patch, in_file in zip(old, real, strict=True)
    )
    newline = _newline(real or file.lines)
    first, place = start, start
    added: list[bytes] = []
    for mark, text in (*hunk.marked, (" ", b"")):
        if mark == "+":
            ended = convert and text.endswith(b"\n")
            added.append(text.rstrip(b"\r\n") + newline if ended else text)
        elif mark == "-":
            place += 1
        else:
            if added and place > first:
                _keep_bom_and_final_newline(added, old[first - start : place - start], file, first)
            if added or place > first:
                yield first, place, added
            first = place = place + 1
            added = []


def _keep_bom_and_final_newline(
    added: list[bytes], removed: list[bytes], file: _File, first: int
) -> None:
    """Keep the file's BOM, or its lack of a final newline, if the patch does not mention it."""
    bom = codecs.BOM_UTF8
    if file.lines[first].startswith(bom) and not removed[0].startswith(bom):
        added[0] = bom + added[0].removeprefix(bom)
    if removed[-1].endswith(b"\n") and not file.lines[first + len(removed) - 1].endswith(b"\n"):
        added[-1] = added[-1].rstrip(b"\r\n")


def _newline(lines: Sequence[bytes]) -> bytes:
    """Return the line ending that most of the lines have."""
    with_return = sum(line.endswith(b"\r\n") for line in lines)
    return b"\r\n" if with_return * 2 > sum(line.endswith(b"\n") for line in lines) else b"\n"


def _quoted(line: bytes) -> str:
    text = line.rstrip().decode(errors="backslashreplace")
    return repr(text) if len(text) <= 100 else repr(one_line(text))


def _likely_cause(expected: bytes, found: bytes) -> str:
    if expected.split() == found.split():
        return " (only tabs or spaces differ)"
    skeletons = {bytes(b for b in line.strip() if 32 < b < 127) for line in (expected, found)}
    return " (was the patch saved in another encoding?)" if len(skeletons) == 1 else ""


@runtime_checkable
class _HasFileModes(Protocol):
    """What a snapshot knows besides its files' contents."""

    links: Mapping[str, str]
    executables: frozenset[str]


def read_patch(data: bytes, files: Files, prefix: str = "") -> Patch:
    """Return the diff as a patch against `files`. Raises PatchError.

    `prefix` is the project's path in its git repository, from whose root the diff may be made.
    """
    diffs = parse_diff(data)
    if not diffs:
        raise PatchError(
            f"The patch {_why_no_diff(data)}; give a unified diff, as `git diff` writes."
        )
    changed: dict[str, bytes | None] = {}
    for diff in _relative_to_dir(diffs, files, prefix):
        _apply(diff, files, changed)
    _check_no_clash(files, changed)
    return Patch.between(files, changed)


def _why_no_diff(data: bytes) -> str:
    causes = (cause for pattern, cause in _CAUSE_BY_PATTERN.items() if re.search(pattern, data))
    return next(causes, "holds no `---` and `+++` lines")


def _relative_to_dir(diffs: list[FileDiff], files: Files, prefix: str) -> list[FileDiff]:
    """Return the diffs with their paths made relative to the project's directory."""
    diffs = [_with_paths(diff, _normalised) for diff in diffs]
    if roots := _compared_directories(diffs, files, prefix):
        diffs = [_with_paths(diff, lambda path: _without_root(roots, path)) for diff in diffs]
    if prefix and _starts_at_repo_root(diffs, files, prefix):
        for path in (path for diff in diffs for path in (diff.old_path, diff.path)):
            if not path.startswith(prefix):
                raise UnsafePatch(
                    f"The path {path} leaves the directory {prefix}; name one that holds it."
                )
        diffs = [_with_paths(diff, lambda path: path.removeprefix(prefix)) for diff in diffs]
    return diffs


def _with_paths(diff: FileDiff, change: Callable[[str], str]) -> FileDiff:
    return replace(diff, old_path=change(diff.old_path), path=change(diff.path))


def _normalised(path: str) -> str:
    return re.sub(r"(?<![^/])(\./+)+|(?<=/)/+", "", path)


def _compared_directories(diffs: list[FileDiff], files: Files, prefix: str) -> set[str]:
    """Return OLD/ and NEW/, if the diff is from `diff -r OLD NEW` on two copies of the project."""
    roots: set[str] = set()
    # New files come last, because only an existing file shows where the project's paths begin.
    for diff in sorted(diffs, key=lambda diff: diff.kind == "add"):
        if diff.compared is None:
            continue
        old, new = map(_normalised, diff.compared)
        if old == new or old in files or new in files or new.startswith(tuple(roots)):
            continue
        top = new.partition("/")[0] + "/"
        if diff.kind == "add" and any(path.startswith(top) for path in files):
            continue  # As in `diff -rN src.orig src`, which is run inside the project.
        tails = [new[slash.end() :] for slash in re.finditer("/", new)]
        shared = [tail for tail in (new, *tails) if f"/{old}".endswith(f"/{tail}")]
        known = [tail for tail in shared if tail in files or tail.removeprefix(prefix) in files]
        if shared:
            tail = known[0] if known and diff.kind != "add" else shared[0]
            roots |= {old.removesuffix(tail), new.removesuffix(tail)}
    return roots


def _without_root(roots: set[str], path: str) -> str:
    return min((path.removeprefix(root) for root in roots), key=len)


def _starts_at_repo_root(diffs: list[FileDiff], files: Files, prefix: str) -> bool:
    """Decide this for the whole patch, since a new file's path alone cannot show it."""
    sources = [diff.old_path for diff in diffs if diff.kind != "add"]
    from_root = sum(s.startswith(prefix) and s.removeprefix(prefix) in files for s in sources)
    if from_root < sum(source in files for source in sources):
        return False
    return from_root > 0 or all(diff.path.startswith(prefix) for diff in diffs)


def _apply(diff: FileDiff, files: Files, changed: dict[str, bytes | None]) -> None:
    """Apply one diff on top of `changed`: a series of commits may touch a file several times."""

    def current(path: str) -> bytes | None:
        return changed[path] if path in changed else files.get(path)

    if diff.kind == "edit":
        diff = _with_one_name(diff, lambda path: current(path) is not None)
    check_path(diff.old_path)
    check_path(diff.path)
    if isinstance(files, _HasFileModes):
        _check_links_and_modes(diff, files)
    if diff.kind == "edit" and not any(m != " " for hunk in diff.hunks for m, _ in hunk.marked):
        raise PatchError(f"The patch names {diff.path} but holds no change to it; is it cut short?")
    # git states a copy against the file as it was, even if the same commit edits that.
    original = files.get(diff.old_path) if diff.kind == "copy" else current(diff.old_path)
    if diff.kind in ("add", "rename", "copy") and current(diff.path) is not None:
        raise PatchError(
            f"The patch creates {diff.path}, which exists; "
            "make the patch against the files as they are now."
        )
    if original is None and diff.kind != "add":
        raise PatchError(_missing_file_message(diff.old_path, files))
    _check_complete(diff, original or b"")
    result = _apply_hunks(original or b"", diff)
    if diff.kind == "delete" and result and diff.hunks:
        raise PatchError(f"The patch deletes {diff.path}, which has more lines than it shows.")
    if diff.kind in ("delete", "rename"):
        changed[diff.old_path] = None
    if diff.kind != "delete":
        changed[diff.path] = result


def _check_links_and_modes(diff: FileDiff, directory: _HasFileModes) -> None:
    for path in (diff.old_path, diff.path):
        if not directory.links.keys().isdisjoint([*_dirs_above(path), path]):
            raise UnsafePatch(f"{path} is a symlink or lies behind one; change the real file.")
    if diff.kind in ("rename", "copy") and diff.old_path in directory.executables:
        raise UnsafePatch(
            f"The patch makes {diff.path} from an executable file, and only contents can be "
            "verified; leave that out."
        )


def _dirs_above(path: str) -> list[str]:
    return [path[: slash.start()] for slash in re.finditer("/", path)]


def _with_one_name(diff: FileDiff, exists: Callable[[str], bool]) -> FileDiff:
    """Decide which file an edit means, since `diff -u x.py.orig x.py` names two."""
    path = next(filter(exists, _candidate_paths(diff)), None)
    if path is not None:
        return replace(diff, old_path=path, path=path)
    only_adds = diff.hunks and not any(hunk.old for hunk in diff.hunks)
    if only_adds and diff.hunks[0].line in (None, 1):
        return replace(diff, old_path=diff.path, kind="add")
    return diff


def _candidate_paths(diff: FileDiff) -> Iterator[str]:
    # As in git and patch, the shorter name wins where the other is that plus a suffix.
    names = (diff.old_path, diff.path)
    names = names if diff.path.startswith(diff.old_path) else names[::-1]
    yield from names
    for name in names:
        yield re.sub(r"^[ab]/", "", name.replace("\\", "/"))


def _missing_file_message(path: str, files: Files) -> str:
    name = path.rpartition("/")[2]
    alike = [other for other in files if other.rpartition("/")[2] == name]
    remedy = f"did it mean {alike[0]}?" if len(alike) == 1 else "check its paths and the directory."
    return f"The patch changes {path}, which is not a file in the directory; {remedy}"


def _check_no_clash(files: Files, changed: dict[str, bytes | None]) -> None:
    """Raise PatchError for a new file that replaces a directory or lies below another file."""
    added = [path for path, data in changed.items() if data is not None and path not in files]
    if not added:
        return
    after = {*added, *(path for path in files if changed.get(path, b"") is not None)}
    directories = {directory for path in after for directory in _dirs_above(path)}
    if clashes := after & directories:
        raise PatchError(f"The patch makes {min(clashes)} both a file and a directory; rename one.")


class LineIndex(Generic[AnyStr]):
    """A file's lines, which are compared after `key` has normalised them."""

    def __init__(self, lines: Sequence[AnyStr], key: Callable[[AnyStr], AnyStr]) -> None:
        self._key: Callable[[AnyStr], AnyStr] = key
        self._keys: list[AnyStr] = list(map(key, lines))

    @cached_property
    def places(self) -> dict[AnyStr, list[int]]:
        """The indexes at which each normalised line occurs."""
        places = defaultdict(list)
        for place, key in enumerate(self._keys):
            places[key].append(place)
        return dict(places)

    def matches(self, lines: Sequence[AnyStr], start: int) -> bool:
        """Return whether the lines occur at this index."""
        return start >= 0 and self._keys[start : start + len(lines)] == list(map(self._key, lines))

    def starts(self, lines: Sequence[AnyStr]) -> list[int]:
        """Return each index at which the lines occur, in order."""
        keys = list(map(self._key, lines))
        rarest = min(range(len(keys)), key=lambda i: len(self.places.get(keys[i], ())))
        starts = (place - rarest for place in self.places.get(keys[rarest], ()))
        return [s for s in starts if s >= 0 and self._keys[s : s + len(keys)] == keys]


def nearest_start(lines: Sequence[bytes], wanted: Sequence[bytes], expected: int = 0) -> int:
    """Return the index at which `wanted` comes closest to matching, for an error message.

    Each wanted line votes for the starts that its occurrences imply. If it does not occur, the
    most similar line votes for it. A tie goes to the start that is nearest to `expected`.
    """
    places = LineIndex(lines, _collapse_spaces).places
    keys = [(offset, key) for offset, key in enumerate(map(_collapse_spaces, wanted)) if key]
    keys = keys[:_MAX_LINES]
    found = [(offset, key) for offset, key in keys if key in places]
    missing = [(offset, key) for offset, key in keys if key not in places]
    for offset, key in nlargest(_MAX_MISSING_LINES, missing, key=lambda pair: len(pair[1])):
        if similar := _most_similar(key, list(places)):
            found.append((offset, similar))
    votes = Counter(
        max(0, place - offset) for offset, key in found for place in places[key][:_MAX_PLACES]
    )
    return max(votes, key=lambda start: (votes[start], -abs(start - expected)), default=expected)


def _collapse_spaces(line: bytes) -> bytes:
    return b" ".join(line.split())[:_MAX_LINE_BYTES]


def _most_similar(line: bytes, others: Sequence[bytes]) -> bytes | None:
    words = set(re.findall(rb"\w+", line))

    def shared_words(other: bytes) -> int:
        return len(words.intersection(re.findall(rb"\w+", other)))

    # Comparing characters is slow, so it is done only for the lines that share the most words.
    matches = get_close_matches(line, nlargest(_MAX_COMPARISONS, others, key=shared_words), n=1)
    return matches[0] if matches else None
