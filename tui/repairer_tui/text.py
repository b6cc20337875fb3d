"""Themes, styled lines of text, and the wording of states, stop reasons and quantities."""

import os
from collections.abc import Iterator
from typing import NamedTuple

from rich.text import Text
from rich.theme import Theme as NamedStyles
from textual.color import Color
from textual.theme import BUILTIN_THEMES, Theme

from repairer.record.events import Phase
from repairer.record.evidence import Effect, Evidence
from repairer.record.state import Node, Status
from repairer.stops import StopReason
from repairer.text import printable

DARK = Theme(
    "repairer-dark",
    primary="#7fb0ff",
    secondary="#6fd3dd",
    accent="#c6a2ff",
    success="#86d993",
    warning="#f0c070",
    error="#ff8791",
    foreground="#d8dcea",
    background="#14161f",
    surface="#1b1e2b",
    panel="#272b3d",
)
LIGHT = Theme(
    "repairer-light",
    primary="#1b5cc4",
    secondary="#0a6e7c",
    accent="#7a3fc9",
    success="#17702f",
    warning="#8f5600",
    error="#bd2435",
    foreground="#232735",
    background="#fbfaf7",
    surface="#f1efe9",
    panel="#e2e0d9",
    dark=False,
)

Part = str | tuple[str, str] | Text


def initial_theme() -> str:
    """Return the name of the theme that suits the terminal's environment variables."""
    if "NO_COLOR" in os.environ:
        return "ansi-dark"
    if (named := os.environ.get("TEXTUAL_THEME", "")) in (*BUILTIN_THEMES, DARK.name, LIGHT.name):
        return named
    white_background = os.environ.get("COLORFGBG", "").rpartition(";")[2] in ("7", "15")
    return LIGHT.name if white_background else DARK.name


def named_styles(theme: Theme) -> NamedStyles:
    """Return the Rich styles, such as "good" and "muted", for a Textual theme."""
    styles = _terminal_styles() if theme.ansi else _blended_styles(theme)
    strong = {"heading": "info", "key": "accent", "path": "accent"}
    styles |= {name: f"bold {styles[colour]}" for name, colour in strong.items()}
    return NamedStyles(styles, inherit=False)


def _blended_styles(theme: Theme) -> dict[str, str]:
    """Return styles that blend the theme's colours with its background."""
    colours = theme.to_color_system().generate()
    background = Color.parse(colours["background"])

    def mix(name: str, share: float = 1.0) -> str:
        return background.blend(Color.parse(colours[name]), share, alpha=1).hex

    return {
        "muted": mix("foreground", 0.66),
        "faint": mix("foreground", 0.34),
        "good": mix("success"),
        "bad": mix("error"),
        "warn": mix("warning"),
        "info": mix("primary"),
        "accent": mix("accent"),
        "literal": mix("secondary"),
        "cursor": f"on {mix('primary', 0.24)}",
        "cursor.idle": f"on {mix('foreground', 0.1)}",
        "added": f"on {mix('success', 0.12)}",
        "removed": f"on {mix('error', 0.12)}",
        "added.word": f"bold on {mix('success', 0.3)}",
        "removed.word": f"bold on {mix('error', 0.3)}",
        **{f"heat.{level}": f"on {mix('warning', 0.055 * level)}" for level in range(1, 5)},
    }


def _terminal_styles() -> dict[str, str]:
    """Return styles for the terminal's own colours, or for none. Attributes replace the tints."""
    return {
        "muted": "none",
        "faint": "dim",
        "good": "green",
        "bad": "red",
        "warn": "yellow",
        "info": "blue",
        "accent": "magenta",
        "literal": "cyan",
        "cursor": "reverse",
        "cursor.idle": "underline",
        "added": "none",
        "removed": "none",
        "added.word": "bold reverse",
        "removed.word": "bold reverse",
        **{f"heat.{level}": "bold" if level == 4 else "none" for level in range(1, 5)},
    }


"""Plain text, text with the name of a style, or the result of `styled`."""


def escaped(text: str) -> str:
    """Return the text on one line, with terminal control characters spelt out."""
    return printable(text).replace("\n", "\\n").expandtabs(4)


def styled(*parts: Part) -> Text:
    """Join the parts, escaping their text. All text from a record must pass through here."""
    text = Text()
    for part in parts:
        if isinstance(part, Text):
            text.append_text(part)
        elif isinstance(part, str):
            text.append(escaped(part))
        else:
            text.append(escaped(part[0]), part[1] or None)
    return text


def spread(left: Text, right: Text, width: int) -> Text:
    """Align two texts left and right on a line of this width, truncating the left if needed."""
    line = left.copy()
    line.truncate(max(1, width - right.cell_len), overflow="ellipsis", pad=True)
    return line.append_text(right)


class Line(NamedTuple):
    """A line of a page. The body wraps beside the gutter."""

    body: Text
    gutter: Text = Text(" ")
    fill: str = ""
    wrap_mark: str = ""  # Shown in the gutter of each continuation row.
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
    """Yield a model's or a test's text with a margin, so that it cannot pass for the UI's own."""
    margin = styled((" ▏", "faint"))
    for row in text.replace("\r\n", "\n").strip("\n").split("\n"):
        yield Line(styled((row, style)), margin, wrap_mark="▏")


_MARK_BY_EFFECT = {
    Effect.FOR: ("+", "good"),
    Effect.AGAINST: ("!", "warn"),
    Effect.NOTE: ("-", "muted"),
}


def bullet(mark: str, style: str, *parts: Part) -> Line:
    return Line(styled(*parts), styled((f" {mark} ", style)))


def evidence_line(evidence: Evidence) -> Line:
    return bullet(*_MARK_BY_EFFECT[evidence.effect], evidence.text)


def field(name: str, *parts: Part) -> Line:
    return Line(styled(*parts), styled((f" {name:<11} ", "muted")))


class Appearance(NamedTuple):
    """How a node's status is shown and explained."""

    glyph: str
    style: str
    meaning: str


APPEARANCE_BY_STATUS = {
    Status.ACCEPTED: Appearance("★", "good", "verified on the whole suite in a fresh sandbox"),
    Status.PASSING: Appearance("✓", "good", "passes the tests run so far; not yet verified"),
    Status.IMPROVED: Appearance("▲", "literal", "better than its parent"),
    Status.TESTING: Appearance("◐", "warn", "its tests are running"),
    Status.WAITING: Appearance("○", "muted", "not tested yet"),
    Status.UNCHANGED: Appearance("●", "muted", "no better than its parent"),
    Status.REGRESSED: Appearance("▼", "bad", "breaks tests that passed"),
    Status.REFUSED: Appearance("⊘", "warn", "did not apply, pass the guard or compile"),
    Status.DUPLICATE: Appearance("≡", "muted", "the same code as an earlier node"),
    Status.PRUNED: Appearance("✕", "muted", "dropped from the search"),
}
FRONTIER = "◆"

ACTIVITY_BY_PHASE = {
    None: "starting",
    Phase.SNAPSHOT: "taking a snapshot",
    Phase.SANDBOX: "preparing the sandbox",
    Phase.ENVIRONMENT: "building an environment",
    Phase.BASELINE: "running the baseline",
    Phase.BISECT: "finding the breaking commit",
    Phase.EARLIER_VERSIONS: "trying earlier versions",
    Phase.UPDATE_TESTS: "updating the tests",
    Phase.SEARCH: "searching",
    Phase.MINIMISE: "minimising",
    Phase.CONFIRM: "verifying",
}

HEADLINE_BY_REASON = {
    StopReason.ACCEPTED: "Patch accepted",
    StopReason.ALREADY_PASSING: "The tests already pass",
    StopReason.DRY_RUN: "Dry run: nothing was tried",
    StopReason.REJECTED: "Patch rejected",
    StopReason.FLAKY_ONLY: "Only flaky tests fail",
    StopReason.CANDIDATE_BUDGET: "No fix: the candidate budget is spent",
    StopReason.COST_BUDGET: "No fix: the cost budget is spent",
    StopReason.TIME_BUDGET: "No fix: the time budget is spent",
    StopReason.DEPTH_LIMIT: "No fix within the depth limit",
    StopReason.NO_IMPROVEMENT: "No fix: the search stopped improving",
    StopReason.REPEATED_STATES: "No fix: the same patches were proposed repeatedly",
    StopReason.FRONTIER_EMPTY: "No fix: nothing is left to try",
    StopReason.IMPLAUSIBLE_ONLY: "No fix: only unlikely edits pass",
    StopReason.PARSER_FAILURES: "No fix: the model's replies held no patch",
    StopReason.CRITIC_STOP: "No fix: the critic ended the search",
    StopReason.TEST_OUTDATED: "No fix: the test seems to be out of date",
    StopReason.NO_TESTS: "No tests were found",
    StopReason.BAD_INPUT: "Bad input",
    StopReason.SANDBOX_UNAVAILABLE: "No sandbox is available",
    StopReason.ENVIRONMENT_BROKEN: "The test environment is broken",
    StopReason.MODEL_UNAVAILABLE: "The model is unavailable",
    StopReason.PUBLISH_FAILED: "Publishing failed",
    StopReason.INTERNAL_ERROR: "Internal error",
    StopReason.INTERRUPTED: "Interrupted",
}


def stop_appearance(reason: StopReason) -> tuple[str, str]:
    """Return a glyph and a style, which distinguish "no repair found" from an error."""
    if reason.exit_status == 0:
        return "✓", "good"
    return ("✕", "bad") if reason.exit_status in (2, 3) else ("■", "warn")


def node_name(node: Node) -> Text:
    appearance = APPEARANCE_BY_STATUS[node.status]
    return styled(
        (appearance.glyph, appearance.style), (f" #{node.id} ", "muted"), node.proposed.summary
    )


def score_text(node: Node, targets: int) -> Text:
    """Return a score such as `1/3+ -2`: targets fixed, progress in others, and tests broken."""
    if (score := node.score) is None:
        return Text()
    return styled(
        (f"{score.fixed}/{targets}", "good" if score.fixed else "muted"),
        ("+" if score.progress and score.fixed < targets else "", "literal"),
        (f" -{score.regressions}" if score.regressions else "", "bad"),
    )


def duration(seconds: float) -> str:
    """Format seconds briefly, as in `0.2s`, `1m01s` or `1h`."""
    if seconds < 10:
        return f"{seconds:.1f}s"
    minutes, rest = divmod(int(min(seconds, 1e9)), 60)
    if minutes >= 60:
        return f"{minutes // 60}h{minutes % 60:02}m".removesuffix("00m")
    return f"{minutes}m{rest:02}s".removesuffix("00s") if minutes else f"{rest}s"


def dollars(cost: float | None) -> str:
    if cost is None:
        return "$?"
    return f"${cost:.3f}" if 0 < cost < 0.1 else f"${cost:.2f}"
