import os
from contextlib import ExitStack

import pytest

from repairer.llm import client
from tests.propose.model.fake_run import FakeRun
from tests.support.messages_server import MessagesServer


@pytest.fixture
def start(tmp_path, monkeypatch):
    """Return a function that starts a scripted server and a proposer that talks only to it."""
    for name in [name for name in os.environ if name.startswith("ANTHROPIC_")]:
        monkeypatch.delenv(name)
    monkeypatch.setattr(client, "FIRST_BACKOFF_SECONDS", 0.002)
    with ExitStack() as stack:

        def start(script, record="events.jsonl", **options):
            server = script if isinstance(script, MessagesServer) else MessagesServer(script)
            stack.enter_context(server)
            for name, value in server.environ.items():
                monkeypatch.setenv(name, value)
            run = FakeRun(tmp_path / record, server, **options)
            stack.callback(run.recorder.close)
            return run

        yield start
