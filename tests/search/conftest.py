import os
from contextlib import ExitStack

import pytest
from msgspec.structs import replace

from repairer.patch.patch import Patch
from repairer.run.run import Run
from repairer.settings.model import Settings
from repairer.verification.execution import TestMode
from tests.search.rig import FILES, Search
from tests.support.messages_server import MessagesServer
from tests.verification.rig import judging


@pytest.fixture(scope="session")
def calc(tmp_path_factory, lean_python, quickest_sandbox):
    """One sandbox and baseline for all searches, which test each distinct patch only once."""
    with judging(tmp_path_factory.mktemp("calc"), FILES, lean_python, quickest_sandbox) as judge:
        for name in ("validate", "evidence", "check_overfitting", "run_final_verification"):
            setattr(judge.verifier, name, remembering(getattr(judge.verifier, name)))
        yield judge


@pytest.fixture
def serve(monkeypatch):
    """Starts a scripted server, which the SDK then talks to, and to nothing else."""
    for name in [name for name in os.environ if name.startswith("ANTHROPIC_")]:
        monkeypatch.delenv(name)
    with ExitStack() as stack:

        def serve(script):
            server = stack.enter_context(MessagesServer(script))
            for name, value in server.environ.items():
                monkeypatch.setenv(name, value)
            return server

        yield serve


@pytest.fixture
def start(calc, serve, tmp_path):
    """A search of the project in `rig`, ready to `finish`. With `resume`, that one goes on."""

    def start(script, free=None, resume=None, **options):
        settings = Settings(**{"runs_dir": str(tmp_path / "runs"), **options})
        server = serve(script) if script else None
        if resume:
            run = Run.reopen(resume.run.recorder.path, settings)
        else:
            run = Run.create("fix", calc.run.state.started.path, settings)
            run.emit(replace(calc.run.state.baseline))
        return Search(run, calc.verifier, server, free)

    return start


def remembering(method):
    results = {}

    def remembered(*arguments, **named):
        key = repr([each for each in arguments if isinstance(each, Patch | list | TestMode)])
        if key not in results:
            results[key] = method(*arguments, **named)
        return results[key]

    return remembered
