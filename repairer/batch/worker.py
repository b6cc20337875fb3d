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
from repairer.batch.matching import CachingCaller, matched
from repairer.batch.orders import Assignment, Outcome
from repairer.batch.returns import with_run_files
from repairer.batch.sources import check_out, is_url, unpack
from repairer.publish.finished import load_finished
from repairer.run.commits import on_right_commit
from repairer.run.fix import fix
from repairer.run.lifecycle import Body, Run
from repairer.run.publishing import publish, record_result
from repairer.run.verify import verify
from repairer.settings.load import load_settings
from repairer.signals import on_ending_signal
from repairer.stops import Stop, StopReason

_INTERRUPTED = Stop(StopReason.INTERRUPTED, "The task was interrupted; run the batch again.")


def carry_out(assignment: Assignment, scratch: Path) -> Outcome:
    order = assignment.order
    if assignment.version != __version__:
        message = f"A worker has repairer {__version__}; install {assignment.version} on each."
        raise Stop(StopReason.ENVIRONMENT_BROKEN, message)
    folder = _folder(assignment, scratch / "repo")
    flags = {**order.settings, "runs_dir": assignment.runs_dir or str(scratch / "runs")}
    if order.requires and not flags.keys() & {"python", "image"}:
        flags["python"] = str(environment(order.requires))
    wished = load_settings(flags, folder, os.environ)
    settings = replace(wished, max_cost=min(wished.max_cost, assignment.allowance_usd))

    run = Run.create("fix" if order.patch is None else "verify", folder, settings)
    on_ending_signal(lambda: setattr(run, "interrupted", True))
    caller = CachingCaller(settings, run.recorder, assignment.replies)
    body: Body = fix if order.patch is None else partial(verify, data=order.patch)
    if order.matching:
        body = partial(fix, adjust=partial(matched, caller, order.matching.blind))
    result = run.execute(
        on_right_commit(body, order.publishing, False) if order.publishing else body
    )
    if order.publishing and result.patch_file:
        on_ending_signal(_interrupt)
        finished = load_finished(run.recorder.path)
        result = publish(finished, folder, order.publishing, settings, Run.execute)
        on_ending_signal(lambda: None)
        if result.stop_reason is not StopReason.INTERRUPTED:  # Else the patch counts as unverified.
            record_result(result)

    broke = any(each.reason is StopReason.COST_BUDGET for each in run.state.retired.values())
    outcome = Outcome(
        result,
        spent_usd=caller.spent_usd(),
        starved=broke and settings.max_cost < wished.max_cost and not result.patch_file,
        replayed_seconds=caller.replayed_seconds(),
        replies=dict(caller.new),
    )
    return outcome if assignment.runs_dir else with_run_files(outcome, run.folder)


def _folder(assignment: Assignment, copy: Path) -> Path:
    order = assignment.order
    if assignment.parcel:
        return unpack(assignment.parcel, copy)
    in_place = not order.ref and not is_url(order.repo)
    return Path(order.repo) if in_place else check_out(order.repo, order.ref, copy)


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
