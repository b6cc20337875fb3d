"""Lines of styled text. Whatever comes from a record reaches the screen through `styled`."""

from collections.abc import Iterator
from typing import NamedTuple

from rich.text import Text

from repairer.text import printable

Part = str | tuple[str, str] | Text
"""Plain text, text with the name of a style, or the result of `styled`."""


def inert(text: str) -> str:
    """The text on one line, with nothing that a terminal would obey."""
    return printable(text).replace("\n", "\\n").expandtabs(4)


def styled(*parts: Part) -> Text:
    text = Text()
    for part in parts:
        if isinstance(part, Text):
            text.append_text(part)
        elif isinstance(part, str):
            text.append(inert(part))
        else:
            text.append(inert(part[0]), part[1] or None)
    return text


def spread(left: Text, right: Text, width: int) -> Text:
    """Both on one line of this width; the left gives way."""
    line = left.copy()
    line.truncate(max(1, width - right.cell_len), overflow="ellipsis", pad=True)
    return line.append_text(right)


class Line(NamedTuple):
    """A line of a page. The body wraps beside the gutter."""

    body: Text
    gutter: Text = Text(" ")
    fill: str = ""
    wrap_mark: str = ""  # Ends the gutter of each further row.
    anchor: bool = False  # Whether the page should open here.


BLANK = Line(Text())


def line(*parts: Part) -> Line:
    return Line(styled(*parts))


def heading(title: str, note: str = "") -> Iterator[Line]:
    yield BLANK
    yield line((title, "heading"), (f"  {note}", "muted"))


def code(text: Text, gutter: Text, fill: str = "", *, anchor: bool = False) -> Line:
    return Line(text, gutter, fill, "↪ ", anchor)


def quotation(text: str, style: str = "") -> Iterator[Line]:
    """Another's words, set off so that they cannot pass for the UI's own."""
    margin = styled((" ▏", "faint"))
    for row in text.replace("\r\n", "\n").strip("\n").split("\n"):
        yield Line(styled((row, style)), margin, wrap_mark="▏")


def bullet(mark: str, style: str, *parts: Part) -> Line:
    return Line(styled(*parts), styled((f" {mark} ", style)))


def field(name: str, *parts: Part) -> Line:
    return Line(styled(*parts), styled((f" {name:<11} ", "muted")))
