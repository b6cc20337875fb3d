import os
from contextlib import ExitStack

import pytest

from repairer.run.run import Run
from repairer.settings.model import Settings
from tests.search.searches import FILES, Search
from tests.support.messages_server import MessagesServer
from tests.support.repos import write_files


@pytest.fixture
def directory(tmp_path):
    return write_files(tmp_path / "project", FILES).resolve()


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
def start(directory, serve, tmp_path):
    """Set up a search, ready to `finish`. With `resume`, it continues that earlier search."""

    def start(script, *proposers, resume=None, **options):
        settings = Settings(**{"runs_dir": str(tmp_path / "runs"), **options})
        server = serve(script) if script else None
        if resume:
            run = Run.reopen(resume.run.recorder.path, settings)
        else:
            run = Run.create("fix", directory, settings)
        return Search(run, server, proposers)

    return start
