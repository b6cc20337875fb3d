"""The parts of GitHub's event payloads that publishing reads."""

from tests.publish.hub import PROJECT


def pull_request(head, branch, base=None, repository=PROJECT):
    source = {"sha": head, "ref": branch, "repo": {"full_name": repository}}
    pull = {"number": 1, "head": source, "base": {"sha": base, "ref": "main"}}
    return {"number": 1, "pull_request": pull}


def workflow_run(head, branch, repository):
    run = {"event": "pull_request", "head_sha": head, "head_branch": branch, "pull_requests": []}
    return {"workflow_run": run | {"head_repository": {"full_name": repository}}}
