"""Noticing a patch file that was cut short, or saved in the wrong encoding."""

import re
from collections.abc import Iterator, Sequence

from repairer.patch.errors import DamagedPatch, cut_short
from repairer.patch.model import Files, Patch, split_lines
from repairer.patch.parse import FileDiff
from repairer.text import some_of

# In a file's first two lines: Python's coding comment, or XML's declaration.
_DECLARED_ENCODING = re.compile(rb"\A(?:.*\n)?.*?coding[:=][ \t]*[\"']?(?!(?i:utf-?8))[-\w.]+")


def check_complete(diff: FileDiff, original: bytes) -> None:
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
