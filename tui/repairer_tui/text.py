"""Styled lines of text, and the wording of states, stop reasons and quantities."""

from collections.abc import Iterator
from typing import NamedTuple

from rich.text import Text

from repairer.record.events import Phase
from repairer.record.state import Node, Status
from repairer.stops import StopReason
from repairer.text import printable

Part = str | tuple[str, str] | Text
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


def bullet(mark: str, style: str, *parts: Part) -> Line:
    return Line(styled(*parts), styled((f" {mark} ", style)))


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
