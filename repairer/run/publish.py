"""Publishing a run: choosing the commit that it works on, and recording the result."""

import dataclasses
import os
import shutil
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from repairer.patch.patch import Patch
from repairer.patch.render import render
from repairer.publish.finished import Finished, checked_patch, load_finished
from repairer.publish.options import Publishing, Trigger, failure, read_trigger
from repairer.publish.publisher import BRANCH_PREFIX, Change, Published, Publisher, is_ours
from repairer.publish.remote import Remote, git_failures, github_token, gitlab_token, without_tokens
from repairer.record import events
from repairer.record.events import Result, RunStopped
from repairer.record.log import Recorder, RecordReader
from repairer.run.run import CommandFunction, Run, secrets
from repairer.run.setup import record_snapshot
from repairer.run.verify import rejection_cause, verify
from repairer.settings.model import Settings
from repairer.stops import Stop, StopReason, bad_input
from repairer.text import one_line, some_of
from repairer.workspace.committed import CommittedFiles
from repairer.workspace.git import (
    COMMIT,
    Commit,
    GitFailed,
    ScratchRepository,
    head_branch,
    head_commit,
    repo_prefix,
    run_git,
)
from repairer.workspace.snapshot import (
    FETCHED_NAME,
    ON_COMMIT_NAME,
    Snapshot,
    load_snapshot,
    take_snapshot,
)

Execute = Callable[[Run, CommandFunction], Result]


def on_right_commit(
    work: CommandFunction, options: Publishing, committed: bool, in_place: bool
) -> CommandFunction:
    """Return `work`, preceded by a snapshot of a commit if the options or CI call for one.

    `in_place` says that the checkout itself is the change that `verify` judges.
    """

    def prepared(run: Run) -> Stop:
        if run.state.snapshot is None:
            _prepare(run, options, committed, judges_commits=committed and in_place)
        return work(run)

    return prepared


def refuse_own_work(commit: Commit, branch: str | None) -> None:
    """Raise Stop for repairer's own commit, or a failing repair would start another, forever."""
    if is_ours(commit) or (branch or "").startswith(BRANCH_PREFIX):
        raise bad_input("This is repairer's own work, which it never repairs; review it by hand.")


def _prepare(run: Run, options: Publishing, committed: bool, judges_commits: bool) -> None:
    """Take the snapshot from a commit where that is needed, and check that it may be published."""
    directory = run.project
    trigger = read_trigger(directory, os.environ)
    if options.needs_api and not (github_token(os.environ) or gitlab_token(os.environ)):
        run.note(
            "Neither GITHUB_TOKEN nor GITLAB_TOKEN is set, so a patch must be published later, "
            "with `repairer publish`."
        )
    # A patch given to `verify` was made for the working tree, unless it is to be published.
    follows_pull = trigger.is_pull and (run.command == "fix" or bool(options) or judges_commits)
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
    if judges_commits and not (run.settings.since or load_snapshot(run.directory).manifest.since):
        raise bad_input(
            f"There is no base to compare commit {head[:7]} with; name one with --since, "
            "and fetch it if the clone is shallow."
        )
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


def publish(
    run: Finished,
    checkout: Path,
    options: Publishing,
    settings: Settings,
    execute: Execute | None = None,
) -> Result:
    """Publish the run as `options` say, and return its result with the outcome.

    If the commit differs from the files that were tested, `execute` verifies the patch on the
    commit. Without `execute`, no code from the repository is run.
    """
    if run.state.change:
        message = f"Run {run.directory.name} verified a change in place; it has nothing to publish."
        return replace(run.result, stop_reason=StopReason.BAD_INPUT, message=message)
    reason = run.result.stop_reason
    worth_a_comment = reason.exit_status <= 1 and reason is not StopReason.DRY_RUN
    if not run.verified and not (options.comment and worth_a_comment):
        return run.result
    publication = _Publication(run, checkout, options, settings, execute)
    problem = None
    try:
        with tempfile.TemporaryDirectory(prefix="repairer-") as directory, git_failures(checkout):
            publication.publish(ScratchRepository(Path(directory, "git"), checkout))
    except Stop as stop:
        problem = stop
    except KeyboardInterrupt:
        problem = Stop(StopReason.INTERRUPTED, "Publishing was interrupted; run it again.")
    except Exception as error:  # Neither a forged record nor an odd server may lose the patch.
        problem = failure(f"Publishing failed ({one_line(repr(error), 200)}); try it again.")
    return _result(publication.run.result, publication.published, problem)


def unpublished(run: Finished, problem: Stop) -> Result:
    """Return the run's result for when publishing could not begin."""
    return _result(run.result, Published(), problem)


def record_result(result: Result) -> None:
    """Append another stop event, so that the record ends in the result that was printed."""
    assert result.record
    record = Path(result.record)
    with suppress(OSError, Stop):  # An artifact's directory may be read-only.
        stop = next(e for e in reversed(RecordReader(record).read()) if isinstance(e, RunStopped))
        if stop.result != result:
            Recorder(record, secrets()).close(replace(stop, result=result))


class _Publication:
    """One attempt to publish. After a failure, `published` still holds what was done."""

    def __init__(
        self,
        run: Finished,
        checkout: Path,
        options: Publishing,
        settings: Settings,
        execute: Execute | None,
    ) -> None:
        self.run = run
        self.published = Published()
        self._checkout = checkout
        self._options = options
        self._settings = settings
        self._execute = execute

    def publish(self, scratch: ScratchRepository) -> None:
        trigger, snapshot = read_trigger(self._checkout, os.environ), self.run.snapshot()
        commit = self._commit_of(snapshot, trigger)
        remote = Remote(
            scratch, self._checkout, self._options.remote, os.environ, self._options.needs_api
        )
        change = None
        if self.run.verified:
            remote.obtain(commit)
            branch = trigger.branch if trigger.commit == commit else snapshot.manifest.branch
            refuse_own_work(scratch.commit(commit), branch)
            change = self._change(scratch, CommittedFiles(scratch, commit, snapshot))
        publisher = Publisher(self.run, remote, trigger, self._options, os.environ)
        self.published = publisher.published
        publisher.publish(change)

    def _commit_of(self, snapshot: Snapshot, trigger: Trigger) -> str:
        """Return the run's commit. Raises Stop if it is not the one that this job is for."""
        commit = snapshot.commit
        if not commit or not COMMIT.fullmatch(commit):
            raise failure("The run was not made on a commit; commit, push and run it again.")
        if trigger.exact and commit != trigger.commit:
            raise failure(
                f"The run is of commit {commit[:7]}, but this job is for "
                f"{str(trigger.commit)[:7]}; check out that commit, and search there."
            )
        # A forged directory in the record could hide the real paths from the guard.
        if snapshot.prefix != repo_prefix(self._checkout):
            directory = one_line(snapshot.prefix) or "the top"
            raise failure(
                f"The run is of another directory ({directory}); name that one with --to."
            )
        return commit

    def _change(self, scratch: ScratchRepository, files: CommittedFiles) -> Change:
        """Return the patch to commit, checked against the commit's files."""
        verified = self.run
        if differing := files.differences():
            on_commit = self.run.on_commit() or self._verify_on_commit(files, differing)
            if on_commit:
                verified = on_commit
                self.run = _with_results_on_commit(self.run, on_commit, differing)
                files = CommittedFiles(scratch, files.commit, on_commit.snapshot())
        patch = checked_patch(verified, files, self._settings)
        _refuse_new_secrets(patch, files)
        return Change(patch, files)

    def _verify_on_commit(self, files: CommittedFiles, differing: list[str]) -> Finished | None:
        """Verify the patch on the commit in a second run, or return None if none may be run."""
        if self._execute is None:
            return None
        patch = files.carry_over(self.run.verified_patch())
        if patch is None:
            raise _not_verified(differing, "it edits lines that are not committed")
        data = render(patch, files, repo_prefix(self._checkout))
        root, directory = self._checkout, self.run.directory / ON_COMMIT_NAME
        shutil.rmtree(directory, ignore_errors=True)  # Left by an earlier attempt.
        directory.mkdir(mode=0o700)
        run = Run.create("verify", root, replace(self._settings, since=None), directory)
        record_snapshot(run.recorder, files.snapshot(directory))

        def work(run: Run) -> Stop:
            run.note(f"The commit differs in {some_of(differing)}; verifying the patch there too.")
            return verify(run, data)

        result = self._execute(run, work)
        if result.stop_reason is StopReason.INTERRUPTED:
            raise KeyboardInterrupt
        if result.stop_reason is StopReason.REJECTED:
            raise _not_verified(differing, f"it {rejection_cause(run.state)}")
        if result.stop_reason is not StopReason.ACCEPTED:
            raise _not_verified(differing, result.message.rstrip("."))
        return load_finished(run.recorder.path)


def _refuse_new_secrets(patch: Patch, files: CommittedFiles) -> None:
    """Raise Stop if the patch adds one of this job's keys or tokens to a file."""
    values = [os.fsencode(value) for value in secrets()]
    for path, data in patch.contents(files).items():
        if data and any(value in data and value not in files.get(path, b"") for value in values):
            raise failure(f"The patch puts one of this job's keys or tokens in {path}; remove it.")


def _with_results_on_commit(run: Finished, on_commit: Finished, differing: list[str]) -> Finished:
    """Return the original run, with the test results and confidence from the commit."""
    assert run.state.accepted and on_commit.state.accepted
    validation = on_commit.state.nodes[on_commit.state.accepted.node].validation
    if run.state.targets and set(run.state.targets).isdisjoint(on_commit.state.targets):
        raise _not_verified(differing, "the tests that it repairs do not fail there")
    if on_commit.state.targets:
        run.state.baseline = on_commit.state.baseline
    run.state.nodes[run.state.accepted.node].validation = validation
    confidence = on_commit.result.confidence if run.result.confidence == "high" else "low"
    warnings = tuple(dict.fromkeys((*run.result.warnings, *on_commit.result.warnings)))
    return dataclasses.replace(
        run, result=replace(run.result, confidence=confidence, warnings=warnings)
    )


def _not_verified(differing: list[str], cause: str) -> Stop:
    return failure(
        f"The patch is not verified on the commit, without your changes to {some_of(differing)} "
        f"({cause}); commit and push those, or use --apply."
    )


def _result(result: Result, published: Published, problem: Stop | None) -> Result:
    """Return the run's result, with what was published or why it was not."""
    declined = list(published.declined)
    patch_file = result.patch_file
    if patch_file and not problem and not published.done:
        problem = failure(declined.pop(0))
    done = [f"{sentence}." for sentence in published.done]
    cause = without_tokens(problem.message, os.environ) if problem else None
    warnings = [*result.warnings, *declined]
    if cause and not patch_file:
        warnings.append(cause)
    result = replace(
        result, url=published.url, branch=published.branch, warnings=tuple(dict.fromkeys(warnings))
    )
    if not patch_file:
        return result
    if problem is None:
        return replace(result, message=" ".join(done))
    interrupted = problem.reason is StopReason.INTERRUPTED
    return replace(
        result,
        stop_reason=problem.reason if interrupted else StopReason.PUBLISH_FAILED,
        message=" ".join([*done, f"{cause} The verified patch is in {patch_file}."]),
        patch_file=None,
        confidence=None,
    )
