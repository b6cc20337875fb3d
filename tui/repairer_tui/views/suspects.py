"""The suspected lines, shaded by their scores."""

from collections.abc import Iterator
from math import ceil

from repairer.patch.patch import PatchedFiles
from repairer.record.state import Node
from repairer_tui.text import BLANK, Line, code, line, styled
from repairer_tui.views import View, ViewContext
from repairer_tui.views.syntax import coloured

_CONTEXT_LINES = 2
_SHADES = " ░▒▓█"  # So that suspicion shows without colour too.


def _located(context: ViewContext) -> Node | None:
    """Return the node whose suspects led to the selected one: the nearest that has any."""
    node = context.node.parent or context.node
    return next((n for n in reversed(node.lineage()) if n.id in context.state.suspects), None)


def _lines(context: ViewContext) -> Iterator[Line]:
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
        yield from _file(path, files.get(path, b""), scores, focus, peak)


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


def _file(
    path: str, source: bytes, scores: dict[int, float], edited: int, peak: int
) -> Iterator[Line]:
    """Yield a file's suspects. The page opens at the line `edited` or `peak`; 0 means none."""
    digits = len(str(max(*scores, edited) + _CONTEXT_LINES))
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
        start = max(0, number - 1 - _CONTEXT_LINES)
        if windows and start <= windows[-1][1] + 1:
            start = windows.pop()[0]
        windows.append((start, number + _CONTEXT_LINES))
    return windows


def _version(context: ViewContext) -> object:
    located = _located(context)
    return located and (context.state.suspects[located.id], len(context.state.sources))


SUSPECTS = View("Suspects", _lines, _version)
