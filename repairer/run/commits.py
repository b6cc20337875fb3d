"""Running on a commit, instead of the working tree: a pull request's head, or the last commit."""

import os

from repairer.publish.hosts import github_token
from repairer.publish.options import Publishing
from repairer.publish.publisher import BRANCH_PREFIX, is_ours
from repairer.publish.remote import Remote, git_failures
from repairer.publish.trigger import Trigger, read_trigger
from repairer.record import events
from repairer.run.run import CommandFunction, Run
from repairer.run.setup import record_snapshot
from repairer.stops import Stop, StopReason, bad_input
from repairer.workspace.committed import CommittedFiles
from repairer.workspace.git import (
    Commit,
    GitFailed,
    ScratchRepository,
    head_branch,
    head_commit,
    run_git,
)
from repairer.workspace.snapshot import FETCHED_NAME, take_snapshot


def on_right_commit(work: CommandFunction, options: Publishing, committed: bool) -> CommandFunction:
    """Return `work`, preceded by a snapshot of a commit if the options or CI call for one."""

    def prepared(run: Run) -> Stop:
        if run.state.snapshot is None:
            _prepare(run, options, committed)
        return work(run)

    return prepared


def refuse_own_work(commit: Commit, branch: str | None) -> None:
    """Raise Stop for repairer's own commit, or a failing repair would start another, forever."""
    if is_ours(commit) or (branch or "").startswith(BRANCH_PREFIX):
        raise bad_input("This is repairer's own work, which it never repairs; review it by hand.")


def _prepare(run: Run, options: Publishing, committed: bool) -> None:
    """Take the snapshot from a commit where that is needed, and check that it may be published."""
    directory = run.project
    trigger = read_trigger(directory, os.environ)
    if options.needs_github and not github_token(os.environ):
        run.note(
            "GITHUB_TOKEN is not set, so a patch must be published later, with `repairer publish`."
        )
    # A patch given to `verify` was made for the working tree, unless it is to be published.
    follows_pull = trigger.is_pull and (run.command == "fix" or bool(options))
    head = head_commit(directory) if options or committed or follows_pull else None
    if head is None:
        if committed:
            raise bad_input(f"{directory} has no commit; commit first, or leave out --committed.")
        return
    with git_failures(directory):
        found = Commit.parse(run_git(directory, "cat-file", "commit", head))
        merged = follows_pull and _is_test_merge(head, found, trigger)
        on_head = follows_pull and head == trigger.commit
        if merged or on_head or committed:
            commit = trigger.commit if merged and trigger.commit else head
            earlier = found.parents[0] if merged and found.parents else trigger.earlier
            found = _snapshot_commit(run, commit, earlier, trigger, options.remote)
            head = commit
    if options:
        refuse_own_work(found, trigger.branch if trigger.commit == head else head_branch(directory))


def _is_test_merge(head: str, found: Commit, trigger: Trigger) -> bool:
    """Return whether HEAD is the merge commit that CI made to test a pull request."""
    return head != trigger.commit and (head == trigger.merge or trigger.commit in found.parents[1:])


def _snapshot_commit(
    run: Run, commit: str, earlier: str | None, trigger: Trigger, remote_name: str
) -> Commit:
    """Record a snapshot of the commit, fetching it if necessary. `earlier` is its base."""
    directory = run.project
    run.emit(events.PhaseStarted(events.Phase.SNAPSHOT))
    on_disk = take_snapshot(directory, run.directory)
    scratch = ScratchRepository(run.directory / FETCHED_NAME, directory)
    since = None
    if earlier and commit == trigger.commit:
        try:
            since = Remote(scratch, directory, remote_name, os.environ).merge_base(commit, earlier)
        except (Stop, GitFailed) as error:
            run.note(f"The recent commits are not searched: {error}")
    if not scratch.has(commit):
        try:
            Remote(scratch, directory, remote_name, os.environ).obtain(commit)
        except Stop as stop:
            message = f"The pull request's head is not in this checkout. {stop.message}"
            raise Stop(StopReason.ENVIRONMENT_BROKEN, message) from stop
    record_snapshot(
        run.recorder, CommittedFiles(scratch, commit, on_disk).snapshot(run.directory, since)
    )
    what = "the pull request's head," if trigger.is_pull and commit == trigger.commit else "commit"
    start = f", with the changes since {since[:7]}" if since and not run.settings.since else ""
    run.note(f"Working on {what} {commit[:7]}{start}.")
    return scratch.commit(commit)
