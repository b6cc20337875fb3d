"""Merge requests and notes, against a GitLab on loopback."""

import re

import pytest

from repairer.publish.code_host import ApiFailed
from repairer.publish.gitlab import GitLab, GitLabApi
from repairer.publish.remote import address_of, locate_on_gitlab
from tests.publish.hub import PROJECT, TOKEN, Hub, refusal
from tests.support.repos import git

_REQUESTS = "/api/v4/projects/acme%2Fshapes/merge_requests"
OUR_USER, ANOTHER_USER = {"id": 7}, {"id": 8}


class Lab(Hub):
    """Answers as GitLab's API does, and keeps the quick actions that it would have run."""

    def __init__(self, root):
        super().__init__(root)
        self.quick_actions = []
        self.environ = {
            "GITLAB_CI": "true",
            "CI_API_V4_URL": f"{self.url}/api/v4",
            "CI_PROJECT_PATH": PROJECT,
            "GITLAB_TOKEN": TOKEN,
        }

    def accepts(self, headers):
        return headers["PRIVATE-TOKEN"] == TOKEN

    def add_request(self, source_branch, title="A change", **fields):
        iid = len(self.pulls) + 1
        request = {
            "iid": iid,
            "web_url": f"{self.url}/{PROJECT}/-/merge_requests/{iid}",
            "state": "opened",
            "source_branch": source_branch,
            "title": title,
            "draft": title.startswith("Draft:"),
            "source_project_id": 1,
            "target_project_id": 1,
        }
        self.pulls.append(request | fields)
        return self.pulls[-1]

    def add_note(self, iid, body, author):
        self.comments.append({"id": len(self.comments) + 1, "on": iid, "body": body})
        self.comments[-1]["author"] = author
        return self.comments[-1]

    def answer(self, method, path, query, body):
        if self.faults and self.faults[0][0] == method:
            return self.faults.pop(0)[1]
        text = body.get("description") or body.get("body", "")
        self.quick_actions += re.findall(r"^/\w+", text.replace("\r", ""), re.MULTILINE)
        if path == "/api/v4/user":
            return 200, OUR_USER, {}
        match method, path.removeprefix(_REQUESTS).split("/")[1:]:
            case "GET", []:
                return self.page(path, query, self._requests_from(query["source_branch"]))
            case "POST", []:
                return self._open(body)
            case "PUT", [iid]:
                request = self.pulls[int(iid) - 1]
                request.update(body)
                request["draft"] = request["title"].startswith("Draft:")
                return 200, request, {}
            case "GET", [iid, "notes"]:
                return self.page(path, query, [n for n in self.comments if n["on"] == int(iid)])
            case "POST", [iid, "notes"]:
                return 201, self.add_note(int(iid), body["body"], OUR_USER), {}
            case "PUT", [_, "notes", note]:
                self.comments[int(note) - 1].update(body)
                return 200, self.comments[int(note) - 1], {}
        return refusal(404, "404 Project Not Found")

    def _requests_from(self, branch):
        return [request for request in self.pulls if request["source_branch"] == branch]

    def _open(self, body):
        for request in self._requests_from(body["source_branch"]):
            if request["state"] == "opened" and request["source_project_id"] == 1:
                return refusal(409, ["Another open merge request already exists"])
        return 201, self.add_request(**body), {}


@pytest.fixture
def hub(tmp_path):
    with Lab(tmp_path / "hub") as hub:
        git(tmp_path, "init", "--quiet", "--bare", "--initial-branch=main", str(hub.bare))
        yield hub


@pytest.fixture
def job(job):
    """A job whose clone logs in with the job's token, as a GitLab runner's does."""
    url = job.hub.url.replace("://", "://gitlab-ci-token:read-only@")
    git(job.checkout, "remote", "set-url", "origin", f"{url}/{PROJECT}.git")
    del job.environ["GITHUB_REPOSITORY"]
    return job


@pytest.fixture
def gitlab(hub):
    return GitLab(GitLabApi(hub.environ["CI_API_V4_URL"], TOKEN), PROJECT)


def test_one_merge_request_is_opened_updated_and_left_closed(job):
    opened = job.publish("--pr")
    (request,) = job.hub.pulls
    assert (opened["url"], request["target_branch"]) == (request["web_url"], "main")
    assert request["source_branch"] == opened["branch"] and opened["branch"] in job.branches()
    assert request["title"] == "Repair test_oblong"
    assert "+    return width * height" in request["description"]

    request["title"] = "A better title"
    job.rewrite("width * height", "height * width")
    job.warning()
    assert job.publish("--pr")["url"] == opened["url"] and job.hub.pulls == [request]
    assert request["title"] == "Draft: A better title"
    assert "height * width" in request["description"]

    request["state"] = "merged"
    assert "closed" in job.publish("--pr")["message"] and job.hub.pulls == [request]


def test_a_pipeline_keeps_one_note_on_its_merge_request(job):
    hub = job.hub
    hub.add_request("another")
    request = hub.add_request("main", source_project_id=2)
    git(hub.bare, "update-ref", "refs/merge-requests/2/head", job.commit)
    job.environ |= {
        "CI_COMMIT_SHA": job.commit,
        "CI_MERGE_REQUEST_IID": "2",
        "CI_MERGE_REQUEST_PROJECT_PATH": PROJECT,
        "CI_MERGE_REQUEST_SOURCE_PROJECT_PATH": "stranger/shapes",
        "CI_MERGE_REQUEST_SOURCE_BRANCH_NAME": "main",
    }
    assert job.publish("--comment")["url"] == f"{request['web_url']}#note_1"
    job.rewrite("width * height", "height * width")
    job.publish("--comment")
    (note,) = hub.comments
    assert note["on"] == 2 and "height * width" in note["body"]

    job.someone_pushes("main")
    git(hub.bare, "update-ref", "refs/merge-requests/2/head", "main")
    assert "moved on" in job.publish("--comment")["message"]


def test_a_jobs_own_token_is_not_enough(job):
    git(job.checkout, "remote", "set-url", "origin", str(job.hub.bare))
    refused = job.publish("--pr", GITLAB_TOKEN="", CI_JOB_TOKEN=TOKEN)
    assert refused["stop_reason"] == "publish_failed" and "set GITLAB_TOKEN" in refused["message"]
    assert job.hub.requests == []


def test_no_text_starts_a_quick_action(hub, gitlab):
    text = "/close\n````text\n```\n/merge\n\r/approve\n````\n"
    pull = gitlab.open_pull("fix", "main", "A fix", text, draft=True)
    gitlab.update_pull(pull, "A fix", text, to_draft=True)
    for _ in ("post", "edit"):
        gitlab.keep_comment(pull.number, "", text, create=True)
    assert hub.quick_actions == []
    assert hub.pulls[0]["title"] == "Draft: A fix" and " /merge\n" in hub.comments[0]["body"]


def test_other_peoples_requests_and_notes_are_not_taken_for_ours(hub, gitlab):
    hub.add_request("fix", source_project_id=2)
    assert gitlab.pull_from("fix") is None
    gitlab.keep_comment(1, "", "Ours.", create=True)
    hub.comments[0]["author"] = ANOTHER_USER
    for _ in range(150):
        hub.add_note(1, "Chatter.", ANOTHER_USER)
    for text in ("First.", "Second."):
        gitlab.keep_comment(1, "", text, create=True)
    assert hub.comments[0]["body"].endswith("Ours.")
    assert len(hub.comments) == 152 and hub.comments[-1]["body"].endswith("Second.")


def test_a_race_or_a_lost_answer_makes_no_duplicate(hub, gitlab):
    hub.lose_next_answer = True
    pulls = [gitlab.open_pull("fix", "main", "A fix", "Text.", draft=False) for _ in range(2)]
    assert [pull.number for pull in pulls] == [1, 1] and len(hub.pulls) == 1


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        (refusal(401, "401 Unauthorized"), "set GITLAB_TOKEN"),
        ((403, {"error": "insufficient_scope"}, {}), "insufficient_scope.*`api` scope"),
        (refusal(400, {"title": ["is too long"]}), "title is too long"),
        (refusal(301, "Moved", Location="/api/v4/user"), "has moved"),
    ],
)
def test_a_refusal_names_its_cause(hub, gitlab, answer, message):
    hub.faults = [("GET", answer)]
    with pytest.raises(ApiFailed, match=message):
        gitlab.pull_from("fix")
    assert len(hub.requests) == 1


JOB = {"CI_API_V4_URL": "https://lab.example/git/api/v4", "CI_PROJECT_PATH": "job/own"}


@pytest.mark.parametrize(
    ("remote", "environ", "found"),
    [
        ("git@gitlab.com:a/b/c.git", {}, ("https://gitlab.com/api/v4", "a/b/c")),
        ("https://lab.example/a/b", {}, None),
        (
            "https://lab.example/a/b",
            {"GITLAB_HOST": "lab.example"},
            ("https://lab.example/api/v4", "a/b"),
        ),
        ("https://gitlab.com/a/b", {"GITLAB_HOST": "https://lab.example/"}, None),
        ("https://lab.example/git/a/b.git", JOB, (JOB["CI_API_V4_URL"], "a/b")),
        ("https://gitlab.com/a/b", JOB, None),
        ("/srv/mirror.git", JOB, (JOB["CI_API_V4_URL"], "job/own")),
    ],
)
def test_the_token_goes_only_to_a_host_that_the_user_named(remote, environ, found):
    assert locate_on_gitlab(address_of(remote), environ, own=True) == found
