"""Publishes a finished run as a commit, a branch, a pull request or a comment."""

import hashlib
import os
import re
import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import TYPE_CHECKING

from msgspec.structs import replace

from repairer.patch.patch import Patch
from repairer.patch.render import render_text
from repairer.publish.finished import Finished
from repairer.publish.options import Publishing, Trigger, failure, is_jobs_own, trigger_project
from repairer.publish.remote import (
    Remote,
    github_token,
    gitlab_token,
    locate_on_github,
    locate_on_gitlab,
    token_values,
    without_tokens,
)
from repairer.report.formats import markdown
from repairer.report.model import build_report, verify_command
from repairer.stops import StopReason
from repairer.text import count, shorten
from repairer.workspace.committed import CommittedFiles
from repairer.workspace.git import REGULAR_MODE, Commit, ScratchRepository
from repairer.workspace.snapshot import Snapshot

if TYPE_CHECKING:
    from repairer.publish.code_host import CodeHost

BRANCH_PREFIX = "repairer/"

# It names the commit's own tree, so it stops being true as soon as anyone amends the content.
_TRAILER = "Repairer-Verified-Tree"
_DEFAULT_IDENTITY = {
    "GIT_AUTHOR_NAME": "repairer",
    "GIT_AUTHOR_EMAIL": "repairer@noreply.invalid",
    "GIT_COMMITTER_NAME": "repairer",
    "GIT_COMMITTER_EMAIL": "repairer@noreply.invalid",
}
_MAX_LISTED_TESTS = 10

_FROM_A_FORK = "The tests ran in the fork's own job, so only the guard's check is independent."


def branch_name(commit: str, prefix: str, failure: Sequence[str]) -> str:
    """Return a name that is the same for every repair of this failure on this commit."""
    words = [commit, prefix, *sorted(failure)]
    digest = hashlib.sha256("\0".join(words).encode(errors="backslashreplace")).hexdigest()
    return f"{BRANCH_PREFIX}{commit[:7]}-{digest[:8]}"


def commit_title(targets: Sequence[str], patch: Patch) -> str:
    if not targets:
        return f"Repair {_sanitise(patch.paths[0])}"
    first = targets[0].partition("[")[0].rpartition("::")[2]
    if len(targets) == 1:
        return f"Repair {_sanitise(first)}"
    return f"Repair {_sanitise(first)} and {count(len(targets) - 1, 'more test')}"


def commit_message(targets: Sequence[str], patch: Patch, onto: str) -> str:
    paragraphs = [commit_title(targets, patch)]
    if targets:
        listed = "\n".join(f"- {_sanitise(test, 200)}" for test in targets[:_MAX_LISTED_TESTS])
        paragraphs.append(f"Failing before this change, and passing with it:\n{listed}")
    paragraphs.append("Verified by repairer in a fresh sandbox.")
    if onto.startswith("dependabot/"):  # Else Dependabot stops keeping its branch up to date.
        paragraphs.append("[dependabot skip]")
    return "\n\n".join(paragraphs)


def is_ours(commit: Commit) -> bool:
    """Return whether repairer made the commit, and nobody has amended its contents."""
    return f"{_TRAILER}: {commit.tree}" in commit.message.splitlines()


def make_commit(
    scratch: ScratchRepository, files: CommittedFiles, prefix: str, patch: Patch, text: str
) -> str:
    """Commit the patch on top of `files.commit`, and return the new commit's id."""
    scratch.git("read-tree", files.commit)
    lines = []
    for path, data in patch.contents(files).items():
        if data is None:
            mode, blob = "0", "0" * len(files.commit)
        else:
            mode = files.entries[path].mode if path in files else REGULAR_MODE
            stored = files.as_stored(path, data)
            blob = _object_id(
                scratch.git("hash-object", "-w", "--no-filters", "--stdin", stdin=stored)
            )
        lines.append(os.fsencode(f"{mode} {blob}\t{prefix}{path}\0"))
    scratch.git("update-index", "-z", "--index-info", stdin=b"".join(lines))
    tree = _object_id(
        scratch.git("write-tree", "--missing-ok")
    )  # A partial clone lacks some blobs.
    identity = {name: os.environ.get(name) or value for name, value in _DEFAULT_IDENTITY.items()}
    message = f"{text}\n\n{_TRAILER}: {tree}\n".encode()
    return _object_id(
        scratch.git("commit-tree", "-p", files.commit, tree, stdin=message, env=identity)
    )


def _object_id(output: bytes) -> str:
    return output.decode().strip()


def _sanitise(text: str, limit: int = 60) -> str:
    """Make text safe for a title, where a mention, a reference or `[skip ci]` would take effect."""
    text = re.sub(r"[^\w./:-]+|://", "_", text.replace("[", "-").replace("]", ""))
    return shorten(re.sub(r"(?i)\b(gh|www|skip)[-.]", r"\1_", text), limit)


def describe(
    run: Finished,
    snapshot: Snapshot,
    warnings: Sequence[str],
    diff: str | None,
    pushed: str | None,
    mask: Callable[[str], str],
) -> str:
    """Return the Markdown report for a pull request or a comment.

    It shows `snapshot` and `diff`, which have been checked, and not the record's copies.
    """
    result = replace(run.result, warnings=(*warnings, *run.result.warnings))
    report = replace(build_report(run.state, result), diff=diff, commit=snapshot.commit)
    if diff is not None:
        command = _check_command(run, report.commit or "", pushed, snapshot.prefix)
        report = replace(report, check_command=command)
    return markdown(report, mask)


def _check_command(run: Finished, base: str, pushed: str | None, prefix: str) -> str:
    """Return the shell commands with which a reviewer can verify the patch."""
    base = shlex.quote(base)
    fetch = f"git fetch origin {pushed or base} && git switch --detach {base} &&\n"
    directory = f"./{prefix}" if prefix else ""
    if pushed:
        return f"{fetch}git diff HEAD {pushed} | {verify_command(run.state, '-', directory)}"
    verify = verify_command(run.state, "fix.patch", directory)
    return f"# With the diff above saved as fix.patch:\n{fetch}{verify}"


@dataclass
class Published:
    """What has been published so far, so that a later failure can say what was done."""

    url: str | None = None
    branch: str | None = None
    done: list[str] = field(default_factory=list)
    declined: list[str] = field(default_factory=list)  # Why a requested step was skipped.


@dataclass(frozen=True)
class Change:
    """A checked patch, and the commit's files that it applies to."""

    patch: Patch
    files: CommittedFiles


class Publisher:
    """Carries out the publishing options for one finished run."""

    def __init__(
        self,
        run: Finished,
        remote: Remote,
        trigger: Trigger,
        options: Publishing,
        environ: Mapping[str, str],
    ) -> None:
        self.published = Published()
        self._run = run
        self._remote = remote
        self._trigger = trigger
        self._options = options
        self._environ = environ
        self._snapshot = run.snapshot()
        self._commit = str(self._snapshot.commit)
        self._diff: str | None = None
        self._pushed: str | None = None
        self._on_head = False

    def publish(self, change: Change | None) -> None:
        """Push the change, if there is one, and comment. Raises Stop or GitFailed."""
        if change:
            self._diff = render_text(change.patch, change.files)
            if any(token in self._diff for token in token_values(self._environ)):
                raise failure("The patch holds one of this job's tokens; replace that token.")
            self._push(change)
        if self._options.comment:
            self._comment()

    def _push(self, change: Change) -> None:
        options = self._options
        if not (options.push or options.pr or options.push_to_head):
            return
        # A fork's commit on a branch here would run workflows with this repository's secrets.
        if self._trigger.fork_owner:
            self._decline("A fork's branch is not pushed to or built on; use --comment.")
            return
        if options.push_to_head:
            self._push_to_head(change)
        if (options.push or options.pr) and not self._on_head:
            self._push_branch(change)

    def _push_to_head(self, change: Change) -> None:
        branch = self._trigger.branch
        if not (self._trigger.is_pull and branch):
            self._decline("--push-to-head needs a pull request's job; use --pr or --push here.")
        elif self._run.result.confidence != "high":
            self._decline("--push-to-head takes only high confidence; add --pr or --comment.")
        elif self._run.updates_tests:
            self._decline("--push-to-head takes no updated tests; add --pr or --comment.")
        elif self._has_moved_on(branch):
            self._decline(f"{branch} has moved on since {self._commit[:7]}; repair its new head.")
        else:
            # Even our own commit stays, since the branch's author may have pulled it.
            self._commit_and_push(change, branch, may_replace=False)

    def _push_branch(self, change: Change) -> None:
        targets = self._run.state.targets
        branch = branch_name(self._commit, self._snapshot.prefix, targets or [self._diff or ""])
        base = self._base()
        pull = self._host.pull_from(branch) if self._options.pr else None
        if pull and pull.state != "open":
            self.published.url = pull.html_url
            self.published.done.append(f"Left {pull.html_url} closed, as someone closed it")
            return
        changed = self._commit_and_push(change, branch, may_replace=True)
        if not self._options.pr:
            return
        title = commit_title(targets, change.patch)
        as_draft = self._run.result.confidence != "high" or self._run.updates_tests
        if pull:
            self._host.update_pull(pull, title, self._body(), to_draft=as_draft and changed)
            verb = "Updated"
        else:
            pull = self._host.open_pull(branch, base, title, self._body(), draft=as_draft)
            verb = "Opened a draft," if pull.draft else "Opened"
        self.published.url = pull.html_url
        self.published.done.append(f"{verb} {pull.html_url}")

    def _commit_and_push(self, change: Change, branch: str, may_replace: bool) -> bool:
        """Put the patch on a branch, and return whether that changed the branch."""
        scratch, prefix = self._remote.scratch, self._snapshot.prefix
        text = commit_message(self._run.state.targets, change.patch, branch)
        commit = make_commit(scratch, change.files, prefix, change.patch, text)
        tip = self._remote.branches.get(branch)
        ours = tip is not None and self._is_ours(tip)
        same = tip is not None and ours and scratch.commit(tip).tree == scratch.commit(commit).tree
        if ours and not same and not may_replace:
            self._decline(f"{branch} has another repair already; review that one.")
            return False
        if tip not in (None, self._commit) and not ours:
            raise failure(f"{branch} has someone else's commits; merge or delete it first.")
        if not same:
            self._remote.push(commit, branch, expected=tip)
        self._pushed = tip if same else commit
        self._on_head = not may_replace
        self.published.branch = branch
        self.published.url = self._remote.branch_url(branch)
        self.published.done.append(
            f"{branch} has the patch already" if same else f"Pushed {branch}"
        )
        return not same

    def _has_moved_on(self, branch: str) -> bool:
        tip = self._remote.branches.get(branch)
        return tip != self._commit and not self._is_ours(tip)

    def _is_ours(self, tip: str | None) -> bool:
        """Return whether the commit is a repair of this run's commit, and nothing more."""
        if tip is None:
            return False
        self._remote.obtain(tip)
        found = self._remote.scratch.commit(tip)
        return found.parents == (self._commit,) and is_ours(found)

    def _base(self) -> str:
        """Return the base branch. It must contain the commit, so that only the patch is pushed."""
        base = self._options.base or self._own_branch() or self._remote.default_branch()
        tips = self._remote.branches
        if base and not self._options.pr and self._commit in tips.values():
            return base
        if base and base in tips and self._remote.holds(tips[base], self._commit):
            return base
        raise failure(
            f"Commit {self._commit[:7]} is not on {base or 'a branch'} in "
            f"{self._remote.address.web}; push it first, or name its branch with --base."
        )

    def _own_branch(self) -> str | None:
        from_job = self._trigger.branch if self._trigger.commit == self._commit else None
        return from_job or self._snapshot.manifest.branch

    def _comment(self) -> None:
        number, branch = self._trigger.number, self._own_branch()
        here = trigger_project(self._environ).lower()
        if number and here and here != self._host.project.lower():
            number = None  # In another repository, the event's number is someone else's.
        if number is None and branch:
            pull = self._host.pull_from(branch, self._trigger.fork_owner)
            number = pull.number if pull and pull.state == "open" else None
        if number is None:
            self._decline("There is no open pull request to comment on; use --pr instead.")
            return
        head = self._remote.tip(self._host.head_ref(number))
        if head not in (None, self._commit, self._pushed):  # A late job must not undo a newer one.
            self._decline(f"Pull request {number} has moved on; repair its new head.")
            return
        is_news = self._run.result.stop_reason is not StopReason.ALREADY_PASSING
        body = self._body(self.published.url)
        if url := self._host.keep_comment(number, self._snapshot.prefix, body, create=is_news):
            self.published.url = self.published.url or url
            self.published.done.append(f"Commented at {url}")

    def _body(self, link: str | None = None) -> str:
        warnings = [_FROM_A_FORK] if self._trigger.fork_owner and self._diff else []
        mask = partial(without_tokens, environ=self._environ)
        body = describe(self._run, self._snapshot, warnings, self._diff, self._pushed, mask)
        if self._on_head:
            body += f"\nThe patch was pushed to this branch as {self._pushed}.\n"
        elif link and link.startswith("http"):
            body += f"\nThe patch is ready to merge from <{link}>.\n"
        return body

    def _decline(self, reason: str) -> None:
        self.published.declined.append(reason)

    @cached_property
    def _host(self) -> "CodeHost":
        # These are slow to import, and --push needs neither.
        from repairer.publish.github import GitHub, GitHubApi
        from repairer.publish.gitlab import GitLab, GitLabApi

        address, environ = self._remote.address, self._environ
        own = is_jobs_own(self._remote.checkout, environ)
        if found := locate_on_github(address, environ, own):
            url, project = found
            return GitHub(GitHubApi(url, github_token(environ)), project)
        if found := locate_on_gitlab(address, environ, own):
            url, project = found
            return GitLab(GitLabApi(url, gitlab_token(environ)), project)
        raise failure(
            f"{address.web} is not known to be on GitHub or GitLab; set GH_HOST or GITLAB_HOST to "
            "its host, give the repository's own URL with --remote, or use --push alone."
        )
