"""The report as Markdown, JSON and HTML."""

import json
import re
from html.parser import HTMLParser

import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from repairer.cli.main import cli
from repairer.record import events
from repairer.record.state import RunState
from repairer.report.escape import code_block, code_span, for_log, json_for_log, prose
from repairer.report.progress import event_line
from repairer.stops import StopReason
from tests.tui.records import FIRST_EDIT, Run, repaired, searching, validation

PIECES = [
    *("@octocat", "#12", "GH-12", "www.example.com", "https://example.com", ":smile:", "$x$"),
    *("<script>alert(1)</script>", "</details>", "<!--", "![x](y)", "&#64;all", "**", "_", "\\"),
    *("`", "```", "````", "~~~", "\n", "\r", " ", "word", "\n::error::x", "##[error]", "\x1b[2J"),
]
ACTIVE = "\n".join(PIECES)
PARSER = MarkdownIt("gfm-like")


def show(record, form):
    done = CliRunner().invoke(cli, ["show", str(record), "--format", form], catch_exceptions=False)
    assert not re.search(r"(?m)^\s*::|##\[|\x1b", done.stdout)
    return done.stdout


def active_parts(markdown):
    """The kinds of element, and the text in which GitHub would look for mentions."""
    blocks = PARSER.parse(markdown)
    tokens = [*blocks, *(child for block in blocks for child in block.children or ())]
    text = " ".join(token.content for token in tokens if token.type in ("text", "html_block"))
    return {token.type for token in tokens}, text


@settings(max_examples=100, deadline=None)
@given(st.lists(st.sampled_from(PIECES), max_size=8).map("".join))
def test_any_text_stays_text(text):
    kinds, live = active_parts(f"A {prose(text)} {code_span(text)}\n\n{code_block(text)}\n\nEnd")
    assert kinds <= {"paragraph_open", "paragraph_close", "inline", "text", "code_inline", "fence"}
    assert not re.search(r"[@#<>]|GH-\d|www\.|:\w+:", live) and live.endswith("End")
    assert not re.search(r"(?m)^\s*::.*::|##\[", for_log(text))
    assert json.loads(json_for_log(json.dumps(text))) == text


def test_ordinary_words_are_left_alone():
    text = "The loop's bound (10%) is off-by-one, so `total` costs $0.21; see `a b`."
    assert prose(text) == text
    assert for_log("tests/a.py::TestB::test_c") == "tests/a.py::TestB::test_c"


def test_each_format_has_the_failure_the_patch_and_how_it_was_verified(tmp_path):
    record = repaired(tmp_path / "run", confidence="low", warnings=("Another patch passes too.",))
    expected = ["assert 13 == 30", "ship free at exactly", "= FREE", "31 passed", "docker", "$0.21"]
    expected += ["Another patch passes too.", "repairer verify fix.patch", "test_free_shipping"]
    for form in ("markdown", "json", "html"):
        shown = show(record, form)
        assert [words for words in expected if words not in shown] == []
    assert json.loads(show(record, "json"))["stop_reason"] == "accepted"
    assert "invalid syntax" in show(record, "html")  # A refused node of the tree.


def test_a_long_list_in_a_warning_is_shortened_except_in_json(tmp_path):
    tests = ", ".join(f"tests/test_db.py::test_query[{number}]" for number in range(400))
    warning = f"400 tests set aside as flaky: {tests}; for each, name it with --target."
    record = repaired(tmp_path / "run", warnings=(warning,))
    progress = event_line(events.Noted(warning, warning=True), RunState())
    for shown in (progress, show(record, "text"), show(record, "html"), show(record, "markdown")):
        assert "400 tests set aside" in shown and "name it with" in shown
        assert 0 < shown.count("test_query") < 20
    assert json.loads(show(record, "json"))["warnings"] == [warning]


def test_the_baseline_line_counts_the_tests_that_were_set_aside():
    state = RunState()
    state.apply(events.TestsSetAside((events.SetAside("a", events.SetAsideReason.FLAKY, ""),)))
    baseline = events.BaselineMeasured((), passed=0, skipped=0, seconds=1.0, flaky=("a", "b"))
    assert event_line(baseline, state) == "0 passed and 0 failed (plus 2 set aside)."


def test_without_a_patch_it_says_what_was_tried_and_shows_no_diff(tmp_path):
    record = searching(tmp_path / "run").stop(StopReason.TIME_BUDGET, "Time ran out.")
    shown = show(record, "markdown")
    for words in (
        "Time ran out.",
        "10 from templates",
        "fixes 1 of 2",
        "Likeliest lines",
        ".py:10",
    ):
        assert words in shown
    assert "```diff" not in shown and json.loads(show(record, "json"))["diff"] is None


@pytest.mark.parametrize("size", [1, 600])
def test_a_run_full_of_markup_stays_text_and_fits_a_pull_request(tmp_path, size):
    text = ACTIVE * size
    run = Run(tmp_path / "run").start().baseline(tuple(f"{n}{text[:900]}" for n in range(30)))
    node = run.propose(0, (FIRST_EDIT[0], text), summary=text)
    run.validate(node, validation(critique=text))
    record = run.accept(node, "low", tuple(f"{n}{text[:900]}" for n in range(30)))

    shown = show(record, "markdown")
    kinds, live = active_parts(shown)
    assert len(shown) < 65_536 and ("more lines" in shown) == (size > 1)
    assert kinds.isdisjoint({"html_inline", "link_open", "image"})
    assert "@" not in live and "<script" not in live and "Check it again" in live

    tags = set()
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.update([tag, *dict(attributes)])
    parser.feed(show(record, "html"))
    assert "pre" in tags and tags.isdisjoint({"script", "img", "a", "link", "src", "href"})
