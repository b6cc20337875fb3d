"""A real sandbox and baseline in this process, so that one baseline serves many patches."""

from contextlib import contextmanager

from repairer.patch.patch import Patch
from repairer.record.events import ValidationResult
from repairer.run.run import Run
from repairer.run.setup import prepare_verifier, snapshot_of
from repairer.settings.model import Settings
from repairer.verification.execution import TestMode
from tests.support.repos import write_files

BUGGY = "def double(n):\n    return n + 2\n"
FIXED = "def double(n):\n    return n * 2\n"
TARGET = "from calc import double\n\ndef test_double():\n    assert double(5) == 10\n"


class Harness:
    """A verifier for one project. A patch is given as the new text of each changed file."""

    def __init__(self, run):
        self.run = run
        self.verifier = prepare_verifier(run, snapshot_of(run))
        self.baseline = self.verifier.baseline

    def patch(self, changed):
        contents = {path: text if text is None else text.encode() for path, text in changed.items()}
        return Patch.between(self.verifier.snapshot, contents)

    def run_final_verification(self, changed):
        return self.verifier.run_final_verification(self.patch(changed), self.run.cancel)

    def validate(self, changed, test_mode=TestMode.FULL):
        return self.verifier.validate(
            self.patch(changed), ValidationResult(()), test_mode, self.run.cancel
        )


@contextmanager
def open_harness(directory, files, python, sandbox, **settings):
    project = write_files(directory / "project", files)
    runs_dir = str(directory / "runs")
    settings = Settings(
        python=str(python), sandbox=(sandbox,), runs_dir=runs_dir, **{"jobs": 1, **settings}
    )
    run = Run.create("verify", project, settings)
    try:
        yield Harness(run)
    finally:
        for cleanup in run.cleanups:
            cleanup()
        run.recorder.close()


def names(tests):
    return {test.rpartition("::")[2] for test in tests}


def script(path, outcomes):
    """Return the source of `due()`, which gives these outcomes across runs, then the last."""
    return (
        "def due():\n"
        f"    with open({str(path)!r}, 'a') as calls:\n"
        "        calls.write('.')\n"
        f"        return {outcomes!r}[min(calls.tell(), {len(outcomes)}) - 1] == '+'\n"
    )


def scripted_test(path, outcomes):
    return f"{script(path, outcomes)}\ndef test_{path.name}():\n    assert due()\n"
