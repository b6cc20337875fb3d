"""The table of keys, from which the bindings, the footer and the help page are made."""

from collections.abc import Iterator
from typing import NamedTuple

from rich.style import Style
from rich.text import Text
from textual.binding import Binding, BindingType

from repairer_tui.canvas import Canvas
from repairer_tui.text import APPEARANCE_BY_STATUS, FRONTIER, Line, heading, line, spread, styled


class Key(NamedTuple):
    """One key of the UI."""

    shown: str  # The key, as the user sees it.
    label: str  # For the footer; empty keeps it out.
    help: str
    action: str = ""  # Empty where the focused pane handles the key.
    keys: str = ""  # Textual's names, if they differ from what is shown.
    rank: int = 0  # A narrow footer drops the highest first.


KEYS_BY_TOPIC = {
    "Moving": (
        Key("↑↓ jk", "move", "move or scroll; also PgUp, PgDn, Home, End and the mouse", rank=9),
        Key("←→", "fold", "close or open a row of the tree; a click opens a fold too", rank=8),
        Key(
            "/", "filter", "filter by state, proposer, file, #id or any words", "filter", "slash", 2
        ),
        Key("b", "best", "jump to the best node", "best", rank=2),
        Key("f", "follow", "follow the newest node", "follow", rank=1),
    ),
    "Panes": (
        Key("⏎", "enlarge", "enlarge the focused pane, or open a fold", "enlarge", "enter", 3),
        Key("esc", "back", "restore the panes, go to the tree, clear the filter", "back", "escape"),
        Key("1-6", "", "go to Diff, Validation, Why, Model, Suspects or Run"),
        Key("[ ]", "tabs", "switch tabs without leaving the tree", rank=7),
        Key("tab", "", "focus the next pane"),
        Key("d", "", "diff against the parent or the original", "diff_base"),
        Key("t", "", "switch between the light and dark themes", "app.light_or_dark"),
    ),
    "Patches": (
        Key("a", "apply", "apply the verified patch, after asking", "apply"),
        Key("s", "save", "save the selected node's patch", "save", rank=4),
    ),
    "Steering a search that was started with fix --tui": (
        Key("h", "hint", "send a hint to the selected node's next expansion", "hint"),
        Key("p", "prune", "prune the selected node and all below it", "prune"),
        Key("x", "stop", "stop the search", "stop"),
    ),
    "Replay": (
        Key("r", "replay", "replay from the beginning", "replay", rank=5),
        Key("space", "pause", "pause or play", "pause"),
        Key(".", "step", "step forward one event", "step", "full_stop"),
        Key("+ -", "speed", "faster or slower", "speed(1)", "plus,equals_sign"),
        Key("e", "end", "skip to the end", "end_replay"),
    ),
    "Other": (
        Key("o", "runs", "open another run", "app.pick_run"),
        Key("?", "help", "this page", "help", "question_mark"),
        Key("q", "quit", "quit", "app.quit"),
    ),
}
KEYS = [key for keys in KEYS_BY_TOPIC.values() for key in keys]
_AT_THE_RIGHT = ("help", "quit")

BINDINGS: list[BindingType] = [
    *[Binding(key.keys or key.shown, key.action) for key in KEYS if key.action],
    *[Binding(str(number), f"view({number})") for number in range(1, 7)],
    Binding("left_square_bracket", "next_tab(-1)"),
    Binding("right_square_bracket", "next_tab(1)"),
    Binding("minus", "speed(-1)"),
]


def help_lines() -> Iterator[Line]:
    """Yield the lines of the help page."""
    yield line(("The footer shows only the keys that apply at the moment.", "muted"))
    for topic, keys in KEYS_BY_TOPIC.items():
        yield from heading(topic)
        yield from (Line(styled(key.help), styled((f" {key.shown:<7}", "key"))) for key in keys)
    yield from heading("The tree")
    for status, appearance in APPEARANCE_BY_STATUS.items():
        yield Line(
            styled(appearance.meaning),
            styled((f" {appearance.glyph} {status:<11}", appearance.style)),
        )
    for mark, style, meaning in (
        (f"{FRONTIER} frontier", "info", "the search may expand it"),
        ("━ path", "path", "leads to the best node"),
        ("▸ fold", "info", "template candidates at one location, counted by state"),
        ("1/3+ -2", "good", "fixes 1 of 3 failing tests, gets further in others, breaks 2"),
    ):
        yield Line(styled(meaning), styled((f" {mark:<13}", style)))


class KeyBar(Canvas):
    """A footer that drops the least needed keys when it is narrow, and never help or quit."""

    def __init__(self) -> None:
        super().__init__()
        self._keys: list[Key] = []

    def show(self, keys: list[Key]) -> None:
        if keys != self._keys:
            self._keys = keys
            self.repaint()

    def row_at(self, index: int, width: int) -> tuple[Text, str]:
        keys = [key for key in self._keys if key.label not in _AT_THE_RIGHT]
        last = _entries([key for key in self._keys if key not in keys])
        while keys and _entries(keys).cell_len + last.cell_len > width:
            keys.remove(max(keys, key=lambda key: key.rank))
        return spread(_entries(keys), last, width), ""


def _entries(keys: list[Key]) -> Text:
    """Return the keys as footer text, in which each can be clicked."""
    text = Text()
    for key in keys:
        entry = styled((f" {key.shown}", "key"), f" {key.label} ")
        if key.action:
            action = key.action if "." in key.action else f"screen.{key.action}"
            entry.stylize(Style(meta={"@click": action}))
        text.append_text(entry)
    return text
