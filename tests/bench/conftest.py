from concurrent.futures import Future
from contextlib import nullcontext

import msgspec
import pytest
from click.testing import CliRunner

from repairer.batch import worker
from repairer.batch.transfer import Assignment
from repairer.cli import batch, main, options


class InlineExecutor:
    """The worker's own code in this process, which imports the SDK once and not for each run."""

    can_read_repos = shares_runs_dir = True

    def slots(self):
        return 1

    def submit(self, data):
        future, assignment = Future(), msgspec.json.decode(data, type=Assignment)
        future.set_result(msgspec.json.encode(worker.run_assignment(assignment, self.scratch)))
        return future


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setattr("platformdirs.user_cache_path", lambda name: tmp_path / "cache")


@pytest.fixture
def command(repairer, tmp_path, monkeypatch):
    executor = InlineExecutor()
    executor.scratch = tmp_path
    monkeypatch.setattr(batch, "local_executor", lambda workers: nullcontext(executor))
    for module in (worker, batch, options):
        monkeypatch.setattr(module, "on_ending_signal", lambda action: None)
    monkeypatch.setattr("os.environ", dict(repairer.env))

    def run(name, *arguments, env=None):
        words = list(map(str, arguments))
        return CliRunner().invoke(getattr(main, name), words, env=env, catch_exceptions=False)

    return run
