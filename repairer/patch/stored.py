"""Reading back a patch file that `render` wrote."""

from collections.abc import Iterator
from itertools import groupby

from repairer.patch.errors import PatchError
from repairer.patch.model import FileChange, Hunk, Patch
from repairer.patch.parse import DiffHunk, parse_exact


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
