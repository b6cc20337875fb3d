"""One task in a process of its own: an assignment on standard input, an outcome on standard output.

The end of standard input interrupts it, so it never outlives whoever started it.
"""

import gc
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
from repairer.batch.environments import environment
from repairer.batch.messages import Assignment, Outcome
from repairer.batch.reply_cache import CachingCaller, matched
from repairer.batch.transfer import (
    check_out,
    is_cloned,
    keep_run,
    pin_since,
    unpack,
    with_run_files,
)
from repairer.publish.finished import load_finished
from repairer.record.events import Result
from repairer.run.commits import on_right_commit
from repairer.run.fix import fix
from repairer.run.publish import publish, record_result, unpublished
from repairer.run.run import CommandFunction, Run
from repairer.run.verify import verify
from repairer.settings.load import load_settings
from repairer.settings.model import Settings
from repairer.signals import on_ending_signal
from repairer.stops import Stop, StopReason

_INTERRUPTED = Stop(StopReason.INTERRUPTED, "The task was interrupted; run the batch again.")


def carry_out(assignment: Assignment, scratch: Path) -> Outcome:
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
    order, directory = assignment.order, _directory(assignment, scratch / "repo")
    wished = _settings(assignment, directory, scratch)
    settings = replace(wished, max_cost=min(wished.max_cost, assignment.allowance_usd))
    if assignment.source_archive:
        settings = replace(settings, since=assignment.source_archive.since or settings.since)
    elif settings.since and is_cloned(order):
        settings = replace(settings, since=pin_since(order.repo, settings.since, directory))

    run = Run.create("fix" if order.patch is None else "verify", directory, settings)
    run.shares_baseline = order.shares_baseline
    on_ending_signal(lambda: setattr(run, "interrupted", True))
    caller = CachingCaller(settings, run.recorder, assignment.replies)
    body: CommandFunction = fix if order.patch is None else partial(verify, data=order.patch)
    if order.matching:
        body = partial(fix, adjust=partial(matched, caller, order.matching.blind))
    # A parcel holds just the commit then.
    committed = order.committed and not assignment.source_archive
    result = run.execute(on_right_commit(body, order.publishing, committed))
    verified = bool(result.patch_file)
    if order.publishing and run.state.baseline and (verified or order.publishing.comment):
        finished = load_finished(run.recorder.path)
        on_ending_signal(_interrupt)
        result = _recorded(publish(finished, directory, order.publishing, settings, Run.execute))

    broke = any(each.reason is StopReason.COST_BUDGET for each in run.state.disabled.values())
    return Outcome(
        result,
        spent_usd=caller.spent_usd(),
        starved=broke and settings.max_cost < wished.max_cost and not verified,
        replayed_seconds=caller.replayed_seconds(),
        replies=dict(caller.new),
        undelivered=verified and not result.patch_file,
    )


def _publish_again(assignment: Assignment, searched: Outcome, scratch: Path) -> Outcome:
    finished = load_finished(Path(str(keep_run(searched, scratch / "runs", None).record)))
    try:
        directory = _directory(assignment, scratch / "repo")
        settings = _settings(assignment, directory, scratch)
    except Stop as stop:
        result = unpublished(finished, stop)
    else:
        result = publish(finished, directory, assignment.order.publishing, settings, Run.execute)
    return Outcome(_recorded(result), undelivered=finished.verified and not result.patch_file)


def _recorded(published: Result) -> Result:
    on_ending_signal(lambda: None)
    if published.stop_reason is not StopReason.INTERRUPTED:  # Else the patch counts as unverified.
        record_result(published)
    return published


def _directory(assignment: Assignment, copy: Path) -> Path:
    order = assignment.order
    if assignment.source_archive:
        return unpack(assignment.source_archive, copy)
    return check_out(order.repo, order.ref, copy) if is_cloned(order) else Path(order.repo)


def _settings(assignment: Assignment, directory: Path, scratch: Path) -> Settings:
    order = assignment.order
    flags = {**order.settings, "runs_dir": assignment.runs_dir or str(scratch / "runs")}
    if order.requires and not flags.keys() & {"python", "image"}:
        flags["python"] = str(environment(order.requires))
    return load_settings(flags, directory, os.environ)


def _interrupt() -> None:
    on_ending_signal(lambda: None)
    raise KeyboardInterrupt


def _interrupt_when_input_ends() -> None:
    while os.read(0, 1):
        pass
    signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)


def main() -> None:
    sys.setswitchinterval(0.0005)  # These two are as for `repairer fix`.
    gc.set_threshold(20_000, 20, 20)
    assignment = msgspec.json.decode(sys.stdin.buffer.readline(), type=Assignment)
    with tempfile.TemporaryDirectory(prefix="repairer-", ignore_cleanup_errors=True) as scratch:
        try:
            on_ending_signal(_interrupt)
            threading.Thread(target=_interrupt_when_input_ends, daemon=True).start()
            outcome = carry_out(assignment, Path(scratch).resolve())
        except Stop as stop:
            outcome = Outcome.of(stop)
        except KeyboardInterrupt:
            outcome = Outcome.of(_INTERRUPTED)
        on_ending_signal(lambda: None)
    with suppress(BrokenPipeError), open(1, "wb", closefd=False) as output:
        output.write(msgspec.json.encode(outcome))


if __name__ == "__main__":
    main()
