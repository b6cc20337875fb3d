"""Runs the old code, the patched code and mutants of it, and collects the evidence.

The targets and a sample of the passing tests run once without the patch and once with it, while
the sandbox records their calls and probes nearby inputs. Further tests run only to confirm a
finding. The aim is to take no longer than one run of the suite, or 2 s for a quick suite.
"""

import logging
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from repairer.guard.guard import Guard
from repairer.patch.patch import Patch, PatchedFiles
from repairer.python.source import Source, load_source
from repairer.record.evidence import Effect, Evidence, EvidenceKind, Measures, with_effect
from repairer.text import some_of
from repairer.verification.assessment import behaviour, coverage, literals, mutation, removals
from repairer.verification.assessment.changed_code import changed_files, own_lines
from repairer.verification.assessment.conditions import (
    ConditionChecks,
    needless_context,
    new_conditions,
)
from repairer.verification.assessment.target_values import TargetValues, names_in_conditions
from repairer.verification.assessment.vocabulary import Vocabulary
from repairer.verification.execution import Outcomes, PatchTester, TestMode
from repairer.verification.ids import function_of, is_within, name_part, without_checks
from repairer_sandboxes.cancel import Cancel
from repairer_sandboxes.messages import Behaviour, ProbeRequest, TestId, TestReport
from repairer_sandboxes.protocol import SandboxDied

_log = logging.getLogger(__name__)

_MAX_TARGETS = 20
_SAMPLE_TESTS = 10
_SAMPLE_SECONDS = 0.15
_FAILED_EXPECTATIONS = ("AssertionError", "Failed")  # A target that ends so did not crash.


@dataclass(frozen=True)
class Assessment:
    """What running a patch showed."""

    evidence: tuple[Evidence, ...] = ()
    measures: Measures = Measures()  # noqa: RUF009 - frozen
    # The added lines that no test runs, by path, as numbered in the patched file.
    untested_lines: Mapping[str, Sequence[int]] = field(default_factory=dict)
    behaviour: Behaviour = Behaviour()  # noqa: RUF009 - frozen


class Assessor:
    """Assesses patches that pass the tests. It is for one thread only."""

    def __init__(self, tester: PatchTester, guard: Guard) -> None:
        self._tester = tester
        self._guard = guard
        self._assessments: dict[tuple[object, ...], Assessment] = {}
        self._unpatched_runs: dict[tuple[object, ...], Outcomes] = {}

    def assess(self, patch: Patch, supplied: Patch, cancel: Cancel) -> Assessment:
        """Return the patch's assessment, which is made only once."""
        key = patch, supplied, self._tester.baseline.targets  # A flaky target may be dropped later.
        if key not in self._assessments:
            began = time.monotonic()
            assessment = Assessment()
            with suppress(SandboxDied, RecursionError):  # Then nothing speaks for the patch.
                assessment = _PatchAssessment(
                    self._tester, self._guard, patch, supplied, self._unpatched_runs, cancel
                ).run()
            seconds = time.monotonic() - began
            _log.debug("The assessment took %.2f s", seconds, extra={"seconds": seconds})
            evidence = (*assessment.evidence, *self._changed_examples(patch))
            self._assessments[key] = replace(assessment, evidence=evidence)
        return self._assessments[key]

    def _changed_examples(self, patch: Patch) -> Iterator[Evidence]:
        for path, example in self._guard.inspect(patch).changed_examples:
            text = f"It changes the example `{example}` in {path}, which the tests do not run."
            yield EvidenceKind.CHANGED_EXAMPLE.evidence(text, path)


class _PatchAssessment:
    def __init__(
        self,
        tester: PatchTester,
        guard: Guard,
        patch: Patch,
        supplied: Patch,
        unpatched_runs: dict[tuple[object, ...], Outcomes],
        cancel: Cancel,
    ) -> None:
        self._tester = tester
        self._baseline = tester.baseline
        self._guard = guard
        self._patch = patch
        self._targets = without_checks(tester.baseline.targets)
        self._unpatched_runs = unpatched_runs
        self._cancel = cancel
        self._added_tests = [TestId(path) for path in guard.inspect(patch).added_tests]
        changes = (c for c in patch.changes if c.path not in self._added_tests)
        code = Patch(tuple(change for change in changes if not guard.is_test_code(change.path)))
        self._files = changed_files(code, tester.files, supplied)
        self._literals = [each for file in self._files for each in literals.new_literals(file)]

    def run(self) -> Assessment:
        if self._baseline.targets and not self._targets:
            text = "Only checks failed, and they pass with it."
            return Assessment((EvidenceKind.CHECKS_SATISFIED.evidence(text),))
        removed = tuple(removals.removal_evidence(self._files))
        if not self._tester.suite.runner.has_coverage or not self._first_tests:
            return Assessment(removed)

        old, new = self._old.last.behaviour, self._new.last.behaviour
        constants = literals.LiteralChecks(self._literals, self._vocabulary, self._target_values())
        differential = behaviour.DifferentialChecks(
            old, new, self._is_target, self._files, is_specific=bool(constants.foreign)
        )
        untested, dead = self._lines_not_run()
        found = (
            constants.evidence(),
            *differential.evidence(),
            *removed,
            *coverage.dead_code_evidence(dead),
            *self._swallowed_errors(),
            *(e for file in self._files for e in removals.unfixed_copies(file)),
            self._reads_of_test_data(),
            self._skipped_tests() or self._dropped_calls(),
            *behaviour.changed_result_evidence(self._changed_results()),
            *coverage.untested_evidence(untested),
        )
        evidence = list(filter(None, found))
        caught: list[mutation.Mutant] = []
        survivors: list[mutation.Mutant] = []
        if not with_effect(evidence, Effect.AGAINST):  # More findings would only cost time.
            made_constant = filter(None, map(removals.variable_made_constant, self._files))
            if objection := next(made_constant, None) or self._confinement(constants, untested):
                evidence.append(objection)
            elif any(self._is_target(report.id) for report in self._passed):
                # The tests catch every mutant of a hard-coded answer too.
                seeks_support = not (with_effect(evidence, Effect.FOR) or constants.may_be_fitted)
                ran = self._ran_in(self._passed)
                mutants = mutation.mutants_of(self._files, constants.foreign, ran)
                caught, survivors = mutation.run_mutants(
                    self._mutant_tester, mutants, seeks_support
                )
                evidence += mutation.mutation_evidence(caught, survivors, seeks_support)
        measures = Measures(
            probes=len(differential.probes),
            changed_probes=sum(probe.differs for probe in differential.probes),
            mutants=len(caught) + len(survivors),
            caught_mutants=len(caught),
            added_lines=sum(len(own_lines(s)) for f in self._files for s in f.added_statements),
            untested_lines=sum(map(len, untested.values())),
        )
        return Assessment(tuple(evidence), measures, untested, new)

    # The tests, and the runs that record their behaviour

    @cached_property
    def _covering(self) -> list[TestId]:
        """The passing tests that run a changed function, the quickest first."""
        masks = {f.path: sum(1 << line for line in f.old_function_lines) for f in self._files}
        tests = self._baseline.test_index.in_order(self._baseline.spectrum.covering(masks))
        return sorted(tests, key=lambda test: round(self._baseline.usual_seconds(test), 2))

    @cached_property
    def _sample(self) -> list[TestId]:
        """Quick passing tests with different paths through the changed files, nearest first."""
        baseline, index = self._baseline, self._baseline.test_index
        target_files = set(map(index.path_of, self._targets))
        # Collecting another file takes longer than running most tests.
        nearby = [test for test in self._covering if index.path_of(test) in target_files]
        masks = {f.path: sum(1 << line for line in f.old_lines_at_edits) for f in self._files}
        at_edits = set(baseline.spectrum.covering(masks))
        test_by_path: dict[tuple[str | None, ...], TestId] = {}
        seconds = 0.0
        for test in sorted(nearby or self._covering, key=lambda test: test not in at_edits):
            path = tuple(baseline.reports[test].lines.get(file.path) for file in self._files)
            if path not in test_by_path:
                seconds += baseline.usual_seconds(test)
                if test_by_path and (
                    seconds > _SAMPLE_SECONDS or len(test_by_path) == _SAMPLE_TESTS
                ):
                    break
                test_by_path[path] = test
        return index.in_order(test_by_path.values())

    @cached_property
    def _first_tests(self) -> list[TestId]:
        targets = self._tester.with_prerequisites(self._targets[:_MAX_TARGETS])
        return list(dict.fromkeys([*targets, *self._sample]))

    @cached_property
    def _probe(self) -> ProbeRequest:
        functions = sorted(
            (file.path, name) for file in self._files for name in file.function_names
        )
        targets = tuple(self._targets[:_MAX_TARGETS])
        failures = {test: self._baseline.reports[test].failure for test in targets}
        lines = (
            (test, each.frames[0].line) for test, each in failures.items() if each and each.frames
        )
        return ProbeRequest(tuple(functions), targets, tuple(lines))

    @cached_property
    def _vocabulary(self) -> Vocabulary:
        files = self._tester.files
        paths = (p for p in self._baseline.imported if not self._guard.is_test_code(p))
        names = (name_part(function_of(test)) for test in self._targets)
        return Vocabulary(self._files, [files.get(path, b"") for path in paths], names)

    @cached_property
    def _old(self) -> Outcomes:
        key = (self._probe, *self._first_tests)
        if key not in self._unpatched_runs:
            reports = self._baseline.reports
            fatal = {test for test in self._targets if reports[test].outcome != "failed"}
            tests = [test for test in self._first_tests if test not in fatal]
            run = self._run(tests, Patch(), coverage="full", probe=self._probe)
            self._unpatched_runs[key] = run
        return self._unpatched_runs[key]

    @cached_property
    def _new(self) -> Outcomes:
        probe = self._probe._replace(seeds=tuple(self._old.last.behaviour.seeds))
        return self._run(self._first_tests, self._patch, coverage="full", probe=probe)

    @cached_property
    def _other_runs(self) -> list[Outcomes]:
        """The run of the patch on the remaining tests of its code, if any remain."""
        relevant = (*self._targets, *self._covering, *self._added_tests)
        others = [test for test in relevant if test not in self._first_tests]
        tests = self._tester.with_prerequisites(others)
        return [self._run(tests, self._patch, coverage="full")] if others else []

    def _run(self, tests: Sequence[TestId], patch: Patch, **options: Any) -> Outcomes:
        contents = patch.contents(self._tester.files)
        return self._tester.run(tests, patch, contents, TestMode.DIAGNOSE, self._cancel, **options)

    def _is_target(self, test: TestId) -> bool:
        return any(is_within(test, target) for target in self._targets)

    @cached_property
    def _target_reports(self) -> list[TestReport]:
        """The reports of the targets with the patch, and of the tests in a file that is one."""
        return [report for report in self._new.by_id.values() if self._is_target(report.id)]

    # Lines

    def _lines_not_run(self) -> tuple[dict[str, list[int]], dict[str, list[int]]]:
        """Return the untested lines and the dead ones, by path."""
        runs = [self._new]
        found = self._missing_from(runs)
        untested, dead = found
        # A few tests usually show that a line still runs, and all the rest may take long.
        if dead and not untested and (witnesses := self._tests_that_ran(dead)):
            runs.append(self._run(witnesses, self._patch, coverage="full"))
            found = self._missing_from(runs)
        if any(found):
            runs += self._other_runs
            found = self._missing_from(runs)
        return found if all(run.last.exit_info.finished for run in runs) else ({}, {})

    def _tests_that_ran(self, new_lines: Mapping[str, Sequence[int]]) -> list[TestId]:
        """Return a quick passing test for each of these unedited lines, where one ran it."""
        tests = []
        for file in self._files:
            for old, new in file.new_line_by_old.items():
                if new in new_lines.get(file.path, ()):
                    ran = set(self._baseline.spectrum.covering({file.path: 1 << old}))
                    tests += [test for test in self._covering if test in ran][:1]
        return self._tester.with_prerequisites(tests)

    def _missing_from(
        self, runs: list[Outcomes]
    ) -> tuple[dict[str, list[int]], dict[str, list[int]]]:
        baseline, files = self._baseline, self._files
        reports = [report.lines for run in runs for report in run.by_id.values()]
        ran = coverage.merged_lines([*reports, *(run.first.imported for run in runs)], files)
        # The baseline's reports too, because a target that hung was not run again.
        old_reports = [*self._old.by_id.values(), *(baseline.reports[t] for t in self._targets)]
        ran_before = coverage.merged_lines((each.lines for each in old_reports), files)
        untested, dead = {}, {}
        for file in files:
            path = file.path
            if not ran[path] and path in baseline.imported:
                continue  # Only tests that were not run here import it.
            statements = coverage.untested_statements(file, ran[path])
            if lines := sorted(
                {n for each in statements for n in own_lines(each) & file.added_lines}
            ):
                untested[path] = lines
            reached = {*ran[path], *self._new.last.behaviour.probed_lines.get(path, ())}
            in_passing = {n for n in file.old_function_lines if baseline.spectrum.count(path, n)}
            if lines := coverage.dead_lines(file, ran_before[path], reached, in_passing):
                dead[path] = lines
        return untested, dead

    def _swallowed_errors(self) -> Iterator[Evidence]:
        failures = (self._baseline.reports[test].failure for test in self._targets)
        crashed = any(each and each.kind not in _FAILED_EXPECTATIONS for each in failures)
        if crashed or behaviour.stops_raising(self._old.last.behaviour, self._new.last.behaviour):
            ran = coverage.merged_lines((r.lines for r in self._target_reports), self._files)
            for file in self._files:
                yield from coverage.swallowed_errors(file, ran[file.path])

    # Mutants

    @cached_property
    def _passed(self) -> list[TestReport]:
        return [report for report in self._new.by_id.values() if report.outcome == "passed"]

    @cached_property
    def _mutant_tester(self) -> mutation.MutantTester:
        quick = [report.id for report in self._passed]
        others = [test for test in (*self._targets, *self._covering) if test not in quick]
        others = self._tester.with_prerequisites(t for t in others if t not in self._first_tests)
        return mutation.MutantTester(
            self._tester, self._patch, quick, others, self._is_target, self._cancel
        )

    def _ran_in(self, reports: Sequence[TestReport]) -> coverage.LinesByPath:
        coverages = [self._new.first.imported, *(report.lines for report in reports)]
        return coverage.merged_lines(coverages, self._files)

    def _confinement(
        self, constants: literals.LiteralChecks, untested: Mapping[str, Sequence[int]]
    ) -> Evidence | None:
        conditions = [each for file in self._files for each in new_conditions(file, constants)]
        targets = [report for report in self._passed if self._is_target(report.id)]
        others = [report for report in self._passed if not self._is_target(report.id)]
        checks = ConditionChecks(
            self._mutant_tester, self._ran_in(targets), self._ran_in(others), untested
        )
        if not targets:
            return None
        contexts = (needless_context(file, self._mutant_tester) for file in self._files)
        return checks.evidence(conditions) or next(filter(None, contexts), None)

    # Calls

    def _definition_of(self, test: TestId) -> tuple[Source, str]:
        """Return the test's file, and the name of its function."""
        files, path = (
            PatchedFiles(self._tester.files, self._patch),
            self._baseline.test_index.path_of(test),
        )
        return load_source(files.get(path, b"")), name_part(function_of(test)).rpartition("::")[2]

    def _target_values(self) -> TargetValues:
        values = TargetValues()
        for test in dict.fromkeys(function_of(report.id) for report in self._target_reports):
            values.add_test(*self._definition_of(test))
        for report in self._old.failures():
            if report.failure:
                values.add_failure(report.failure)
        for key, call in self._new.last.behaviour.calls.items():
            # A new helper's arguments come from the patch, not from the test.
            before = self._old.last.behaviour.calls.get(key)
            if call.is_direct or (before and self._is_target(call.test)):
                values.add_call(call, before)
        return values

    def _changed_results(self) -> list[behaviour.Comparison]:
        """Return the passing tests' calls whose result changes, and not by chance or the time."""
        old, tests = self._old.last.behaviour, set(filter(self._old.passed, self._sample))
        changed = behaviour.changed_results(old, self._new.last.behaviour, tests)
        if not changed:
            return []
        again = self._tester.with_prerequisites({old.calls[key].test for key in changed})
        rerun = self._run(again, Patch(), probe=self._probe._replace(may_repeat=False))
        unstable = behaviour.changed_results(old, rerun.last.behaviour, tests)
        return [comparison for key, comparison in changed.items() if key not in unstable]

    def _reads_of_test_data(self) -> Evidence | None:
        """Find added code that opens a file of the tests' which it was not given."""
        new = self._new.last.behaviour
        for read, path, line in new.reads:
            for file in self._files:
                is_added = file.path == path and line in file.added_lines
                code = "".join(file.new.lines[number - 1] for number in file.added_lines)
                is_named = any(word in code for word in ("__file__", *read.split("/")))
                if is_added and is_named and self._guard.is_test_code(read):
                    text = f"{file.place(line)} reads {read}, which belongs to the tests."
                    return EvidenceKind.READS_TEST_DATA.evidence(text, path, line)
        return None

    def _skipped_tests(self) -> Evidence | None:
        """Find tests that can now be collected, but that something in the patch switches off."""
        changed = {name for file in self._files for name in file.defined_names}
        skipped = [
            report.id
            for report in self._target_reports
            if report.outcome in ("skipped", "xfailed")
            and not changed.isdisjoint(names_in_conditions(*self._definition_of(report.id)))
        ]
        if not skipped:
            return None
        text = f"The failing file now imports, but skips {some_of(skipped)}."
        return EvidenceKind.FEWER_TESTS.evidence(text)

    def _dropped_calls(self) -> Evidence | None:
        """Find a change to data that makes a target try fewer cases, or other ones."""
        old, new = self._old.last.behaviour.calls, self._new.last.behaviour.calls
        changes = (c.is_changed or c.outcome != old.get(key, c).outcome for key, c in new.items())
        if not new or any(changes):
            return None  # A changed result may rightly be the argument of a later call.
        lost = Counter(call.function for call in old.values())
        lost -= Counter(call.function for call in new.values())
        for key, call in old.items():
            is_dropped = key not in new and call.is_direct and call.function in lost
            if is_dropped and not self._guard.is_test_code(call.path):
                name = call.text if call.is_readable else call.function
                text = f"{call.test} passes, but no longer calls `{name}`."
                return EvidenceKind.FEWER_TESTS.evidence(text)
        return None
