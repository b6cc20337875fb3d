"""Publishing a patch that updates the tests."""

from pathlib import Path

from tests.publish.conftest import SecondJob
from tests.publish.events import pull_request
from tests.run.project import FILES, FIXED
from tests.support.repos import commit, git, make_repo


def test_an_update_is_published_only_on_request_and_as_a_draft(repairer, tmp_path, hub):
    source = make_repo(tmp_path / "source", FILES | {"calc.py": FIXED})
    commit(source, {"calc.py": FIXED.replace("* height", "* height * 100")})
    done = repairer.fix(source, "--update-tests")
    assert done.result["confidence"] == "high", done.result
    job = SecondJob(tmp_path, hub, source, Path(done.result["record"]).parent)

    refused = job.publish("--pr")
    assert refused["stop_reason"] == "publish_failed" and "--update-tests" in refused["message"]

    opened = job.publish("--pr", "--update-tests")
    (pull,) = hub.pulls
    assert pull["draft"]
    assert "| `15` | `1500` |" in pull["body"]
    assert "== 1500" in git(hub.bare, "show", f"{opened['branch']}:test_calc.py")

    git(hub.bare, "branch", "feature", job.commit)
    job.trigger(pull_request(job.commit, "feature"))
    declined = job.publish("--push-to-head", "--update-tests")
    assert "updated tests" in declined["message"] and job.branches()["feature"] == job.commit
