"""A real sandbox and baseline in this process, so that one baseline serves many patches."""

from contextlib import contextmanager

from repairer.patch.patch import Patch
from repairer.record.events import ValidationResult
from repairer.run.run import Run
from repairer.run.setup import prepare_verifier, snapshot_of
from repairer.settings.model import Settings
from repairer.verification.execution import TestMode
from tests.support.repos import write_files


class Judge:
    def __init__(self, run):
        self.run = run
        self.verifier = prepare_verifier(run, snapshot_of(run))
        self.baseline = self.verifier.baseline

    def patch(self, changed):
        contents = {path: text if text is None else text.encode() for path, text in changed.items()}
        return Patch.between(self.verifier.snapshot, contents)

    def run_final_verification(self, changed):
        return self.verifier.run_final_verification(self.patch(changed), self.run.cancel)

    def stage_log(self, changed, test_mode=TestMode.FULL):
        return self.verifier.validate(
            self.patch(changed), ValidationResult(()), test_mode, self.run.cancel
        )


@contextmanager
def judging(directory, files, python, sandbox, **settings):
    project = write_files(directory / "project", files)
    runs_dir = str(directory / "runs")
    settings = Settings(
        python=str(python), sandbox=(sandbox,), runs_dir=runs_dir, **{"jobs": 1, **settings}
    )
    run = Run.create("verify", project, settings)
    try:
        yield Judge(run)
    finally:
        for cleanup in run.cleanups:
            cleanup()
        run.recorder.close()


def names(tests):
    return {test.rpartition("::")[2] for test in tests}
