import os
import shutil
from pathlib import Path

import msgspec
import pytest

from repairer.run.fix import fix
from repairer.run.run import Run
from repairer.settings.model import Settings
from tests.conftest import skip_unless_in_ci
from tests.support.command import Finished
from tests.support.messages_server import MessagesServer


@pytest.fixture(autouse=True)
def few_repeats(monkeypatch):
    """Each repeat starts a whole toolchain, and tests/verification covers flakiness."""
    monkeypatch.setattr("repairer.verification.flakiness.RERUNS", 1)
    monkeypatch.setattr("repairer.verification.final._REPEATS", 1)
    monkeypatch.setattr("repairer.verification.final._QUICK_REPEATS", 1)


@pytest.fixture
def needs():
    def check(program):
        return shutil.which(program) or skip_unless_in_ci(f"{program} is not installed")

    return check


@pytest.fixture
def fix_here(tmp_path, lean_python, quickest_sandbox, monkeypatch):
    """A whole run with a scripted model, in this process, which imports the SDK only once."""

    def fix_with(project, script, resume=None, **options):
        defaults = {"python": str(lean_python), "sandbox": (quickest_sandbox,), "jobs": 1}
        defaults |= {"proposer": ("model",), "runs_dir": str(tmp_path / "runs")}
        settings = Settings(**defaults | options)
        with MessagesServer(script) as server:
            for name in [name for name in os.environ if name.startswith("ANTHROPIC_")]:
                monkeypatch.delenv(name)
            for name, value in server.environ.items():
                monkeypatch.setenv(name, value)
            if resume:
                run = Run.reopen(Path(resume.result["record"]), settings)
            else:
                run = Run.create("fix", project, settings)
            result = run.execute(fix)
        notes = "\n".join(note.text for note in run.state.notes)
        output = msgspec.json.encode(result).decode()
        return Finished(result.stop_reason.exit_status, output, notes), server.requests

    return fix_with
