"""The text of the tree's rows."""

from rich.text import Text

from repairer.record.nodes import Node, Status
from repairer.text import count, one_line
from repairer_tui.lines import spread, styled
from repairer_tui.outline import Fold, Outline
from repairer_tui.words import FRONTIER, LOOK_BY_STATUS, score_text

_ROOM_FOR_STATUS = 100  # From this width, a row names its state as well as showing its glyph.
_HEAVY = {"├─": "┝━", "└─": "┕━"}


def row_text(outline: Outline, index: int, width: int) -> Text:
    row, guide = outline.rows[index], outline.guides[index]
    most = width // 6 * 2  # A deep row gives up its indentation before its summary.
    if len(guide) > most:
        guide = f"… {guide[2 - most :]}"
    if isinstance(row, Fold):
        return _fold_text(outline, row, guide, width)
    return _node_text(outline, row, guide, width)


def _node_text(outline: Outline, node: Node, guide: str, width: int) -> Text:
    state, status = outline.state, node.status
    look = LOOK_BY_STATUS[status]
    on_path = node in outline.best_path
    on_frontier = node.id in state.live and not node.passing
    joint = guide[-2:]
    closed = outline.can_open(node) and not outline.is_open(node)
    left = styled(
        (FRONTIER if on_frontier else " ", "info"),
        (f" {guide[:-2]}", "faint"),
        (_HEAVY.get(joint, ""), "path") if on_path else (joint, "faint"),
        (look.glyph, look.style),
        (f" #{node.id} ", "path" if on_path else "muted"),
        (f"▸{len(node.children):,} " if closed else "", "info"),
        (
            one_line(node.proposed.summary, 300),
            "bold" if on_path else "" if node.id in state.live else "muted",
        ),
    )
    score = score_text(node, len(state.targets))
    score.align("right", max(score.cell_len + 1, 7))
    right = styled(
        (" best" if node is state.best and node.parent else "", "path"),
        (f" {status:>9} " if width >= _ROOM_FOR_STATUS else "", look.style),
        (f" {one_line(node.proposed.proposer, 12):<9}", "muted"),
        score,
        " ",
    )
    place = styled((f"  {node.proposed.location.rpartition('/')[2]}", "muted"))
    fits = left.cell_len + place.cell_len + right.cell_len <= width
    if fits and not isinstance(outline.holder(node), Fold):
        left += place
    return spread(left, right, width)


def _fold_text(outline: Outline, fold: Fold, guide: str, width: int) -> Text:
    counts = fold.counts()
    right = styled(
        *[
            (f" {look.glyph} {counts[status]:,} ", look.style)
            for status, look in LOOK_BY_STATUS.items()
            if counts[status]
        ]
    )
    size = f"  {count(len(fold.members), 'candidate')}"
    room = max(12, width - len(guide) - len(size) - right.cell_len - 4)
    # The end of a location tells most: the file's name and the line.
    location = fold.location if len(fold.location) <= room else f"…{fold.location[1 - room :]}"
    left = styled(
        (f"  {guide}", "faint"),
        ("▾ " if outline.is_open(fold) else "▸ ", "info"),
        (location, "warn" if counts[Status.TESTING] else "muted"),
        (size, "muted"),
    )
    return spread(left, right, width)
