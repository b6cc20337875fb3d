"""Real worker processes, and for the cluster a real scheduler and workers on 127.0.0.1."""

import json
import os
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import psutil
import pytest

from repairer.batch.executors import dask_executor
from repairer.batch.transfer import BatchTask, check_out, pack, pin_since, unpack
from repairer.run.run import apply_run
from repairer.stops import Stop
from tests.publish.hub import PROJECT, TOKEN, Hub, refusal
from tests.run.project import BUGGY, FILES, FIXED, PATCH, wait_until
from tests.support.messages_server import KEY, MessagesServer
from tests.support.repos import git, make_repo, read_files, write_files

UNDO = ("--proposer", "history", "--max-candidates", "1")  # The quickest repair that there is.


def write_tasks(directory, *tasks):
    lines = (task if isinstance(task, str) else json.dumps(task) for task in tasks)
    return write_files(directory, {"tasks.jsonl": "\n".join(lines)}) / "tasks.jsonl"


def by_id(finished):
    return {result["id"]: result for result in map(json.loads, finished.stdout.splitlines())}


@pytest.fixture
def hub(tmp_path):
    with Hub(tmp_path / "hub") as hub:
        yield hub


def red_branch(hub):
    """The hub's repository, its URL, and the variables to reach it with."""
    origin = make_repo(hub.bare, {**FILES, "calc.py": FIXED})
    git(origin, "checkout", "--quiet", "-b", "red")
    git(write_files(origin, FILES), "commit", "--quiet", "--all", "--message=Break it")
    git(origin, "checkout", "--quiet", "main")
    hub.bare = origin / ".git"
    url = f"{hub.url}/{PROJECT}.git".replace("://", f"://x-access-token:{TOKEN}@")
    env = hub.environ | {"GH_TOKEN": "", "no_proxy": "127.0.0.1", "GIT_CONFIG_GLOBAL": os.devnull}
    return origin, url, env


def test_bad_tasks_stop_no_other_and_a_restart_skips_the_finished(repairer, tmp_path, hub):
    origin, url, env = red_branch(hub)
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


def test_a_restart_only_publishes_the_patch_that_it_has(repairer, tmp_path, hub):
    _, url, env = red_branch(hub)
    tasks = write_tasks(tmp_path, {"id": "a", "repo": url, "ref": "red", "since": "main"})

    def batch(*warnings):
        done = repairer("batch", tasks, "--json", *UNDO, *warnings, env=env | {"REPAIRER_PR": "1"})
        return by_id(done)["a"]

    hub.faults = [("POST", refusal(403, "Resource not accessible by integration"))]
    refused = batch()
    patch = Path(refused["record"]).with_name("fix.patch")
    assert refused["stop_reason"] == "publish_failed" and str(patch) in refused["message"]

    hub.git_token = "another"
    unreachable = batch()
    assert "Cannot clone" in unreachable["message"] and str(patch) in unreachable["message"]

    hub.git_token = TOKEN
    hub.add_pull("red")
    sent = batch("--comment", "--scheduler", "local")  # The run travels there and back.
    assert (sent["patch_file"], sent["url"]) == (str(patch), hub.pulls[1]["html_url"])
    assert sent["url"] in hub.comments[0]["body"]
    assert list(repairer.runs_dir.glob("*/events.jsonl")) == [Path(sent["record"])]
    assert {"id": "a"} | json.loads(Path(sent["record"]).read_text().splitlines()[-1])[
        "result"
    ] == sent


def test_a_finished_tasks_patch_is_applied_later_and_once(repairer, tmp_path):
    project = make_repo(tmp_path / "project", {**FILES, "calc.py": FIXED})
    git(write_files(project, FILES), "commit", "--quiet", "--all", "--message=Break it")
    write_files(project, {"calc.py": "Unfinished work."})
    tasks = write_tasks(tmp_path, {"id": "a", "repo": "project"})
    warnings = (tasks, "--json", "--apply", "--committed", "--since=HEAD~", *UNDO)

    refused = by_id(repairer("batch", *warnings))["a"]
    assert "calc.py changed since" in refused["message"] and "fix.patch" in refused["message"]
    write_files(project, FILES)
    applied = by_id(repairer("batch", *warnings))["a"]
    assert (applied["run_id"], (project / "calc.py").read_text()) == (refused["run_id"], FIXED)
    assert by_id(repairer("batch", *warnings))["a"] == applied


def test_since_is_read_as_a_ref_is_and_head_is_that_ref(tmp_path):
    directory = make_repo(tmp_path / "project", FILES)

    def commit(*options):
        git(directory, "commit", "--quiet", "--allow-empty", *options)
        return git(directory, "rev-parse", "HEAD").strip()

    fetched = commit("--message=Theirs")
    git(directory, "update-ref", "refs/remotes/origin/main", fetched)
    main = commit("--amend", "--message=Mine")
    git(directory, "switch", "--quiet", "--create", "red")
    before, _ = commit("--message=One"), commit("--message=Two")
    git(directory, "switch", "--quiet", "main")

    for repo, upstream in ((str(directory), fetched), (directory.as_uri(), main)):
        clone = check_out(repo, "red", tmp_path / upstream)
        found = [pin_since(repo, since, clone) for since in ("origin/main", "main", "HEAD~")]
        assert found == [upstream, main, before]
        with pytest.raises(Stop, match="--since nothing is no commit"):
            pin_since(repo, "nothing", clone)

    source_archive = pack(BatchTask("a", str(directory), "red", {"since": "origin/main"}))
    copy = unpack(source_archive, tmp_path / "copy")
    assert git(copy, "log", "-1", "--format=%s", source_archive.since) == "Theirs\n"


def test_a_pull_requests_head_is_cloned_with_the_workers_token(tmp_path, hub, monkeypatch):
    origin, _, env = red_branch(hub)
    for name, value in env.items():
        monkeypatch.setenv(name, value)
    git(origin, "update-ref", "refs/pull/1/head", "red")
    clone = check_out(f"{hub.url}/{PROJECT}.git", "refs/pull/1/head", tmp_path / "clone")
    assert git(clone, "branch", "--show-current") == "red\n"
    assert "Authorization" not in (clone / ".git/config").read_text()

    monkeypatch.delenv("GITHUB_API_URL")  # Now nobody has named that host.
    with pytest.raises(Stop, match="Cannot clone"):
        check_out(f"{hub.url}/{PROJECT}.git", None, tmp_path / "other")


def test_only_the_commit_of_a_committed_directory_is_sent(tmp_path):
    directory = write_files(make_repo(tmp_path / "project", FILES), {"calc.py": "", "draft.py": ""})
    copy = unpack(pack(BatchTask("a", str(directory), committed=True)), tmp_path / "copy")
    assert (copy / "calc.py").read_text() == BUGGY and not (copy / "draft.py").exists()


def test_a_ref_means_what_it_does_in_the_directory(tmp_path):
    directory = make_repo(tmp_path / "project", FILES)
    git(directory, "update-ref", "refs/remotes/origin/main", "HEAD")
    git(write_files(directory, {"calc.py": FIXED}), "commit", "--quiet", "--all", "--message=Mine")
    clone = check_out(str(directory), "origin/main", tmp_path / "clone")
    assert (clone / "calc.py").read_text() == BUGGY


@pytest.fixture
def cluster(repairer, tmp_path):
    """Start parts of a cluster, each with its own temporary directory."""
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


def test_a_killed_workers_task_runs_again_and_its_run_is_sent_back(repairer, tmp_path, cluster):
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
    with dask_executor("local", 2, 1) as executor:
        assert executor.slots() == 2
        assert {address.ip for address in listening() - before} == {"127.0.0.1"}
