"""The content of a run's report, whatever its format."""

import shlex

from msgspec import Struct
from msgspec.structs import replace

from repairer.patch.patch import touches
from repairer.patch.render import render_text
from repairer.record.events import FINAL_STAGES, ROOT, Result
from repairer.record.evidence import Effect, Evidence, with_effect
from repairer.record.state import Node, RunState
from repairer.record.summaries import all_edits_of, edit_of
from repairer.report.progress import breaking_change, cost, outcome
from repairer.stops import StopReason
from repairer.text import count, one_line

OFFERED_TEST = "Your answer as a test"

_LIKELIEST_LINES = 5
_CLOSEST_ATTEMPTS = 5
_CLUES = 5
_SUMMARY_CHARS = 200
# The settings that affect verification and mean the same on the reader's machine.
_VERIFICATION_SETTINGS = ("target", "allow_edit", "test_cmd", "junit_xml", "build_cmd", "check")
_SWITCHES = ("require_all", "update_tests")


class LikelyLine(Struct, frozen=True):
    """A line that is suspected of holding the bug."""

    path: str
    line: int
    code: str


class CandidateSummary(Struct, frozen=True):
    """A tested candidate, in words."""

    proposer: str
    summary: str
    outcome: str


class RunReport(Struct, frozen=True, kw_only=True):
    """The content of a report.

    `show --format json` prints these keys beside the result's, so none may be renamed.
    """

    result: Result
    headline: str
    commit: str | None
    failed: tuple[str, ...]
    failure: str | None  # The failing tests' output before any patch.
    diagnosis: tuple[str, ...]
    explanation: str | None = None  # By the model or agent that wrote the patch.
    diff: str | None  # None unless the patch is verified.
    facts: dict[str, str]
    tried: dict[str, int]  # Candidates, by proposer.
    attempts: tuple[CandidateSummary, ...]
    clues: tuple[str, ...] = ()
    likeliest_lines: tuple[LikelyLine, ...]
    check_command: str | None


def build_report(state: RunState, result: Result) -> RunReport:
    """Collect what the Markdown, HTML and JSON reports show."""
    node = verified_node(state, result)
    if node and state.accepted and not result.confidence:  # Lost if publishing failed.
        result = replace(result, confidence=state.accepted.confidence)
    first = state.baseline.critique if state.baseline else None
    commit = state.snapshot.commit if state.snapshot else None
    return RunReport(
        result=result,
        headline=_headline(state, result, node),
        commit=commit,
        failed=state.targets,
        failure=first.text if first else None,
        diagnosis=tuple(diagnosis(node)) if node else (),
        explanation=(node.submission.explanation or None) if node else None,
        diff=render_text(node.patch, state.sources) if node else None,
        facts=facts(state, node),
        tried=_count_by_proposer(state),
        attempts=() if node or state.change else _closest_candidates(state),
        clues=clues(state),
        likeliest_lines=() if node else likeliest_lines(state),
        check_command=_check_command(state) if node else None,
    )


def verified_node(state: RunState, result: Result) -> Node | None:
    """Return the node of the run's verified patch, if it has one."""
    kept = result.stop_reason in (StopReason.ACCEPTED, StopReason.PUBLISH_FAILED)
    return state.nodes[state.accepted.node] if state.accepted and kept else None


def diagnosis(node: Node) -> list[str]:
    """Describe the edits that make up the node's patch, and name only places that are in it.

    Each template edit is listed. Of a model's summaries only the last is, since it replaces the
    earlier ones.
    """
    steps = [s for s in node.lineage()[1:] if not s.is_form_of_parent]
    last_authored = next((step for step in reversed(steps) if not step.is_rule_based), None)
    current = set(node.steps())
    lines = []
    for step in steps:
        own = step.own_hunks
        kept = [each for each in node.patch.hunks if touches(each, own)]
        is_shown = step is last_authored or (step.is_rule_based and step in current and kept)
        if not is_shown or step.proposed.proposer == "user":
            continue
        place, source = step.proposed.location, step.proposed.proposer
        if not all(touches(each, kept) for each in own):
            place = next((each.location for each in kept), "")
            source += ", in part"
        summary = one_line(step.proposed.summary, _SUMMARY_CHARS)
        if place and step.is_rule_based:
            summary += f" at {place}"
        elif place:  # A diagnosis is a sentence of its own.
            source = f"at {place}; {source}"
        lines.append(f"{summary} ({source})")
    return lines


def supporting_evidence(result: Result) -> list[Evidence]:
    """Return the evidence for the patch, and then the notes. The rest is among the warnings."""
    return [*with_effect(result.evidence, Effect.FOR), *with_effect(result.evidence, Effect.NOTE)]


def offered_test(result: Result) -> str | None:
    """Return the test that asserts the user's answer, if there is one."""
    return result.question.answer.test if result.question and result.question.answer else None


def clues(state: RunState) -> tuple[str, ...]:
    """Describe the withheld edits that make the tests pass, unless a patch was accepted."""
    shown = [] if state.accepted else state.clues[:_CLUES]
    return tuple(
        f"{all_edits_of(node)} ({state.probability_by_clue[node]:.0%} likely to be right)"
        for node in shown
    )


def likeliest_lines(state: RunState) -> tuple[LikelyLine, ...]:
    """Return the most suspicious lines of the unpatched code."""

    def code(path: str, line: int) -> str:
        lines = state.sources.get(path, b"").split(b"\n")
        return one_line(b"".join(lines[line - 1 : line]).decode())

    suspects = state.suspects.get(ROOT, ())[:_LIKELIEST_LINES]
    return tuple(LikelyLine(s.path, s.line, code(s.path, s.line)) for s in suspects)


def facts(state: RunState, node: Node | None) -> dict[str, str]:
    """Return the rows of the report's table, by label. Rows with nothing to say are left out."""
    sandbox, baseline = state.sandbox, state.baseline
    if not (sandbox and baseline):
        return {}
    failed = len({*baseline.targets, *baseline.flaky, *baseline.ignored, *state.set_aside})
    versions = f"Python {sandbox.python}"
    if sandbox.pytest:
        versions += f", pytest {sandbox.pytest}"
    stages = node.validation.stages if node and node.validation else ()
    searched = state.started and state.started.command == "fix" and state.candidates
    search = f"{count(state.candidates, 'candidate')}, {state.seconds:.1f} s in all"
    chance = state.accepted.probability if node and state.accepted else None
    rows = {
        "Before": f"{baseline.passed:,} passed, {failed:,} failed, {baseline.skipped:,} skipped",
        "Cause": breaking_change(state.breakage) if state.breakage else "",
        "After": "; ".join(s.detail for s in stages if s.stage in FINAL_STAGES and s.detail),
        "Chance": f"{chance:.0%} that the patch is right" if chance is not None else "",
        "Ran": _test_command(state),
        "Sandbox": f"{sandbox.sandbox}, with {sandbox.environment} ({versions})",
        "Search": search if searched else "",
        "Cost": cost(state),
    }
    return {name: value for name, value in rows.items() if value}


def verify_command(state: RunState, patch: str, directory: str = "") -> str:
    """Return the shell command that verifies the patch again with the run's settings."""
    words = ["repairer", "verify", patch]
    if directory:
        words.append(directory)
    for name in _VERIFICATION_SETTINGS:
        words += [f"--{name.replace('_', '-')}={value}" for value in _setting_values(state, name)]
    words += [f"--{name.replace('_', '-')}" for name in _SWITCHES if state.settings.get(name)]
    if test_args := _setting_values(state, "test_args"):
        words += ["--", *test_args]
    return shlex.join(words)


def _check_command(state: RunState) -> str | None:
    change = state.change
    if change is None:
        return verify_command(state, "fix.patch")
    if change.base is None:
        return None  # It was compared with files that no commit has.
    subject = f"{change.base}..{change.head}" if change.head else f"--since={change.base}"
    return verify_command(state, subject)


def _test_command(state: RunState) -> str:
    recorded = state.sandbox.test_command if state.sandbox else ""
    pytest = recorded or shlex.join(["pytest", *_setting_values(state, "test_args")])
    return "; ".join(
        [*(_setting_values(state, "test_cmd") or [pytest]), *_setting_values(state, "check")]
    )


def _setting_values(state: RunState, setting: str) -> list[str]:
    """Return a recorded setting as a list of strings, which is empty if it is unset."""
    value = state.settings.get(setting) or ()
    return [str(each) for each in (value if isinstance(value, list | tuple) else [value])]


def _headline(state: RunState, result: Result, node: Node | None) -> str:
    if state.change:
        return "The change is verified" if node else "The change is not verified"
    if node is None:
        passing = result.stop_reason is StopReason.ALREADY_PASSING
        return "Nothing to repair" if passing else "No verified patch"
    failing = count(len(state.targets), "failing test")
    return f"A verified patch for {failing}" if state.targets else "A verified patch"


def _count_by_proposer(state: RunState) -> dict[str, int]:
    tried: dict[str, int] = {}
    for node in state.nodes.values():
        if node.parent and node.score:
            tried[node.proposed.proposer] = tried.get(node.proposed.proposer, 0) + 1
    return tried


def _closest_candidates(state: RunState) -> tuple[CandidateSummary, ...]:
    def closeness(node: Node) -> tuple[object, ...]:
        return (node.improved, not node.is_rule_based, node.score.key if node.score else ())

    others = (node for node in state.nodes.values() if node not in state.probability_by_clue)
    tested = [node for node in others if node.parent and node.validation]
    return tuple(
        CandidateSummary(node.proposed.proposer, edit_of(node), outcome(node, state))
        for node in sorted(tested, key=closeness, reverse=True)[:_CLOSEST_ATTEMPTS]
    )
