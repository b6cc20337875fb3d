"""Running a node's failing tests closely, for proposers to reason from."""

from collections.abc import Callable

from repairer.locate.evidence import Evidence
from repairer.locate.foreign import with_named_code
from repairer.patch.model import Patch, PatchedFiles
from repairer.record.verdict import ValidationResult
from repairer.verify import comparison
from repairer.verify.spectrum import as_lines
from repairer.verify.trial import PatchTester, TestMode
from repairer_sandboxes.cancel import Cancel
from repairer_sandboxes.protocol import SandboxDied

_MAX_REGRESSIONS = 5  # They mostly share one cause.


def gather_evidence(
    trials: PatchTester,
    editable: Callable[[str], bool],
    patch: Patch,
    validation: ValidationResult,
    cancel: Cancel,
) -> Evidence:
    baseline = trials.baseline
    imported, observations = baseline.imported, baseline.observations
    failing = comparison.as_failing(baseline.reports[test] for test in baseline.targets)
    if patch and validation.score is not None:
        fixed = set(validation.fixed)
        unfixed = [test for test in baseline.targets if test not in fixed]
        broken = validation.broken[:_MAX_REGRESSIONS]
        tests, contents = baseline.with_context([*unfixed, *broken]), patch.contents(trials.files)
        try:
            outcomes = trials.run(
                tests, patch, contents, TestMode.DIAGNOSE, cancel, coverage="full", observe=True
            )
        except SandboxDied:
            pass  # The baseline's evidence is the best there is.
        else:
            short = comparison.unmet_tests(baseline, outcomes, [*unfixed, *broken])
            failing = [
                test
                for name, reports in short.items()
                for test in comparison.as_failing(reports, regression=name in broken)
            ]
            imported, observations = outcomes.first.imported, outcomes.last.observations

    change_by_path = {change.path: change for change in patch.changes}

    def passing_count(path: str, line: int) -> int:
        change = change_by_path.get(path)
        return baseline.spectrum.count(path, change.original_line(line) if change else line)

    files = PatchedFiles(trials.files, patch)
    return Evidence(
        files=files,
        failing=tuple(with_named_code(failing, files, editable)),
        editable=editable,
        passed=len(baseline.passing),
        passing_count=passing_count,
        imported=as_lines(imported),
        observations=observations,
    )
