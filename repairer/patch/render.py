"""Writes a patch as a unified diff that `git apply` takes, and reads such a file back."""

from collections.abc import Iterable, Iterator
from itertools import groupby

from repairer.patch.parse import DiffHunk, parse_exact
from repairer.patch.patch import FileChange, Files, Hunk, Patch, PatchError, split_lines
from repairer.patch.paths import quote

CONTEXT_LINES = 3


def render(patch: Patch, files: Files, prefix: str = "") -> bytes:
    """Return the patch as a diff. `prefix` is the project's path in its repository, like `lib/`.

    Headers are plain `---`/`+++` lines with paths from the project, which apply in any copy of it.
    Where those would be ambiguous, they are `diff --git` with paths from the repository's root:
    in a subdirectory, git silently skips any other path under such a header.
    """
    plain = all(_allows_plain_header(change, prefix) for change in patch.changes)
    parts: list[bytes] = []
    for change in patch.changes:
        path = change.path if plain else prefix + change.path
        if not plain:
            parts.append(_git_header(change, path))
        if change.hunks:
            parts.append(_name_line(b"---", None if change.kind == "add" else f"a/{path}"))
            parts.append(_name_line(b"+++", None if change.kind == "delete" else f"b/{path}"))
            parts += _hunks(change, files.get(change.path, b""))
    return b"".join(parts)


def render_text(patch: Patch, files: Files) -> str:
    """Return the diff as text to read. It may not apply, if a file is not UTF-8."""
    return render(patch, files).decode(errors="replace")


def _allows_plain_header(change: FileChange, prefix: str) -> bool:
    # In the directory `lib/`, git takes a plain `a/lib/x.py` to be from the root, so for `x.py`.
    misread = prefix and any(f"{side}{change.path}".startswith(prefix) for side in ("", "a/", "b/"))
    return bool(change.hunks) and not misread  # Adding or deleting an empty file has no hunk.


def _git_header(change: FileChange, path: str) -> bytes:
    mode = {"add": b"new file mode 100644\n", "delete": b"deleted file mode 100644\n", "edit": b""}
    return b"diff --git %s %s\n%s" % (quote(f"a/{path}"), quote(f"b/{path}"), mode[change.kind])


def _name_line(mark: bytes, path: str | None) -> bytes:
    name = b"/dev/null" if path is None else quote(path)
    # The tab tells the end of a name with spaces from the start of a timestamp.
    return b"%s %s%s\n" % (mark, name, b"\t" if b" " in name else b"")


def _hunks(change: FileChange, original: bytes) -> Iterator[bytes]:
    lines = split_lines(original)
    shift = 0
    for group in _groups(change.hunks):
        start = max(0, group[0].start - CONTEXT_LINES)
        stop = min(len(lines), group[-1].stop + CONTEXT_LINES)
        growth = sum(hunk.added - hunk.removed for hunk in group)
        old, new = _range(start, stop - start), _range(start + shift, stop - start + growth)
        yield b"@@ -%s +%s @@\n" % (old, new)
        for hunk in group:
            yield from _marked(b" ", lines[start : hunk.start])
            yield from _marked(b"-", lines[hunk.start : hunk.stop])
            yield from _marked(b"+", split_lines(hunk.data))
            start = hunk.stop
        yield from _marked(b" ", lines[start:stop])
        shift += growth


def _groups(hunks: Iterable[Hunk]) -> list[list[Hunk]]:
    """Group the hunks whose context lines would touch or overlap."""
    groups: list[list[Hunk]] = []
    for hunk in hunks:
        if groups and hunk.start - groups[-1][-1].stop <= 2 * CONTEXT_LINES:
            groups[-1].append(hunk)
        else:
            groups.append([hunk])
    return groups


def _range(start: int, length: int) -> bytes:
    return b"%d,%d" % (start + 1 if length else start, length)


def _marked(mark: bytes, lines: Iterable[bytes]) -> Iterator[bytes]:
    for line in lines:
        yield mark + line + (b"" if line.endswith(b"\n") else b"\n\\ No newline at end of file\n")


def read_rendered(data: bytes, prefix: str = "") -> Patch:
    """Return the patch that `render` wrote as `data`. Raises PatchError.

    Its line numbers are exact, so this needs no files, and guesses nothing.
    """
    from_repo_root = data.startswith(b"diff --git ")
    changes = []
    for diff in parse_exact(data):
        if diff.recounted or diff.kind == "rename" or diff.kind == "copy":
            raise PatchError(f"The change to {diff.path} is not as repairer wrote it.")
        path = diff.path.removeprefix(prefix) if from_repo_root else diff.path
        hunks = tuple(hunk for each in diff.hunks for hunk in _without_context(each))
        changes.append(FileChange(path, hunks, diff.kind))
    return Patch(tuple(changes))


def _without_context(hunk: DiffHunk) -> Iterator[Hunk]:
    position = (hunk.line or 1) - 1
    for is_context, group in groupby(hunk.marked, key=lambda line: line[0] == " "):
        lines = list(group)
        stop = position + sum(mark != "+" for mark, _ in lines)
        if not is_context:
            yield Hunk.of(position, stop, b"".join(text for mark, text in lines if mark == "+"))
        position = stop
