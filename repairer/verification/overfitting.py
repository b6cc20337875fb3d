"""Overfitting checks for patches that pass: differential tests and unused code."""

import ast
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from repairer.patch.patch import FileChange, Files, Patch, split_lines
from repairer.python.source import FunctionNode, Source, load_source
from repairer.verification.baseline import as_lines, changed_functions
from repairer.verification.execution import Outcomes, PatchTester, TestMode
from repairer_sandboxes.cancel import Cancel
from repairer_sandboxes.messages import Behaviour, TestReport
from repairer_sandboxes.protocol import SandboxDied

_SAMPLE_SECONDS = 1.0  # Of passing tests, for each patch. The quickest are taken.
_SAMPLE_TESTS = 150
_SYMPTOM = re.compile(rb"\s*(raise|except|return|break|continue)\b")
_NOT_RAISED = re.compile("DID NOT RAISE|not raised")
# A patch that brings one of these about, where there was a result, has made a new bug.
_ACCIDENTS = (
    *(
        f"raises {kind}Error"
        for kind in ("Name", "UnboundLocal", "Attribute", "Type", "Index", "Key")
    ),
    *("raises RecursionError", "raises ZeroDivisionError", "never returns"),
)


# Names that a patch leaves defined and unused. Their author meant them to do something.


def newly_unused_names(patch: Patch, files: Files) -> Iterator[str]:
    for change in patch.changes:
        if change.kind == "edit" and change.path.endswith(".py"):
            before = load_source(files[change.path])
            after = Source(change.apply(before.data))
            # By sets, since overloads and a property's setter share one name.
            lost = _used(before) - _used(after)
            defined = {name for name, _ in _usage(after)}
            yield from (name for _, name in sorted(lost & defined))


def _used(source: Source) -> set[tuple[str, str]]:
    return {name for name, used in _usage(source) if used}


def _usage(source: Source) -> Iterator[tuple[tuple[str, str], bool]]:
    """Each private function, and each variable by its function, with whether anything reads it."""
    read_in_file = _read(source.tree) if source.tree else set()
    for function in source.functions:
        name, read = function.node.name, _read(function.node)
        if name.startswith("_") and not name.endswith("__"):
            yield ("", name), name in read_in_file
        for variable in sorted(_bound(function.node) - {"self", "cls", "_"}):
            yield (function.qualname, variable), variable in read


def _read(top: ast.AST) -> set[str]:
    return {
        node.id if isinstance(node, ast.Name) else node.attr
        for node in ast.walk(top)
        if isinstance(node, ast.Name | ast.Attribute) and not isinstance(node.ctx, ast.Store)
    }


def _bound(function: FunctionNode) -> set[str]:
    nodes = list(ast.walk(function))
    stored = {n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}
    return stored | {node.arg for node in nodes if isinstance(node, ast.arg)}


# Evidence about passing patches that the tests' verdict does not hold.


@dataclass(frozen=True)
class Difference:
    call: str
    before: str
    after: str


@dataclass(frozen=True)
class OverfittingReport:
    dead_lines: tuple[str, ...] = ()  # `path:line`: the tests ran it before, and no longer do.
    unused_names: tuple[str, ...] = ()
    breadth: float = 0.0  # The share of the probe inputs on which it changes the outcome.
    changed_results: tuple[Difference, ...] = ()  # Of calls that passing tests make.
    new_exceptions: tuple[Difference, ...] = ()  # On probe inputs.
    behaviour: Behaviour = Behaviour()  # noqa: RUF009 - frozen


def check_overfitting(
    trials: PatchTester, patches: Sequence[Patch], cancel: Cancel
) -> list[OverfittingReport]:
    """Every patch runs the same tests, with every function that any of them changes watched."""
    watched = tuple(sorted({name for patch in patches for name in _functions(patch, trials)}))
    if not watched:
        return [OverfittingReport() for _ in patches]
    baseline = trials.baseline
    passing = _sample(trials, patches)
    # Targets first, so that the probes start from the inputs that show the bug.
    tests = [*baseline.with_context(baseline.targets[:_SAMPLE_TESTS]), *passing]

    def observe(patch: Patch) -> Outcomes | None:
        contents = patch.contents(trials.files)
        hung = [
            t for t in baseline.targets if baseline.reports[t].outcome != "failed" and not patch
        ]
        chosen = [test for test in tests if test not in hung]
        try:
            return trials.run(
                chosen,
                patch,
                contents,
                TestMode.RETEST_LONG,
                cancel,
                coverage="full",
                probe=watched,
            )
        except SandboxDied:
            return None

    # Twice, since a result that holds the time or a random number proves nothing.
    original, again = observe(Patch()), observe(Patch())
    if original is None or again is None:
        return [OverfittingReport() for _ in patches]
    steady = _steady(original.last.behaviour, again.last.behaviour)
    # What a failing target leaves behind may upset a later test.
    sound = set(filter(original.passed, passing))
    found = []
    for patch in patches:
        patched = observe(patch)
        found.append(
            _compare(patch, trials, sound, original, steady, patched)
            if patched
            else OverfittingReport()
        )
    return found


def disagreement(one: Behaviour, other: Behaviour) -> Difference | None:
    """The simplest probe input on which two patches differ, preferably with two results."""
    differences = [d for d in _differences(one.probes, other.probes) if "<" not in d.call] or list(
        _differences(one.probes, other.probes)
    )
    return min(
        differences,
        key=lambda d: (
            not (d.before.startswith("gives") and d.after.startswith("gives")),
            len(d.call),
        ),
        default=None,
    )


def _compare(
    patch: Patch,
    trials: PatchTester,
    passing: set[str],
    original: Outcomes,
    steady: Behaviour,
    patched: Outcomes,
) -> OverfittingReport:
    behaviour, baseline = patched.last.behaviour, trials.baseline
    changed = [
        Difference(difference.call.split("\n")[1], difference.before, difference.after)
        for difference in _differences(steady.calls, behaviour.calls)
        if difference.call.partition("\n")[0] in passing and difference.call.count("\n") >= 2
    ]
    probed = list(_differences(steady.probes, behaviour.probes))
    failures = (baseline.reports[test].failure for test in baseline.targets)
    awaited = " ".join(f.message for f in failures if f and _NOT_RAISED.search(f.message))
    new_exceptions = [
        found
        for found in probed
        if found.before.startswith("gives") and found.after in _ACCIDENTS
        if found.after.removeprefix("raises ") not in awaited
    ]
    dead = [
        f"{change.path}:{line}"
        for change in (patch.changes if patched.last.exit_info.finished else ())
        for line in _dead_lines(change, trials, original, patched)
    ]
    return OverfittingReport(
        dead_lines=tuple(dead),
        unused_names=tuple(newly_unused_names(patch, trials.files)),
        breadth=len(probed) / max(len(steady.probes.keys() & behaviour.probes.keys()), 1),
        changed_results=tuple(changed),
        new_exceptions=tuple(new_exceptions),
        behaviour=behaviour,
    )


def _dead_lines(
    change: FileChange, trials: PatchTester, original: Outcomes, patched: Outcomes
) -> list[int]:
    masks = changed_functions(Patch((change,)), trials.files) or {}
    targets = [trials.baseline.reports[test] for test in trials.baseline.targets]
    ran = _covered([*original.by_id.values(), *targets], change.path)  # One that hung is not rerun.
    before = {line for line in ran if masks.get(change.path, 0) >> line & 1}
    edited = {line for hunk in change.hunks for line in range(hunk.start + 1, hunk.stop + 1)}
    after = {change.original_line(line) for line in _covered(patched.by_id.values(), change.path)}
    lines = split_lines(trials.files.get(change.path, b""))
    gone = [n for n in sorted(before - after - edited) if lines[n - 1].strip(b" \t\r\n)]},")]
    # A bug's own symptom is rightly no longer reached: the raise, or the handler of the error.
    if any(_SYMPTOM.match(lines[n - 1]) for n in gone):
        return [n for n in gone if trials.baseline.spectrum.count(change.path, n)]
    return gone


def _covered(reports: Iterable[TestReport], path: str) -> set[int]:
    masks = {report.lines[path] for report in reports if path in report.lines}
    return {line for mask in masks for line in as_lines({path: mask})[path]}


def _differences(one: dict[str, str], other: dict[str, str]) -> Iterator[Difference]:
    return (
        Difference(call, one[call], other[call])
        for call in one
        if other.get(call, one[call]) != one[call]
    )


def _steady(one: Behaviour, other: Behaviour) -> Behaviour:
    return Behaviour(
        dict(one.calls.items() & other.calls.items()),
        dict(one.probes.items() & other.probes.items()),
    )


def _functions(patch: Patch, trials: PatchTester) -> Iterator[tuple[str, str]]:
    for change in patch.changes:
        if change.kind == "edit" and change.path.endswith(".py"):
            source = load_source(trials.files[change.path])
            for hunk in change.hunks:
                function = source.function_at(hunk.start + 1 if hunk.removed else hunk.start)
                nodes = ast.walk(function.node) if function else ()
                yield from ((change.path, n.name) for n in nodes if isinstance(n, FunctionNode))


def _sample(trials: PatchTester, patches: Sequence[Patch]) -> list[str]:
    baseline = trials.baseline
    covering: set[str] = set()
    for patch in patches:
        covering |= baseline.spectrum.covering(changed_functions(patch, trials.files) or {})
    sample, seconds = [], 0.0
    for test in sorted(baseline.test_index.in_order(covering), key=baseline.usual_seconds)[
        :_SAMPLE_TESTS
    ]:
        seconds += baseline.usual_seconds(test)
        if seconds <= _SAMPLE_SECONDS:
            sample.append(test)
    return baseline.test_index.in_order(sample)
