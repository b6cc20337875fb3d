import json
import os
import shutil
import signal
from pathlib import Path

import pytest
from click.testing import CliRunner

from repairer.cli.main import cli
from repairer.system import ENDING_SIGNALS
from tests.publish.hub import PROJECT, Hub
from tests.run.project import FILES, PATCH
from tests.support.command import Repairer
from tests.support.repos import git, make_repo, write_files

_OUTSIDE = ("GITHUB_", "GH_", "GITLAB_", "CI_", "REPAIRER_", "GIT_")


@pytest.fixture(scope="package", autouse=True)
def no_real_account():
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(_OUTSIDE)]:
            patch.delenv(name)
        patch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
        patch.setenv("no_proxy", "127.0.0.1")
        yield


@pytest.fixture(scope="package")
def searched(no_real_account, tmp_path_factory, lean_python, quickest_sandbox):
    """A red commit, and the folder of a run that verified its repair."""
    top = tmp_path_factory.mktemp("searched")
    source = make_repo(top / "source", FILES)
    done = Repairer(top / "runs", lean_python, quickest_sandbox).verify(PATCH, source)
    assert done.result["confidence"] == "high", done.result
    return source, Path(done.result["record"]).parent


@pytest.fixture
def hub(tmp_path):
    with Hub(tmp_path / "hub") as hub:
        git(tmp_path, "init", "--quiet", "--bare", "--initial-branch=main", str(hub.bare))
        yield hub


class SecondJob:
    """A checkout and a downloaded run, with none of the search's stored files."""

    def __init__(self, top, hub, source, run):
        self.top, self.hub, self.checkout = top, hub, top / "checkout"
        self.run = shutil.copytree(run, top / "artifact")
        self.commit = git(source, "rev-parse", "HEAD").strip()
        git(source, "push", "--quiet", str(hub.bare), "main")
        git(top, "clone", "--quiet", "--depth=1", f"file://{hub.bare}", "checkout")
        self.environ = hub.environ | {"GITHUB_REPOSITORY": PROJECT}

    def publish(self, *warnings, **environ):
        """In this process, which is several times quicker."""
        arguments = ["publish", str(self.run), "--json", f"--to={self.checkout}", *warnings]
        handlers = {number: signal.getsignal(number) for number in ENDING_SIGNALS}
        done = CliRunner().invoke(
            cli, arguments, env=self.environ | environ, catch_exceptions=False
        )
        for number, handler in handlers.items():
            signal.signal(number, handler)
        return json.loads(done.stdout) | {"status": done.exit_code}

    def branches(self):
        listing = git(self.hub.bare, "for-each-ref", "--format=%(refname:short) %(objectname)")
        return dict(line.split() for line in listing.splitlines())

    def rewrite(self, old, new, names=("events.jsonl", "fix.patch", "snapshot.json")):
        for path in (self.run / name for name in names):
            path.write_text(path.read_text().replace(old, new))

    def warning(self):
        self.rewrite('"confidence":"high"', '"confidence":"low"')
        self.rewrite('"warnings":[]', '"warnings":["Another patch passes too."]')

    def trigger(self, event, **environ):
        path = write_files(self.top, {"event.json": json.dumps(event)}) / "event.json"
        self.environ |= {"GITHUB_EVENT_PATH": str(path)} | environ

    def someone_pushes(self, branch, *commit_options):
        clone = self.top / "someone"
        shutil.rmtree(clone, ignore_errors=True)
        git(self.top, "clone", "--quiet", f"--branch={branch}", str(self.hub.bare), "someone")
        git(write_files(clone, {"notes.txt": "Mine."}), "add", "--all")
        git(clone, "commit", "--quiet", *(commit_options or ["--message=More"]))
        git(clone, "push", "--quiet", "--force")


@pytest.fixture
def job(tmp_path, hub, searched):
    return SecondJob(tmp_path, hub, *searched)
