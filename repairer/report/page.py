"""A run's report and search tree as one HTML file, with no script and nothing to fetch."""

import re
from collections.abc import Iterable, Iterator
from importlib.resources import files

from repairer.patch.render import render_text
from repairer.record.events import ROOT, describe_prune_rule
from repairer.record.state import Node, RunState
from repairer.report.escape import for_html
from repairer.report.model import RunReport
from repairer.report.progress import outcome, short_warning
from repairer.report.summary import diff_tone
from repairer.text import count, one_line, shorten

# A search may try 100,000 template edits; a reader wants the few that led somewhere.
_MAX_NODES = 400
_MAX_OTHER_CHILDREN = 12
_NODE_CHARS = 20_000
_MAX_TESTS = 30
_CONTENT_SECURITY_POLICY = "default-src 'none'; style-src 'unsafe-inline'"


def page(report: RunReport, state: RunState) -> str:
    """Return the whole HTML document, in ASCII."""
    style = (files("repairer.report") / "page.css").read_text(encoding="utf-8")
    parts = [
        '<!doctype html><html lang="en"><head><meta charset="utf-8">',
        f'<meta http-equiv="Content-Security-Policy" content="{_CONTENT_SECURITY_POLICY}">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"{_tag('title', f'repairer: {report.headline}')}<style>{style}</style></head><body>",
        *_summary(report),
        *_findings(report),
        *_tree(state),
        "</body></html>",
    ]
    return "\n".join(parts).encode("ascii", errors="xmlcharrefreplace").decode()


def _summary(report: RunReport) -> Iterator[str]:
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
    yield _section("Diagnosis", map(_prose, report.diagnosis))
    if report.diff is not None:
        yield _diff(report.diff)
    yield _section(
        "Likeliest lines",
        (_tag("code", f"{s.path}:{s.line}  {s.code}") for s in report.likeliest_lines),
    )
    if report.facts:
        rows = (_tag("dt", name) + _tag("dd", value) for name, value in report.facts.items())
        yield f"<h2>What was run</h2><dl>{''.join(rows)}</dl>"
    if report.check_command:
        yield f"<h2>Check it again</h2>{_tag('pre', report.check_command)}"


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
        yield _diff(shorten(render_text(node.patch, state.sources), _NODE_CHARS))
    if validation:
        stages = (_tag("span", c.stage, f"badge {_tone(not c.passed)}") for c in validation.stages)
        yield f"<p>{' '.join(stages)}</p>"
    if node.pruned_by:
        yield _tag("p", f"Pruned: {describe_prune_rule(node.pruned_by)}", "faint")
    if node.critique:
        yield _tag("pre", shorten(node.critique.text, _NODE_CHARS))
    yield "</details>"


def _diff(text: str) -> str:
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
