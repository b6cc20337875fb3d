"""What `publish` pushes, and what it refuses to."""

import base64
import json
from pathlib import Path

import pytest

from tests.publish.events import pull_request
from tests.publish.hub import PROJECT, TOKEN
from tests.run.project import FIXED
from tests.support.repos import git, write_files


def everything_in(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def check_failed(result, job, words):
    assert (result["status"], result["stop_reason"]) == (3, "publish_failed"), result
    assert words in result["message"]
    assert str(job.run / "fix.patch") in result["message"]


def test_one_commit_goes_out_once_and_nothing_of_the_checkout_runs_or_changes(job, tmp_path):
    program = write_files(tmp_path, {"program": f"#!/bin/sh\ntouch {tmp_path}/ran\n"}) / "program"
    program.chmod(0o755)
    for hook in ("pre-push", "pre-commit", "reference-transaction", "post-index-change"):
        (job.checkout / ".git/hooks" / hook).symlink_to(program)
    for key in ("core.fsmonitor", "filter.x.clean", "remote.origin.receivepack", "gpg.program"):
        git(job.checkout, "config", key, str(program))
    write_files(job.checkout, {".gitattributes": "* filter=x\n", "calc.py": "# Unsaved work.\n"})
    before = everything_in(job.checkout)

    first = job.publish("--push")
    branch = first["branch"]
    tips = job.branches()
    assert first["status"] == 0 and branch.startswith("repairer/") and branch in first["url"]
    assert first["patch_file"] == str(job.run / "fix.patch")
    assert git(job.hub.bare, "rev-parse", f"{branch}^").strip() == job.commit
    assert git(job.hub.bare, "diff", "--name-only", "main", branch) == "calc.py\n"
    assert git(job.hub.bare, "show", f"{branch}:calc.py") == FIXED
    assert json.loads(Path(first["record"]).read_text().splitlines()[-1])["result"]["url"]

    assert "already" in job.publish(REPAIRER_PUSH="true")["message"]
    assert job.branches() == tips and len(tips) == 2
    assert everything_in(job.checkout) == before and not (tmp_path / "ran").exists()


def test_its_own_commit_is_replaced_but_never_one_that_a_person_touched(job):
    branch = job.publish("--push")["branch"]
    job.rewrite("width * height", "height * width")
    assert job.publish("--push")["branch"] == branch
    assert "height * width" in git(job.hub.bare, "show", f"{branch}:calc.py")

    for options in (["--amend", "--no-edit"], ["--allow-empty", "--message=More"]):
        job.someone_pushes(branch, *options)
        tips = job.branches()
        check_failed(job.publish("--push"), job, "someone else's commits")
        assert job.branches() == tips


def test_it_builds_on_a_commit_that_the_branch_has_passed_but_not_on_an_unpushed_one(job):
    job.someone_pushes("main")
    assert job.publish("--push")["status"] == 0

    for branch in job.branches().keys() - {"main"}:
        git(job.hub.bare, "branch", "--delete", "--force", branch)
    other = git(job.hub.bare, "commit-tree", "-m", "Another history", "main^{tree}").strip()
    git(job.hub.bare, "update-ref", "refs/heads/main", other)
    check_failed(job.publish("--push"), job, "push it first")
    assert job.branches() == {"main": other}


def test_push_to_head_takes_only_a_confident_patch_for_an_unmoved_head(job):
    check_failed(job.publish("--push-to-head"), job, "needs a pull request")
    job.trigger(pull_request(job.commit, "dependabot/pip/x"))
    for name in ("dependabot/pip/x", "moved"):
        git(job.hub.bare, "branch", name, "main")
    assert job.publish("--push-to-head", "--pr")["branch"] == "dependabot/pip/x"
    assert "[dependabot skip]" in git(job.hub.bare, "log", "-1", "dependabot/pip/x")
    assert "already" in job.publish("--push-to-head")["message"] and not job.hub.pulls

    job.trigger(pull_request(job.commit, "moved"))
    job.someone_pushes("moved")
    tips = job.branches()
    check_failed(job.publish("--push-to-head"), job, "has moved on")
    job.trigger(pull_request(job.commit, "main"))
    job.warning()
    check_failed(job.publish("--push-to-head"), job, "only high confidence")
    assert job.branches() == tips


def test_git_uses_the_given_token_or_else_the_checkouts_and_shows_neither(job, tmp_path):
    hub, kept = job.hub, "ghs_kept_by_the_checkout"
    login = base64.b64encode(f"x-access-token:{kept}".encode()).decode()
    header = f'[http "{hub.url}/"]\nextraheader = AUTHORIZATION: basic {login}\n'
    included = write_files(tmp_path, {"credentials": header}) / "credentials"
    git(job.checkout, "config", f"includeIf.gitdir:{job.checkout}/.git.path", str(included))
    git(job.checkout, "remote", "set-url", "origin", f"{hub.url}/{PROJECT}.git")

    hub.may_push = False
    check_failed(job.publish("--push"), job, "contents: write")
    refused = job.publish("--push", f"--remote=http://me:{kept}@{hub.url[7:]}/{PROJECT}.git")
    assert refused["status"] == 3 and kept not in str(refused) and TOKEN not in str(refused)
    hub.may_push, hub.git_token = True, kept
    # The API's address is encrypted, so the given token does not go to a remote that is not.
    assert job.publish("--push", GITHUB_API_URL=hub.url.replace("http", "https"))["status"] == 0
    pushed = job.publish("--push", GITHUB_TOKEN="")
    assert pushed["url"] == f"{hub.url}/{PROJECT}/tree/{pushed['branch']}"


ALTERED_RUNS = {
    "patch swapped": ("width * height", "15", ["fix.patch"], "not the patch that was verified"),
    "refused code": ("width * height", "__import__('pytest') and 1", None, "The guard refuses"),
    "other directory": ('"prefix": ""', '"prefix": ".github/"', None, "another directory"),
    "no commit": ('"commit": "', '"commit": "--', ["snapshot.json"], "not made on a commit"),
    "other files": ('"test_calc.py": ["', '"test_calc.py": ["0', None, "differ from commit"),
    "a token": ("width * height", f"width * height  # {TOKEN}", None, "tokens"),
}


@pytest.mark.parametrize(("old", "new", "names", "words"), ALTERED_RUNS.values(), ids=ALTERED_RUNS)
def test_a_run_is_only_a_claim(job, old, new, names, words):
    job.rewrite(old, new, *filter(None, [names]))
    job.rewrite('"allow_edit":[]', '"allow_edit":["*"]')
    check_failed(job.publish("--pr"), job, words)
    assert list(job.branches()) == ["main"] and not job.hub.requests


def test_what_cannot_be_published_says_why(job):
    assert "Say what to publish" in job.publish()["message"]
    check_failed(job.publish("--push", "--protect=calc.py"), job, "--protect")
    check_failed(job.publish("--push", "--remote=upstream"), job, "no remote upstream")
    check_failed(job.publish("--push", f"--to={job.top}"), job, "use a clone")
    check_failed(job.publish("--pr", GITHUB_TOKEN=""), job, "set GITHUB_TOKEN")
    check_failed(job.publish("--pr", GITHUB_API_URL=""), job, "not known to be on GitHub")
    write_files(job.checkout, {"repairer.toml": "push = true\n"})
    assert job.publish("--push")["stop_reason"] == "bad_input"
    write_files(job.checkout, {"repairer.toml": None})
    (job.run / "fix.patch").rename(job.top / "elsewhere")
    (job.run / "fix.patch").symlink_to(job.top / "elsewhere")
    check_failed(job.publish("--push"), job, "a link")
    job.trigger(pull_request("1" * 40, "main"))
    check_failed(job.publish("--push"), job, "this job is for 1111111")
    assert list(job.branches()) == ["main"]
