"""The publishing options and the CI job's trigger. Neither comes from a repository or a record."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Self

from repairer.stops import Stop, StopReason, bad_input
from repairer.workspace.git import COMMIT


@dataclass(frozen=True)
class Publishing:
    """What to publish, and where. It is false if nothing is to be published."""

    push: bool = False
    pr: bool = False
    comment: bool = False
    push_to_head: bool = False
    remote: str = "origin"
    base: str | None = None

    @classmethod
    def take_from(cls, flags: dict[str, Any]) -> Self:
        """Build the options from a command's flags, and remove them from `flags`."""
        taken = {field.name: flags.pop(field.name, None) for field in fields(cls)}
        return cls(**{name: value for name, value in taken.items() if value})

    def __bool__(self) -> bool:
        return self.push or self.pr or self.comment or self.push_to_head

    @property
    def needs_api(self) -> bool:
        return self.pr or self.comment


def failure(message: str) -> Stop:
    """Return the stop for a failure to publish."""
    return Stop(StopReason.PUBLISH_FAILED, message)


@dataclass(frozen=True)
class Trigger:
    """The push or pull request that a CI job runs for. It is empty outside CI."""

    commit: str | None = None  # For a pull request, its head.
    branch: str | None = None
    earlier: str | None = None  # The base of a pull request, or the commit before a push.
    merge: str | None = None  # The trial merge that a pull request's job checks out.
    is_pull: bool = False
    number: int | None = None  # `workflow_run` gives none for a fork.
    fork_owner: str | None = None
    exact: bool = False  # Whether a run on any other commit is a mistake.


def is_jobs_own(directory: Path, environ: Mapping[str, str]) -> bool:
    """Return whether the CI job's variables describe this directory's repository."""
    workspace = environ.get("GITHUB_WORKSPACE") or environ.get("CI_PROJECT_DIR")
    return not workspace or directory.is_relative_to(os.path.realpath(workspace))


def trigger_project(environ: Mapping[str, str]) -> str:
    """Return the repository in which the trigger's number counts, or "" if none is named."""
    name = "CI_MERGE_REQUEST_PROJECT_PATH" if environ.get("GITLAB_CI") else "GITHUB_REPOSITORY"
    return environ.get(name, "")


def read_trigger(directory: Path, environ: Mapping[str, str]) -> Trigger:
    if not is_jobs_own(directory, environ):
        return Trigger()
    if environ.get("GITLAB_CI"):
        return _from_gitlab(environ)
    if not (path := environ.get("GITHUB_EVENT_PATH")):
        return Trigger()
    try:
        return _from_github(json.loads(Path(path).read_bytes()), environ)
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        message = f"GITHUB_EVENT_PATH ({path}) holds no readable event; correct it, or unset it."
        raise bad_input(message) from error


def _from_github(event: dict[str, Any], environ: Mapping[str, str]) -> Trigger:
    here, ref = environ.get("GITHUB_REPOSITORY", ""), environ.get("GITHUB_REF", "")
    checkout = _commit(environ.get("GITHUB_SHA"))
    if pull := event.get("pull_request"):
        return Trigger(
            commit=_commit(pull["head"]["sha"]),
            branch=pull["head"]["ref"],
            earlier=_commit(pull["base"].get("sha")),
            merge=checkout if ref.startswith("refs/pull/") else None,
            is_pull=True,
            number=int(pull.get("number") or event["number"]),
            fork_owner=_fork_owner(pull["head"].get("repo"), here),
            exact=True,
        )
    if run := event.get("workflow_run"):
        return Trigger(
            commit=_commit(run["head_sha"]),
            branch=run["head_branch"],
            is_pull=run["event"].startswith("pull_request"),
            fork_owner=_fork_owner(run.get("head_repository"), here),
            exact=True,
        )
    branch = ref.removeprefix("refs/heads/") if ref.startswith("refs/heads/") else None
    return Trigger(checkout, branch, earlier=_commit(event.get("before")))


def _from_gitlab(environ: Mapping[str, str]) -> Trigger:
    def merge_request(name: str) -> str | None:
        return environ.get(f"CI_MERGE_REQUEST_{name}") or None

    checkout = _commit(environ.get("CI_COMMIT_SHA"))
    if not (branch := merge_request("SOURCE_BRANCH_NAME")):
        earlier = _commit(environ.get("CI_COMMIT_BEFORE_SHA"))
        return Trigger(checkout, environ.get("CI_COMMIT_BRANCH") or None, earlier)
    head = _commit(merge_request("SOURCE_BRANCH_SHA"))  # Set only beside a trial merge.
    source = merge_request("SOURCE_PROJECT_PATH")
    number = merge_request("IID") or ""
    return Trigger(
        commit=head or checkout,
        branch=branch,
        earlier=_commit(merge_request("DIFF_BASE_SHA")),
        merge=checkout if head else None,
        is_pull=True,
        number=int(number) if number.isdecimal() else None,
        fork_owner=source if source != environ.get("CI_PROJECT_PATH") else None,
        exact=True,
    )


def _fork_owner(repository: dict[str, Any] | None, here: str) -> str | None:
    """Return the owner of a pull request's source repository, if that is a fork."""
    name = repository["full_name"] if repository else "ghost/"  # A fork that was deleted.
    return None if name.lower() == here.lower() else str(name.partition("/")[0])


def _commit(text: str | None) -> str | None:
    """Return the commit id, or None if it is invalid or all zeros, as for a new branch."""
    return text if text and COMMIT.fullmatch(text) and text.strip("0") else None
