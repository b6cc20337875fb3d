"""Publishes a finished run, and records the result."""

import os
import shutil
import tempfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace as changed
from pathlib import Path

from msgspec.structs import replace

from repairer.patch.patch import Patch
from repairer.patch.render import render
from repairer.publish.finished import Finished, checked_patch, load_finished
from repairer.publish.hosts import without_tokens
from repairer.publish.options import Publishing, failure
from repairer.publish.publisher import Change, Published, Publisher
from repairer.publish.remote import Remote, git_failures
from repairer.publish.trigger import Trigger, read_trigger
from repairer.record.events import Result, RunStopped, Stage
from repairer.record.log import Recorder, RecordReader
from repairer.run.commits import record_snapshot, refuse_own_work
from repairer.run.run import CommandFunction, Run, secrets
from repairer.run.verify import verify
from repairer.settings.model import Settings
from repairer.stops import Stop, StopReason
from repairer.text import one_line, some_of
from repairer.workspace.committed import CommittedFiles
from repairer.workspace.git import COMMIT, ScratchRepository, repo_prefix
from repairer.workspace.snapshot import ON_COMMIT_NAME, Snapshot

Execute = Callable[[Run, CommandFunction], Result]


def publish(
    run: Finished,
    checkout: Path,
    options: Publishing,
    settings: Settings,
    execute: Execute | None = None,
) -> Result:
    """Runs nothing from the repository, unless it is given `execute` to confirm the patch with."""
    reason = run.result.stop_reason
    worth_a_comment = reason.exit_status <= 1 and reason is not StopReason.DRY_RUN
    if not run.verified and not (options.comment and worth_a_comment):
        return run.result
    job = _Job(run, checkout, options, settings, execute)
    problem = None
    try:
        with tempfile.TemporaryDirectory(prefix="repairer-") as directory, git_failures(checkout):
            job.publish(ScratchRepository(Path(directory, "git"), checkout))
    except Stop as stop:
        problem = stop
    except KeyboardInterrupt:
        problem = Stop(StopReason.INTERRUPTED, "Publishing was interrupted; run it again.")
    except Exception as error:  # Neither a forged record nor an odd server may lose the patch.
        problem = failure(f"Publishing failed ({one_line(repr(error), 200)}); try it again.")
    return _result(job.run.result, job.published, problem)


def unpublished(run: Finished, problem: Stop) -> Result:
    """The result when publishing could not even begin."""
    return _result(run.result, Published(), problem)


def record_result(result: Result) -> None:
    """A further stop, so that the record still ends in the result that was printed."""
    assert result.record
    record = Path(result.record)
    with suppress(OSError, Stop):  # An artifact's folder may be read-only.
        stop = next(e for e in reversed(RecordReader(record).read()) if isinstance(e, RunStopped))
        if stop.result != result:
            Recorder(record, secrets()).close(replace(stop, result=result))


class _Job:
    def __init__(
        self,
        run: Finished,
        checkout: Path,
        options: Publishing,
        settings: Settings,
        execute: Execute | None,
    ) -> None:
        self.run, self.published = run, Published()
        self._checkout, self._options = checkout, options
        self._settings, self._execute = settings, execute

    def publish(self, scratch: ScratchRepository) -> None:
        trigger, snapshot = read_trigger(self._checkout, os.environ), self.run.snapshot()
        commit = self._commit_of(snapshot, trigger)
        remote = Remote(scratch, self._checkout, self._options.remote, os.environ)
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
        commit = snapshot.commit
        if not commit or not COMMIT.fullmatch(commit):
            raise failure("The run was not made on a commit; commit, push and run it again.")
        if trigger.exact and commit != trigger.commit:
            raise failure(
                f"The run is of commit {commit[:7]}, but this job is for "
                f"{str(trigger.commit)[:7]}; check out that commit, and search there."
            )
        # A record that chose the folder could hide from the guard where its files lie.
        if snapshot.prefix != repo_prefix(self._checkout):
            directory = one_line(snapshot.prefix) or "the top"
            raise failure(f"The run is of another folder ({directory}); name that one with --to.")
        return commit

    def _change(self, scratch: ScratchRepository, files: CommittedFiles) -> Change:
        confirmed, differing = self.run, files.differences()
        if differing and (again := self.run.on_commit() or self._confirm(files, differing)):
            self.run, confirmed = _with_confirmation(self.run, again, differing), again
            files = CommittedFiles(scratch, files.commit, again.snapshot())
        patch = checked_patch(confirmed, files, self._settings)
        _refuse_new_secrets(patch, files)
        return Change(patch, files)

    def _confirm(self, files: CommittedFiles, differing: list[str]) -> Finished | None:
        if self._execute is None:
            return None
        patch = files.carry_over(self.run.verified_patch())
        if patch is None:
            raise _unconfirmed(differing, "it edits lines that are not committed")
        data = render(patch, files, repo_prefix(self._checkout))
        root, directory = self._checkout, self.run.directory / ON_COMMIT_NAME
        shutil.rmtree(directory, ignore_errors=True)  # An earlier attempt's.
        directory.mkdir(mode=0o700)
        run = Run.create("verify", root, replace(self._settings, since=None), directory)
        record_snapshot(run, files.snapshot(directory))

        def body(run: Run) -> Stop:
            run.note(f"The commit differs in {some_of(differing)}; confirming there too.")
            return verify(run, data)

        result = self._execute(run, body)
        if result.stop_reason is StopReason.INTERRUPTED:
            raise KeyboardInterrupt
        if result.stop_reason is not StopReason.ACCEPTED:
            raise _unconfirmed(differing, result.message.partition(";")[0].rstrip("."))
        return load_finished(run.recorder.path)


def _refuse_new_secrets(patch: Patch, files: CommittedFiles) -> None:
    values = [os.fsencode(value) for value in secrets()]
    for path, data in patch.contents(files).items():
        if data and any(value in data and value not in files.get(path, b"") for value in values):
            raise failure(f"The patch puts one of this job's keys or tokens in {path}; remove it.")


def _with_confirmation(run: Finished, again: Finished, differing: list[str]) -> Finished:
    """The search's account, with the tests as they ran on the commit."""
    assert run.state.accepted and again.state.accepted
    validation = again.state.nodes[again.state.accepted.node].validation
    if again.state.targets:
        same_failure = not set(run.state.targets).isdisjoint(again.state.targets)
    else:  # A patch may bring the test that shows the bug.
        same_failure = bool(validation and any(c.stage is Stage.CONTROL for c in validation.checks))
    if run.state.targets and not same_failure:
        raise _unconfirmed(differing, "the tests that it repairs do not fail there")
    if again.state.targets:
        run.state.baseline = again.state.baseline
    run.state.nodes[run.state.accepted.node].validation = validation
    confidence = again.result.confidence if run.result.confidence == "high" else "low"
    warnings = tuple(dict.fromkeys((*run.result.warnings, *again.result.warnings)))
    return changed(run, result=replace(run.result, confidence=confidence, warnings=warnings))


def _unconfirmed(differing: list[str], cause: str) -> Stop:
    return failure(
        f"The patch is not confirmed on the commit, without your changes to {some_of(differing)} "
        f"({cause}); commit and push those, or use --apply."
    )


def _result(result: Result, published: Published, problem: Stop | None) -> Result:
    declined = list(published.declined)
    verified = result.patch_file
    if verified and not problem and not published.done:
        problem = failure(declined.pop(0))
    done = [f"{sentence}." for sentence in published.done]
    cause = without_tokens(problem.message, os.environ) if problem else None
    warnings = (*result.warnings, *declined, *([cause] if cause and not verified else []))
    result = replace(
        result, url=published.url, branch=published.branch, warnings=tuple(dict.fromkeys(warnings))
    )
    if not verified:
        return result
    if problem is None:
        return replace(result, message=" ".join(done))
    interrupted = problem.reason is StopReason.INTERRUPTED
    return replace(
        result,
        stop_reason=problem.reason if interrupted else StopReason.PUBLISH_FAILED,
        message=" ".join([*done, f"{cause} The verified patch is in {verified}."]),
        patch_file=None,
        confidence=None,
    )
