"""A verifier and a clock that let a whole search run without a sandbox or any waiting."""

from types import SimpleNamespace

from repairer.guard.guard import Guard
from repairer.locate.evidence import Evidence, FailingTest
from repairer.patch.patch import PatchedFiles
from repairer.patch.render import render
from repairer.python.source import ast_hash, load_source
from repairer.record.events import Critique, Score, Stage, StageResult, ValidationResult
from repairer.record.evidence import EvidenceKind
from repairer.verification.assessment.assessor import Assessment
from repairer_sandboxes.messages import Failure

VALIDATION_SECONDS = 0.6


class FakeClock:
    """Time that passes only when it is told to."""

    def __init__(self, now):
        self.now = now

    def __call__(self):
        return self.now

    def advance(self, seconds):
        self.now += seconds


class FakeVerifier:
    """Tests calc.py in this process: each function must map 5 to its expected value.

    The guard is the real one. Each validation advances the clock by `VALIDATION_SECONDS`.
    """

    jobs = 1
    changes = ()
    code_runner = None
    suite = None
    baseline = SimpleNamespace(unset_variable_by_target={}, targets=(), reports={})

    def __init__(self, files, expected, clock):
        self.snapshot = {path: text.encode() for path, text in files.items()}
        self.guard = Guard(self.snapshot)
        self._expected = expected
        self._clock = clock
        self.targets = tuple(self._failures(self.snapshot))

    def prepare_for_screening(self, cancel):
        pass

    def dedup_key_of(self, patch):
        return ast_hash(patch, self.snapshot)

    def validate(self, patch, parent, test_mode, cancel):
        self._clock.advance(VALIDATION_SECONDS)
        return self._result(patch, Stage.TARGETS)

    def run_final_verification(self, patch, cancel):
        return self._result(patch, Stage.SUITE)

    def evidence(self, patch, validation, cancel):
        files = PatchedFiles(self.snapshot, patch)
        failing = self._failures(files).values() if validation.score else ()
        return Evidence(files, tuple(failing), self.guard.editable, passed=1)

    def assess(self, patch, cancel, supplied):
        return Assessment((EvidenceKind.MUTANTS_CAUGHT.evidence("The tests catch a mutant."),))

    def undone_changes(self, patch):
        return []

    def reverts_breaking_change(self, patch):
        return False

    def completed_revert(self, patch):
        return patch

    def prepare_for_delivery(self, patch, cancel):
        return patch

    def patch_file(self, patch):
        return render(patch, self.snapshot, "")

    def _result(self, patch, stage):
        if refusals := self.guard.inspect(patch).refusals:
            return _refused(Stage.GUARD, Critique("guard", "\n".join(refusals)))
        try:
            failures = self._failures(PatchedFiles(self.snapshot, patch))
        except SyntaxError as error:
            return _refused(Stage.COMPILES, Critique("compiler", str(error)))
        fixed = tuple(test for test in self.targets if test not in failures)
        broken = tuple(test for test in failures if test not in self.targets)
        text = "\n".join(f"{test.id}: {test.failure.message}" for test in failures.values())
        return ValidationResult(
            (StageResult(stage, not failures),),
            Score(len(fixed), len(broken), size=patch.size),
            Critique("tests", text) if failures else None,
            fixed,
            broken,
        )

    def _failures(self, files):
        module = {}
        exec(files["calc.py"], module)
        failures = {}
        for function in load_source(files["calc.py"]).functions:
            name = function.qualname
            actual = module[name](5)
            if actual != self._expected[name]:
                test = f"test_calc.py::test_{name}"
                failure = Failure("AssertionError", f"assert {actual} == {self._expected[name]}")
                lines = {"calc.py": frozenset({function.last_line})}
                failures[test] = FailingTest(test, failure, lines)
        return failures


def _refused(stage, critique):
    return ValidationResult((StageResult(stage, False),), critique=critique)
