"""Writing a patch as a unified diff that `git apply` takes."""

from collections.abc import Iterable, Iterator

from repairer.patch.model import FileChange, Files, Hunk, Patch, split_lines

CONTEXT_LINES = 3


def render(patch: Patch, files: Files, prefix: str = "") -> bytes:
    """The diff's bytes. `prefix` is the folder's path in its git repository, such as `lib/`.

    Headers are plain `---`/`+++`: in a subfolder of a repository, git silently skips
    relative paths under a `diff --git` header.
    """
    return b"".join(
        line for change in patch.changes for line in _file(change, files.get(change.path, b""))
    )


def render_text(patch: Patch, files: Files) -> str:
    """The diff for reading, not for applying."""
    return render(patch, files).decode(errors="replace")


def _file(change: FileChange, original: bytes) -> Iterator[bytes]:
    name = change.path.encode()
    yield b"--- %s\n" % (b"/dev/null" if change.kind == "add" else b"a/" + name)
    yield b"+++ %s\n" % (b"/dev/null" if change.kind == "delete" else b"b/" + name)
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
