"""Real worker processes, and for the cluster a real scheduler and workers on 127.0.0.1."""

import json
import os
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import psutil
import pytest

from repairer.batch.cluster import dask_crew
from repairer.batch.sources import check_out
from repairer.run.applying import apply_run
from tests.publish.hub import PROJECT, TOKEN, Hub
from tests.run.project import BUGGY, FILES, FIXED, PATCH, wait_until
from tests.support.messages_server import KEY, MessagesServer
from tests.support.repos import git, make_repo, read_files, write_files

UNDO = ("--proposer", "history", "--max-candidates", "1")  # The quickest repair that there is.


def write_tasks(folder, *tasks):
    lines = (task if isinstance(task, str) else json.dumps(task) for task in tasks)
    return write_files(folder, {"tasks.jsonl": "\n".join(lines)}) / "tasks.jsonl"


def by_id(finished):
    return {result["id"]: result for result in map(json.loads, finished.stdout.splitlines())}


@pytest.fixture
def hub(tmp_path):
    with Hub(tmp_path / "hub") as hub:
        yield hub


def test_bad_tasks_stop_no_other_and_a_restart_skips_the_finished(repairer, tmp_path, hub):
    origin = make_repo(hub.bare, {**FILES, "calc.py": FIXED})
    git(origin, "checkout", "--quiet", "-b", "red")
    git(write_files(origin, FILES), "commit", "--quiet", "--all", "--message=Break it")
    git(origin, "checkout", "--quiet", "main")
    hub.bare = origin / ".git"
    url = f"{hub.url}/{PROJECT}.git".replace("://", f"://x-access-token:{TOKEN}@")
    env = hub.environ | {"GH_TOKEN": "", "no_proxy": "127.0.0.1", "GIT_CONFIG_GLOBAL": os.devnull}
    tasks = write_tasks(
        tmp_path,
        {"id": "cloned", "repo": url, "ref": "origin/red", "since": "origin/main"},
        "{not json",
        {"id": "no such ref", "repo": origin.as_uri(), "ref": "--upload-pack=touch ran"},
    )

    first = repairer("batch", tasks, "--json", "--pr", *UNDO, env=env)

    results = by_id(first)
    assert Path(results["cloned"]["patch_file"]).read_text() == PATCH
    branch = results["cloned"]["branch"]
    assert git(origin, "rev-parse", f"{branch}~") == git(origin, "rev-parse", "red")
    assert git(origin, "show", f"{branch}:calc.py") == FIXED
    (pull,) = hub.pulls
    assert (pull["head"], pull["base"]) == (f"acme:{branch}", "red")
    assert results["cloned"]["url"] == pull["html_url"]
    assert TOKEN not in f"{first.stdout}{first.stderr}{pull}{read_files(repairer.runs_dir)}"
    assert results["line 2"]["stop_reason"] == results["no such ref"]["stop_reason"] == "bad_input"
    assert "check the ref" in results["no such ref"]["message"]
    assert first.status == 2
    assert git(origin, "status", "--short", "--branch") == "## main\n"

    tasks.write_text(tasks.read_text().split("\n")[0])
    second = repairer("batch", tasks, "--pr", *UNDO, env=env)
    assert second.stdout.split()[:3] == ["cloned", "accepted", results["cloned"]["url"]]
    assert "1 had finished before" in second.stderr
    assert second.status == 0


def test_a_ref_means_what_it_does_in_the_folder(tmp_path):
    folder = make_repo(tmp_path / "folder", FILES)
    git(folder, "update-ref", "refs/remotes/origin/main", "HEAD")
    git(write_files(folder, {"calc.py": FIXED}), "commit", "--quiet", "--all", "--message=Mine")
    clone = check_out(str(folder), "origin/main", tmp_path / "clone")
    assert (clone / "calc.py").read_text() == BUGGY


@pytest.fixture
def cluster(repairer, tmp_path):
    """Starts parts of a cluster, each with a temporary folder of its own."""
    with ExitStack() as stack:

        def start(name, *arguments, **variables):
            home = write_files(tmp_path / name, {})
            command = [sys.executable, "-m", "dask", *arguments, "--host", "127.0.0.1"]
            command += ["--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
            command += ["--scheduler-file", tmp_path / "scheduler.json"]
            env = {**repairer.env, "REPAIRER_RUNS_DIR": "", "TMPDIR": str(home), **variables}
            process = subprocess.Popen(command, env=env, cwd=home, stderr=subprocess.DEVNULL)
            stack.callback(process.wait)
            stack.callback(process.kill)
            return process

        yield start


def test_a_killed_workers_task_runs_again_and_its_run_comes_home(repairer, tmp_path, cluster):
    project = make_repo(tmp_path / "project", {**FILES, "calc.py": FIXED, ".gitignore": ".env"})
    write_files(project, {"calc.py": BUGGY, ".env": "TOKEN=1"})
    task = {"id": "a", "repo": "project", "proposer": "history,model", "max_candidates": 1}
    worker = ("worker", "--no-nanny", "--nthreads", "1")
    file = tmp_path / "scheduler.json"
    scheduler = cluster("scheduler", "scheduler", "--port", "0")
    with MessagesServer(["APPROVE"]) as server:
        workers = {name: cluster(name, *worker, **server.environ) for name in ("one", "two")}
        wait_until(lambda: file.exists() and file.read_text().endswith("}"), scheduler)
        address = json.loads(file.read_text())["address"]
        tasks = write_tasks(tmp_path, task)
        batch = repairer.start("batch", tasks, "--json", "--scheduler", address, "--max-cost", "3")
        record = wait_until(lambda: next(tmp_path.glob("*/repairer-*/runs/*/events*"), None), batch)
        doomed = workers[record.relative_to(tmp_path).parts[0]]
        assert not (record.parents[2] / "repo/.env").exists()
        (child,) = psutil.Process(doomed.pid).children()
        doomed.kill()
        finished = repairer.finish(batch)

    result = by_id(finished)["a"]
    assert "it will run again" in finished.stderr
    assert "1 accepted; $3.0" in finished.stderr  # What the lost try spent is not known.
    assert Path(result["patch_file"]).parent == repairer.runs_dir / result["run_id"]
    assert Path(result["patch_file"]).read_text() == PATCH
    assert server.requests  # With the workers' key: the caller has none.
    assert KEY not in Path(result["record"]).read_text()
    apply_run(Path(result["record"]))
    assert (project / "calc.py").read_text() == FIXED
    wait_until(lambda: not child.is_running() or child.status() == psutil.STATUS_ZOMBIE)
    assert not list(tmp_path.glob("*/repairer-*/repo"))


def test_a_local_cluster_listens_on_loopback_alone():
    def listening():
        sockets = psutil.Process(os.getpid()).net_connections()
        return {each.laddr for each in sockets if each.status == psutil.CONN_LISTEN}

    before = listening()
    with dask_crew("local", 2, 1) as crew:
        assert crew.slots() == 2
        assert {address.ip for address in listening() - before} == {"127.0.0.1"}
