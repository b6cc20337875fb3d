"""Writing a patch as a unified diff that `git apply` takes."""

from collections.abc import Iterable, Iterator

from repairer.patch.model import FileChange, Files, Hunk, Patch, split_lines
from repairer.patch.paths import quote

CONTEXT_LINES = 3


def render(patch: Patch, files: Files, prefix: str = "") -> bytes:
    """The diff's bytes. `prefix` is the folder's path in its git repository, such as `lib/`.

    Headers are plain `---`/`+++` with paths from the folder, which apply in any copy of it.
    Where those cannot say what is meant, they are `diff --git` with paths from the repository's
    root: in a subfolder, git silently skips any other path under such a header.
    """
    plain = all(_plain_header_serves(change, prefix) for change in patch.changes)
    parts: list[bytes] = []
    for change in patch.changes:
        path = change.path if plain else prefix + change.path
        if not plain:
            parts.append(_git_header(change, path))
        if change.hunks:
            parts.append(_name(b"---", None if change.kind == "add" else f"a/{path}"))
            parts.append(_name(b"+++", None if change.kind == "delete" else f"b/{path}"))
            parts += _hunks(change, files.get(change.path, b""))
    return b"".join(parts)


def render_text(patch: Patch, files: Files) -> str:
    """The diff for reading, not for applying."""
    return render(patch, files).decode(errors="replace")


def _plain_header_serves(change: FileChange, prefix: str) -> bool:
    # In the folder `lib/`, git takes a plain `a/lib/x.py` to be from the root, so for `x.py`.
    misread = prefix and any(f"{side}{change.path}".startswith(prefix) for side in ("", "a/", "b/"))
    return bool(change.hunks) and not misread  # An empty file comes and goes without a hunk.


def _git_header(change: FileChange, path: str) -> bytes:
    mode = {"add": b"new file mode 100644\n", "delete": b"deleted file mode 100644\n", "edit": b""}
    return b"diff --git %s %s\n%s" % (quote(f"a/{path}"), quote(f"b/{path}"), mode[change.kind])


def _name(mark: bytes, path: str | None) -> bytes:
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
