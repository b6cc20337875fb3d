"""A worker process: it reads an assignment on standard input, and writes the outcome to output.

The end of standard input interrupts it, so it never outlives the process that started it.
"""

import os
import signal
import sys
import tempfile
import threading
from contextlib import suppress
from functools import partial
from pathlib import Path

import msgspec
from msgspec.structs import replace

from repairer import __version__
from repairer.api import Delivery, Session
from repairer.batch.environments import environment
from repairer.batch.reply_cache import CachingClient, match_first_drafts
from repairer.batch.transfer import (
    Assignment,
    Outcome,
    check_out,
    is_cloned,
    keep_run,
    pin_since,
    unpack,
    with_run_files,
)
from repairer.publish.finished import load_finished
from repairer.record.events import Result
from repairer.run.fix import fix
from repairer.run.publish import publish, record_result, unpublished
from repairer.run.run import CommandFunction, Run
from repairer.run.verify import verify
from repairer.settings.load import load_settings
from repairer.settings.model import Settings
from repairer.stops import Stop, StopReason
from repairer.system import on_ending_signal, tune_interpreter

_INTERRUPTED = Stop(StopReason.INTERRUPTED, "The task was interrupted; run the batch again.")


def run_assignment(assignment: Assignment, scratch: Path) -> Outcome:
    """Run one task, using `scratch` for its copy of the project."""
    if assignment.version != __version__:
        message = f"A worker has repairer {__version__}; install {assignment.version} on each."
        raise Stop(StopReason.ENVIRONMENT_BROKEN, message)
    if assignment.searched:
        outcome = _publish_again(assignment, assignment.searched, scratch)
    else:
        outcome = _search(assignment, scratch)
    directory = Path(str(outcome.result.record)).parent
    return outcome if assignment.runs_dir else with_run_files(outcome, directory)


def _search(assignment: Assignment, scratch: Path) -> Outcome:
    """Repair the task's project or verify its patch, and publish the result if asked."""
    task, directory = assignment.task, _directory(assignment, scratch / "repo")
    requested = _settings(assignment, directory, scratch)
    settings = replace(requested, max_cost=min(requested.max_cost, assignment.allowance_usd))
    if assignment.source_archive:
        settings = replace(settings, since=assignment.source_archive.since or settings.since)
    elif settings.since and is_cloned(task):
        settings = replace(settings, since=pin_since(task.repo, settings.since, directory))

    run = Run.create("fix" if task.patch is None else "verify", directory, settings)
    run.shares_baseline = task.shares_baseline
    session = Session()
    on_ending_signal(session.interrupt)
    client = CachingClient(settings, run.recorder, assignment.replies)
    body: CommandFunction = fix if task.patch is None else partial(verify, subject=task.patch)
    if task.matching:
        adjust = partial(match_first_drafts, blind=task.matching.blind)
        body = partial(fix, adjust=adjust, client=client)
    # With --committed, a source archive already holds only the commit.
    committed = task.committed and not assignment.source_archive
    result = session.complete(run, body, Delivery(committed=committed, publishing=task.publishing))
    verified = session.verified

    ran_out_of_money = any(
        each.reason is StopReason.COST_BUDGET for each in run.state.disabled.values()
    )
    return Outcome(
        result,
        spent_usd=client.spent_usd(),
        hit_total_cap=ran_out_of_money and settings.max_cost < requested.max_cost and not verified,
        replayed_seconds=client.replayed_seconds(),
        replies=dict(client.new),
        undelivered=verified and not result.patch_file,
    )


def _publish_again(assignment: Assignment, searched: Outcome, scratch: Path) -> Outcome:
    """Publish an earlier run's result without searching again."""
    finished = load_finished(Path(str(keep_run(searched, scratch / "runs", None).record)))
    try:
        directory = _directory(assignment, scratch / "repo")
        settings = _settings(assignment, directory, scratch)
    except Stop as stop:
        result = unpublished(finished, stop)
    else:
        result = publish(finished, directory, assignment.task.publishing, settings, Run.execute)
    return Outcome(
        _record_published(result), undelivered=finished.verified and not result.patch_file
    )


def _record_published(published: Result) -> Result:
    """Write the result of publishing to the run's record, ignoring further signals."""
    on_ending_signal(lambda: None)
    if published.stop_reason is not StopReason.INTERRUPTED:  # Else the patch counts as unverified.
        record_result(published)
    return published


def _directory(assignment: Assignment, copy: Path) -> Path:
    """Return the project's directory, unpacking or cloning it into `copy` if necessary."""
    task = assignment.task
    if assignment.source_archive:
        return unpack(assignment.source_archive, copy)
    return check_out(task.repo, task.ref, copy) if is_cloned(task) else Path(task.repo)


def _settings(assignment: Assignment, directory: Path, scratch: Path) -> Settings:
    task = assignment.task
    flags = {**task.settings, "runs_dir": assignment.runs_dir or str(scratch / "runs")}
    if task.requires and not flags.keys() & {"python", "image"}:
        flags["python"] = str(environment(task.requires))
    return load_settings(flags, directory, os.environ)


def _interrupt() -> None:
    on_ending_signal(lambda: None)
    raise KeyboardInterrupt


def _interrupt_when_input_ends() -> None:
    while os.read(0, 1):
        pass
    signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)


def main() -> None:
    tune_interpreter()
    assignment = msgspec.json.decode(sys.stdin.buffer.readline(), type=Assignment)
    with tempfile.TemporaryDirectory(prefix="repairer-", ignore_cleanup_errors=True) as scratch:
        try:
            on_ending_signal(_interrupt)
            threading.Thread(target=_interrupt_when_input_ends, daemon=True).start()
            outcome = run_assignment(assignment, Path(scratch).resolve())
        except Stop as stop:
            outcome = Outcome.of(stop)
        except KeyboardInterrupt:
            outcome = Outcome.of(_INTERRUPTED)
        on_ending_signal(lambda: None)
    with suppress(BrokenPipeError), open(1, "wb", closefd=False) as output:
        output.write(msgspec.json.encode(outcome))


if __name__ == "__main__":
    main()
