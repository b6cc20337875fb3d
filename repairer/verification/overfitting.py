"""Looks for signs that a plausible patch only fits the tests.

Differential testing compares the changed functions before and after the patch: on the calls that
passing tests make, and on probes, which are those calls with one argument varied. Two more signs
are lines that the tests no longer reach, and names that the patch leaves unused.
"""

import ast
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum

from repairer.patch.patch import FileChange, Files, Patch, split_lines
from repairer.python.source import FunctionNode, Source, changed_functions, load_source
from repairer.verification.baseline import as_lines, changed_bodies
from repairer.verification.execution import Outcomes, PatchTester, TestMode
from repairer_sandboxes.cancel import Cancel
from repairer_sandboxes.messages import Behaviour, TestId, TestReport
from repairer_sandboxes.protocol import SandboxDied

_SAMPLE_SECONDS = 1.0  # Of passing tests, for each patch. The quickest are taken.
_SAMPLE_TESTS = 150
_ERROR_PATH = re.compile(rb"\s*(raise|except|return|break|continue)\b")
_NOT_RAISED = re.compile("DID NOT RAISE|not raised")
# A patch that raises one of these, where there was a result, has introduced a bug.
_PROGRAMMING_ERRORS = (
    "AttributeError",
    "IndexError",
    "KeyError",
    "NameError",
    "RecursionError",
    "TypeError",
    "UnboundLocalError",
    "ZeroDivisionError",
)


class _ProbeEnd(StrEnum):
    """How a probe ended. The value is the first word of the sandbox's description of it."""

    RETURNED = "gives"
    RAISED = "raises"
    HUNG = "never"


@dataclass(frozen=True)
class _ProbeOutcome:
    end: _ProbeEnd | None  # None if the description is malformed: the sandbox is not trusted.
    value: str  # The result's repr, or the exception's class.

    @classmethod
    def parse(cls, description: str) -> "_ProbeOutcome":
        word, _, value = description.partition(" ")
        return cls(next((end for end in _ProbeEnd if end == word), None), value)


@dataclass(frozen=True)
class Difference:
    """A call with two outcomes, each described for a reader."""

    call: str
    first: str
    second: str


@dataclass(frozen=True)
class OverfittingReport:
    """The signs of overfitting in one patch."""

    dead_lines: tuple[str, ...] = ()  # `path:line`: the tests ran it before, and no longer do.
    unused_names: tuple[str, ...] = ()
    changed_probe_share: float = 0.0  # The share of probes whose outcome the patch changes.
    changed_results: tuple[Difference, ...] = ()  # Of calls that passing tests make.
    new_exceptions: tuple[Difference, ...] = ()  # And new hangs, of probes.
    behaviour: Behaviour = Behaviour()  # noqa: RUF009 - frozen


def check_overfitting(
    tester: PatchTester, patches: Sequence[Patch], cancel: Cancel
) -> list[OverfittingReport]:
    """Return a report for each patch. All run the same tests, so that they can be compared."""
    empty = [OverfittingReport() for _ in patches]
    watched = sorted({name for patch in patches for name in _function_names(patch, tester.files)})
    if not watched:
        return empty
    baseline = tester.baseline
    passing = _sample_passing_tests(tester, patches)
    # Targets first, so that the probes start from the inputs that show the bug.
    tests = [*tester.with_prerequisites(baseline.targets[:_SAMPLE_TESTS]), *passing]
    fatal = {test for test in baseline.targets if baseline.reports[test].outcome != "failed"}

    def observe(patch: Patch) -> Outcomes | None:
        selection = tests if patch else [test for test in tests if test not in fatal]
        try:
            return tester.run(
                selection,
                patch,
                patch.contents(tester.files),
                TestMode.RETEST_LONG,
                cancel,
                coverage="full",
                probe=tuple(watched),
            )
        except SandboxDied:
            return None

    # Twice, since a result that holds the time or a random number proves nothing.
    original, again = observe(Patch()), observe(Patch())
    if original is None or again is None:
        return empty
    reference = _Reference(
        original,
        _common_behaviour(original.last.behaviour, again.last.behaviour),
        set(filter(original.passed, passing)),
    )
    reports = []
    for patch in patches:
        patched = observe(patch)
        reports.append(
            _report(patch, tester, reference, patched) if patched else OverfittingReport()
        )
    return reports


def disagreement(one: Behaviour, other: Behaviour) -> Difference | None:
    """Return the simplest probe on which two patches differ, preferably with two results."""

    def complexity(difference: Difference) -> tuple[bool, bool, int]:
        has_opaque_argument = "<" in difference.call
        ends = {_ProbeOutcome.parse(each).end for each in (difference.first, difference.second)}
        return has_opaque_argument, ends != {_ProbeEnd.RETURNED}, len(difference.call)

    return min(_differences(one.probes, other.probes), key=complexity, default=None)


@dataclass(frozen=True)
class _Reference:
    """What the unpatched code did."""

    outcomes: Outcomes
    behaviour: Behaviour  # Only what two runs agree on.
    passing: set[TestId]  # Not every sampled test: a failing target may upset a later one.


def _report(
    patch: Patch, tester: PatchTester, reference: _Reference, patched: Outcomes
) -> OverfittingReport:
    before, after = reference.behaviour, patched.last.behaviour
    changed_probes = list(_differences(before.probes, after.probes))
    expected = _expected_exceptions(tester)
    dead_lines = []
    if patched.last.exit_info.finished:
        for change in patch.changes:
            lines = _dead_lines(change, tester, reference.outcomes, patched)
            dead_lines += [f"{change.path}:{line}" for line in lines]
    return OverfittingReport(
        dead_lines=tuple(dead_lines),
        unused_names=tuple(newly_unused_names(patch, tester.files)),
        changed_probe_share=len(changed_probes)
        / max(len(before.probes.keys() & after.probes.keys()), 1),
        changed_results=tuple(_changed_results(reference, after)),
        new_exceptions=tuple(d for d in changed_probes if _is_new_bug(d, expected)),
        behaviour=after,
    )


def _changed_results(reference: _Reference, patched: Behaviour) -> Iterator[Difference]:
    for difference in _differences(reference.behaviour.calls, patched.calls):
        lines = difference.call.split("\n")  # The test, the call and its number.
        if len(lines) >= 3 and lines[0] in reference.passing:
            yield Difference(lines[1], difference.first, difference.second)


def _expected_exceptions(tester: PatchTester) -> str:
    """Return the messages of the targets that fail because an exception was not raised."""
    failures = (tester.baseline.reports[test].failure for test in tester.baseline.targets)
    return " ".join(f.message for f in failures if f and _NOT_RAISED.search(f.message))


def _is_new_bug(difference: Difference, expected_exceptions: str) -> bool:
    before, after = _ProbeOutcome.parse(difference.first), _ProbeOutcome.parse(difference.second)
    if before.end is not _ProbeEnd.RETURNED:
        return False
    if after.end is _ProbeEnd.RAISED:
        return after.value in _PROGRAMMING_ERRORS and after.value not in expected_exceptions
    return after.end is _ProbeEnd.HUNG


def _differences(one: Mapping[str, str], other: Mapping[str, str]) -> Iterator[Difference]:
    for call, outcome in one.items():
        if call in other and other[call] != outcome:
            yield Difference(call, outcome, other[call])


def _common_behaviour(one: Behaviour, other: Behaviour) -> Behaviour:
    return Behaviour(
        dict(one.calls.items() & other.calls.items()),
        dict(one.probes.items() & other.probes.items()),
    )


def _function_names(patch: Patch, files: Files) -> Iterator[tuple[str, str]]:
    """Yield the path and name of each function that the patch edits, and of those inside it."""
    for change in _python_edits(patch):
        changed = changed_functions(load_source(files[change.path]), change)
        for function in changed.hunks_by_function:
            for node in ast.walk(function.node):
                if isinstance(node, FunctionNode):
                    yield change.path, node.name


def _python_edits(patch: Patch) -> list[FileChange]:
    return [c for c in patch.changes if c.kind == "edit" and c.path.endswith(".py")]


def _sample_passing_tests(tester: PatchTester, patches: Sequence[Patch]) -> list[TestId]:
    """Return the quickest passing tests that run the changed functions, in suite order."""
    baseline, index = tester.baseline, tester.baseline.test_index
    covering: set[TestId] = set()
    for patch in patches:
        covering |= baseline.spectrum.covering(changed_bodies(patch, tester.files) or {})
    sample = []
    seconds = 0.0
    for test in sorted(index.in_order(covering), key=baseline.usual_seconds)[:_SAMPLE_TESTS]:
        seconds += baseline.usual_seconds(test)
        if seconds > _SAMPLE_SECONDS:
            break
        sample.append(test)
    return index.in_order(sample)


def _dead_lines(
    change: FileChange, tester: PatchTester, original: Outcomes, patched: Outcomes
) -> list[int]:
    """Return the unedited lines of the changed functions that the tests no longer reach."""
    baseline, path = tester.baseline, change.path
    bodies = (changed_bodies(Patch((change,)), tester.files) or {}).get(path, 0)
    # The baseline's reports too, because a target that hung was not run again.
    reports = [*original.by_id.values(), *(baseline.reports[test] for test in baseline.targets)]
    before = {line for line in _covered_lines(reports, path) if bodies >> line & 1}
    edited = {line for hunk in change.hunks for line in range(hunk.start + 1, hunk.stop + 1)}
    after = set(map(change.original_line, _covered_lines(patched.by_id.values(), path)))
    lines = split_lines(tester.files.get(path, b""))
    dead = [n for n in sorted(before - after - edited) if lines[n - 1].strip(b" \t\r\n)]},")]
    # A bug's own symptom, such as a raise or its handler, is rightly no longer reached.
    if any(_ERROR_PATH.match(lines[n - 1]) for n in dead):
        return [n for n in dead if baseline.spectrum.count(path, n)]
    return dead


def _covered_lines(reports: Iterable[TestReport], path: str) -> set[int]:
    masks = {report.lines[path] for report in reports if path in report.lines}
    return {line for mask in masks for line in as_lines({path: mask})[path]}


def newly_unused_names(patch: Patch, files: Files) -> Iterator[str]:
    """Yield the names that the patch stops using but leaves defined. They were meant for a use."""
    for change in _python_edits(patch):
        before = load_source(files[change.path])
        after = Source(change.apply(before.data))
        no_longer_used = _used_names(before) - _used_names(after)
        defined = {name for name, _ in _definitions(after)}
        yield from (name for _, name in sorted(no_longer_used & defined))


def _used_names(source: Source) -> set[tuple[str, str]]:
    """Overloads and a property's setter share a name, which is used if any of them uses it."""
    return {name for name, is_used in _definitions(source) if is_used}


def _definitions(source: Source) -> Iterator[tuple[tuple[str, str], bool]]:
    """Yield each private function and each local as (scope, name), with whether it is read."""
    read_in_file = _names_read(source.tree) if source.tree else set()
    for function in source.functions:
        name, read = function.node.name, _names_read(function.node)
        if name.startswith("_") and not name.endswith("__"):
            yield ("", name), name in read_in_file
        for variable in sorted(_names_bound(function.node) - {"self", "cls", "_"}):
            yield (function.qualname, variable), variable in read


def _names_read(top: ast.AST) -> set[str]:
    return {
        node.id if isinstance(node, ast.Name) else node.attr
        for node in ast.walk(top)
        if isinstance(node, ast.Name | ast.Attribute) and not isinstance(node.ctx, ast.Store)
    }


def _names_bound(function: FunctionNode) -> set[str]:
    nodes = list(ast.walk(function))
    stored = {n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}
    return stored | {node.arg for node in nodes if isinstance(node, ast.arg)}
