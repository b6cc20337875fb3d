"""Pull requests and comments."""

import time

import pytest

from repairer.publish.code_host import ApiFailed
from repairer.publish.github import GitHub, GitHubApi
from repairer.publish.remote import address_of, github_api_url, locate_on_github, token_values
from tests.publish.events import pull_request, workflow_run
from tests.publish.hub import BOT, PROJECT, TOKEN, refusal
from tests.support.repos import git

PERSON = {"login": "someone", "type": "User"}


def test_one_pull_request_is_opened_updated_and_left_closed(job):
    opened = job.publish("--pr")
    (pull,) = job.hub.pulls
    assert (opened["url"], pull["base"], pull["draft"]) == (pull["html_url"], "main", False)
    assert pull["title"] == "Repair test_oblong"
    assert "+    return width * height" in pull["body"]
    assert f"git diff HEAD {job.branches()[opened['branch']]} | repairer verify -" in pull["body"]

    job.rewrite("width * height", "height * width")
    job.warning()
    assert job.publish("--pr")["url"] == opened["url"] and job.hub.pulls == [pull]
    assert pull["draft"] and "height * width" in pull["body"]

    pull["state"] = "closed"
    git(job.hub.bare, "branch", "--delete", "--force", opened["branch"])
    assert "closed" in job.publish("--pr")["message"]
    assert job.hub.pulls == [pull] and list(job.branches()) == ["main"]


def test_a_refused_pull_request_keeps_the_branch_and_a_low_confidence_one_is_a_draft(job):
    job.warning()
    job.hub.faults = [("POST", refusal(403, "Resource not accessible by integration"))]
    refused = job.publish("--pr")
    assert refused["stop_reason"] == "publish_failed" and refused["branch"] in job.branches()
    assert "pull-requests: write" in refused["message"] and "fix.patch" in refused["message"]

    assert job.publish("--pr")["confidence"] == "low"
    (pull,) = job.hub.pulls
    assert pull["draft"] and "Low confidence" in pull["body"]
    assert "Another patch passes too." in pull["body"]


def test_the_description_shows_the_very_patch_and_commit_that_were_checked(job):
    code = "width * height  # As at ssh://git@example.com/shapes."
    job.rewrite("width * height", code)
    job.rewrite(job.commit, "--another", ["events.jsonl"])
    job.rewrite('"warnings":[]', '"warnings":["It reads db://me:password@host."]')
    job.publish("--pr")
    body = job.hub.pulls[0]["body"]
    assert f"+    return {code}\n" in body and "db://host" in body
    assert f"--detach {job.commit}" in body and "--another" not in body


def test_a_forks_run_gets_one_comment_and_no_branch(job):
    hub = job.hub
    hub.add_pull("main", owner="stranger")
    git(hub.bare, "update-ref", "refs/pull/1/head", job.commit)
    job.trigger(workflow_run(job.commit, "main", "stranger/shapes"))
    assert job.publish("--pr", "--push-to-head")["stop_reason"] == "publish_failed"

    commented = job.publish("--pr", "--comment")
    (comment,) = hub.comments
    assert (commented["status"], commented["url"]) == (0, comment["html_url"])
    assert "width * height" in comment["body"] and "fork's own job" in comment["body"]
    assert set(job.branches()) == {"main", "pull/1/head"} and len(hub.pulls) == 1

    job.rewrite('"stop_reason":"accepted"', '"stop_reason":"time_budget"')
    assert job.publish("--comment")["status"] == 1 and hub.comments == [comment]
    assert "No verified patch" in comment["body"] and "```diff" not in comment["body"]

    job.someone_pushes("main")
    git(hub.bare, "update-ref", "refs/pull/1/head", "main")
    comment["body"] += "A newer job's."
    job.trigger(pull_request(job.commit, "main", repository="stranger/shapes"))
    assert "moved on" in job.publish("--comment")["warnings"][-1]
    assert comment["body"].endswith("A newer job's.")


@pytest.fixture
def github(hub):
    return GitHub(GitHubApi(hub.environ["GITHUB_API_URL"], TOKEN), PROJECT)


@pytest.fixture
def waits(monkeypatch):
    waited = []
    monkeypatch.setattr("repairer.publish.code_host.sleep", waited.append)
    return waited


@pytest.mark.parametrize("user", [None, {"login": "maintainer", "type": "User"}])
def test_its_own_comment_is_found_on_any_page_among_copies(hub, github, user):
    hub.user = user
    assert github.keep_comment(1, "", "Nothing.", create=False) is None
    github.keep_comment(1, "", "First.", create=True)
    marked = hub.comments.pop()["body"]
    for _ in range(120):
        hub.add_comment(1, marked, PERSON)
    ours = hub.add_comment(1, marked, user or BOT)
    assert github.keep_comment(1, "", "Second.", create=True) == ours["html_url"]
    assert [c for c in hub.comments if "Second." in c["body"]] == [ours]
    assert github.keep_comment(1, "lib/", "Another folder.", create=True) != ours["html_url"]


def test_a_lost_answer_a_race_or_a_plan_without_drafts_makes_no_second_copy(hub, github):
    for branch in ("main", "a", "b"):
        (hub.bare / "refs/heads" / branch).touch()
    hub.lose_next_answer = True
    first = github.open_pull("a", "main", "Title", "Body", draft=False)
    assert github.open_pull("a", "main", "Title", "Body", draft=False) == first
    hub.has_drafts = False
    github.open_pull("b", "main", "Title", "Body", draft=True)
    assert [pull["title"] for pull in hub.pulls] == ["Title", "[low confidence] Title"]
    hub.lose_next_answer = True
    assert github.keep_comment(1, "", "Once.", create=True) and len(hub.comments) == 1


def used_up(seconds):
    reset = str(int(time.time()) + seconds)
    limits = {"x_ratelimit_limit": "1000", "x_ratelimit_remaining": "0", "x_ratelimit_reset": reset}
    return refusal(403, "API rate limit exceeded for installation", **limits)


def test_a_short_rate_limit_is_waited_out_and_a_long_one_reported(hub, github, waits):
    secondary = "You have exceeded a secondary rate limit."
    for faults in (
        [refusal(429, secondary, retry_after="7"), refusal(403, secondary)],
        [refusal(502, "Bad Gateway"), used_up(100)],
    ):
        hub.faults = [("GET", fault) for fault in faults]
        assert github.pull_from("a") is None
    assert waits[:3] == [7, 60, 0.5] and 1 <= waits[3] <= 101

    hub.faults = [("GET", used_up(3000))]
    with pytest.raises(ApiFailed, match="rate limit is used up; try again in"):
        github.pull_from("a")
    assert len(waits) == 4


def test_each_refusal_names_its_remedy(hub, github, waits):
    setting = "GitHub Actions is not permitted to create or approve pull requests."
    for fault, remedy in [
        (refusal(401, "Bad credentials"), "valid"),
        (refusal(404, "Not Found"), "can see it"),
        (refusal(403, setting), "Allow GitHub Actions to create"),
        ((200, "Sign in", {"Content-Type": "text/html"}), "check GITHUB_API_URL"),
    ]:
        hub.faults = [("POST", fault)]
        with pytest.raises(ApiFailed, match=remedy):
            github.open_pull("a", "main", "Title", "Body", draft=False)


@pytest.mark.parametrize(
    ("remote", "environ", "api"),
    [
        ("git@github.com:acme/shapes.git", {}, "https://api.github.com"),
        ("ssh://git@ssh.github.com:443/acme/shapes", {}, "https://api.github.com"),
        ("https://git.example/acme/shapes/", {}, None),
        (
            "https://u:p@git.example/acme/shapes",
            {"GH_HOST": "git.example"},
            "https://git.example/api/v3",
        ),
        (
            "https://acme.ghe.com/acme/shapes",
            {"GH_HOST": "acme.ghe.com"},
            "https://api.acme.ghe.com",
        ),
    ],
)
def test_the_token_goes_only_to_a_host_that_the_user_named(remote, environ, api):
    address = address_of(remote)
    assert (address.project, github_api_url(address.host, environ)) == (PROJECT, api)
    assert "@" not in address.web


BY_HAND = {"GITHUB_API_URL": "https://api.github.com", "GITHUB_REPOSITORY": PROJECT}
ACTIONS = BY_HAND | {"GITHUB_SERVER_URL": "https://github.com"}
JOBS_OWN = ("https://api.github.com", PROJECT)


@pytest.mark.parametrize(
    ("remote", "environ", "own", "found"),
    [
        ("git@github.com:acme/other", ACTIONS, True, ("https://api.github.com", "acme/other")),
        ("https://github.com/acme/other/deeper", ACTIONS, True, None),
        ("https://git.example/acme/other", ACTIONS, True, None),
        ("https://git.example/acme/shapes", ACTIONS, True, None),
        (
            "https://git.example/acme/other",
            ACTIONS | {"GH_HOST": "git.example"},
            True,
            ("https://git.example/api/v3", "acme/other"),
        ),
        ("git@alias:acme/shapes", BY_HAND, True, JOBS_OWN),
        ("git@alias:acme/other", BY_HAND, True, None),
        ("/mirrors/shapes.git", ACTIONS, True, JOBS_OWN),
        ("/mirrors/other.git", ACTIONS, False, None),
    ],
)
def test_the_jobs_repository_never_stands_in_for_another(remote, environ, own, found):
    assert locate_on_github(address_of(remote), environ, own) == found


def test_a_remote_elsewhere_gets_no_pull_request_and_not_the_events_comment(job):
    hub = job.hub
    remote = f"--remote={hub.url}/{PROJECT}.git".replace("://", f"://x-access-token:{TOKEN}@")
    job.environ["GITHUB_REPOSITORY"] = "acme/other"
    refused = job.publish("--pr", remote, GITHUB_API_URL=hub.url.replace("127.0.0.1", "localhost"))
    assert "not known to be on GitHub" in refused["message"]
    assert not hub.requests and list(job.branches()) == ["main"]

    hub.add_pull("unrelated")
    job.trigger(pull_request(job.commit, "main", repository="acme/other"))
    assert "no open pull request" in job.publish("--comment", remote)["message"]
    assert not hub.comments


@pytest.mark.parametrize(
    ("remote", "masked"),
    [
        ("ssh://calculator@git.example/a/b", []),
        ("https://release-automation-account@git.example/a/b", []),
        ("https://calculator:long%2Fenough@git.example/a/b", ["long%2Fenough", "long/enough"]),
        (f"https://{TOKEN}@git.example/a/b", [TOKEN]),
        (f"https://{TOKEN}:x-oauth-basic@git.example/a/b", [TOKEN]),
    ],
)
def test_a_remotes_token_is_masked_but_not_its_users_name(remote, masked):
    assert token_values({"REPAIRER_REMOTE": remote})[::2] == masked
