"""A run's report for a terminal, as Markdown, and as one HTML file with nothing to fetch."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from importlib.resources import files
from typing import Literal, NamedTuple

from repairer.patch.render import render_text
from repairer.record.changes import ChangedExpectation
from repairer.record.events import ROOT, Result, describe_prune_rule
from repairer.record.evidence import Effect
from repairer.record.state import Node, RunState
from repairer.report.escape import code_block, code_span, for_html, prose
from repairer.report.model import (
    OFFERED_TEST,
    RunReport,
    clues,
    diagnosis,
    facts,
    likeliest_lines,
    offered_test,
    supporting_evidence,
)
from repairer.report.progress import outcome, short_warning, status_line
from repairer.stops import StopReason
from repairer.text import count, one_line, printable, shorten, some_of

Tone = Literal["plain", "heading", "good", "bad", "warning", "faint"]

_CRITIQUE_LINES = 40

MAX_CHARS = 60_000  # GitHub refuses a body of more than 65,536.

_MAX_LISTED = 8
_MAX_ROWS = 30  # Of the table of changed expectations.
_OUTPUT_CHARS = 2_500
_COMMAND_CHARS = 1_500
_EXPLANATION_CHARS = 2_000

# A search may try 100,000 template edits; a reader wants the few that led somewhere.
_CLUES_HEADING = "Clues: these edits make the tests pass, but are probably not the fix"
_MAX_NODES = 400
_MAX_OTHER_CHILDREN = 12
_NODE_CHARS = 20_000
_MAX_TESTS = 30
_CONTENT_SECURITY_POLICY = "default-src 'none'; style-src 'unsafe-inline'"


class SummaryLine(NamedTuple):
    """A line of text, with the tone that decides its colour."""

    text: str = ""
    tone: Tone = "plain"


def summary(state: RunState, result: Result | None) -> Iterator[SummaryLine]:
    """Yield the report's lines. `result` is None for a run that has not ended.

    The text comes from repositories and models, so make it printable before showing it.
    """
    shown = _node_to_show(state, result)
    if state.change:  # The user has its diff, which may be long.
        yield SummaryLine(f"Changed  {some_of(state.change.paths, _MAX_LISTED)}")
        yield SummaryLine()
    elif shown and shown.patch:
        yield from _patch(shown, state)
    if result:
        yield from _summary_tests(result)
        lines = [SummaryLine(f"  {clue}") for clue in clues(state)]
        yield from _summary_section(_CLUES_HEADING, lines, _MAX_LISTED)
    if result and result.critique and result.stop_reason.exit_status in (1, 130):
        yield from _critique(result.critique)
        yield from _likeliest_lines(state)
    if result:
        yield from _evidence(result)
    if state.sandbox and state.baseline:
        yield from _summary_facts(state, result, shown)
    if result is None:
        yield SummaryLine(status_line(state, state.seconds), "warning")
        return
    for warning in result.warnings:
        yield SummaryLine(f"Warning: {short_warning(warning)}", "warning")
    yield stop_line(result)


def stop_line(result: Result) -> SummaryLine:
    """Return the last line of a report: the stop reason, the confidence and the message."""
    confidence = f" ({result.confidence} confidence)" if result.confidence else ""
    tone: Tone = "bad" if result.stop_reason.exit_status else "good"
    return SummaryLine(f"{result.stop_reason}{confidence}: {result.message}", tone)


def _node_to_show(state: RunState, result: Result | None) -> Node | None:
    if state.started and state.started.command == "verify":
        return state.nodes.get(1)  # The patch that the user gave.
    worth_showing = result is None or state.accepted or result.partial_patch_file
    return state.best if worth_showing and state.best and state.best.patch else None


def _patch(node: Node, state: RunState) -> Iterator[SummaryLine]:
    yield SummaryLine("Verified patch" if node.accepted else "Patch, NOT verified", "heading")
    yield from (SummaryLine(f"  {step}", "faint") for step in diagnosis(node))
    if explanation := node.submission.explanation:
        yield SummaryLine(f"  {explanation}")
    yield SummaryLine()
    for text in render_text(node.patch, state.sources).replace("\r\n", "\n").split("\n")[:-1]:
        yield SummaryLine(text, diff_tone(text))
    yield SummaryLine()


def _summary_tests(result: Result) -> Iterator[SummaryLine]:
    """Yield the changed values, and the accepted edits to tests. The critique has the others."""
    edits = [SummaryLine(f"  {edit.message}") for edit in result.test_edits if edit.accepted]
    yield from _summary_section("Edits to tests", edits, _MAX_LISTED)
    values = [
        SummaryLine(f"  {r.test}: {r.old} → {_new_value(r)}") for r in result.changed_expectations
    ]
    yield from _summary_section("Changed expectations", values, _MAX_ROWS)


def _summary_section(title: str, lines: Sequence[SummaryLine], most: int) -> Iterator[SummaryLine]:
    if lines:
        yield SummaryLine(title, "heading")
        yield from lines[:most]
        if len(lines) > most:
            yield SummaryLine(f"  … and {len(lines) - most:,} more with --json", "faint")
        yield SummaryLine()


def _new_value(row: ChangedExpectation) -> str:
    return row.new or "(removed)"


def diff_tone(text: str) -> Tone:
    """Return the tone for a line of a unified diff."""
    if text.startswith(("--- ", "+++ ", "@@")):
        return "faint"
    if text.startswith("+"):
        return "good"
    if text.startswith("-"):
        return "bad"
    return "plain"


def _evidence(result: Result) -> Iterator[SummaryLine]:
    if evidence := supporting_evidence(result):
        yield SummaryLine("Evidence", "heading")
        for item in evidence:
            yield SummaryLine(f"  {'+' if item.effect is Effect.FOR else '-'} {item.text}")
        yield SummaryLine()
    if test := offered_test(result):
        yield SummaryLine(OFFERED_TEST, "heading")
        yield from (SummaryLine(f"  {line}".rstrip()) for line in test.splitlines())
        yield SummaryLine()


def _critique(text: str) -> Iterator[SummaryLine]:
    lines = text.split("\n")
    yield SummaryLine("Critique", "heading")
    yield from (SummaryLine(f"  {line}".rstrip()) for line in lines[:_CRITIQUE_LINES])
    if len(lines) > _CRITIQUE_LINES:
        yield SummaryLine(
            f"  … and {count(len(lines) - _CRITIQUE_LINES, 'more line')} with --json", "faint"
        )
    yield SummaryLine()


def _likeliest_lines(state: RunState) -> Iterator[SummaryLine]:
    if lines := likeliest_lines(state):
        yield SummaryLine("Likeliest lines", "heading")
        yield from (SummaryLine(f"  {line.path}:{line.line}  {line.code}") for line in lines)
        yield SummaryLine()


def _summary_facts(
    state: RunState, result: Result | None, node: Node | None
) -> Iterator[SummaryLine]:
    rows = list(facts(state, node).items())
    if result and result.stop_reason is not StopReason.ALREADY_PASSING:
        files = {
            "Patch": result.patch_file,
            "Partial": result.partial_patch_file,
            "Record": result.record,
            "URL": result.url,
        }
        rows += [(name, path) for name, path in files.items() if path]
    yield from (SummaryLine(f"{name:<8} {value}") for name, value in rows)
    yield SummaryLine()


def markdown(report: RunReport, censor: Callable[[str], str] = str) -> str:
    """Return the report as Markdown of at most `MAX_CHARS`.

    Every part but the diff has a bounded size, and the diff gets the rest. `censor` is not applied
    to the diff, since a reviewer must see the real patch.
    """
    above = censor("\n\n".join(_above_diff(report)))
    below = censor("\n\n".join(_below_diff(report)))
    max_bytes = MAX_CHARS - len(above) - len(below)
    return "\n\n".join([above, *_markdown_diff(report.diff, max_bytes), below]).rstrip() + "\n"


def _above_diff(report: RunReport) -> Iterator[str]:
    result = report.result
    yield f"## {report.headline}"
    if report.diff is None:
        yield f"**Why it stopped:** {code_span(result.stop_reason)}. {prose(result.message)}"
    elif result.confidence == "low":
        yield "**Low confidence.** The tests pass, but the patch may not be right:"
    if result.warnings:
        if result.confidence != "low":
            yield "**Warnings**"
        yield _capped_list([prose(warning) for warning in result.warnings])
    if report.failed:
        yield "**What failed**"
        yield _capped_list([code_span(test) for test in report.failed])
    if report.failure:
        yield _collapsed("Test output", report.failure)
    if result.test_edits:
        yield "**Edits to tests**"
        yield _capped_list([prose(edit.message) for edit in result.test_edits])
    if result.changed_expectations:
        yield "**Changed expectations**"
        yield _markdown_expectations(result.changed_expectations)
    if report.diagnosis:
        yield "**Diagnosis**"
        yield _capped_list([prose(step) for step in report.diagnosis])
    if report.explanation:
        yield "**Explanation**"
        yield prose(report.explanation, _EXPLANATION_CHARS)


def _below_diff(report: RunReport) -> Iterator[str]:
    if report.diff is None:
        yield from _search(report)
    if evidence := supporting_evidence(report.result):
        yield "**Evidence**"
        yield _capped_list([prose(item.text) for item in evidence])
    if test := offered_test(report.result):
        yield f"**{OFFERED_TEST}**"
        yield code_block(test, "python")
    if report.facts:
        yield _bullets(_markdown_facts(report))
    if report.check_command:
        yield "**Check it again**"
        if len(printable(report.check_command)) <= _COMMAND_CHARS:
            yield code_block(report.check_command, "sh")
        else:  # Half a command is worse than none.
            yield "Run `repairer verify` on the patch, with the run's own test arguments."


def _markdown_expectations(rows: Sequence[ChangedExpectation]) -> str:
    lines = ["| Test | Old value | New value |", "|---|---|---|"]
    for row in rows[:_MAX_ROWS]:
        # A bar ends a cell even inside a code span.
        cells = (code_span(text, 120) for text in (row.test, row.old, _new_value(row)))
        lines.append("| {} | {} | {} |".format(*(cell.replace("|", "\\|") for cell in cells)))
    if len(rows) > _MAX_ROWS:
        lines.append(f"| and {len(rows) - _MAX_ROWS:,} more | | |")
    return "\n".join(lines)


def _markdown_facts(report: RunReport) -> Iterator[str]:
    for name, value in report.facts.items():
        yield f"**{name}:** {code_span(value) if name == 'Ran' else prose(value, 300)}"
    if report.commit:
        yield f"**Commit:** {code_span(report.commit)}"
    if report.result.confidence:
        yield f"**Confidence:** {report.result.confidence}"


def _search(report: RunReport) -> Iterator[str]:
    """Yield what an unsuccessful search tried, and where the bug may be."""
    if report.clues:
        yield f"**{_CLUES_HEADING}**"
        yield _bullets(map(prose, report.clues))
    if report.attempts:
        tried = ", ".join(f"{number:,} from {name}" for name, number in report.tried.items())
        yield f"**What was tried:** {prose(tried or 'nothing reached the tests')}. The closest:"
        yield _capped_list(
            [prose(f"{a.summary} ({a.proposer}): {a.outcome}") for a in report.attempts]
        )
    critique = report.result.critique
    if critique and critique != report.failure:
        yield _collapsed("What was still wrong", critique)
    if report.likeliest_lines:
        yield "**Likeliest lines**"
        yield _bullets(
            f"{code_span(f'{line.path}:{line.line}')} {code_span(line.code)}"
            for line in report.likeliest_lines
        )


def _markdown_diff(diff: str | None, max_bytes: int) -> Iterator[str]:
    """Yield as much of the diff as fits, and a note if it was cut."""
    if diff is None:
        return
    lines = printable(diff).rstrip("\n").split("\n")
    kept = len(lines)
    while kept and len(code_block("\n".join(lines[:kept]), "diff").encode()) > max_bytes - 200:
        kept = kept * 9 // 10
    yield code_block("\n".join(lines[:kept]), "diff")
    if left_out := len(lines) - kept:
        yield f"The diff has {count(left_out, 'more line')}; all of it is in the run's `fix.patch`."


def _collapsed(title: str, text: str) -> str:
    block = code_block(shorten(printable(text), _OUTPUT_CHARS))
    return f"<details><summary>{title}</summary>\n\n{block}\n\n</details>"


def _capped_list(items: Sequence[str]) -> str:
    shown = list(items[:_MAX_LISTED])
    if len(items) > _MAX_LISTED:
        shown.append(f"and {len(items) - _MAX_LISTED:,} more")
    return _bullets(shown)


def _bullets(items: Iterable[str]) -> str:
    return "\n".join(f"- {item}" for item in items)


def page(report: RunReport, state: RunState) -> str:
    """Return the whole HTML document, in ASCII."""
    style = (files("repairer.report") / "page.css").read_text(encoding="utf-8")
    parts = [
        '<!doctype html><html lang="en"><head><meta charset="utf-8">',
        f'<meta http-equiv="Content-Security-Policy" content="{_CONTENT_SECURITY_POLICY}">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"{_tag('title', f'repairer: {report.headline}')}<style>{style}</style></head><body>",
        *_html_summary(report),
        *_findings(report),
        *_tree(state),
        "</body></html>",
    ]
    return "\n".join(parts).encode("ascii", errors="xmlcharrefreplace").decode()


def _html_summary(report: RunReport) -> Iterator[str]:
    result = report.result
    yield _tag("h1", report.headline)
    badges = [_tag("span", result.stop_reason, f"badge {_tone(result.stop_reason.exit_status)}")]
    if result.confidence:
        tone = "good" if result.confidence == "high" else "warning"
        badges.append(_tag("span", f"{result.confidence} confidence", f"badge {tone}"))
    about = f"run {result.run_id}" + (f" on {report.commit[:12]}" if report.commit else "")
    yield f"<p>{' '.join(badges)} {_tag('span', about, 'faint')}</p>"
    yield f"<p>{_prose(result.message)}</p>"
    yield from (
        f'<p class="warning">{_prose(short_warning(warning))}</p>' for warning in result.warnings
    )
    failed = [_tag("code", test) for test in report.failed[:_MAX_TESTS]]
    if len(report.failed) > _MAX_TESTS:
        failed.append(f"and {len(report.failed) - _MAX_TESTS:,} more")
    yield _section("What failed", failed)
    if report.failure:
        output = _tag("pre", report.failure)
        yield f"<details><summary>Test output</summary>{output}</details>"


def _findings(report: RunReport) -> Iterator[str]:
    yield _section("Edits to tests", (_prose(edit.message) for edit in report.result.test_edits))
    if expectations := report.result.changed_expectations:
        yield _html_expectations(expectations)
    yield _section("Diagnosis", map(_prose, report.diagnosis))
    if report.explanation:
        yield f"<h2>Explanation</h2><p>{_prose(report.explanation)}</p>"
    if report.diff is not None:
        yield _html_diff(report.diff)
    yield _section("Evidence", (_prose(item.text) for item in supporting_evidence(report.result)))
    if test := offered_test(report.result):
        yield _tag("h2", OFFERED_TEST) + _tag("pre", test)
    yield _section(_CLUES_HEADING, map(_prose, report.clues))
    yield _section(
        "Likeliest lines",
        (_tag("code", f"{s.path}:{s.line}  {s.code}") for s in report.likeliest_lines),
    )
    if report.facts:
        rows = (_tag("dt", name) + _tag("dd", value) for name, value in report.facts.items())
        yield f"<h2>What was run</h2><dl>{''.join(rows)}</dl>"
    if report.check_command:
        yield f"<h2>Check it again</h2>{_tag('pre', report.check_command)}"


def _html_expectations(expectations: Sequence[ChangedExpectation]) -> str:
    rows = ["".join(_tag("th", title) for title in ("Test", "Old value", "New value"))]
    for row in expectations:
        cells = (_tag("code", text) for text in (row.test, row.old, _new_value(row)))
        rows.append("".join(f"<td>{cell}</td>" for cell in cells))
    body = "".join(f"<tr>{row}</tr>" for row in rows)
    return f"<h2>Changed expectations</h2><table>{body}</table>"


def _tree(state: RunState) -> Iterator[str]:
    if len(state.nodes) < 2:
        return
    yield "<h2>The search</h2>"
    yield _tag("p", "Open a candidate to see its diff and test results.", "faint")
    yield from _children(state.nodes[ROOT], _shown_nodes(state), state)


def _shown_nodes(state: RunState) -> set[Node]:
    """Choose the nodes to list: the best, the notable ones, and a few children of each."""
    nodes = list(state.nodes.values())
    notable = [n for n in nodes if n.passing or n.improved or n.children or not n.is_rule_based]
    others = [child for node in notable for child in node.children[:_MAX_OTHER_CHILDREN]]
    best = [state.best] if state.best else []
    chosen = (best + notable + others)[:_MAX_NODES]
    return {ancestor for node in chosen for ancestor in node.lineage()}


def _children(parent: Node, shown: set[Node], state: RunState) -> Iterator[str]:
    yield '<ul class="tree">'
    children = [node for node in parent.children if node in shown]
    for node in sorted(children, key=lambda n: (not n.accepted, not n.passing, not n.improved)):
        yield f"<li>{''.join(_node(node, state))}"
        if node.children:
            yield from _children(node, shown, state)
        yield "</li>"
    if hidden := sum(node not in shown for node in parent.children):
        yield _tag("li", f"{count(hidden, 'more candidate')}, all in the record", "faint")
    yield "</ul>"


def _node(node: Node, state: RunState) -> Iterator[str]:
    proposed, validation = node.proposed, node.validation
    if node.passing:
        tone = "good"
    elif node.improved:
        tone = "warning"
    else:
        tone = "faint"
    about = [proposed.proposer, proposed.location, outcome(node, state) if node.score else ""]
    yield "<details><summary>"
    yield _tag("span", node.status, f"badge {tone}")
    yield f" #{node.id} {_prose(one_line(proposed.summary, 200))} "
    yield _tag("span", " · ".join(filter(None, about)), "faint")
    yield "</summary>"
    if node.patch:
        yield _html_diff(shorten(render_text(node.patch, state.sources), _NODE_CHARS))
    if validation:
        stages = (_tag("span", c.stage, f"badge {_tone(not c.passed)}") for c in validation.stages)
        yield f"<p>{' '.join(stages)}</p>"
    if node.pruned_by:
        yield _tag("p", f"Pruned: {describe_prune_rule(node.pruned_by)}", "faint")
    if node.critique:
        yield _tag("pre", shorten(node.critique.text, _NODE_CHARS))
    yield "</details>"


def _html_diff(text: str) -> str:
    lines = text.replace("\r\n", "\n").rstrip("\n").split("\n")
    spans = "".join(_tag("span", line + "\n", diff_tone(line)) for line in lines)
    return f'<pre class="diff">{spans}</pre>'


def _section(title: str, items: Iterable[str]) -> str:
    listed = "".join(f"<li>{item}</li>" for item in items)
    return f"<h2>{title}</h2><ul>{listed}</ul>" if listed else ""


def _prose(text: str) -> str:
    """Escape the text, and show what is between backticks as code."""
    return re.sub("`([^`]+)`", r"<code>\1</code>", for_html(text))


def _tone(failed: int) -> str:
    return "bad" if failed else "good"


def _tag(name: str, text: str, classes: str = "") -> str:
    """Return an element that holds the escaped text."""
    attribute = f' class="{classes}"' if classes else ""
    return f"<{name}{attribute}>{for_html(text)}</{name}>"
