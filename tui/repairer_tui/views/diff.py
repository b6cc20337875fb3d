"""The selected node's diff, with syntax colours and the changed words marked."""

import re
from collections.abc import Iterator
from difflib import SequenceMatcher

from rich.text import Text
from textual.geometry import Size

from repairer.patch.patch import FileChange, Files, Hunk, Patch, PatchedFiles, split_lines
from repairer_tui.text import BLANK, Line, code, line, styled
from repairer_tui.views import View, ViewContext
from repairer_tui.views.syntax import coloured
from repairer_tui.views.validation import baseline_lines

_CONTEXT_LINES = 3
_GUTTER_COLUMNS = 10
_WORD = re.compile(r"\w+|\s+|.")
_MAX_WORDS = 600  # Matching is quadratic, and marks in a rewritten block say little.
_MIN_SIMILARITY = 0.35  # Below this share of common words, marks would cover nearly all.


def _lines(context: ViewContext) -> Iterator[Line]:
    node, sources = context.node, context.state.sources
    if node.parent is None:
        yield from baseline_lines(context.state)
        return
    files: Files = sources
    patch = node.patch
    if context.against_parent:
        files, after = PatchedFiles(sources, node.parent.patch), PatchedFiles(sources, patch)
        paths = {*patch.paths, *node.parent.patch.paths}
        patch = Patch.between(files, {path: after.get(path) for path in paths})
    if not patch:
        yield line(("This node changes nothing.", "muted"))
    around = _context_lines(patch, files, context.size)
    for index, change in enumerate(patch.changes):
        if index and around > 1:
            yield BLANK
        yield from _file(change, files.get(change.path, b""), around)


def _context_lines(patch: Patch, files: Files, size: Size) -> int:
    """Return how many lines of context to show.

    It is reduced if that makes the whole change visible, since a hidden hunk may go unreviewed.
    """
    width = max(1, size.width - _GUTTER_COLUMNS)

    def rows(change: FileChange, hunk: Hunk, around: int) -> int:
        old = split_lines(files.get(change.path, b""))
        lines = old[max(0, hunk.start - around) : hunk.stop + around] + split_lines(hunk.data)
        return 1 + sum(len(line) // width + 1 for line in lines)

    for around in range(_CONTEXT_LINES, -1, -1):
        if sum(rows(c, hunk, around) for c in patch.changes for hunk in c.hunks) <= size.height:
            return around
    return _CONTEXT_LINES


def _file(change: FileChange, old: bytes, around: int) -> Iterator[Line]:
    hunks, new = change.hunks, change.apply(old)
    yield line(
        (change.path, "heading"),
        ({"add": "  new file", "delete": "  deleted", "edit": ""}[change.kind], "warn"),
        (f"  +{sum(hunk.added for hunk in hunks)}", "good"),
        (f" -{sum(hunk.removed for hunk in hunks)}", "bad"),
    )
    length = len(split_lines(old))
    digits = len(str(max(length, len(split_lines(new)))))

    def context_rows(start: int, stop: int) -> Iterator[Line]:
        for number, text in zip(
            range(start, stop), coloured(change.path, old, start, stop), strict=False
        ):
            yield code(text, _gutter(number + 1, number + shift + 1, " ", digits))

    shown = shift = 0
    for index, hunk in enumerate(hunks):
        start = max(shown, hunk.start - around)
        if index and start > shown:
            yield line(("┄" * (2 * digits + 3), "faint"))
        yield from context_rows(start, hunk.start)
        yield from _changed(change.path, old, new, hunk, shift, digits)
        shift += hunk.added - hunk.removed
        limit = hunks[index + 1].start if index + 1 < len(hunks) else length
        shown = min(limit, hunk.stop + around)
        yield from context_rows(hunk.stop, shown)


def _changed(
    path: str, old: bytes, new: bytes, hunk: Hunk, shift: int, digits: int
) -> Iterator[Line]:
    """Yield a hunk's removed and added lines. `shift` is the net growth of earlier hunks."""
    start = hunk.start + shift
    removed = coloured(path, old, hunk.start, hunk.stop)
    added = coloured(path, new, start, start + hunk.added)
    _mark_words(removed, added)
    _note_line_ends(removed, split_lines(old)[hunk.start : hunk.stop], split_lines(hunk.data))
    _note_line_ends(added, split_lines(hunk.data), split_lines(old)[hunk.start : hunk.stop])
    for number, text in enumerate(removed, hunk.start + 1):
        yield code(text, _gutter(number, "", "-", digits), "removed")
    for number, text in enumerate(added, start + 1):
        yield code(text, _gutter("", number, "+", digits), "added")


def _gutter(old: int | str, new: int | str, sign: str, digits: int) -> Text:
    style = {"+": "good", "-": "bad", " ": "faint"}[sign]
    return styled((f" {old:>{digits}} {new:>{digits}} {sign} ", style))


def _note_line_ends(texts: list[Text], lines: tuple[bytes, ...], others: tuple[bytes, ...]) -> None:
    """Spell out changes to line endings, which would otherwise be invisible."""
    others_lack_cr = bool(others) and not any(other.endswith(b"\r\n") for other in others)
    for text, data in zip(texts, lines, strict=False):
        if not data.endswith(b"\n"):
            text.append("  (no newline at the end)", "muted")
        elif others_lack_cr and data.endswith(b"\r\n"):
            text.append("\\r", "muted")


def _mark_words(removed: list[Text], added: list[Text]) -> None:
    """Highlight the words that differ between the removed and the added lines."""
    old, new = _words(removed), _words(added)
    if not old or not new or len(old) + len(new) > _MAX_WORDS:
        return
    matcher = SequenceMatcher(None, [w[0] for w in old], [w[0] for w in new], autojunk=False)
    if matcher.ratio() < _MIN_SIMILARITY:
        return
    for tag, old_start, old_stop, new_start, new_stop in matcher.get_opcodes():
        if tag != "equal":
            for word, text, end in old[old_start:old_stop]:
                text.stylize("removed.word", end - len(word), end)
            for word, text, end in new[new_start:new_stop]:
                text.stylize("added.word", end - len(word), end)


def _words(texts: list[Text]) -> list[tuple[str, Text, int]]:
    """Return each word with its line and its end position in that line."""
    return [(m[0], text, m.end()) for text in texts for m in _WORD.finditer(text.plain)]


DIFF = View("Diff", _lines, lambda context: (context.against_parent, context.size))
