"""Reading what started a job."""

import json

import pytest

from repairer.publish.options import Trigger, read_trigger
from repairer.stops import Stop
from tests.publish.events import pull_request

HEAD, EARLIER, MERGE = "a" * 40, "b" * 40, "c" * 40


def test_github_events(tmp_path):
    def read(event, **environ):
        (tmp_path / "event").write_text(json.dumps(event))
        environ = {"GITHUB_SHA": HEAD, "GITHUB_REF": "refs/heads/a/b"} | environ
        return read_trigger(tmp_path, environ | {"GITHUB_EVENT_PATH": str(tmp_path / "event")})

    assert read({"before": EARLIER}) == Trigger(HEAD, "a/b", EARLIER)
    assert read({"before": "0" * 40}, GITHUB_REF="refs/tags/v1") == Trigger(HEAD)
    assert read({}, GITHUB_WORKSPACE=str(tmp_path / "elsewhere")) == Trigger()
    # `pull_request_target` checks out the base, which is no trial merge.
    event = pull_request(HEAD, "feature")
    event["pull_request"]["head"]["repo"] = None
    target = read(event, GITHUB_SHA=EARLIER)
    assert target.merge is None and target.fork_owner
    with pytest.raises(Stop, match="GITHUB_EVENT_PATH"):
        read([])


def test_gitlab_pipelines(tmp_path):
    job = {"GITLAB_CI": "true", "CI_PROJECT_PATH": "acme/shapes", "CI_COMMIT_SHA": MERGE}
    assert read_trigger(tmp_path, job | {"CI_COMMIT_BRANCH": "main"}) == Trigger(MERGE, "main")
    request = {
        "CI_MERGE_REQUEST_SOURCE_BRANCH_NAME": "feature",
        "CI_MERGE_REQUEST_SOURCE_BRANCH_SHA": HEAD,
        "CI_MERGE_REQUEST_SOURCE_PROJECT_PATH": "acme/shapes",
        "CI_MERGE_REQUEST_DIFF_BASE_SHA": EARLIER,
    }
    expected = Trigger(HEAD, "feature", EARLIER, MERGE, is_pull=True, exact=True)
    assert read_trigger(tmp_path, job | request) == expected
