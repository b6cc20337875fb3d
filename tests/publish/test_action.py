"""The Action's own step, as a runner would run it, and the workflows that use it."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.conftest import skip_unless_in_ci
from tests.publish.events import pull_request
from tests.publish.hub import PROJECT, TOKEN
from tests.run.project import BUGGY, FILES, FIXED, PATCH, TESTS
from tests.support.repos import git, make_repo, read_files, write_files

ROOT = Path(__file__).parents[2]
ACTION = yaml.safe_load((ROOT / "action.yml").read_text())


class Runner:
    def __init__(self, top, env):
        self.top, self.env = top, env | {"RUNNER_TEMP": str(top)}

    def __call__(self, workspace, **given):
        inputs = {name: about.get("default", "") for name, about in ACTION["inputs"].items()}
        inputs |= {"token": TOKEN} | {name.replace("_", "-"): v for name, v in given.items()}
        context = {f"inputs.{name}": str(value) for name, value in inputs.items()}
        context["steps.install.outputs.python"] = sys.executable
        context["steps.install.outputs.libraries"] = f"{sys.base_prefix}/lib"
        step = next(step for step in ACTION["runs"]["steps"] if step.get("id") == "run")
        env = {name: context[value.strip("${ }")] for name, value in step["env"].items()}
        write_files(self.top, {"output": "", "summary": ""})
        env |= {"GITHUB_OUTPUT": f"{self.top}/output", "GITHUB_STEP_SUMMARY": f"{self.top}/summary"}
        env |= {"GITHUB_WORKSPACE": str(workspace)}
        command = ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", step["run"]]
        done = subprocess.run(
            command, cwd=workspace, env=self.env | env, capture_output=True, text=True
        )
        self.log, self.summary = done.stdout + done.stderr, (self.top / "summary").read_text()
        written = re.findall(r"(?s)([\w-]+)<<(\w+)\n(.*?)\n\2\n", (self.top / "output").read_text())
        outputs = {name: value for name, _, value in written}
        assert outputs.keys() == ACTION["outputs"].keys(), self.log
        return outputs | {"status": done.returncode}


@pytest.fixture
def runner(tmp_path, repairer, hub):
    env = repairer.env | {"GITHUB_API_URL": f"{hub.url}/api/v3", "GITHUB_REPOSITORY": PROJECT}
    return Runner(tmp_path, env)


def red_pull_request(tmp_path, hub, last_commit=None):
    """A depth-1 checkout of the trial merge, whose head broke `area` two commits ago."""
    files = {f"lib/{name}": text for name, text in (FILES | {"calc.py": FIXED}).items()}
    source = make_repo(tmp_path / "source", files | {"repairer.py": "raise SystemExit('ran')\n"})

    def commit(files):
        git(write_files(source, files), "add", "--all")
        git(source, "commit", "--quiet", "--message=Change")
        return git(source, "rev-parse", "HEAD").strip()

    git(source, "switch", "--quiet", "--create", "feature")
    commit({"lib/calc.py": BUGGY})
    head = commit(last_commit or {"lib/notes.txt": "Notes."})
    git(source, "switch", "--quiet", "main")
    base = commit({"lib/test_later.py": "def test_only_on_main():\n    assert False\n"})
    git(source, "switch", "--quiet", "--detach")
    git(source, "merge", "--quiet", "--no-edit", "feature")
    refs = ("main", "feature", "feature:refs/pull/1/head", "HEAD:refs/pull/1/merge")
    git(source, "push", "--quiet", str(hub.bare), *refs)
    hub.add_pull("feature")

    checkout = tmp_path / "checkout"
    git(tmp_path, "init", "--quiet", "checkout")
    git(checkout, "fetch", "--quiet", "--depth=1", f"file://{hub.bare}", "refs/pull/1/merge")
    git(checkout, "checkout", "--quiet", "FETCH_HEAD")
    git(checkout, "remote", "add", "origin", f"{hub.url}/{PROJECT}.git")
    write_files(tmp_path, {"event.json": json.dumps(pull_request(head, "feature", base))})
    return checkout, head, git(source, "rev-parse", "main^").strip()


def test_one_job_repairs_a_pull_requests_head_and_another_publishes_it(runner, hub, tmp_path):
    checkout, head, merge_base = red_pull_request(tmp_path, hub)
    runner.env["GITHUB_EVENT_PATH"] = str(tmp_path / "event.json")
    second = shutil.copytree(checkout, tmp_path / "second")
    before = read_files(write_files(checkout, {"lib/junit.xml": "Left by the failed step."}))

    found = runner(checkout, path="lib", args="--proposer history", test_args="-k 'not nothing'")
    assert (found["status"], found["stop-reason"], found["url"]) == (0, "accepted", ""), runner.log
    assert f"head, {head[:7]}, with the changes since {merge_base[:7]}" in runner.log
    assert "+    return width * height" in Path(found["patch"]).read_text()
    assert "+    return width * height" in runner.summary and read_files(checkout) == before
    artifact = read_files(Path(found["folder"]))
    assert artifact.keys() == {"events.jsonl", "snapshot.json", "fix.patch", "report.html"}
    assert not any(TOKEN.encode() in data for data in artifact.values())

    shutil.rmtree(Path(found["folder"]).parent)
    shutil.rmtree(checkout)
    run = write_files(tmp_path / "downloaded", artifact)
    sent = runner(second, command="publish", path="lib", run=run, pr="true", comment="true")
    _, pull = hub.pulls
    assert (sent["status"], sent["url"], pull["base"]) == (0, pull["html_url"], "feature")
    assert git(hub.bare, "rev-parse", f"{sent['branch']}^").strip() == head
    assert pull["html_url"] in hub.comments[0]["body"] and pull["html_url"] in runner.summary
    assert "repairer verify - ./lib/ -- -k 'not nothing'" in pull["body"]


def annotations_in(log):
    return re.findall(r"(?m)^::(\w+) title=repairer(?:,file=(\S+),line=(\d+))?::(.*)", log)


def test_a_shallow_pull_request_is_verified_and_annotated(runner, hub, tmp_path):
    checkout, head, merge_base = red_pull_request(tmp_path, hub)
    runner.env["GITHUB_EVENT_PATH"] = str(tmp_path / "event.json")
    judged = runner(checkout, command="verify", path="lib")
    assert (judged["status"], judged["stop-reason"]) == (1, "rejected"), runner.log
    ((level, path, line, text),) = annotations_in(runner.log)
    assert (level, path, line) == ("error", "lib/test_calc.py", "9")
    assert "test_oblong passed before, and now fails" in text
    assert "The change is not verified" in runner.summary and "assert 8 == 15" in runner.summary
    assert f"{merge_base}..{head}" in runner.summary or head[:7] in runner.summary
    assert "test_only_on_main" not in runner.summary + runner.log


def test_a_pull_requests_new_expectations_need_update_tests(runner, hub, tmp_path):
    sums = TESTS.replace("== 15", "== 8").replace("== 7", "== 8")
    checkout, _, _ = red_pull_request(tmp_path, hub, {"lib/test_calc.py": sums})
    runner.env["GITHUB_EVENT_PATH"] = str(tmp_path / "event.json")
    assert runner(checkout, command="verify", path="lib")["status"] == 1
    assert "--update-tests" in runner.summary
    judged = runner(checkout, command="verify", path="lib", update_tests="true")
    assert (judged["status"], judged["stop-reason"]) == (0, "accepted"), runner.log
    notice = ("notice", "lib/test_calc.py", "9", "test_calc.py::test_oblong expects 15 → 8")
    assert notice in annotations_in(runner.log) and "| `15` | `8` |" in runner.summary


def test_a_job_with_nothing_to_compare_with_fails(runner, tmp_path):
    project = make_repo(tmp_path / "project", FILES | {"calc.py": FIXED})
    assert runner(project, command="verify")["status"] == 2
    ((level, _, _, text),) = annotations_in(runner.log)
    assert level == "error" and "--since" in text


def test_a_gate_fails_on_a_rejected_patch_and_keeps_no_token(runner, tmp_path):
    noisy = f"\n\ndef test_noise():\n    assert 0, '\\n::error::x\\n##[error]y @all {TOKEN}'\n"
    project = make_repo(tmp_path / "project", FILES | {"test_noise.py": noisy})
    patch = write_files(tmp_path, {"agent.patch": PATCH}) / "agent.patch"
    judged = runner(project, command="verify", patch=patch)
    assert (judged["status"], judged["stop-reason"], judged["patch"]) == (1, "rejected", "")
    assert "::error::x" in runner.summary and "width * height" not in runner.summary
    record = Path(judged["folder"], "events.jsonl").read_text()
    assert "[secret]" in record and TOKEN not in record + runner.summary + runner.log

    assert runner(project, pr="yes")["status"] == 2 and "use true or false" in runner.summary


def test_a_run_that_publish_refuses_is_not_summed_up_as_verified(runner, job):
    job.rewrite("width * height", "15", ["fix.patch"])
    sent = runner(job.checkout, command="publish", run=job.run, push="true")
    assert (sent["status"], sent["stop-reason"], sent["patch"]) == (3, "publish_failed", "")
    assert "not the patch that was verified" in runner.summary
    assert "A verified patch" not in runner.summary and "```diff" not in runner.summary


def test_each_step_gives_the_actions_python_its_libraries(tmp_path):
    # Like setup-python's where its cache has moved, it starts only with LD_LIBRARY_PATH.
    python = f"""#!/bin/sh
        [ "$LD_LIBRARY_PATH" = {tmp_path}/python/lib:/of/the/job ] || exit 127
        if [ "$3" = venv ]; then cp -r "$(dirname "$0")" "$4"; fi
        """
    base = write_files(tmp_path / "python/bin", {"python": python}) / "python"
    base.chmod(0o755)
    steps = {step.get("id"): step for step in ACTION["runs"]["steps"]}
    env = {"PATH": os.environ["PATH"], "LD_LIBRARY_PATH": "/of/the/job", "RUNNER_TEMP": tmp_path}

    def run(step, **variables):
        subprocess.run(["bash", "-ec", steps[step]["run"]], env=env | variables, check=True)

    run("install", BASE_PYTHON=base, GITHUB_OUTPUT=tmp_path / "output")
    outputs = dict(line.split("=") for line in (tmp_path / "output").read_text().splitlines())
    run("run", OWN_PYTHON=outputs["python"], OWN_LIBRARIES=outputs["libraries"])


def test_the_actions_python_is_no_older_than_those_of_the_examples():
    def versions(path):
        return re.findall(r'python-version: "3\.(\d+)"', path.read_text())

    (own,) = versions(ROOT / "action.yml")
    examples = [int(v) for path in ROOT.glob("docs/workflows/*.yml") for v in versions(path)]
    assert int(own) >= max(examples)


def test_actionlint_accepts_the_workflows_and_their_use_of_the_action(tmp_path):
    if not shutil.which("actionlint"):
        skip_unless_in_ci("actionlint is not installed")
    paths = [*ROOT.glob("docs/workflows/*.yml"), *ROOT.glob(".github/workflows/*.yml")]
    # As a local action, its metadata, inputs and outputs are checked too.
    files = {
        f".github/workflows/{path.name}": path.read_text().replace("OWNER/repairer@main", "./")
        for path in paths
        if path.name != "gitlab-ci.yml"
    }
    make_repo(tmp_path, files | {"action.yml": (ROOT / "action.yml").read_text()})
    done = subprocess.run(["actionlint"], cwd=tmp_path, capture_output=True, text=True)
    assert len(files) == 6 and done.returncode == 0, done.stdout + done.stderr
