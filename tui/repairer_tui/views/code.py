"""The views that show code: the selected node's diff, and the suspected lines."""

import re
from collections.abc import Iterator
from difflib import SequenceMatcher
from functools import lru_cache
from math import ceil
from pathlib import PurePosixPath

from pygments.lexer import Lexer
from pygments.lexers import get_lexer_by_name, get_lexer_for_filename
from pygments.token import Token
from pygments.util import ClassNotFound
from rich.text import Text
from textual.geometry import Size

from repairer.patch.patch import FileChange, Files, Hunk, Patch, PatchedFiles, split_lines
from repairer.record.state import Node
from repairer_tui.text import BLANK, Line, code, escaped, line, styled
from repairer_tui.views import View, ViewContext
from repairer_tui.views.node import baseline_lines

# Colouring a whole file takes too long, and starting at any line may start inside a string.
_DEFINITION = re.compile(rb"\s*(async def|def|class) \w+ *[(:\[]")
_LOOK_BACK_LINES = 120
_MAX_CHARS = 30_000  # Longer code is shown without colours, so as not to delay key presses.

_STYLE_BY_TOKEN = (
    (Token.Comment, "muted"),
    (Token.String.Doc, "muted"),
    (Token.String, "literal"),
    (Token.Number, "warn"),
    (Token.Keyword.Constant, "warn"),
    (Token.Keyword, "accent"),
    (Token.Operator.Word, "accent"),
    (Token.Name.Function, "info"),
    (Token.Name.Class, "info"),
    (Token.Name.Decorator, "info"),
    (Token.Name.Builtin, "info"),
    (Token.Name.Tag, "info"),
)

_DIFF_CONTEXT_LINES = 3
_GUTTER_COLUMNS = 10
_WORD = re.compile(r"\w+|\s+|.")
_MAX_WORDS = 600  # Matching is quadratic, and marks in a rewritten block say little.
_MIN_SIMILARITY = 0.35  # Below this share of common words, marks would cover nearly all.

_SUSPECT_CONTEXT_LINES = 2
_SHADES = " ░▒▓█"  # So that suspicion shows without colour too.


def coloured(path: str, source: bytes, start: int, stop: int) -> list[Text]:
    """Return the lines `start:stop` of the source, counted from 0, with syntax colours."""
    lines = split_lines(source)
    above = range(min(start, len(lines) - 1), max(-1, start - _LOOK_BACK_LINES), -1)
    fallback = 0 if start < _LOOK_BACK_LINES else start
    first = next((i for i in above if _DEFINITION.match(lines[i])), fallback)
    code = "\n".join(
        escaped(line.decode(errors="backslashreplace").removesuffix("\n").removesuffix("\r"))
        for line in lines[first:stop]
    )
    return [line.copy() for line in _colour(path, code)[start - first : stop - first]]


@lru_cache(maxsize=256)
def _colour(path: str, code: str) -> list[Text]:
    lexer = _lexer(PurePosixPath(path).name)
    if lexer is None or len(code) > _MAX_CHARS:
        return [Text(line) for line in code.split("\n")]
    lines = [Text()]
    for _, token, value in lexer.get_tokens_unprocessed(code + "\n"):
        first, *rest = value.split("\n")
        style = _style(token)
        lines[-1].append(first, style)
        lines += [Text().append(part, style) for part in rest]
    return lines[:-1]


@lru_cache
def _style(token: tuple[str, ...]) -> str | None:
    return next((style for kind, style in _STYLE_BY_TOKEN if token[: len(kind)] == kind), None)


@lru_cache
def _lexer(name: str) -> Lexer | None:
    try:
        # Finding a lexer by file name scans every installed package for plug-ins.
        return get_lexer_by_name("python") if name.endswith(".py") else get_lexer_for_filename(name)
    except ClassNotFound:
        return None


def _diff_lines(context: ViewContext) -> Iterator[Line]:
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
        yield from _file_diff(change, files.get(change.path, b""), around)


def _context_lines(patch: Patch, files: Files, size: Size) -> int:
    """Return how many lines of context to show.

    It is reduced if that makes the whole change visible, since a hidden hunk may go unreviewed.
    """
    width = max(1, size.width - _GUTTER_COLUMNS)

    def rows(change: FileChange, hunk: Hunk, around: int) -> int:
        old = split_lines(files.get(change.path, b""))
        lines = old[max(0, hunk.start - around) : hunk.stop + around] + split_lines(hunk.data)
        return 1 + sum(len(line) // width + 1 for line in lines)

    for around in range(_DIFF_CONTEXT_LINES, -1, -1):
        if sum(rows(c, hunk, around) for c in patch.changes for hunk in c.hunks) <= size.height:
            return around
    return _DIFF_CONTEXT_LINES


def _file_diff(change: FileChange, old: bytes, around: int) -> Iterator[Line]:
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


DIFF = View("Diff", _diff_lines, lambda context: (context.against_parent, context.size))


def _located(context: ViewContext) -> Node | None:
    """Return the node whose suspects led to the selected one: the nearest that has any."""
    node = context.node.parent or context.node
    return next((n for n in reversed(node.lineage()) if n.id in context.state.suspects), None)


def _suspect_lines(context: ViewContext) -> Iterator[Line]:
    state, node = context.state, context.node
    if (located := _located(context)) is None or not state.suspects[located.id]:
        yield line(("No suspect lines were found.", "muted"))
        return
    scores_by_path: dict[str, dict[int, float]] = {}
    for suspect in sorted(state.suspects[located.id], key=lambda suspect: -suspect.score):
        scores_by_path.setdefault(suspect.path, {}).setdefault(suspect.line, suspect.score)
    files = PatchedFiles(state.sources, located.patch)
    edited = _edited_line(node, located)
    for index, (path, scores) in enumerate(scores_by_path.items()):
        if index:
            yield BLANK
        yield line((path, "heading"), (f"  as in #{located.id}" if located.parent else "", "muted"))
        focus = edited[1] if edited and edited[0] == path else 0
        peak = next(iter(scores)) if index == 0 and edited is None else 0
        yield from _file_suspects(path, files.get(path, b""), scores, focus, peak)


def _edited_line(node: Node, located: Node) -> tuple[str, int] | None:
    """Return the path and line that the node edits, in the located node's line numbers."""
    path, _, number = node.proposed.location.rpartition(":")
    if node.parent is None or not number.isdecimal():
        return None
    if node.parent is located:
        return path, int(number)
    if located.parent is not None:
        return None
    change = next((c for c in node.parent.patch.changes if c.path == path), None)
    return path, change.original_line(int(number)) if change else int(number)


def _file_suspects(
    path: str, source: bytes, scores: dict[int, float], edited: int, peak: int
) -> Iterator[Line]:
    """Yield a file's suspects. The page opens at the line `edited` or `peak`; 0 means none."""
    digits = len(str(max(*scores, edited) + _SUSPECT_CONTEXT_LINES))
    for index, (start, stop) in enumerate(_windows(sorted({*scores, edited} - {0}))):
        if index:
            yield line(("┄" * (digits + 7), "faint"))
        for number, text in enumerate(coloured(path, source, start, stop), start + 1):
            score = scores.get(number, 0)
            level = max(0, min(4, ceil(score * 4)))
            gutter = styled(
                (f" {_SHADES[level]} ", "warn"),
                (f"{score:.2f}" if number in scores else "    ", "muted"),
                (f" {number:>{digits}}", "muted" if level else "faint"),
                (" ▶ " if number == edited else "   ", "path"),
            )
            yield code(
                text, gutter, f"heat.{level}" if level else "", anchor=number in (edited, peak)
            )


def _windows(numbers: list[int]) -> list[tuple[int, int]]:
    """Return the ranges of lines to show around these line numbers, merging close ones."""
    windows: list[tuple[int, int]] = []
    for number in numbers:
        start = max(0, number - 1 - _SUSPECT_CONTEXT_LINES)
        if windows and start <= windows[-1][1] + 1:
            start = windows.pop()[0]
        windows.append((start, number + _SUSPECT_CONTEXT_LINES))
    return windows


def _suspects_version(context: ViewContext) -> object:
    located = _located(context)
    return located and (context.state.suspects[located.id], len(context.state.sources))


SUSPECTS = View("Suspects", _suspect_lines, _suspects_version)
